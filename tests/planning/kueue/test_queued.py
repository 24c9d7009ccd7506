"""A queued Workload has no pods, but it is waiting demand."""

import pytest

from autoscaler.model.times import format_time
from tests.explain.cases import explained
from tests.planning.kueue.cases import NODE, planned, train
from tests.planning.world import NOW, running, targets
from tests.support import kueue
from tests.support.builders import GPU, job, pod

QUEUE = kueue.queue("q", 6)
JUST_RESIZED = {"autoscale/last-resize": format_time(NOW)}


def test_a_job_shrinks_just_enough_even_in_its_cooldown():
    plan = planned(QUEUE, train(6, annotations=JUST_RESIZED), kueue.waiting("later", "q", 4), cooldown=120)
    assert [(j.target, j.reason, j.gives_way_to) for j in plan.jobs] == [(2, "make-room", ["default/later"])]
    assert [(w.name, w.count, w.status, w.helped_by) for w in plan.waiting] == [
        ("later", 4, "helped", ["default/train"])
    ]


@pytest.mark.parametrize(
    ("later", "words"),
    [
        (kueue.waiting("later", "q", 6), "can shrink enough"),
        (kueue.waiting("later", "q", 2, priority=-1), "can shrink enough"),
        (kueue.waiting("later", "q", 2, nodeSelector={"pool": "none"}), "its pods would not run"),
        (kueue.waiting("later", "q", 1, cpu="100"), "its pods would not run"),
    ],
)
def test_nobody_shrinks_unless_it_would_be_admitted_and_run(later, words):
    plan = planned(QUEUE, train(6), later)
    assert (targets(plan), plan.queues[0].waiting) == ({"train": 6}, 1)
    assert [(w.reason, words in w.message) for w in plan.waiting] == [("kueue-quota", True)]


def test_the_lowest_priority_gives_first():
    jobs = train(3, priority=5), train(3, "low", priority=1)
    assert targets(planned(QUEUE, *jobs, kueue.waiting("later", "q", 3, priority=5))) == {"train": 2, "low": 1}


def test_it_shrinks_further_where_the_nodes_are_the_tighter():
    full = pod("other", gpu=10, node="a")
    assert targets(planned(kueue.queue("q", 8), train(6), full, kueue.waiting("later", "q", 4))) == {"train": 2}


@pytest.mark.parametrize(("size", "target"), [(4, 4), (5, 8)])
def test_a_borrower_gives_back_only_what_it_borrowed(size, target):
    queues = kueue.queue("q", 4, cohortName="lab") + kueue.queue("lender", 4, cohortName="lab")
    assert targets(planned(queues, train(8), kueue.waiting("later", "lender", size))) == {"train": target}


def test_a_queue_that_shares_no_quota_takes_nothing():
    plan = planned(QUEUE, kueue.queue("apart", 1), train(6), kueue.waiting("later", "apart", 2))
    assert (targets(plan), plan.waiting) == ({"train": 6}, [])


@pytest.mark.parametrize("seen_by_kueue", [2, 6])
def test_after_the_shrink_nothing_grows_back_and_nothing_shrinks_again(seen_by_kueue):
    shrunk = train(2, annotations=JUST_RESIZED)
    shrunk[1] = train(seen_by_kueue)[1]
    plan = planned(kueue.queue("q", 9), shrunk, train(3, "other"), kueue.waiting("later", "q", 4))
    assert targets(plan) == {"train": 2, "other": 3}
    assert "kept" in plan.waiting[0].message


@pytest.mark.parametrize(("ago", "target"), [(1, 10), (3600, 14)])
def test_an_admitted_job_keeps_its_room_for_a_while_until_it_has_pods(ago, target):
    manifest, workload = kueue.waiting("later", "q", 4)
    admitted = kueue.admit(workload)
    admitted["status"]["conditions"][0]["lastTransitionTime"] = format_time(NOW - ago)
    outside = running(job("outside", 1, max=16, gpu=1), ["a"])
    assert targets(planned(QUEUE, train(2), manifest, admitted, outside)) == {"train": 2, "outside": target}


def test_a_finished_or_deactivated_workload_is_no_demand():
    (_, finished), (_, inactive) = kueue.waiting("done", "q", 2), kueue.waiting("off", "q", 2)
    finished["status"] = {"conditions": [{"type": "Finished", "status": "True"}]}
    inactive["spec"]["active"] = False
    assert targets(planned(QUEUE, train(2), finished, inactive)) == {"train": 6}


def test_explain_tells_a_queued_job_who_gives_way():
    answer = explained(NODE, kueue.flavor(), QUEUE, train(6), kueue.waiting("later", "q", 4), name="later")
    assert answer.obstacles[-1].message == "it waits in ClusterQueue q; default/train gives way"


@pytest.mark.parametrize(("flavored", "target"), [([GPU], 4), ([GPU, "cpu", "memory"], 8)])
def test_a_queue_with_only_a_gpu_quota_admits_what_kueue_has_shown_that_it_ignores(flavored, target):
    manifest, workload, *pods = train(8)
    workload["status"]["admission"]["podSetAssignments"][0]["flavors"] = dict.fromkeys(flavored, "any")
    plan = planned(kueue.gpu_queue("q", 8), manifest, workload, pods, kueue.waiting("eval", "q", 4))
    assert targets(plan) == {"train": target}


BY_USAGE = {"admissionScope": {"admissionMode": "UsageBasedAdmissionFairSharing"}}
STRICT = {"queueingStrategy": "StrictFIFO"}


@pytest.mark.parametrize(
    ("rules", "size", "priority", "target"),
    [({}, 4, -1, 2), (BY_USAGE, 4, -1, 6), (BY_USAGE, 4, 0, 2), (STRICT, 9, -1, 2), (STRICT | BY_USAGE, 9, -1, 6)],
)
def test_in_a_queue_that_is_ordered_by_usage_a_shrink_must_be_right_in_any_order(rules, size, priority, target):
    queues = [*kueue.queue("q", 6, **rules), kueue.local_queue("second", clusterQueue="q")]
    waiting = kueue.waiting("first", "q", 4) + kueue.waiting("other", "second", size, priority)
    assert targets(planned(queues, train(6), waiting)) == {"train": target}


@pytest.mark.parametrize(("status", "target"), [({}, 2), ({"fairSharing": {"weightedShare": 0}}, 6)])
def test_so_must_one_between_borrowers_under_fair_sharing(status, target):
    queues = [kueue.cohort("lab", 6)]
    for name in ("q", "one", "two"):
        queues += [kueue.cluster_queue(name, 0, cohortName="lab") | {"status": status}, kueue.local_queue(name)]
    waiting = kueue.waiting("first", "one", 4) + kueue.waiting("other", "two", 4, priority=-1)
    assert targets(planned(queues, train(6), waiting)) == {"train": target}
