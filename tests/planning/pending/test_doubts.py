"""No job shrinks for a pod that room would not start."""

import pytest

from autoscaler.model.times import format_time
from tests.planning.world import NOW, entry, plan_of, running
from tests.support.builders import GPU, job, node, pod, workers

VOLCANO = "scheduling.volcano.sh/v1beta1"
NO_ROOM = f"0/1 nodes are unavailable: 1 Insufficient {GPU}."


def marked(manifest, message=NO_ROOM):
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
    manifest["status"]["conditions"] = [condition]
    return manifest


def aged(manifest, seconds):
    manifest["metadata"]["creationTimestamp"] = format_time(NOW - seconds)
    return manifest


def group(members, version="scheduling.x-k8s.io/v1alpha1", **spec):
    return {
        "apiVersion": version,
        "kind": "PodGroup",
        "metadata": {"name": "g"},
        "spec": {"minMember": members, **spec},
    }


def queue(cap, state="Open", held=0):
    fields = {"spec": {"capability": {GPU: cap}}, "status": {"state": state, "allocated": {GPU: held}}}
    return {"apiVersion": VOLCANO, "kind": "Queue", "metadata": {"name": "q"}, **fields}


def beside(*manifests, size=5):
    """A job of 1 to 5 workers of one GPU, on a node of five."""
    return plan_of(node("a", 64, gpu=5), running(job("train", size, 1, 5, gpu=1), ["a"] * size), *manifests)


def other(message=NO_ROOM, **fields):
    return marked(pod("p", gpu=2, schedulerName="other", **fields), message)


IN_GROUP = {"annotations": {"scheduling.k8s.io/group-name": "g"}}
SCHEDULED = pod("web", "a") | {
    "status": {"phase": "Running", "conditions": [{"type": "PodScheduled", "status": "True"}]}
}
PODS = {
    "another scheduler found no room": ([other()], 3),
    "a taint is called queue": ([other("0/1 nodes are available: 1 node(s) had untolerated taint {queue: x}")], 3),
    "Volcano names its queue": ([other("queue resource quota insufficient")], 5),
    "KAI is over a limit": ([other("OverLimit: Workload requested 2 GPUs, but team-a limit is 1 GPUs")], 5),
    "an ElasticQuota refuses it": ([other("0/1 nodes are available: Pod p is rejected: ElasticQuota is over Max")], 5),
    "its queue has room": ([other(**IN_GROUP), group(1, VOLCANO, queue="q"), queue(2)], 3),
    "its queue is too small": ([other(**IN_GROUP), group(1, VOLCANO, queue="q"), queue(1)], 5),
    "its queue is in use": ([other(**IN_GROUP), group(1, VOLCANO, queue="q"), queue(4, held=3)], 5),
    "its queue is closed": ([other(**IN_GROUP), group(1, VOLCANO, queue="q"), queue(8, "Closed")], 5),
    "its scheduler has yet to look": ([aged(pod("p", gpu=2, schedulerName="other"), 1)], 5),
    "its scheduler never looked": ([pod("p", gpu=2, schedulerName="other")], 5),
    "kube-scheduler is about to look": ([aged(pod("p", gpu=2), 1), SCHEDULED], 3),
    "kube-scheduler never looked": ([pod("p", gpu=2), SCHEDULED], 5),
    "the file shows no conditions at all": ([pod("p", gpu=2)], 3),
}


@pytest.mark.parametrize(("manifests", "target"), PODS.values(), ids=PODS)
def test_a_job_shrinks_only_for_a_pod_that_lacks_only_room(manifests, target):
    assert entry(beside(manifests), "train").target == target


NAMED_BY = {
    "label": {"labels": {"scheduling.x-k8s.io/pod-group": "g"}},
    "Volcano": IN_GROUP,
    "KAI": {"annotations": {"pod-group-name": "g"}},
    "spec": {"schedulingGroup": {"podGroupName": "g"}},
}


@pytest.mark.parametrize("fields", NAMED_BY.values(), ids=NAMED_BY)
@pytest.mark.parametrize(
    ("pods", "members", "target"), [(3, 3, 5), (3, None, 5), (2, 2, 1), (2, None, 1), (3, 2, 1), (2, 3, 5), (1, 1, 3)]
)
def test_a_gang_gets_room_whole_or_not_at_all(fields, pods, members, target):
    gang = [marked(pod(f"p{i}", gpu=2, **fields)) for i in range(pods)]
    assert entry(beside(gang, [group(members)] if members else []), "train").target == target


def test_the_members_of_a_gang_that_have_a_node_count():
    gang = [pod("p0", "a", **IN_GROUP), pod("p1", "a", **IN_GROUP), marked(pod("p2", gpu=2, **IN_GROUP))]
    assert entry(beside(gang, group(3)), "train").target == 3


@pytest.mark.parametrize(("members", "target"), [(1, 3), (2, 1), (3, 5)])
def test_an_elastic_job_in_a_larger_gang_needs_all_of_it(members, target):
    manifest = job("gang", 3, 1, 3, gpu=2, **NAMED_BY["label"])
    plan = beside(manifest, [marked(worker) for worker in workers(manifest, [None] * 3)], group(members))
    assert entry(plan, "train").target == target


@pytest.mark.parametrize(("age", "target", "status"), [(10, 3, "fits"), (120, 5, "unplaceable")])
def test_a_job_that_no_scheduler_looks_at_does_not_grow_and_in_time_keeps_no_room(age, target, status):
    stuck, *pods = running(job("stuck", 2, 2, 4, gpu=1, schedulerName="absent"), [None] * 2)
    plan = beside(stuck, [aged(worker, age) for worker in pods], size=1)
    assert (entry(plan, "train").target, [row.status for row in plan.waiting]) == (target, [status])
    assert (entry(plan, "stuck").target, entry(plan, "stuck").reason) == (2, "workers-pending")


@pytest.mark.parametrize(("exists", "working", "target"), [(True, False, 5), (True, True, 3), (False, False, 3)])
def test_pods_that_are_due_need_a_sign_of_their_scheduler(exists, working, target):
    new = job("new", 2, 2, 2, gpu=1, schedulerName="other")
    sign = [pod("web", "a", schedulerName="other")] if working else []
    assert entry(beside(aged(new, 1) if exists else new, sign), "train").target == target
