"""Bounds, the ceiling, and growth into free room."""

import pytest

from autoscaler.model.reasons import Reason, Refusal
from autoscaler.model.times import format_time
from tests.planning.world import NOW, entry, plan_of, running, targets
from tests.support.builders import GPU, job, node, pod, priority_class, quota


def test_cpu_on_one_node_and_memory_on_another_is_no_room():
    plan = plan_of(
        node("has-cpu", cpu="16", memory="2Gi"),
        node("has-memory", cpu="2", memory="64Gi"),
        node("home", cpu="4", memory="8Gi"),
        running(job("bert", 1, max=4, cpu="4", memory="8Gi"), ["home"]),
    )
    assert (plan.jobs[0].action, plan.jobs[0].reason) == ("hold", "no-node-fits")
    assert plan.jobs[0].message == "0/3 nodes fit one more: 2 Insufficient cpu, 2 Insufficient memory"


def test_gpus_scattered_over_nodes_are_no_room():
    nodes = [node(name, gpu=3) for name in "abcd"]
    plan = plan_of(nodes, running(job("bert", 4, max=8, gpu=2), list("abcd")))
    assert targets(plan) == {"bert": 4}


def test_a_planned_pod_takes_its_room():
    plan = plan_of(node("a", gpu=3), *(running(job(name, 1, max=4, gpu=1), ["a"]) for name in "xy"))
    assert targets(plan) == {"x": 2, "y": 1}


@pytest.mark.parametrize(("size", "target"), [(1, 7), (7, 7), (8, 7)])
def test_eight_gpus_under_a_ceiling_of_97_percent_are_seven(size, target):
    plan = plan_of(node("a", cpu="64", gpu=8), running(job("bert", size, max=16, gpu=1), ["a"] * size), ceiling=0.97)
    assert (plan.jobs[0].target, plan.jobs[0].reason) == (target, "max-load")
    assert "100%, over the ceiling of 97%" in plan.jobs[0].message


@pytest.mark.parametrize("percent", [29, 57, 58, 97])
def test_a_load_exactly_at_the_ceiling_is_under_it(percent):
    cluster = node("a", cpu="100", memory="1Ti"), running(job("bert", 1, max=100), ["a"])
    plan = plan_of(*cluster, ceiling=percent / 100)
    assert plan.jobs[0].target == percent
    assert not plan.load["cpu"].over


def test_a_ceiling_binds_only_jobs_that_request_the_resource():
    plan = plan_of(
        node("a", cpu="16", gpu=2),
        pod("serving", "a", gpu=2),
        running(job("etl", 2, max=4), ["a", "a"]),
        ceiling={GPU: 0.5},
    )
    assert targets(plan) == {"etl": 4}
    assert plan.load[GPU].over


def test_a_node_that_has_lost_a_gpu_counts_as_full_and_no_more():
    plan = plan_of(node("a", gpu=1), node("b", gpu=3), running(job("bert", 2, max=9, gpu=1), ["a", "a"]))
    assert (plan.load[GPU].before, plan.jobs[0].placements) == (0.25, {"b": 3})
    assert plan.nodes[0].free[GPU] == -1


def test_over_the_ceiling_the_lowest_priority_shrinks_first_and_then_the_most_fulfilled():
    plan = plan_of(
        priority_class("high", 10),
        node("a", cpu="64", gpu=16),
        running(job("vip", 4, max=4, gpu=1, priorityClassName="high", priority=10), ["a"] * 4),
        running(job("rich", 7, max=9, gpu=1), ["a"] * 7),
        running(job("poor", 5, max=17, gpu=1), ["a"] * 5),
        ceiling={GPU: 0.75},
    )
    assert targets(plan) == {"vip": 4, "rich": 3, "poor": 5}


def test_a_worker_that_adds_no_load_is_not_removed_for_the_ceiling():
    plan = plan_of(
        node("a", gpu=4),
        node("drained", gpu=4, cordoned=True),
        pod("serving", "a", gpu=4),
        running(job("bert", 3, max=3, gpu=1), ["drained"] * 3),
        ceiling={GPU: 0.5},
    )
    assert targets(plan) == {"bert": 3}


def test_load_that_terminating_pods_are_about_to_shed_shrinks_nothing():
    plan = plan_of(
        node("a", gpu=4),
        pod("leaving", "a", gpu=2, terminating=True),
        running(job("bert", 2, max=2, gpu=1), ["a", "a"]),
        ceiling={GPU: 0.5},
    )
    assert targets(plan) == {"bert": 2}


def test_a_job_above_its_maximum_comes_down_even_in_its_cooldown():
    marks = {"autoscale/last-resize": format_time(NOW)}
    manifests = running(job("bert", 4, max=2, annotations=marks), ["a"] * 4)
    (bert,) = plan_of(node("a"), manifests).jobs
    assert (bert.action, bert.target, bert.reason) == ("shrink", 2, "above-max")
    assert bert.removes == [p["metadata"]["name"] for p in manifests[3:]]


def test_a_higher_priority_grows_first():
    plan = plan_of(
        priority_class("high", 10),
        node("a", gpu=6),
        running(job("plain", 1, max=8, gpu=1), ["a"]),
        running(job("vip", 1, max=8, gpu=1, priorityClassName="high"), ["a"]),
    )
    assert targets(plan) == {"plain": 1, "vip": 5}


