"""What holds of every `throughput` plan, on seeded random clusters with jagged curves."""

import random
from itertools import pairwise

import pytest

from autoscaler.cluster import Cluster
from autoscaler.lifecycle.phases import Moment
from autoscaler.model.job import Job, JobKey
from autoscaler.model.settings import Settings
from autoscaler.model.times import format_time
from autoscaler.model.timing import Timing
from autoscaler.planning.capacity import Capacity
from autoscaler.planning.policies.throughput import Throughput
from autoscaler.speed.curve import expected_speed
from tests.planning.world import NOW, plan_of, random_world, targets

SEEDS = range(150)


def curve_of(seed, name):
    rng = random.Random(f"{seed} {name}")
    sizes = sorted(rng.sample(range(1, 25), rng.choice([0, 1, 3, 5, 8])))
    return tuple((size, round(size ** rng.uniform(0.3, 1) * rng.uniform(0.5, 1.5), 3)) for size in sizes)


def plan(seed, world, shuffle=False):
    manifests = world.manifests()
    for meta in (manifest["metadata"] for manifest in manifests if manifest["kind"] == "Job"):
        rng = random.Random(f"{meta['name']} {seed}")
        meta["creationTimestamp"] = format_time(NOW - rng.choice([0, 700, 10**5]))
        meta["annotations"]["autoscale/restart-cost"] = rng.choice(["0s", "0s", "30s", "5m"])
        if curve := curve_of(seed, meta["name"]):
            meta["annotations"]["autoscale/throughput"] = " ".join(f"{size}={speed}" for size, speed in curve)
    if shuffle:
        random.Random(seed).shuffle(manifests)
    return plan_of(manifests, ceiling=world.ceiling, cooldown=0, policy="throughput")


@pytest.fixture(scope="module")
def planned():
    worlds = [random_world(seed, full=seed % 2 == 0) for seed in SEEDS]
    return [(seed, world, plan(seed, world)) for seed, world in zip(SEEDS, worlds, strict=True)]


def test_the_clusters_reach_every_step(planned):
    found = {(job.action, job.reason) for _, _, first in planned for job in first.jobs}
    shrinks = {("shrink", reason) for reason in ("peak", "rebalance", "make-room", "max-load")}
    assert found >= shrinks | {("grow", "peak"), ("hold", "small-gain")}


def test_score_never_falls_as_size_rises():
    for seed in SEEDS:
        sizes = range(seed % 3 + 1, 1000 if seed % 10 == 0 else 30, seed % 2 + 1)
        job = Job(
            JobKey("ns", "x", "Job"), seed % 35, sizes, throughput=curve_of(seed, "x"), restart_cost=seed % 4 * 99
        )
        policy = Throughput(job, [], Capacity(Cluster(), Moment(NOW, Settings(), Timing())))
        scores = [policy.score(size) for size in range(sizes[-1] + 5)]
        assert all(low <= high for low, high in pairwise(scores)), seed


def test_bounds_fit_and_the_ceiling_hold(planned):
    for seed, world, first in planned:
        after = world.after(first)
        assert all(min(left) >= 0 for left in after.free().values()), seed
        for job, line in zip(world.jobs, first.jobs, strict=True):
            assert line.target in job.sizes or line.target == len(job.nodes) < job.high, seed
            if line.action == "grow":
                assert all(load <= world.ceiling for load, ask in zip(after.load(), job.asks, strict=True) if ask), seed


def test_no_job_is_both_shrunk_and_grown(planned):
    for seed, _, first in planned:
        for job in first.jobs:
            assert sum(job.placements.values()) == max(job.target - job.current, 0), seed
            assert len(job.removes) == max(job.current - job.target, 0), seed


def test_nobody_gives_way_to_a_lower_priority(planned):
    for seed, world, first in planned:
        priority = {f"default/{who.name}": who.priority for who in world.jobs + world.pods}
        assert all(priority[taker] >= job.priority for job in first.jobs for taker in job.gives_way_to), seed


def test_a_job_is_grown_only_to_a_size_that_is_faster_than_every_smaller_one(planned):
    for seed, world, first in planned:
        for job, line in zip(world.jobs, first.jobs, strict=True):
            if line.action == "grow":
                *others, speed = (expected_speed(curve_of(seed, job.name), n) for n in job.sizes if n <= line.target)
                assert all(other < speed for other in others), seed


def test_the_order_of_the_input_does_not_matter(planned):
    for seed, world, first in planned[::3]:
        assert plan(seed, world, shuffle=True) == first, seed


def shrinks_first(world, drawn):
    """As `watch` does. The scheduler then binds what waits."""
    shrinking = [job for job in drawn.jobs if job.action == "shrink"]
    return world.after(type(drawn)(load={}, nodes=[], jobs=shrinking, waiting=drawn.waiting) if shrinking else drawn)


@pytest.mark.parametrize("apply", [lambda world, drawn: world.after(drawn), shrinks_first], ids=["whole", "in waves"])
def test_planning_and_applying_in_turn_comes_to_rest(planned, apply):
    for seed, world, drawn in planned:
        seen = []
        while any(job.action != "hold" for job in drawn.jobs):
            world = apply(world, drawn)
            assert world not in seen and len(seen) < 8, (seed, targets(drawn))
            seen.append(world)
            drawn = plan(seed, world)
