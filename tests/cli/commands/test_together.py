import json
from pathlib import Path

import pytest

from tests.planning.world import running
from tests.support.builders import GPU, job, node, pod
from tests.support.mixed_nodes import MODEL, RACK, gpu_nodes

SOURCE = "--snapshot dump.json --config config.yaml"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


@pytest.fixture
def explained(autoscale, save):
    def explain(config, *manifests):
        save("dump.json", *manifests)
        Path("config.yaml").write_text(config)
        return json.loads(autoscale(f"explain llama -o json {SOURCE}").stdout)

    return explain


def llama(*nodes, least=1, **fields):
    return running(job("llama", len(nodes), least, 8, gpu=8, **fields), nodes)


@pytest.mark.parametrize(
    ("keys", "own", "fields"),
    [
        (MODEL, ["h1"], ["nodeSelector"]),
        (f"{MODEL}, {RACK}", ["h1"], ["nodeSelector", "podAffinity"]),
        (MODEL, ["h1", "v1"], ["nodeAffinity"]),
        (MODEL, ["bare"], ["nodeAffinity"]),
        (MODEL, ["bare", "h1"], ["nodeAffinity"]),
        (MODEL, [None], ["podAffinity"]),
    ],
)
def test_what_explain_prints_frees_the_job_when_pasted(explained, keys, own, fields):
    nodes = [*gpu_nodes("h1", "h2", "v1", "t1", gpu=16), node("bare", gpu=16)]
    config, least = f"keep_together: [{keys}]", len(own)
    answer = explained(config, *nodes, *llama(*own, least=least))
    assert answer["job"]["reason"] == "mixed-nodes"
    printed = [change["message"].removeprefix("add to its ").split(": ", 1) for change in answer["changes"]]
    assert [field for field, _ in printed] == fields
    for (field, text), change in zip(printed, answer["changes"], strict=True):
        spec = {field: json.loads(text)} if field == "nodeSelector" else {"affinity": {field: json.loads(text)}}
        assert explained(config, *nodes, *llama(*own, least=least, **spec))["job"]["target"] == change["workers"]


def test_explain_names_the_small_pods_in_the_way(explained, autoscale):
    agent = pod("agent", "h2", owner={"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": "1"})
    small = [pod("nb-0", "h2", gpu=1), pod("nb-1", "h3", gpu=1), pod("nb-2", "h3", gpu=2), pod("web", "h2"), agent]
    answer = explained("", *gpu_nodes("h1", "h2", "h3"), *llama("h1"), *small)
    named = {miss["node"]: [p["name"] for p in miss["small_pods"]] for miss in answer["pods"][0]["nodes"]["nearest"]}
    assert named == {"h1": [], "h2": ["nb-0"], "h3": ["nb-1", "nb-2"]}
    assert [(c["message"], c["gain"]) for c in answer["changes"]] == [
        ("move pod default/nb-0 off h2; there is room on h3", 1)
    ]
    assert (
        "h3 lacks 3 nvidia.com/gpu; it would fit without default/nb-1 and default/nb-2"
        in autoscale(f"explain llama {SOURCE}").stdout
    )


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


def test_explain_prints_the_affinity_that_keeps_a_job_off_a_reserve(explained):
    config = f"reserve: [{{count: 4, requests: {{{GPU}: 1}}, nodes: {{{MODEL}: H100}}}}]"
    changes = explained(config, *gpu_nodes("h1", "v1", "v2"), *llama("v1"))["changes"]
    (found,) = (change for change in changes if change["kind"] == "selector")
    assert (found["gain"], f'"{MODEL}", "operator": "NotIn", "values": ["H100"]' in found["message"]) == (1, True)
