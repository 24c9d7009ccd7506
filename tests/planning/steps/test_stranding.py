"""No GPU is left without CPU or memory for the sake of even shares, within a bound."""

import pytest

from autoscaler.model.times import format_time
from tests.planning.world import NOW, plan_of, running, targets
from tests.support.builders import GPU, job, node, priority_class


def shares(hungry, lean, asks=("16", "1Gi"), cpu="64", gpu=8, high=16, ceiling=1, **fields):
    jobs = [
        running(job("hungry", hungry, 1, high, *asks, gpu=1, **fields), ["a"] * hungry),
        running(job("lean", lean, 1, high, "4", "4Gi", gpu=1), ["a"] * lean),
    ]
    plan = plan_of(
        priority_class("high", 1), node("a", cpu=cpu, memory="64Gi", gpu=gpu), *jobs, cooldown=0, ceiling=ceiling
    )
    return *targets(plan).values(), round(plan.load[GPU].after * gpu)


@pytest.mark.parametrize("asks", [("16", "1Gi"), ("1", "16Gi")], ids=["cpu", "memory"])
def test_the_job_that_needs_less_gets_the_gpus_that_even_shares_would_strand(asks):
    assert shares(1, 1, asks) == (2, 6, 8)
    assert shares(2, 6, asks) == (2, 6, 8)


def test_shares_stay_even_where_that_strands_nothing():
    assert shares(1, 1, cpu="128") == (4, 4, 8)
    assert shares(1, 7, cpu="128") == (4, 4, 8)


def test_shares_are_no_more_uneven_than_it_takes():
    assert shares(1, 1, ("8", "1Gi"), cpu="88", gpu=16) == (6, 10, 16)


def test_cpu_that_is_over_the_ceiling_is_as_good_as_none():
    assert shares(1, 1, cpu="128", ceiling={"cpu": 0.5}) == shares(2, 6, cpu="128", ceiling={"cpu": 0.5}) == (2, 6, 8)


def test_beyond_the_bound_fairness_comes_first():
    """All 16 GPUs would be in use only with the hungry job at its minimum."""
    hungry, lean, used = shares(1, 1, ("16", "1Gi"), cpu="76", gpu=16)
    assert (hungry, lean, used) == (2, 11, 13)
    assert shares(1, 15, ("16", "1Gi"), cpu="76", gpu=16) == (2, 11, 13)


def test_a_higher_priority_takes_its_room_whatever_that_strands():
    assert shares(1, 1, priorityClassName="high") == (3, 4, 7)


@pytest.mark.parametrize(("cooling", "sizes"), [("lean", (3, 1)), ("hungry", (1, 6))])
def test_no_more_is_kept_idle_for_a_job_in_cooldown_than_its_even_share(cooling, sizes):
    def worker(name, *asks):
        annotations = {"autoscale/last-resize": format_time(NOW - 1)} if name == cooling else {}
        return running(job(name, 1, 1, 16, *asks, gpu=1, annotations=annotations), ["a"])

    jobs = worker("hungry", "16", "1Gi"), worker("lean", "4", "4Gi")
    plan = plan_of(node("a", cpu="64", memory="64Gi", gpu=8), *jobs, ceiling=1)
    assert tuple(targets(plan).values()) == sizes
