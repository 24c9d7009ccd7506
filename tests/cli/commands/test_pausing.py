import json
from pathlib import Path

import pytest

from tests.planning.pausing.test_pauses import budget
from tests.planning.world import running
from tests.support.builders import job, node, pod
from tests.support.pauses import namespace

NODE = node("a", "96", "768Gi", gpu=8)


@pytest.fixture
def source(save, autoscale):
    """Through `snapshot`, which has to keep it all."""
    train = running(job("train", 2, 1, 8, gpu=1), "aa")
    train[1]["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/safe-to-evict"] = "false"
    paused = namespace("kube-system", cluster_pause={"reason": "<b>INC-412", "growthOnly": True})
    save(
        "dump.json",
        NODE,
        paused,
        *train,
        pod("nb", gpu=1),
        budget("guard", {}) | {"spec": {"selector": {}, "minAvailable": 2}},
    )
    autoscale("snapshot saved.json --snapshot dump.json")
    Path("config.yaml").write_text("reserve: [{name: notebooks, count: 2, requests: {nvidia.com/gpu: 1}}]")
    return "--snapshot saved.json --config config.yaml"


@pytest.mark.parametrize("command", ["plan", "plan -o markdown", "nodes", "explain train", "explain pod/nb"])
def test_each_report_begins_with_the_pause_and_shows_the_reserve(autoscale, source, command):
    text = " ".join(autoscale(f"{command} {source}").stdout.split())
    assert "PAUSED" in text[:12]
    assert all(part in text for part in ("INC-412", "notebooks", "2 of 2"))


def test_the_page_and_the_json_have_them_too(autoscale, source):
    page = autoscale(f"plan -o html {source}").stdout
    assert page.index("&lt;b&gt;INC-412") < page.index('id="reserves"')
    plan = json.loads(autoscale(f"plan -o json {source}").stdout)
    assert plan["pauses"] == [{"namespace": None, "until": None, "reason": "<b>INC-412", "growth_only": True}]
    assert plan["reserves"][0]["placements"] == {"a": 2}
    assert "PodDisruptionBudget guard lets none of its workers go" in plan["jobs"][0]["warnings"][0]


def test_explain_names_each_pause_that_has_to_end(autoscale, source):
    Path("config.yaml").write_text("jobs: [{name: '*', paused: true, enforce: true}]")
    (change,) = json.loads(autoscale(f"explain train -o json {source}").stdout)["changes"]
    assert (change["message"], change["gain"]) == ("take `paused` out of its jobs rule, and run `autoscale resume`", 5)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--for tomorrow", "--for: 'tomorrow'"),
        ("--for 0s", "like 90s"),
        ("-n ''", "--namespace: ''"),
        (f"--reason {'x' * 201}", "may have 200"),
    ],
)
def test_a_bad_pause_is_refused_before_any_request(autoscale, flags, said):
    assert said in autoscale(f"pause {flags} --kubeconfig absent.yaml", status=2).stderr
