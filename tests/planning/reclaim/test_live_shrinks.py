"""The real controllers choose the pods that go, and the real scheduler binds the one that waited."""

import time
from functools import partial

import pytest

from autoscaler import dryrun
from autoscaler.model.settings import Settings
from autoscaler.sources.kube.client import connect
from autoscaler.sources.kube.list_once import read_cluster
from tests.support.builders import deployment, job, node, pod, statefulset

KINDS = {
    "indexed": job,
    "work-queue": partial(job, indexed=False),
    "statefulset": statefulset,
    "deployment": deployment,
}


def plan(live):
    return dryrun.plan(read_cluster(connect(live.kubeconfig, None), Settings()), Settings(), time.time())


def resize(live, workload, size):
    fields = [name for name in ("replicas", "parallelism", "completions") if name in workload["spec"]]
    live.patch(workload["kind"], "bert", {"spec": dict.fromkeys(fields, size)})
    live.settle()


def pods(live):
    return {p["metadata"]["name"]: p["spec"].get("nodeName") for p in live.list("Pod", "default")}


def shrink_for_a_waiting_pod(live, workload):
    """Returns the job's plan, and the pods that went."""
    live.create(pod("web", gpu=2))
    live.settle()
    before = pods(live)
    assert before["web"] is None

    (planned,) = plan(live).jobs
    assert planned.action == "shrink"
    resize(live, workload, planned.target)
    live.wait_until(lambda: pods(live)["web"], "the waiting pod to be bound")
    assert [j.action for j in plan(live).jobs] != ["shrink"]
    return planned, before.keys() - pods(live).keys()


@pytest.mark.parametrize("kind", KINDS)
def test_the_planned_size_gets_the_waiting_pod_bound(live, kind):
    workload = KINDS[kind]("bert", 9, 1, 9, gpu=1)
    live.create_all([*(node(name, gpu=3) for name in "abc"), workload])
    live.settle()

    planned, gone = shrink_for_a_waiting_pod(live, workload)
    assert set(planned.removes) <= gone
    if kind in ("indexed", "statefulset"):
        assert set(planned.removes) == gone


@pytest.mark.parametrize("kind", ["work-queue", "deployment"])
def test_where_the_order_can_be_told_the_pods_that_we_name_are_those_that_go(live, kind):
    workload = KINDS[kind]("bert", 6, 1, 6, gpu=1)
    live.create_all([*(node(name, gpu=3) for name in "ab"), workload])
    live.settle()
    by_node = sorted(pods(live), key=pods(live).get)
    # A Job removes the most recently Ready first, and a ReplicaSet the lowest deletion cost.
    for i, name in enumerate(by_node):
        ready = {"type": "Ready", "status": "True", "lastTransitionTime": f"2025-01-01T00:00:{59 - i}Z"}
        live.patch("Pod", name, {"status": {"conditions": [ready]}}, subresource="status")
        cost = {"controller.kubernetes.io/pod-deletion-cost": str(10 - i)}
        live.patch("Pod", name, {"metadata": {"annotations": cost}})

    planned, gone = shrink_for_a_waiting_pod(live, workload)
    assert set(planned.removes) == gone == set(by_node[:2] if kind == "work-queue" else by_node[-2:])
