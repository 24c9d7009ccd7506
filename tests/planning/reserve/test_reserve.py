import itertools
import random
from dataclasses import replace

import numpy as np
import pytest

from autoscaler.control.waves import next_wave
from autoscaler.model.kube.pod_spec import Toleration
from autoscaler.model.settings import Reserve, TeamSettings, TeamShare
from autoscaler.model.times import format_time, parse_time
from autoscaler.planning.worst_case import most_lost, slots_in
from tests.planning.world import NOW, entry, plan_of, random_world, result_of, running, targets
from tests.support import dra
from tests.support.builders import GPU, job, node, pod, priority_class
from tests.support.pauses import gpus

H100 = {"pool": "h100"}
OFFICE = "Mon-Fri 08:00-19:00 Europe/Berlin"
OPENS = parse_time("2026-03-03T07:00:00Z")
ONE = node("a", "96", "768Gi", gpu=16)


def nodes(count, pool="h100", **fields):
    return [node(f"{pool}-{i}", "96", "768Gi", gpu=8, labels={"pool": pool}, **fields) for i in range(count)]


def small(size, name="train", **fields):
    return running(job(name, size, 1, 16, gpu=1, **fields), ["a"] * size)


def notebooks(count, at="a", created=NOW):
    pods = [pod(f"nb-{at}-{i}", at, gpu=1) for i in range(count)]
    for each in pods:
        each["metadata"]["creationTimestamp"] = format_time(created)
    return pods


def test_it_is_kept_in_its_own_pool_whatever_is_free_elsewhere():
    llama = running(job("llama", 2, 2, 8, gpu=8, nodeSelector=H100), ["h100-0", "h100-1"])
    plan = plan_of(nodes(4), nodes(1, "t4"), llama, reserve=(gpus(4, nodes=H100),))
    assert (entry(plan, "llama").target, entry(plan, "llama").reason) == (3, "reserved")
    assert [(n.name, n.reserved, n.free_after[GPU]) for n in plan.nodes if n.reserved] == [("h100-2", {GPU: 4}, 8)]
    assert plan.load[GPU].after == 24 / 40


def test_it_goes_where_no_job_wants_to_grow():
    llama = running(job("llama", 2, 2, 8, gpu=8, nodeSelector=H100), ["h100-0", "h100-1"])
    plan = plan_of(nodes(4), nodes(1, "t4"), llama, reserve=(gpus(4),))
    assert (targets(plan), plan.reserves[0].placements) == ({"llama": 4}, {"t4-0": 4})


@pytest.mark.parametrize(("bound", "waiting", "target"), [(0, 0, 8), (3, 0, 8), (2, 1, 8), (4, 0, 4), (3, 2, 3)])
def test_pods_use_it_with_no_shrink_until_half_is_used(bound, waiting, target):
    plan = plan_of(ONE, small(8), notebooks(bound), notebooks(waiting, None), reserve=(gpus(8),))
    assert (entry(plan, "train").target, entry(plan, "train").reason) == (target, "reserved")
    assert [row.status for row in plan.waiting for _ in range(row.count)] == ["fits"] * waiting
    assert (plan.reserves[0].before, plan.reserves[0].after) == (8 - bound - waiting, 16 - target - bound - waiting)


def test_a_shrink_that_is_under_way_is_not_made_again():
    leaving = [pod(f"old-{i}", "a", gpu=1, terminating=True) for i in range(8)]
    plan = plan_of(ONE, small(8), leaving, reserve=(gpus(8),))
    assert targets(plan) == {"train": 8}
    assert plan.reserves[0].message == "its room is free only once terminating pods end"
    assert plan_of(ONE, small(4), leaving[:4], reserve=(gpus(8),)).reserves[0].message == "its room is free"


@pytest.mark.parametrize(
    ("now", "created", "target"),
    [(OPENS - 1, OPENS - 60, 14), (OPENS, OPENS - 60, 6), (OPENS + 60, OPENS + 30, 8), (OPENS + 11 * 3600, OPENS, 14)],
)
def test_it_is_made_whole_when_its_hours_begin_and_given_up_when_they_end(now, created, target):
    result = result_of(ONE, small(8), notebooks(2, created=created), reserve=(gpus(8, when=OFFICE),), now=now)
    assert targets(result.plan) == {"train": target}
    assert parse_time(result.plan.reserves[0].changes_at) in result.state.replan_times


def test_what_jobs_hold_of_it_comes_back_however_little():
    assert targets(plan_of(ONE, small(9), reserve=(gpus(8),))) == {"train": 8}


