"""Nodes that are no capacity: their room is not counted, and no job grows while one could fail its worker."""

import json

import pytest
from click.testing import CliRunner

from autoscaler.cli import main
from autoscaler.model.times import format_time
from autoscaler.reports.plan.html import to_html
from autoscaler.reports.plan.report import Report
from tests.control.conftest import clock, make_loop, run
from tests.control.running import given, resizes
from tests.fit.saved import plan_also_saved
from tests.planning.world import NOW, entry, running
from tests.support.builders import GPU, job, node, pod

__all__ = ["clock", "make_loop", "run"]

ANYTHING = [{"operator": "Exists"}]


def tainted(key, effect="NoSchedule"):
    return node("bad", gpu=4, taints=[{"key": key, "effect": effect}])


def changed(part, **fields):
    bad = node("bad", gpu=4)
    return bad | {part: bad[part] | fields}


def refused(count=3, reason="UnexpectedAdmissionError", age=60, **fields):
    pods = [pod(f"refused-{i}", "bad", phase="Failed", **{"gpu": 1} | fields) for i in range(count)]
    for one in pods:
        one["metadata"]["creationTimestamp"], one["status"]["reason"] = format_time(NOW - age), reason
    return [node("bad", gpu=4), *pods]


def train(size=2, nodes=("good", "good"), **fields):
    return [node("good", gpu=4), *running(job("train", size, 1, 8, **{"gpu": 1} | fields), nodes)]


@pytest.mark.parametrize(
    ("bad", "state", "held"),
    [
        (changed("metadata", deletionTimestamp="2025-01-01T00:00:00Z"), "deleting", True),
        (tainted("karpenter.sh/disrupted"), "marked-for-removal", True),
        (tainted("ToBeDeletedByClusterAutoscaler"), "marked-for-removal", True),
        (tainted("aws-node-termination-handler/spot-itn"), "marked-for-removal", True),
        (tainted("DeletionCandidateOfClusterAutoscaler", "PreferNoSchedule"), "marked-for-removal", False),
        (tainted("virtual-kubelet.io/provider"), "virtual", False),
        (node("bad", gpu=4, labels={"type": "virtual-kubelet"}), "virtual", False),
        (changed("status", conditions=[{"type": "GpuUnhealthy", "status": "True"}]), "unhealthy", True),
        (refused(), "refusing-pods", True),
        (refused(reason="TopologyAffinityError"), "refusing-pods", True),
        (refused(reason="OutOfnvidia.com/gpu"), "refusing-pods", True),
    ],
)
def test_its_room_is_not_counted_and_it_is_named(bad, state, held):
    plan = plan_also_saved(bad, train(tolerations=ANYTHING))
    found = plan.jobs[0]
    assert (plan.nodes[0].state, plan.nodes[0].usable, plan.load[GPU].allocatable) == (state, False, 4)
    assert f"bad {plan.nodes[0].cause})" in to_html(Report(plan))
    stopped = "rented-node" if "DeletionCandidate" in str(bad) else "failing-node" * held
    assert (found.reason, found.placements) == ((stopped, {}) if stopped else ("no-node-fits", {"good": 2}))
    assert ("cordon bad, and narrow the pod's tolerations" in found.message) == held


def test_a_virtual_node_does_not_dilute_the_ceiling():
    virtual = node("virtual", gpu=100, taints=[{"key": "virtual-kubelet.io/provider", "effect": "NoSchedule"}])
    found = plan_also_saved(virtual, train(), ceiling={GPU: 0.75}).jobs[0]
    assert (found.target, found.reason) == (3, "max-load")


@pytest.mark.parametrize(
    "bad",
    [
        tainted("karpenter.sh/disrupted"),
        [node("bad", gpu=4, cordoned=True), *refused()[1:]],
        [*refused(), pod("full", "bad", gpu=4)],
        refused(reason="OutOfcpu", namespace="other"),
        refused(reason="TopologyAffinityError", gpu=4),
    ],
    ids=["not tolerated", "cordoned", "full", "another's doing", "larger pods"],
)
def test_a_node_that_would_not_get_or_fail_the_worker_holds_no_job(bad):
    assert plan_also_saved(bad, train()).jobs[0].placements == {"good": 2}


def test_a_lost_gpu_holds_no_job_without_gpus():
    assert plan_also_saved(refused(), train(gpu=0)).jobs[0].target == 7


def started_since():
    later = pod("later", "bad", gpu=1)
    later["metadata"]["creationTimestamp"] = format_time(NOW - 1)
    return [*refused(), later]


@pytest.mark.parametrize("pods", [refused(2), refused(age=7200), refused(reason="Evicted"), started_since()])
def test_few_or_old_refusals_and_other_failures_do_not_count(pods):
    plan = plan_also_saved(pods, train())
    assert (plan.nodes[0].state, plan.warnings, plan.jobs[0].action) == ("ready", [], "grow")


def test_a_worker_that_keeps_being_refused_is_not_said_to_fit():
    plan = plan_also_saved(refused(), train(5, ["good"] * 4))
    assert (plan.jobs[0].target, [pods.reason for pods in plan.waiting]) == (5, ["failing-node"])
    assert plan.warnings[0].startswith("node bad has a kubelet that refused 3 pods lately (UnexpectedAdmissionError)")


def test_a_job_is_warned_of_a_spot_notice():
    plan = plan_also_saved(tainted("aws-node-termination-handler/spot-itn"), train(2, ["good", "bad"]))
    assert entry(plan, "train").warnings[0].startswith("it is about to lose its workers on bad")


def states(*arguments):
    result = CliRunner().invoke(main, ["nodes", "-o", "json", *map(str, arguments)], catch_exceptions=False)
    return {found["name"]: found["state"] for found in json.loads(result.stdout)["nodes"]}


@pytest.mark.parametrize(("age", "state"), [(60, "refusing-pods"), (10**9, "ready")])
def test_in_a_file_without_a_date_refusals_are_as_old_as_its_newest_pod_says(tmp_path, age, state):
    (path := tmp_path / "dump.json").write_text(json.dumps({"kind": "List", "items": refused(age=age) + train()}))
    assert states("--snapshot", path)["bad"] == state


def test_refusals_are_seen_live_and_a_cordon_lets_the_job_grow(live, run, tmp_path):
    given(live, node("good", gpu=4), job("train", 2, 1, 2, gpu=1))
    live.create(node("bad", gpu=4))
    watching = run()
    watching.until_reason("train", "at-max")
    for one in refused()[1:]:
        live.kubelet.hold(one["metadata"]["name"])
        live.create(one)
    watching.until(lambda: not watching.loop.reconciler.plan.nodes[0].usable, "the refusals to be seen")
    live.patch("Job", "train", {"metadata": {"annotations": {"autoscale/max-replicas": "8"}}})
    assert watching.until_reason("train", "failing-node").message.endswith("cordon bad")

    saved = tmp_path / "saved.json"
    CliRunner().invoke(main, ["snapshot", str(saved), f"--kubeconfig={live.kubeconfig}"], catch_exceptions=False)
    expected = {"bad": "refusing-pods", "good": "ready"}
    assert states(f"--kubeconfig={live.kubeconfig}") == states("--snapshot", saved) == expected
    assert resizes(live) == []

    live.patch("Node", "bad", {"spec": {"unschedulable": True}})
    assert watching.until(lambda: resizes(live), "a resize") == [("train", 4)]
