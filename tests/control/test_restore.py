import json
import shlex
import time

import pytest
from click.testing import CliRunner

from autoscaler.cli import main
from tests.control.running import events, given, planned, resizes, set_size, size, status
from tests.support.builders import job, node, pod
from tests.support.controlplane import wait_until

MERGE = {"Content-Type": "application/merge-patch+json"}


@pytest.fixture
def autoscale(live):
    def run(line, status=0, kubeconfig=None):
        arguments = [*shlex.split(line), f"--kubeconfig={kubeconfig or live.kubeconfig}"]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.stdout

    return run


@pytest.fixture
def grown(live, autoscale):
    """`bert` and `ml/llama` have each borrowed 3 workers, and the cluster is full."""
    given(live, node("a", 32, gpu=9), job("bert", 1, max=4, gpu=1), job("llama", 2, max=5, gpu=1, namespace="ml"))
    autoscale("plan --apply --cooldown 0s")
    assert sizes(live) == (4, 5)


def sizes(live):
    return size(live, "bert"), size(live, "llama", "ml")


def annotate(live, name, annotations, kind="Job", namespace="default"):
    live.request("PATCH", live.path(kind, namespace, name), {"metadata": {"annotations": annotations}}, MERGE)


def ours(live, name, namespace="default"):
    return {key for key in live.get("Job", name, namespace)["metadata"]["annotations"] if key.startswith("autoscale/")}


def problems(text):
    return {job["name"]: job["problem"] for job in json.loads(text)["jobs"] if job["problem"]}


def test_a_dry_run_writes_nothing_and_apply_does_what_it_showed(live, autoscale, grown):
    mark = live.audit.mark()
    assert "Would return 6 workers (6 GPUs) from 2 jobs." in autoscale("restore --forget")
    assert live.audit.writes(since=mark) == []
    given(live, pod("too-large-for-the-borrowed-room", gpu=7))
    assert "Returned 6 workers (6 GPUs) from 2 jobs." in autoscale("restore --apply")
    assert sizes(live) == (1, 2)
    assert "`autoscale restore` returned" in autoscale("history llama")
    mark = live.audit.mark()
    assert "No job is above" in autoscale("restore --apply")
    assert [write for write in live.audit.writes(since=mark) if write.verb == "patch"] == []


@pytest.mark.parametrize("named", ["llama", "-n ml", "job/ml/llama"])
def test_only_what_is_named_is_restored(live, autoscale, grown, named):
    autoscale("restore llama -n default --apply", 2)
    autoscale(f"restore {named} --apply")
    assert sizes(live) == (4, 2)
    assert "byHand" not in status(live, "bert")


def test_a_running_watch_grows_no_job_into_the_room_until_it_is_resumed(live, autoscale, run, clock):
    given(live, node("a", 9, gpu=4), job("bert", 1, max=4, gpu=1))
    watch = run(lease=("default", "autoscale"), lease_duration=3)
    watch.until(lambda: size(live, "bert") == 4, "bert to grow")
    given(live, job("hungry", 1, max=8, cpu=3))  # There is no CPU for more until bert shrinks.
    watch.rounds()
    before = len(resizes(live))

    assert "Nothing is forgotten" in autoscale("restore --apply --forget", 1)
    live.settle()
    clock.now += 7200
    watch.until(lambda: all(planned(watch.loop, name, "set-by-hand") for name in ("bert", "hungry")), "the marks")
    watch.rounds()
    assert resizes(live)[before:] == [("bert", 1)]
    assert "backOffs" not in status(live, "bert")
    assert "ResizeReverted" not in [reason for _, reason, _ in events(live)]
    assert live.get("Lease", "autoscale")

    assert "Its submitted size is 1" in autoscale("resume bert")
    watch.until(lambda: size(live, "bert") == 4, "bert to grow again")
    assert "Nothing to resume" in autoscale("resume bert")


@pytest.mark.parametrize(
    ("annotations", "cause", "left"),
    [
        ({"autoscale/hold-until": "2199-01-01T00:00:00Z"}, "(held)", 4),
        ({"autoscale/paused": "true"}, "(paused)", 4),
        ({"autoscale/resize": None}, "(unproven)", 4),
        ({"autoscale/min-replicas": "3"}, "allow no size from 1 to 2", 3),
        ({"autoscale/max-replicas": None}, "has not opted in", 4),
    ],
)
def test_a_job_that_cannot_go_back_is_named_and_not_forgotten(live, autoscale, grown, annotations, cause, left):
    annotate(live, "bert", annotations)
    for flags in ("", "--apply --forget"):
        found = problems(autoscale(f"restore {flags} -o json", 1))
        assert list(found) == ["bert"]
        assert cause in found["bert"]
    assert sizes(live) == (left, 2)
    assert "autoscale/submitted-replicas" in ours(live, "bert") - ours(live, "llama", "ml")