def test_it_counts_only_where_its_pod_would_fit():
    taint = {"key": "dedicated", "effect": "NoSchedule"}
    useless = [node("t", gpu=8, taints=[taint]), node("c", gpu=8, cordoned=True), node("no-cpu", "1", gpu=8)]
    train = small(16, nodeSelector={"kubernetes.io/hostname": "a"})
    reserve = Reserve(2, {GPU: 1, "cpu": 2000})
    assert targets(plan_of(ONE, useless, train, reserve=(reserve,))) == {"train": 14}
    tolerant = replace(reserve, tolerations=(Toleration("dedicated", "Exists"),))
    assert targets(plan_of(ONE, useless, train, reserve=(tolerant,))) == {"train": 16}


@pytest.mark.parametrize("size", [1, 8])
@pytest.mark.parametrize("resource", [GPU, "gpu.nvidia.com/gpu"])
def test_it_keeps_dra_devices_too(resource, size):
    devices = [dra.device_class(extended=resource == GPU), dra.resource_slice("a", dra.gpus(8))]
    train = running(job("train", size, 1, 8, **dra.claims("gpu")), ["a"] * size)
    claims = [dra.claim_of(worker, [f"gpu-{i}"]) for i, worker in enumerate(train[1:])]
    template = dra.claim_template("gpu", dra.exactly(1))
    plan = plan_of(node("a", "32"), devices, template, train, claims, reserve=(Reserve(3, {resource: 1}),))
    assert (targets(plan), plan.nodes[0].reserved, plan.nodes[0].free_after[resource]) == (
        {"train": 5},
        {resource: 3},
        3,
    )


def test_one_that_no_node_could_hold_is_a_warning_and_shrinks_nothing():
    plan = plan_of(ONE, small(16), reserve=(gpus(1, nodes={"pool": "h10"}),))
    assert targets(plan) == {"train": 16}
    assert plan.warnings[0].startswith("reserve 1 is for 1, and its nodes could hold 0")


def test_no_growth_that_the_scheduler_could_send_into_it():
    train = running(job("train", 1, 1, 8, gpu=8), ["t4-0"])
    held = entry(plan_of(nodes(1), nodes(3, "t4"), train, reserve=(gpus(4, nodes=H100),)), "train")
    assert (held.target, held.reason) == (1, "reserved")
    assert "nodeSelector" in held.message


def test_two_growths_that_could_take_it_together_are_made_in_turn():
    jobs = [running(job(name, 1, 1, 2, gpu=8), [f"a10-{i}"]) for i, name in enumerate("ab")]
    for reserve, wave in (((), 2), ((gpus(4, nodes=H100),), 1)):
        result = result_of(nodes(2), nodes(4, "a10"), *jobs, reserve=reserve)
        chosen = next_wave(result, [], [])
        assert (targets(result.plan), len(chosen)) == ({"a": 2, "b": 2}, wave)


def test_reserves_add_up_and_jobs_still_share_what_is_left():
    plan = plan_of(ONE, small(9, "a"), small(1, "b"), reserve=(gpus(2), gpus(2, each=2)))
    assert (targets(plan), [reserve.after for reserve in plan.reserves]) == ({"a": 5, "b": 5}, [2, 2])


def test_a_minimum_may_use_it():
    below = running(job("train", 1, 12, 16, gpu=1), ["a"])
    assert targets(plan_of(ONE, below, reserve=(gpus(8),))) == {"train": 12}


def test_it_is_kept_under_the_ceiling_so_that_using_it_shrinks_nothing():
    options = {"reserve": (gpus(4),), "ceiling": {GPU: 0.75}}
    for size, used in ((1, 0), (12, 0), (8, 1)):
        train = entry(plan_of(ONE, small(size), notebooks(used), **options), "train")
        assert (train.target, train.reason) == (8, "reserved")


@pytest.mark.parametrize("kinds", [1, 2])
@pytest.mark.parametrize("seed", range(40))
def test_the_bound_on_lost_room_holds_for_every_placement(seed, kinds):
    rng = random.Random(seed)
    free = {name: np.array([rng.randint(0, 12) for _ in range(4 - kinds)]) for name in "xy"}
    needs, *takes = ({name: rng.randint(1, 4) for name in "xy"} for _ in range(1 + kinds))
    slots, rooms = slots_in(free, needs), [slots_in(free, each) for each in takes]
    bound = most_lost(free, needs, list(zip(takes, rooms, strict=True)))
    for counts in itertools.product(*(range(most + 1) for room in rooms for most in room)):
        pods = np.reshape(counts, (kinds, -1))
        left = slots_in({name: free[name] - [each[name] for each in takes] @ pods for name in free}, needs)
        assert (slots - left).sum() <= bound(pods.sum(axis=1))


