"""Steps that are counted by sorting, against those that are taken from the queue."""

import random

import pytest

from autoscaler import dryrun
from autoscaler.model.settings import Settings
from autoscaler.model.times import format_time
from autoscaler.planning.growth_order import GrowthOrder
from autoscaler.planning.steps import batch
from autoscaler.sources.decode import collect
from autoscaler.workloads.jobs import find_jobs
from tests.planning.world import NOW, running
from tests.support.builders import GPU, job, node, priority_class

OPTIONS = (
    {},
    {"autoscale/step": "3"},
    {"autoscale/last-resize": format_time(NOW - 400)},
    {"autoscale/throughput": "1=1 4=3.5 8=3 16=9 40=12"},
)


def drawn(seed, policy):
    """Each job with the most that it may have, the room, and their order."""
    rng, manifests = random.Random(seed), [node("n", "999", "999Gi", 400), priority_class("high", 10)]
    for i in range(rng.randint(2, 8)):
        fields = {"annotations": rng.choice(OPTIONS)} | rng.choice([{}, {}, {"priorityClassName": "high"}])
        cpu, gpus = rng.choice([1, 4]), rng.choice([0, 1, 2])
        manifests += running(job(f"j{i}", 1, 1, rng.choice([10, 31, 40]), cpu, gpu=gpus, **fields), ["n"])
    settings = Settings(policy=policy, cooldown=60)
    cluster = collect(manifests, settings)
    jobs = dryrun.initial_state(cluster, find_jobs(cluster, settings)[0], settings, NOW).growing()
    order = GrowthOrder(penalties={planned: rng.choice([1, 1, 4]) for planned in jobs})
    left = jobs[0].capacity.ceiling.left() | {GPU: rng.randint(10, 120), "cpu": rng.randint(40, 400) * 1000}
    return {planned: rng.choice([7, planned.job.maximum]) for planned in jobs}, left, order


@pytest.mark.parametrize("policy", ["fair", "throughput"])
def test_they_are_the_same(policy):
    for seed in range(40):
        most, left, order = drawn(seed, policy)
        assert batch._by_sorting(most, left, order) == batch._by_queue(most, dict(left), order) != [], seed


def test_where_there_are_too_many_to_sort_they_are_the_first_of_the_same(monkeypatch):
    monkeypatch.setattr(batch, "_MOST_STEPS", 20)
    fewer = 0
    for seed in range(20):
        most, left, order = drawn(seed, "fair")
        first, whole = batch._by_sorting(most, left, order), batch._by_queue(most, dict(left), order)
        assert first == whole[: len(first)] != [], seed
        fewer += len(first) < len(whole)
    assert fewer > 10
