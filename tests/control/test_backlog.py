"""Seeded bursts of Pending pods, beside jobs that mostly restart. None arrives while a job is stopped."""

import random
from fractions import Fraction
from itertools import product

import pytest

from autoscaler.model.settings import MaxLoad, Reserve, Settings, TeamSettings, TeamShare
from tests.control.hostile import by_restart
from tests.control.tenants import Tenants
from tests.support.builders import GPU, job, node, pod

HOUR = 3600
RARE = (76, 84, 145, 326, 350, 392, 558, 559, 576, 2583, 3016, 3359)
"""A job that gives way there counts on room that it would not get. Few seeds have that."""
RARE_IN_POOLS = (458, 1364, 1903, 3580, 3784, 4878)


def cluster(rng):
    nodes = [node(f"n{i}", 96, "512Gi", 8, labels={"pool": "xy"[i % 2]}) for i in range(rng.randint(2, 4))]
    shares = {team: TeamShare(guaranteed={GPU: gpus}) for team in "ab" if (gpus := rng.choice([0, 2, 4, 6]))}
    settings = Settings(
        policy=rng.choice(["fair", "throughput"]),
        checkpoint_interval=rng.choice([0, 0, 1800]),
        max_load_desired=MaxLoad(rng.choice([None, None, Fraction(9, 10)])),
        teams=rng.choice([None, TeamSettings("", shares)]),
        reserve=(Reserve(2, {GPU: 1}),) * (rng.random() < 0.2),
    )
    return Tenants(nodes, settings)


def in_a_pool(rng):
    spec = {"cpu": rng.choice([1, 1, 4, 12, 20])}
    if rng.random() < 0.3:
        spec["nodeSelector"] = {"pool": rng.choice("xy")}
    if rng.random() < 0.25:
        spec["priority"] = rng.choice([-1, 1])
    return spec


def with_their_minimum(world):
    return {each.key.name for each in world.jobs() if each.assigned >= each.minimum}


@pytest.mark.parametrize(
    ("seed", "pools"), [*product([*range(30), *RARE], [False]), *product([*range(10), *RARE_IN_POOLS], [True])]
)
def test_no_job_that_gives_way_is_left_without_its_minimum(seed, pools):
    rng = random.Random(seed)
    world, mixed, pods = cluster(rng), rng.random() < 0.5, []
    for number in range(rng.randint(4, 10)):
        gpu, namespace, what = rng.choice([1, 1, 2, 4]) if mixed else 1, rng.choice("abc"), rng.random()
        running = with_their_minimum(world)
        spec = {"gpu": gpu, "namespace": namespace} | (in_a_pool(rng) if pools else {})
        if what < 0.55 or number < 2:
            least = rng.choice([1, 1, 2, 3])
            made = job(f"job{number}", least, least, rng.choice([4, 8, 16]), **spec)
            world.create(by_restart(made) if rng.random() < 0.75 else made)
        elif what < 0.85:
            pods += [world.create(pod("nb", **spec)) for _ in range(rng.choice([1, 2, 5, 12]))]
        else:
            for _ in range(min(len(pods), 4)):
                world.delete_pod(pods.pop(rng.randrange(len(pods))))
        world.run(rng.choice([900, HOUR]))
        while any(manifest["spec"].get("suspend") for manifest in world.manifests.values()):
            world.run(15)
        assert running <= with_their_minimum(world)
    world.run(6 * HOUR).resizes.clear()
    assert not world.run(24 * HOUR).resizes
