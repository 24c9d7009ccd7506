"""Fair shares on a full cluster."""

from fractions import Fraction

import pytest

from autoscaler.model.times import format_time
from tests.planning.world import NOW, entry, plan_of, running, targets
from tests.support.builders import GPU, deployment, job, node, pod, priority_class, quota

COOLING = {"annotations": {"autoscale/last-resize": format_time(NOW - 1)}}


def big_node(gpu):
    return node("a", cpu="128", memory="1Ti", gpu=gpu)


def sized(name, size, max=16, make=job, gpu=1, **fields):
    return running(make(name, size, 1, max, gpu=gpu, **fields), ["a"] * size)


@pytest.mark.parametrize("make", [job, deployment])
def test_a_job_that_arrives_on_a_full_cluster_gets_its_share_in_one_shrink(make):
    plan = plan_of(big_node(16), sized("old", 16, make=make), running(job("new", 1, 1, 16, gpu=1), [None]))
    assert targets(plan) == {"old": 8, "new": 8}
    assert (entry(plan, "old").reason, entry(plan, "old").gives_way_to) == ("make-room", ["default/new"])


def test_the_share_comes_evenly_from_the_better_off():
    plan = plan_of(big_node(24), sized("x", 12), sized("y", 11), sized("new", 1))
    assert targets(plan) == {"x": 8, "y": 8, "new": 8}
    assert entry(plan, "x").reason == "rebalance"


def test_a_higher_priority_takes_every_spare_worker_and_a_lower_one_takes_none():
    def plan(vip, plain):
        return plan_of(priority_class("high", 1), big_node(8), sized("vip", vip, priorityClassName="high"), plain)

    assert targets(plan(2, sized("plain", 6))) == {"vip": 7, "plain": 1}
    assert targets(plan(7, sized("plain", 1))) == {"vip": 7, "plain": 1}


@pytest.mark.parametrize(("min_gain", "poor"), [(Fraction(1, 5), 11), (Fraction(1, 20), 12)])
def test_a_small_gain_is_left_alone(min_gain, poor):
    plan = plan_of(big_node(24), sized("rich", 13), sized("poor", 11), min_gain=min_gain)
    assert targets(plan) == {"rich": 24 - poor, "poor": poor}


@pytest.mark.parametrize(("rich", "poor"), [(COOLING, {}), ({}, COOLING)], ids=["donor", "receiver"])
def test_a_cooldown_holds_rebalancing_back(rich, poor):
    assert targets(plan_of(big_node(8), sized("rich", 7, **rich), sized("poor", 1, **poor))) == {"rich": 7, "poor": 1}


def test_steps_hold_on_both_sides():
    rich = sized("rich", 8, 8, annotations={"autoscale/sizes": "1,4,8"})
    poor = sized("poor", 1, 16, annotations={"autoscale/sizes": "1,3,6,16"})
    assert targets(plan_of(big_node(9), rich, poor)) == {"rich": 4, "poor": 3}


def test_a_share_of_the_ceiling_is_given_up_like_a_share_of_the_nodes():
    assert targets(plan_of(big_node(16), sized("x", 7), sized("y", 1), ceiling={GPU: 0.5})) == {"x": 4, "y": 4}


def test_a_share_of_a_quota_is_given_up_by_neighbours_alone():
    limit = quota("team", {f"requests.{GPU}": 8}, used={f"requests.{GPU}": 8})
    plan = plan_of(big_node(32), limit, sized("x", 7), sized("y", 1), sized("z", 16, namespace="other"))
    assert targets(plan) == {"x": 4, "y": 4, "z": 16}


def test_a_job_is_not_grown_into_room_that_it_would_next_have_to_give_up():
    nodes = big_node(8), node("b", gpu=5)
    large = running(job("large", 1, 1, 9, gpu=4), ["a"])
    taken = [node("c", gpu=32), pod("whole-node", "c", gpu=32)]
    small = running(job("small", 3, 1, 4, gpu=1), ["b", "b", "a"])
    plan = plan_of(*nodes, pod("fixed", "b", gpu=3), taken, small, large)
    assert targets(plan) == {"small": 2, "large": 2}