@pytest.mark.parametrize("seed", range(60))
def test_the_room_that_a_plan_reports_is_there_and_the_next_plan_keeps_it(seed):
    world, reserve = random_world(seed, waiting=0, tidy=True), (Reserve(3, {GPU: 1, "cpu": 2000}),)
    plan = world.plan(reserve=reserve)
    after = world.after(plan)
    assert sum(min(cpu // 2, gpu) for cpu, _, gpu in after.free().values()) >= plan.reserves[0].after
    again = after.plan(reserve=reserve)
    assert again.reserves[0].after >= plan.reserves[0].after
    assert again.reserves[0].restored_by == []


def test_room_that_a_shrink_for_a_pod_leaves_over_is_not_called_free():
    cluster = [ONE, running(job("llama", 2, 1, 2, gpu=8), ["a", "a"]), pod("eval", gpu=4)]
    (found,) = plan_of(*cluster, reserve=(gpus(4),)).reserves
    assert (found.before, found.after, found.restored_by) == (4, 4, [])
    assert found.message == "its room is free only once default/llama shrinks"
    (found,) = plan_of(*cluster, node("b", gpu=2), node("c", gpu=2), reserve=(gpus(4),)).reserves
    assert (found.before, found.after, found.message) == (4, 4, "its room is free")


def test_two_reserves_do_not_both_count_the_room_that_is_free_without_a_shrink():
    llama = running(job("llama", 2, 1, 2, gpu=8), ["a", "a"])
    plan = plan_of(ONE, node("b", gpu=3), llama, pod("eval", gpu=5), reserve=(gpus(3), gpus(3)))
    assert sorted(r.message for r in plan.reserves) == [
        "its room is free",
        "its room is free only once default/llama shrinks",
    ]


def teams(**shares):
    return TeamSettings("", shares)


def test_no_job_of_a_higher_priority_than_its_pods_shrinks_for_it():
    cluster = [ONE, priority_class("high", 100), small(16, priorityClassName="high", priority=100)]
    assert targets(plan_of(*cluster, reserve=(gpus(2),))) == {"train": 16}
    assert targets(plan_of(*cluster, reserve=(gpus(2, priority_class="high"),))) == {"train": 14}
    assert "reserve 1: " in plan_of(*cluster, reserve=(gpus(2, priority_class="hihg"),)).warnings[0]


@pytest.mark.parametrize("priority", [0, -5])
@pytest.mark.parametrize(("guaranteed", "target"), [(16, 16), (14, 14), (4, 12)])
def test_no_team_goes_below_its_guarantee_for_it(priority, guaranteed, target):
    train = small(16, priorityClassName="own", priority=priority)
    shares = teams(default=TeamShare(guaranteed={GPU: guaranteed}))
    plan = plan_of(ONE, priority_class("own", priority), train, reserve=(gpus(4),), teams=shares)
    assert targets(plan) == {"train": target}


@pytest.mark.parametrize(("limit", "target"), [(4, 8), (3, 9), (0, 12)])
def test_others_do_not_make_up_for_what_a_team_holds_beyond_its_limit(limit, target):
    greedy = [pod(f"p{i}", "a", gpu=1, namespace="greedy") for i in range(4)]
    plan = plan_of(ONE, small(12), greedy, reserve=(gpus(4),), teams=teams(greedy=TeamShare(limit={GPU: limit})))
    assert targets(plan) == {"train": target}


def test_a_team_beyond_its_limit_restores_it_with_its_own_workers():
    greedy, shares = small(6, "greedy", namespace="greedy"), teams(greedy=TeamShare(limit={GPU: 2}))
    assert targets(plan_of(ONE, small(10), greedy, reserve=(gpus(4),), teams=shares)) == {"train": 10, "greedy": 2}


@pytest.mark.parametrize(("asks", "target"), [(1, 16), (2, 16), (3, 14)])
def test_it_is_not_restored_while_a_pending_pod_would_take_the_room(asks, target):
    waiting = pod("p", gpu=asks, priorityClassName="low", priority=-1)
    plan = plan_of(ONE, priority_class("low", -1), small(16), waiting, reserve=(gpus(2),))
    assert (targets(plan), plan.reserves[0].after) == ({"train": target}, 16 - target)
    assert ("default/p would take the room" in plan.reserves[0].message) == (target == 16)