def test_a_disruption_budget_is_a_floor(live, autoscale, grown):
    spec = {"minAvailable": 2, "selector": {"matchLabels": {"job-name": "bert"}}}
    given(live, {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "guard"}, "spec": spec})
    # This control plane runs no disruption controller.
    allowed = {"disruptionsAllowed": 2, "currentHealthy": 4, "desiredHealthy": 2, "expectedPods": 4}
    live.request("PATCH", live.path("PodDisruptionBudget", "default", "guard") + "/status", {"status": allowed}, MERGE)
    assert "(disruption-budget)" in problems(autoscale("restore --apply -o json", 1))["bert"]
    assert sizes(live) == (2, 2)
    assert "Its submitted size is 1" in autoscale("resume bert")


def test_a_job_with_no_failure_to_spare_is_not_shrunk(live, autoscale, grown):
    live.request("PATCH", live.path("Job", "default", "bert"), {"spec": {"backoffLimit": 0}}, MERGE)
    assert "(unsafe)" in problems(autoscale("restore --apply -o json", 1))["bert"]
    assert sizes(live) == (4, 2)


def test_a_refused_write_is_named(live, autoscale, grown):
    read = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}
    patch = {"apiGroups": ["batch"], "resources": ["jobs"], "resourceNames": ["llama"], "verbs": ["patch"]}
    found = problems(autoscale("restore --apply -o json", 1, live.kubeconfig_for([read, patch])))
    assert "no permission to patch" in found.pop("bert")
    assert (found, sizes(live)) == ({}, (4, 2))


def test_only_the_pause_of_a_namespace_that_is_not_named_holds(live, autoscale, grown, tmp_path):
    try:
        autoscale("pause")
        autoscale("pause -n ml")
        assert "restore -n ml" in problems(autoscale("restore --apply --forget -o json", 1))["llama"]
        (config := tmp_path / "config.yaml").write_text("namespaces: [ml]")
        autoscale(f"restore --apply --config {config}", 1)
        assert sizes(live) == (1, 5)
        assert len(json.loads(autoscale("plan -o json"))["pauses"]) == 2
        autoscale("restore -n ml --apply")
        assert sizes(live) == (1, 2)
        assert "the pause of the cluster has ended" in autoscale("resume")
    finally:
        assert "Nothing to resume" in autoscale("resume")


def test_a_size_set_by_hand_stands_and_resume_makes_it_the_submitted_one(live, autoscale, grown):
    set_size(live, "bert", 3)
    live.settle()
    assert "by hand" in problems(autoscale("restore --apply -o json", 1))["bert"]
    rule = {"apiGroups": ["batch"], "resources": ["jobs"], "resourceNames": ["bert"], "verbs": ["get", "patch"]}
    assert "Its submitted size is 3" in autoscale("resume bert", kubeconfig=live.kubeconfig_for([rule]))
    found = status(live, "bert")
    assert (found["from"], found["to"], found["cause"], "byHand" in found) == (3, 3, "resumed", False)
    autoscale("plan --apply --cooldown 0s")
    assert size(live, "bert") == 4
    autoscale("restore --apply")
    assert size(live, "bert") == 3
    set_size(live, "bert", 4)
    autoscale("restore bert --apply")
    assert size(live, "bert") == 3


def test_resume_ends_the_back_off_of_a_fight(live, autoscale, grown):
    fight = {"cause": "reverted", "message": "x", "from": 4, "to": 4, "refuses": [0, 2**31], "until": time.time() + 600}
    annotate(
        live, "bert", {"autoscale/record": json.dumps([status(live, "bert") | {"byHand": 1, "backOffs": [fight]}])}
    )
    assert "(reverted)" in problems(autoscale("restore -o json", 1))["bert"]
    autoscale("resume bert")
    autoscale("restore")


def test_forget_leaves_only_what_the_owners_wrote(live, autoscale, grown, run):
    watch = run(lease=("default", "autoscale"))
    wait_until(lambda: watch.loop.state == "active", "the lease")
    watch.stop()
    annotate(live, "bert", {"autoscale/finishes-at": "2199-01-01T00:00:00Z"})
    autoscale("pause")
    autoscale("pause -n ml --growth-only")
    ignored = pod("ignored", gpu=99)
    ignored["metadata"]["annotations"] = {"autoscale/ignored-until": "2199-01-01T00:00:00Z"}
    live.create(ignored)
    autoscale("restore --apply --forget")
    assert not live.get("Pod", "ignored")["metadata"].get("annotations")
    given_by_owner = set(job("bert", max=4)["metadata"]["annotations"])
    assert sizes(live) == (1, 2)
    assert (ours(live, "bert"), ours(live, "llama", "ml")) == (
        given_by_owner | {"autoscale/finishes-at"},
        given_by_owner,
    )
    assert json.loads(autoscale("plan -o json"))["pauses"] == []
    assert "autoscale" not in [lease["metadata"]["name"] for lease in live.list("Lease")]
