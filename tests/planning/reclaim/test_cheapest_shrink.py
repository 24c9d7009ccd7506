"""Shrinks for waiting pods, against every combination of sizes."""

import itertools
import random
from dataclasses import replace

import pytest

from tests.planning.world import PRIORITIES, Job, Pod, random_world, targets


def room_for(world, who):
    free = world.free()
    return sum(min(left // ask for left, ask in zip(free[n], who.asks, strict=True) if ask) for n in world.fitting(who))


def cost(world, sizes):
    shrunk = [job for job in world.jobs if sizes[job.name] < len(job.nodes)]
    restarted = sum(len(j.nodes) * (j.asks[2] or 2**-10) for j in shrunk)
    return max(j.priority for j in shrunk), restarted, sum(len(j.nodes) - sizes[j.name] for j in shrunk)


def works(world, sizes, who, pods):
    return room_for(replace(world, jobs=[replace(j, nodes=j.nodes[: sizes[j.name]]) for j in world.jobs]), who) >= pods


def least_cost(world, who, pods):
    choices = [
        [size for size in job.sizes if size <= len(job.nodes)] if job.priority <= who.priority else [len(job.nodes)]
        for job in world.jobs
    ]
    options = [dict(zip([j.name for j in world.jobs], sizes, strict=True)) for sizes in itertools.product(*choices)]
    options = [sizes for sizes in options if any(sizes[j.name] < len(j.nodes) for j in world.jobs)]
    options.sort(key=lambda sizes: cost(world, sizes))
    return next((cost(world, sizes) for sizes in options if works(world, sizes, who, pods)), None)


def compare(seeds, most_pods):
    """For each case in which a shrink exists, whether the plan's is a cheapest."""
    results = []
    for seed in seeds:
        rng = random.Random(-seed)
        world = random_world(seed, nodes=4, jobs=4, waiting=0, full=True, tidy=True)
        for job in world.jobs:
            job.high = len(job.nodes)
        asks = rng.choice([2, 8, 14]), rng.choice([4, 32, 60]), rng.choice([0, 1, 2, 4, 4, 8])
        priority, pods = rng.choice(PRIORITIES), rng.randint(min(2, most_pods), most_pods)
        if most_pods == 1:
            who = Pod("new", asks, priority=priority)
            plan = replace(world, pods=[*world.pods, who]).plan()
        else:
            who = Job("new", asks, pods, pods, priority=priority, nodes=[None] * pods)
            plan = replace(world, jobs=[*world.jobs, who]).plan()

        best = None if room_for(world, who) >= pods else least_cost(world, who, pods)
        if best is None:
            assert all(job.action == "hold" for job in plan.jobs), seed
        else:
            assert works(world, targets(plan), who, pods), seed
            assert [line.status for line in plan.waiting] == ["helped"], seed
            results.append(cost(world, targets(plan)) == best)
    return results


@pytest.mark.parametrize(("most_pods", "cases", "dearer"), [(1, 225, 0), (4, 127, 1)], ids=["one pod", "a minimum"])
def test_a_shrink_is_found_whenever_one_exists_and_is_as_cheap_as_documented(most_pods, cases, dearer):
    results = compare(range(1000), most_pods)
    assert len(results) == cases
    assert results.count(False) <= dearer