def test_small_pods_leave_whole_nodes_for_large_ones():
    plan = plan_of(
        node("empty", cpu="64", gpu=8),
        node("used", cpu="64", gpu=8),
        node("home", cpu="64", gpu=8),
        running(job("small", 1, max=4, gpu=1), ["used"]),
        running(job("large", 1, max=2, gpu=8), ["home"]),
    )
    assert (entry(plan, "small").placements, entry(plan, "large").placements) == ({"used": 3}, {"empty": 1})


@pytest.mark.parametrize(
    ("marks", "target"), [({"autoscale/step": "2"}, 6), ({"autoscale/sizes": "2,4,8"}, 4), ({}, 7)]
)
def test_a_step_is_taken_whole_or_not_at_all(marks, target):
    plan = plan_of(node("a", cpu="64", gpu=7), running(job("bert", 2, 2, 8, gpu=1, annotations=marks), ["a", "a"]))
    assert plan.jobs[0].target == target
    assert plan.nodes[0].free_after[GPU] == 7 - target


@pytest.mark.parametrize(
    "other",
    [
        node("b", gpu=4, cordoned=True),
        node("b", gpu=4, ready=False),
        node("b", gpu=4, pods=0),
        node("b", gpu=4, labels={"pool": "other"}),
    ],
    ids=["cordoned", "not ready", "no pod slots", "another pool"],
)
def test_growth_keeps_off_a_node_even_if_it_tolerates_everything(other):
    other["metadata"]["labels"].setdefault("pool", "ours")
    bert = job("bert", 1, max=8, gpu=1, nodeSelector={"pool": "ours"}, tolerations=[{"operator": "Exists"}])
    plan = plan_of(node("a", gpu=2, labels={"pool": "ours"}), other, running(bert, ["a"]))
    assert plan.jobs[0].placements == {"a": 1}


def test_growth_does_not_count_on_terminating_pods_or_on_preemption():
    plan = plan_of(
        priority_class("high", 10),
        node("a", gpu=4),
        pod("leaving", "a", gpu=1, terminating=True),
        pod("humble", "a", gpu=2),
        running(job("vip", 1, max=4, gpu=1, priorityClassName="high"), ["a"]),
    )
    assert (plan.jobs[0].target, plan.jobs[0].reason) == (1, "terminating-pods")


@pytest.mark.parametrize(("ago", "target", "reason"), [(119, 1, "cooldown"), (120, 4, "at-max")])
def test_a_cooldown_holds_growth_back(ago, target, reason):
    marks = {"autoscale/last-resize": format_time(NOW - ago)}
    (bert,) = plan_of(node("a"), running(job("bert", 1, max=4, annotations=marks), ["a"])).jobs
    assert (bert.target, bert.reason) == (target, reason)


def test_a_job_that_is_held_leaves_the_room_to_others():
    held = Refusal.above(1, Reason("back-off", "its last growth never bound"))
    jobs = [manifest for name in "xy" for manifest in running(job(name, 1, max=8, gpu=1), ["a"])]
    plan = plan_of(node("a", gpu=4), jobs, refusals=lambda job: [held] * (job.key.name == "x"))
    assert [(j.target, j.reason) for j in plan.jobs] == [(1, "back-off"), (3, "no-node-fits")]


def test_growth_stops_at_the_quota():
    limit = quota("team", {f"requests.{GPU}": 3}, used={f"requests.{GPU}": 1})
    (bert,) = plan_of(node("a", gpu=8), limit, running(job("bert", 1, max=8, gpu=1), ["a"])).jobs
    assert (bert.target, bert.reason) == (3, "quota")


def test_a_job_below_its_minimum_takes_from_others_but_only_if_it_gets_all_of_it():
    def plan(minimum):
        other = running(job("other", 5, 2, 5, gpu=1), ["a"] * 5)
        return plan_of(node("a", gpu=6), other, running(job("bert", 1, minimum, minimum, gpu=1), ["a"]))

    assert targets(plan(4)) == {"bert": 4, "other": 2}
    assert targets(plan(5)) == {"bert": 1, "other": 5}


def test_room_on_its_way_is_kept_for_a_job_below_its_minimum():
    plan = plan_of(
        node("a", gpu=5),
        pod("leaving", "a", gpu=1, terminating=True),
        running(job("other", 2, 1, 8, gpu=1), ["a", "a"]),
        running(job("bert", 1, 3, 3, gpu=1), ["a"]),
    )
    assert targets(plan) == {"bert": 1, "other": 2}
    assert entry(plan, "bert").reason == "terminating-pods"


def test_absurd_amounts_and_bounds_still_give_a_plan():
    plan = plan_of(
        node("a", memory="100E"),
        node("b", memory="1Gi"),
        pod("greedy", "b", memory="200E"),
        pod("hopeless", memory="300E"),
        running(job("bert", 1, max=2**31 - 1), ["a"]),
    )
    assert plan.jobs[0].placements == {"a": 7}
    assert plan.waiting[0].status == "unplaceable"


def test_gpus_without_the_cpu_to_use_them_are_stranded():
    plan = plan_of(node("a", cpu="11", gpu=8), running(job("bert", 1, max=1, cpu="4", gpu=1), ["a"]))
    assert (plan.nodes[0].free[GPU], plan.nodes[0].stranded) == (7, {GPU: 6})
