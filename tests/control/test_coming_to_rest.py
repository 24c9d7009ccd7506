"""Seeded mixes of ordinary jobs, in place and by restart. The controller ends with nothing left that it means to do."""

import random
from fractions import Fraction

import pytest

from autoscaler.dryrun import plan_jobs
from autoscaler.model.settings import MaxLoad, Reserve, Settings, TeamSettings
from tests.control.hostile import by_restart
from tests.control.tenants import Tenants
from tests.support.builders import GPU, job, node, pod

HOUR = 3600
BESIDE_A_LARGE_PENDING_POD = (938, 2120, 3142, 5223, 5574)
"""A job that restarts, and a pod that would fit only in the gap. Few seeds have that."""


def played(seed):
    """Jobs and pods come and go for a while."""
    rng = random.Random(seed)
    settings = Settings(
        policy=rng.choice(["fair", "throughput"]),
        checkpoint_interval=rng.choice([0, 0, 1800]),
        max_load_desired=MaxLoad(rng.choice([None, None, Fraction(9, 10)])),
        teams=rng.choice([None, TeamSettings("", {})]),
        reserve=(Reserve(2, {GPU: 1}),) * (rng.random() < 0.2),
    )
    world, pods = Tenants([node(f"n{i}", 96, "512Gi", 8) for i in range(rng.randint(2, 4))], settings), []
    for number in range(rng.randint(3, 9)):
        gpu, namespace, what = rng.choice([1, 1, 2, 4, 8]), rng.choice("ab"), rng.random()
        if what < 0.6:
            size = rng.choice([1, 1, 2])
            made = job(f"job{number}", size, 1, rng.choice([4, 16]), gpu=gpu, namespace=namespace)
            world.create(by_restart(made) if rng.random() < 0.6 else made)
        elif what < 0.8:
            pods.append(world.create(pod("notebook", gpu=gpu, namespace=namespace)))
        elif pods:
            world.delete_pod(pods.pop())
        elif world.manifests:
            world.delete_job(rng.choice(sorted(world.manifests)))
        if rng.random() < 0.1:
            world.lead()
        world.run(rng.choice([0, 5, 60, 900]))
    return world


@pytest.mark.parametrize("seed", [*range(60), *BESIDE_A_LARGE_PENDING_POD])
def test_it_comes_to_rest_where_a_plan_would_leave_it(seed):
    world = played(seed).run(6 * HOUR)
    world.resizes.clear()
    assert not world.run(24 * HOUR).resizes
    plan = plan_jobs(world.cluster, world.jobs(), world.settings, world.time).plan
    assert [(each.name, each.current, each.target) for each in plan.jobs if each.target != each.current] == []
    assert {each.phase for each in plan.jobs} <= {"Steady"}
    assert {row.status for row in plan.waiting} <= {"unplaceable"}
