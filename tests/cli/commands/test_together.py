import json
from pathlib import Path

import pytest

from tests.planning.world import running
from tests.support.builders import GPU, job, node, pod
from tests.support.mixed_nodes import MODEL, RACK, gpu_nodes

SOURCE = "--snapshot dump.json --config config.yaml"


@pytest.fixture
def explained(autoscale, save):
    def explain(config, *manifests):
        save("dump.json", *manifests)
        Path("config.yaml").write_text(config)
        return json.loads(autoscale(f"explain llama -o json {SOURCE}").stdout)

    return explain


def llama(*nodes, least=1, **fields):
    return running(job("llama", len(nodes), least, 8, gpu=8, **fields), nodes)


def test_explain_says_that_a_selector_would_free_a_job_on_mixed_nodes(explained, autoscale):
    config, nodes = f"keep_together: [{MODEL}]", gpu_nodes("h1", "v1", gpu=16)
    assert explained(config, *nodes, *llama("h1"))["job"]["reason"] == "mixed-nodes"
    assert "A nodeSelector" in autoscale(f"explain llama {SOURCE}").stdout
    assert explained(config, *nodes, *llama("h1", nodeSelector={MODEL: "H100"}))["job"]["target"] == 2


def test_explain_finds_how_much_smaller_a_reserve_would_have_to_be(explained):
    answer = explained(f"reserve: [{{count: 10, requests: {{{GPU}: 1}}}}]", *gpu_nodes("h1", "h2", "h3"), *llama("h1"))
    assert [change["message"] for change in answer["changes"]] == ["lower the count of reserve 1 from 10 to 8"]


def test_nodes_by_a_label(autoscale, save):
    nodes = [*gpu_nodes("h1", "h2", "v1"), *gpu_nodes("h3", cordoned=True), node("cpu")]
    save("dump.json", *nodes, pod("a", "h1", gpu=6), pod("b", "h2", gpu=2))
    groups = json.loads(autoscale(f"nodes --by {MODEL} --snapshot dump.json -o json").stdout)["groups"]
    assert [
        (g["value"], g["nodes"], g["free"].get(GPU), g["most_free"].get(GPU), g["load"].get(GPU)) for g in groups
    ] == [
        ("H100", 3, 8, 6, 0.5),
        ("V100", 1, 8, 8, 0),
        (None, 1, None, None, None),
    ]
    table = " ".join(autoscale(f"nodes --by {MODEL} --snapshot dump.json").stdout.split())
    assert "8/16 50% at most 6 nvidia.com/gpu free on one node; 1 not usable V100" in table
    assert f"did you mean {RACK}?" in autoscale("nodes --by rack --snapshot dump.json").stdout
    assert "not one label's key" in autoscale("nodes --by pool=a --snapshot dump.json", status=2).stderr


@pytest.mark.parametrize("value", ["{pool: a}", "[{pool: a}]", "[pool=a]", "['']", "[gpu product]"])
def test_a_bad_label_is_refused_with_a_good_one(autoscale, value):
    Path("config.yaml").write_text(f"keep_together: {value}")
    said = autoscale("plan --demo --config config.yaml", status=2).stderr
    assert "config.yaml: keep_together" in said and f"[{MODEL}]" in said
