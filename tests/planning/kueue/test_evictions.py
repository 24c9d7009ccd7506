"""No growth gets a job evicted, and one that is evicted anyway waits for no more than it was submitted with."""

import pytest

from autoscaler.model.times import format_time
from tests.planning.kueue.cases import RECLAIMS, planned, train
from tests.planning.world import NOW, entry, targets
from tests.support import kueue
from tests.workloads.samples import RAY, changed

FROM_TWO = {"autoscale/submitted-replicas": "2"}
NEWER = "LowerOrNewerEqualPriority"


def preempting(policy):
    return kueue.queue("q", 8, preemption={"withinClusterQueue": policy})


@pytest.mark.parametrize(
    ("policy", "priority", "target"),
    [
        (NEWER, 0, 4),
        (NEWER, 1, 4),
        (NEWER, -1, 8),
        ("LowerPriority", 0, 8),
        ("LowerPriority", 1, 4),
        ("Never", 1, 8),
        ("OneOfTomorrow", 0, 4),
    ],
)
def test_it_does_not_grow_while_a_workload_waits_that_could_then_preempt_it(policy, priority, target):
    (found,) = planned(preempting(policy), train(4, min=4), kueue.waiting("big", "q", 6, priority)).jobs
    assert (found.target, found.reason) == (target, "kueue-quota")
    assert ("default/big waits in ClusterQueue q, and could preempt" in found.message) == (target == 4)


def test_a_workload_that_is_backing_off_could_preempt_it_too():
    manifest, workload = kueue.waiting("big", "q", 6)
    workload["status"] = {"conditions": [{"type": "Requeued", "status": "False", "reason": "PodsReadyTimeout"}]}
    assert targets(planned(preempting(NEWER), train(4, min=4), manifest, workload)) == {"train": 4}


def test_it_grows_where_nothing_waits_in_its_own_queue():
    elsewhere = kueue.queue("apart", 1) + kueue.waiting("big", "apart", 6)
    assert targets(planned(preempting(NEWER), train(4), elsewhere)) == {"train": 8}


@pytest.mark.parametrize(
    ("lender", "borrowing", "gpus", "target"),
    [(RECLAIMS, "safe", 3, 3), (RECLAIMS, "always", 3, 6), ({}, "safe", 3, 6), (RECLAIMS, "safe", 5, 6)],
)
def test_growth_is_undone_if_that_ends_its_queues_risk_of_a_reclaim(lender, borrowing, gpus, target):
    queues = kueue.queue("q", 6, cohortName="lab") + kueue.queue("lender", gpus, cohortName="lab", **lender)
    later = kueue.running("later", "q", ["a"] * gpus)
    plan = planned(queues, train(6, annotations=FROM_TWO), later, kueue_borrowing=borrowing)
    assert targets(plan) == {"train": target}


def not_ready(indexes, ago, reason="WaitForStart"):
    manifest, workload, *pods = train(6, annotations=FROM_TWO)
    for index in indexes:
        pods[index]["status"] = {"phase": "Pending"}
    admitted = format_time(NOW - (ago if reason == "WaitForStart" else 86400))
    workload["status"]["conditions"] = [
        {"type": "Admitted", "status": "True", "lastTransitionTime": admitted},
        {"type": "PodsReady", "status": "False", "reason": reason, "lastTransitionTime": format_time(NOW - ago)},
    ]
    return [manifest, workload, *pods]


@pytest.mark.parametrize("cause", ["WaitForStart", "WaitForRecovery"])
@pytest.mark.parametrize(
    ("indexes", "ago", "settings", "expected"),
    [
        ([2, 3, 4, 5], 899, {}, (6, "kueue-quota")),
        ([2, 3, 4, 5], 900, {}, (2, "taken-back")),
        ([4], 900, {}, (4, "taken-back")),
        ([4], 20, {"kueue_ready_timeout": 40}, (4, "taken-back")),
        ([0], 900, {}, (6, "kueue-quota")),
    ],
)
def test_added_workers_get_half_of_kueues_timeout_to_become_ready(cause, indexes, ago, settings, expected):
    (found,) = planned(kueue.queue("q", 6), not_ready(indexes, ago, cause), **settings).jobs
    assert (found.target, found.reason) == expected


def test_it_grows_no_further_until_they_are_ready():
    (found,) = planned(kueue.queue("q", 12), not_ready([5], 10)).jobs
    assert (found.target, found.message) == (6, "Kueue waits for its pods to be Ready")


def evicted(size=8, annotations=FROM_TWO, **options):
    manifest, *_ = train(size, annotations=annotations, **options)
    manifest["spec"]["suspend"] = True
    return [manifest, kueue.workload(manifest)]


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        (evicted(), ("shrink", 2, "kueue-quota")),
        (evicted(min=3), ("shrink", 3, "kueue-quota")),
        (evicted(3, min=3), ("skip", 3, "suspended")),
        (evicted(2), ("skip", 2, "suspended")),
        (evicted(annotations={}), ("skip", 8, "suspended")),
        (evicted(annotations=FROM_TWO | {"autoscale/paused": "true"}), ("skip", 8, "paused")),
        ([evicted()[0], kueue.admit(evicted()[1])], ("skip", 8, "suspended")),
    ],
)
def test_an_evicted_job_queues_again_at_its_submitted_size(job, expected):
    (found,) = planned(kueue.queue("q", 8), job).jobs
    assert (found.action, found.target, found.reason) == expected


@pytest.mark.parametrize(("size", "asked", "other"), [(6, 6, 8), (2, 6, 8), (2, 2, 6)])
def test_nobody_shrinks_for_the_size_that_an_evicted_job_had_grown_to(size, asked, other):
    manifest, _ = evicted(size)
    plan = planned(kueue.queue("q", 8), manifest, kueue.workload(manifest, asked), train(8, "other"))
    assert (entry(plan, "train").target, entry(plan, "other").target) == (2, other)


def test_an_evicted_ray_cluster_queues_again_at_its_submitted_size():
    ray = changed(RAY, {"spec.suspend": True, "metadata.labels": {kueue.QUEUE_NAME: "q"}})
    ray["metadata"]["annotations"] |= {kueue.ELASTIC: "true", "autoscale/submitted-replicas": "gpu=1"}
    ray["spec"]["workerGroupSpecs"][1]["template"]["spec"]["schedulingGates"] = [{"name": kueue.ELASTIC}]
    plan = planned(kueue.queue("q", 8), ray)
    assert ([(found.part, found.current, found.target) for found in plan.jobs], plan.waiting) == ([("gpu", 2, 1)], [])
