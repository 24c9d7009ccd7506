"""What holds of every plan whichever of its tied workers a controller removes."""

import random

import pytest

from tests.planning.mixed import mixed_world

# The last three have a minimum and a step of several pods behind tied workers, and growth that is taken back.
SEEDS = [*range(150), 1777, 1871, 2148]


@pytest.fixture(scope="module")
def planned():
    return [(seed, world, world.plan()) for seed in SEEDS for world in [mixed_world(seed)]]


def test_every_kind_is_shrunk(planned):
    pairs = (pair for _, world, plan in planned for pair in zip(world.jobs, plan.jobs, strict=True))
    kinds = {job.kind for job, entry in pairs if entry.gives_way_to}
    assert kinds == {"indexed", "queue", "deployment", "ray", "lws"}


def test_the_order_of_the_input_does_not_matter(planned):
    for seed, world, plan in planned:
        manifests = world.manifests()
        random.Random(seed).shuffle(manifests)
        assert world.plan(manifests) == plan, seed


def test_the_pods_that_are_named_go(planned):
    for seed, world, plan in planned:
        assert {name for job in plan.jobs for name in job.removes} <= world.shrunk(plan)[1], seed


def test_a_job_gives_way_only_to_one_that_gains(planned):
    for seed, _, plan in planned:
        gain = [line.name for line in plan.waiting if line.placements]
        gain += [str(job.key).removeprefix("default/") for job in plan.jobs if job.action == "grow"]
        assert all(name.removeprefix("default/") in gain for job in plan.jobs for name in job.gives_way_to), seed


def test_a_shrink_for_one_need_makes_room_whichever_workers_go(planned):
    checked = 0
    for seed, world, plan in planned:
        shrunk = [job for job in plan.jobs if job.action == "shrink"]
        # Room that a tied shrink for something else is guessed to free is left for the next plan to check.
        if len({name for job in shrunk for name in job.gives_way_to or [job.name]}) != 1 or not shrunk[0].gives_way_to:
            continue
        checked += 1
        for _ in range(8):
            after, _ = world.shrunk(plan)
            pods = [pod for pod, _ in after.finish(plan) if (pod.job or pod).name in shrunk[0].gives_way_to[0]]
            assert pods, seed
            assert after.bind_all(pods), seed
    assert checked >= 25, "too few seeds have such a shrink"


def test_planning_and_applying_in_turn_comes_to_rest(planned):
    for seed, world, plan in planned:
        for _ in range(8):
            if all(job.action == "hold" for job in plan.jobs):
                break
            world = world.carried_out(plan)
            plan = world.plan()
        else:
            pytest.fail(f"seed {seed} still changes")
