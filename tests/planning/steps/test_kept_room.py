"""Room that is kept stays usable, and a job gets in one resize the size that it ends with."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise

import pytest

from autoscaler.model.settings import Reserve
from autoscaler.model.times import format_time
from tests.control.simulated import World
from tests.planning.world import NOW, entry, plan_of, random_world, running, targets
from tests.support.builders import GPU, job, node, pod

RESIZED = {"autoscale/last-resize": format_time(NOW - 50)}


def whole_nodes(high=2, **fields):
    return running(job("large", 1, 1, high, 8, gpu=8, **fields), ["a"])


def nodes(names, **fields):
    return [node(name, 96, "512Gi", 8, **fields) for name in names]


def small(high=8, **fields):
    return running(job("small", 2, 2, high, gpu=1, **fields), ["b", "b"])


@pytest.mark.parametrize("cooldown", [60, 120])
def test_small_workers_leave_whole_the_node_that_is_kept_for_a_cooldown(cooldown):
    world = World(nodes("abc"), whole_nodes(annotations=RESIZED), small(), cooldown=cooldown)
    held = world.planned("small")
    assert (held.target, held.reason) == (2, "cooldown")
    assert "could land in room that is the share of default/large" in held.message
    assert (world.run(cooldown).resizes, world.cluster.waiting) == ([("large", 2), ("small", 8)], {})


def test_they_grow_at_once_where_they_cannot_spoil_it():
    large = whole_nodes(annotations=RESIZED)
    assert targets(plan_of(nodes("abc"), large, small(nodeSelector={"kubernetes.io/hostname": "b"})))["small"] == 8
    assert targets(plan_of(nodes("abcde"), large, small(4)))["small"] == 4
    assert targets(plan_of(nodes("abcde"), large, small(5)))["small"] == 2


def test_nor_do_they_spoil_a_node_that_terminating_pods_are_freeing():
    cluster = [nodes("abc"), whole_nodes(), small()]
    held = entry(plan_of(*cluster, pod("old", "c", gpu=4, terminating=True)), "small")
    assert (held.target, held.message) == (2, "a new worker could land in room that is being freed for default/large")
    assert targets(plan_of(*cluster, pod("old", "c", gpu=4)))["small"] == 8


def as_drawn(world, plans=4, **settings):
    """The sizes that each job goes through, with each plan carried out."""
    sizes = {job.name: [len(job.nodes)] for job in world.jobs}
    for _ in range(plans):
        world = world.after(plan := world.plan(**settings))
        for planned in plan.jobs:
            sizes[planned.name] += [planned.target] * (planned.target != planned.current)
    return sizes


@pytest.mark.parametrize("size", [1, 6])
def test_a_job_beside_a_reserve_does_not_creep(size):
    def target(size):
        beside = running(job("cpu", size, 1, 16, 2), ["b"] * size)
        plan = plan_of(node("a", 18, gpu=8), node("b", 64), beside, reserve=(Reserve(4, {GPU: 1, "cpu": 4000}),))
        return targets(plan)["cpu"]

    assert target(target(size)) == target(size) == max(size, 2)


def test_few_jobs_grow_twice_beside_a_reserve():
    """Only where the first growth was all that was sure to miss it, and the second takes the last of the room."""
    growths = Counter()
    for seed in range(120):
        world = random_world(seed, waiting=0, tidy=True)
        world.jobs = [replace(job, high=job.high + 10 * job.step) for job in world.jobs]
        for sizes in as_drawn(world, reserve=(Reserve(3, {GPU: 1, "cpu": 4000}),)).values():
            growths[sum(after > before for before, after in pairwise(sizes))] += 1
    assert growths[1] > 100 and growths.total() - growths[0] - growths[1] <= 3, growths


def test_a_job_leaves_its_share_to_one_that_its_growth_frees_from_mixed_nodes():
    pools = [node(name, 64, gpu=int(gpus), labels={"pool": pool}) for name, gpus, pool in ("a1y", "b4y", "c4x")]
    mixed = running(job("mixed", 2, 1, 8, gpu=1), ["b", "c"])
    plan = plan_of(pools, mixed, running(job("pure", 1, 1, 16, gpu=1), ["a"]), keep_together=("pool",))
    assert (targets(plan), entry(plan, "mixed").reason) == ({"mixed": 5, "pure": 1}, "mixed-nodes")
    mixed = running(job("mixed", 5, 1, 8, gpu=1), ["b", *"cccc"])
    plan = plan_of(pools, mixed, running(job("pure", 1, 1, 16, gpu=1), ["a"]), keep_together=("pool",))
    assert targets(plan) == {"mixed": 5, "pure": 4}


def test_two_kinds_of_worker_may_not_each_count_on_the_same_spare_room():
    cluster = [node("a", 8, "512Gi", 8), node("b", 8, "512Gi"), node("c", 10, "512Gi", 8)]
    cluster += whole_nodes(annotations=RESIZED)
    one, other = running(job("one", 1, 1, 2, 2), ["b"]), running(job("other", 1, 1, 2, "1500m"), ["b"])
    options = {"cooldown": 60, "ceiling": 1}
    assert targets(plan_of(*cluster, one, **options)) == {"large": 1, "one": 2}
    assert targets(plan_of(*cluster, other, **options)) == {"large": 1, "other": 2}
    assert sum(targets(plan_of(*cluster, one, other, **options)).values()) == 4


def test_a_kind_of_worker_that_does_not_grow_leaves_the_spare_room_to_the_others():
    cluster = [node("a", 8, "512Gi", 8), node("b", 16, "512Gi"), node("c", 14, "512Gi", 8)]
    small = [running(job(f"s{i}", 1, 1, 2, f"{2000 - 100 * i}m"), ["b"]) for i in range(4)]
    found = targets(plan_of(*cluster, *whole_nodes(annotations=RESIZED), *small, cooldown=60, ceiling=1))
    assert sorted(found.values()) == [1, 1, 2, 2, 2]