def test_no_second_job_shrinks_while_the_first_is_still_freeing_the_room():
    leaving = [pod(f"leaving-{i}", "a", gpu=1, terminating=True) for i in range(3)]
    plan = plan_of(big_node(12), sized("x", 8), sized("new", 1), leaving)
    assert (targets(plan), entry(plan, "new").reason) == ({"x": 8, "new": 1}, "terminating-pods")


def resized(ago):
    return {"annotations": {"autoscale/last-resize": format_time(NOW - ago)}}


class TestAJobThatWasResizedLately:
    """With the default restart cost of 30 s, that is within half an hour."""

    @pytest.mark.parametrize(
        ("ago", "settings", "expected"),
        [(1799, {}, [11, 5]), (1800, {}, [8, 8]), (1799, {"cooldown": 0}, [8, 8]), (600, {"restart_cost": 10}, [8, 8])],
    )
    @pytest.mark.parametrize("who", ["x", "y"])
    def test_is_not_restarted_for_a_moderate_difference(self, who, ago, settings, expected):
        jobs = [sized(name, size, **(resized(ago) if name == who else {})) for name, size in (("x", 11), ("y", 5))]
        assert list(targets(plan_of(big_node(16), *jobs, **settings)).values()) == expected

    def test_is_restarted_for_a_gross_one_which_is_then_mended_in_full(self):
        plan = plan_of(big_node(16), sized("x", 13, **resized(200)), sized("y", 3, **resized(200)))
        assert targets(plan) == {"x": 8, "y": 8}

    def test_still_gives_way_to_a_higher_priority(self):
        vip = sized("vip", 5, priorityClassName="high")
        plan = plan_of(priority_class("high", 1), big_node(16), sized("x", 11, **resized(200)), vip)
        assert targets(plan) == {"vip": 15, "x": 1}

    def test_leaves_free_room_to_a_job_that_restarts_anyway(self):
        plan = plan_of(big_node(16), sized("x", 6, **resized(200)), sized("y", 6, **resized(200)))
        assert targets(plan) == {"x": 10, "y": 6}

    def test_takes_the_room_that_no_other_job_can_use(self):
        plan = plan_of(big_node(16), sized("x", 1, max=1), sized("y", 12, **resized(200)))
        assert targets(plan) == {"x": 1, "y": 15}


def test_the_first_of_the_room_for_a_step_is_kept_while_the_rest_is_being_freed():
    vip = running(job("vip", 2, 2, 4, gpu=1, priorityClassName="high", annotations={"autoscale/step": "2"}), "aa")
    last = pod("last", "a", gpu=1, terminating=True)
    plan = plan_of(priority_class("high", 1), big_node(8), vip, sized("other", 4), last)
    assert (targets(plan), entry(plan, "vip").reason) == ({"vip": 2, "other": 4}, "terminating-pods")


def test_one_terminating_pod_holds_back_one_job_and_not_all():
    last = pod("last", "a", gpu=1, terminating=True)
    plan = plan_of(big_node(15), sized("rich", 12), sized("x", 1), sized("y", 1), last)
    assert entry(plan, "x").reason == "terminating-pods"
    assert targets(plan) == {"rich": 7, "x": 1, "y": 6}


@pytest.mark.parametrize("maximum", [17, 1000, 2**31 - 1])
def test_a_maximum_beyond_what_the_cluster_could_hold_earns_nothing(maximum):
    def shares(most, *others):
        jobs = running(job("modest", 8, 1, 8, gpu=1), ["a"] * 8), running(job("large", 8, 1, most, gpu=1), ["a"] * 8)
        return targets(plan_of(big_node(16), *jobs, *others))

    out_of_reach = node("b", 512, gpu=512, taints=[{"key": "other-team", "effect": "NoSchedule"}])
    assert shares(maximum) == shares(maximum, out_of_reach) == shares(16) == {"modest": 6, "large": 10}
