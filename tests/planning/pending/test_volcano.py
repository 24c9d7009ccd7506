"""Volcano's Queues and gangs count before their pods exist."""

import pytest

from tests.explain.cases import explained
from tests.planning.world import entry, plan_of, running, targets
from tests.support.builders import GPU, job, node, pod, pod_spec

VOLCANO = "scheduling.volcano.sh/v1beta1"
NODE = node("a", 64, gpu=8)


def queue(name="team", cap=None, guarantee=None, state="Open", **spec):
    spec |= {"capability": {GPU: cap}} if cap is not None else {}
    spec |= {"guarantee": {"resource": {GPU: guarantee}}} if guarantee else {}
    metadata = {"name": name}
    return {"apiVersion": VOLCANO, "kind": "Queue", "metadata": metadata, "spec": spec, "status": {"state": state}}


def group(owner, members, queue="team", phase="Pending", **spec):
    return {
        "apiVersion": VOLCANO,
        "kind": "PodGroup",
        "metadata": {"name": f"{owner}-group", "ownerReferences": [{"kind": "Job", "name": owner}]},
        "spec": {"minMember": members, "queue": queue, **spec},
        "status": {"phase": phase},
    }


def train(size, name="train", queue="team", **options):
    manifest, *pods = running(job(name, size, 1, 8, gpu=1, schedulerName="volcano", **options), ["a"] * size)
    for worker in pods:
        worker["metadata"].setdefault("annotations", {})["scheduling.k8s.io/group-name"] = f"{name}-group"
    return [manifest, group(name, 1, queue, "Running"), *pods]


def outside(size):
    return running(job("outside", size, 1, 8, gpu=1), ["a"] * size)


def task(name="worker", replicas=4, gpu=1, **spec):
    return {"name": name, "replicas": replicas, "template": {"spec": pod_spec("1", "1Gi", gpu, **spec)}}


def volcano_job(*tasks, phase="Pending", annotations=None, **spec):
    return {
        "apiVersion": "batch.volcano.sh/v1alpha1",
        "kind": "Job",
        "metadata": {"name": "next", "creationTimestamp": "2026-01-01T00:00:00Z", "annotations": annotations or {}},
        "spec": {"queue": "team", "tasks": list(tasks) or [task()], **spec},
        "status": {"state": {"phase": phase}},
    }


@pytest.mark.parametrize(
    ("queues", "target", "words"),
    [
        ([queue()], 8, "maximum"),
        ([queue(cap=4)], 4, f"Queue team uses 4 of the 4 {GPU} that its capability allows"),
        ([queue(cap=6, parent="lab"), queue("lab", 5, parent="root"), queue("root")], 5, "Queue lab"),
        ([queue(guarantee=2), queue("other", guarantee=3)], 5, "guarantees"),
        ([queue(state="Closed")], 2, "its Queue team is Closed"),
        ([queue(cap=4, parent="team")], 4, "capability"),
    ],
)
def test_a_job_grows_only_within_its_queue(queues, target, words):
    (found,) = plan_of(NODE, queues, train(2)).jobs
    assert (found.target, words in found.message) == (target, True)


def test_jobs_share_a_queue_and_are_rebalanced_within_it():
    assert targets(plan_of(NODE, queue(cap=6), train(1), train(1, "other"))) == {"train": 3, "other": 3}
    assert targets(plan_of(NODE, queue(cap=6), train(5), train(1, "other"), cooldown=0)) == {"train": 3, "other": 3}


def test_nobody_shrinks_for_workers_that_their_queue_would_not_take():
    assert targets(plan_of(NODE, queue(cap=2), train(2), outside(6), cooldown=0)) == {"train": 2, "outside": 6}


def test_explain_names_the_queue():
    answer = explained(NODE, queue(cap=2), train(2), name="train")
    assert [(found.reason, "Queue team" in found.message) for found in answer.obstacles] == [("quota", True)]


TOTALS = {"minResources": {"cpu": "4", "memory": "4Gi", GPU: "4", "pods": "4", f"requests.{GPU}": "4"}}
PS_AND_WORKERS = volcano_job(task("ps", 4, gpu=0), task("worker", 4, gpu=2))
OPTED_IN = {"autoscale/min-replicas": "4", "autoscale/max-replicas": "4"}
GANGS = {
    "pending": ([volcano_job(), group("next", 4)], 4),
    "enqueued": ([volcano_job(), group("next", 4, phase="Inqueue")], 4),
    "only its minimum": ([volcano_job(), group("next", 3)], 5),
    "each task's minimum": ([PS_AND_WORKERS, group("next", 4, minTaskMember={"ps": 1, "worker": 3})], 2),
    "opted in": ([volcano_job(annotations=OPTED_IN | {"autoscale/resize": "in-place"}), group("next", 4)], 4),
    "opted in and skipped": ([volcano_job(annotations=OPTED_IN), group("next", 4)], 4),
    "an owner that we do not read": ([group("next", 4, **TOTALS)], 4),
    "no owner, and long enqueued": ([group("next", 4, phase="Inqueue", **TOTALS)], 8),
    "too large": ([volcano_job(task(replicas=8)), group("next", 8)], 8),
    "for other nodes": ([volcano_job(task(nodeSelector={"pool": "b"})), group("next", 4, **TOTALS)], 8),
    "aborted": ([volcano_job(phase="Aborted"), group("next", 4, **TOTALS)], 8),
    "its queue is too small": ([volcano_job(), group("next", 4), queue(cap=3)], 8),
    "its queue is closed": ([volcano_job(), group("next", 4), queue(state="Closed")], 8),
}


@pytest.mark.parametrize(("manifests", "target"), GANGS.values(), ids=GANGS)
def test_borrowed_room_goes_to_a_gang_whose_pod_group_waits_for_it(manifests, target):
    found = entry(plan_of(NODE, queue(), outside(8), manifests), "outside")
    helped = [name.removesuffix(":worker") for name in found.gives_way_to]
    assert (found.target, helped) == (target, ["default/next"] if target < 8 else [])


def test_its_room_is_kept_from_growth():
    plan = plan_of(NODE, queue(), outside(2), volcano_job(), group("next", 4))
    assert (targets(plan), [(w.name, w.count, w.status) for w in plan.waiting]) == (
        {"outside": 4},
        [("next", 4, "fits")],
    )


def pending(name):
    manifest = pod(name, gpu=1, schedulerName="volcano", annotations={"scheduling.k8s.io/group-name": "next-group"})
    condition = {"type": "PodScheduled", "status": "False", "message": "queue resource quota insufficient"}
    return manifest | {"status": {"phase": "Pending", "conditions": [condition]}}


@pytest.mark.parametrize("pods", [0, 4])
@pytest.mark.parametrize(("size", "target"), [(5, 1), (1, 1)])
def test_so_is_its_share_of_a_queue_though_the_nodes_have_room(pods, size, target):
    gang = [volcano_job(), group("next", 4), *(pending(f"p{i}") for i in range(pods if size > 1 else 0))]
    assert targets(plan_of(node("a", 64, gpu=16), queue(cap=5), train(size), gang)) == {"train": target}


@pytest.mark.parametrize("gang", [[], [volcano_job(), group("next", 2)]])
def test_a_status_that_lags_behind_a_shrink_causes_no_growth_and_no_second_shrink(gang):
    lagging = queue(cap=6) | {"status": {"allocated": {GPU: "6"}}}
    plan = plan_of(NODE, lagging, train(4), gang)
    assert (targets(plan), [row.status for row in plan.waiting]) == ({"train": 4}, ["fits"] * bool(gang))
