"""The `throughput` policy, on clusters small enough to check by hand."""

import pytest

from autoscaler.model.times import format_time
from autoscaler.speed.curve import expected_speed
from tests.planning.world import NOW, entry, plan_of, running, targets
from tests.support.builders import GPU, job, node, pod, priority_class

LINEAR = "1=1 64=64"
DIP = "1=10 4=40 6=20 8=30 12=60 16=50"


def trainer(name, size, curve, high=16, gpu=1, age=7200, marks=(), nodes=None, **fields):
    annotations = {f"autoscale/{key}": value for key, value in ({"throughput": curve} | dict(marks)).items() if value}
    manifest = job(name, size, 1, high, gpu=gpu, annotations=annotations, **fields)
    manifest["metadata"]["creationTimestamp"] = format_time(NOW - age)
    return running(manifest, nodes or ["a"] * size)


def plan(gpus, *manifests, **settings):
    return plan_of(node("a", cpu="512", memory="4Ti", gpu=gpus), *manifests, policy="throughput", **settings)


def outcome(planned, name="x"):
    return entry(planned, name).target, entry(planned, name).reason


@pytest.mark.parametrize(("size", "speed"), [(1, 5), (2, 10), (3, 20), (4, 30), (6, 25), (8, 20), (100, 20)])
def test_speed_is_linear_between_points_and_flat_beyond_them(size, speed):
    assert expected_speed(((2, 10), (4, 30), (8, 20)), size) == speed


def test_workers_go_to_the_job_that_gains_most():
    assert targets(plan(10, trainer("x", 1, LINEAR), trainer("y", 1, "1=10 2=19 16=20"))) == {"x": 8, "y": 2}


def test_the_unit_of_a_curve_does_not_matter():
    assert targets(plan(10, trainer("x", 1, LINEAR), trainer("y", 1, "1=1000 64=64000"))) == {"x": 5, "y": 5}


def test_a_gain_is_weighed_against_the_room_that_it_takes():
    assert targets(plan(16, trainer("x", 1, LINEAR), trainer("y", 1, LINEAR, gpu=4))) == {"x": 8, "y": 2}


def test_a_job_is_not_grown_beyond_its_peak():
    planned = plan(32, trainer("x", 1, DIP))
    assert (*outcome(planned), entry(planned, "x").message) == (12, "peak", "its throughput peaks at 12")


def test_a_job_is_not_grown_beyond_the_end_of_its_curve():
    planned = plan(32, trainer("x", 1, "1=1 4=4"))
    assert (*outcome(planned), entry(planned, "x").message) == (4, "peak", "its throughput curve ends at 4")


@pytest.mark.parametrize(("gpus", "size"), [(9, 4), (10, 10)])
def test_a_dip_is_crossed_whole_or_not_at_all(gpus, size):
    assert outcome(plan(gpus, trainer("x", 4, DIP))) == (size, "no-node-fits")


def test_steps_hold():
    assert outcome(plan(32, trainer("x", 1, DIP, marks={"sizes": "1,5,10,15"}))) == (15, "at-max")


def test_a_job_that_is_faster_with_fewer_workers_gives_them_to_another():
    planned = plan(17, trainer("x", 16, DIP), trainer("y", 1, LINEAR, high=5))
    assert targets(planned) == {"x": 12, "y": 5}
    assert entry(planned, "x").message == "it is faster with 12 than with 16"


def test_but_not_in_its_cooldown():
    assert outcome(plan(16, trainer("x", 16, DIP, marks={"last-resize": format_time(NOW)})))[0] == 16


def test_a_job_that_makes_room_is_not_left_in_a_dip():
    planned = plan(12, trainer("x", 12, DIP), pod("service", None, gpu=5))
    assert outcome(planned) == (4, "make-room")
    assert entry(planned, "x").message == "gives way to default/service, and is no faster with 7 than with 4"


@pytest.mark.parametrize(("waiting", "ceiling"), [([pod("service", None, gpu=1)], 1), ([], 0.95)], ids=["pod", "load"])
@pytest.mark.parametrize(("curve", "high"), [("1=1 4=4 8=2", 16), (LINEAR, 4)], ids=["peak", "maximum"])
def test_the_job_that_loses_least_gives_way_and_not_one_that_only_has_no_use_for_more(curve, high, waiting, ceiling):
    # A restart costs both the same GPU-seconds, so their curves decide.
    jobs = trainer("small", 4, curve, high, marks={"restart-cost": "2m"}), trainer("large", 16, LINEAR, 64)
    assert targets(plan(20, *jobs, *waiting, ceiling={GPU: ceiling})) == {"small": 4, "large": 15}


@pytest.mark.parametrize(("cost", "expected"), [("30s", (8, "peak")), ("10m", (4, "small-gain"))])
def test_growth_has_to_repay_its_restart(cost, expected):
    assert outcome(plan(16, trainer("x", 4, "4=100 8=110", marks={"restart-cost": cost}))) == expected


@pytest.mark.parametrize(("ago", "size"), [(200, 4), (700, 8)])
def test_a_job_that_has_kept_its_size_for_longer_is_grown_for_less(ago, size):
    assert outcome(plan(16, trainer("x", 4, "4=100 8=110", marks={"last-resize": format_time(NOW - ago)})))[0] == size


@pytest.mark.parametrize(("cost", "size"), [("30s", 4), ("2h", 3)])
def test_a_move_has_to_repay_the_donors_restart(cost, size):
    planned = plan(8, trainer("x", 3, LINEAR), trainer("donor", 5, LINEAR, marks={"restart-cost": cost}))
    assert targets(planned) == {"x": size, "donor": 8 - size}


def test_the_donor_is_the_one_that_restarts_cheaply():
    dear = trainer("dear", 8, LINEAR, high=8, marks={"restart-cost": "2h"})
    planned = plan(16, dear, trainer("cheap", 7, LINEAR), trainer("x", 1, LINEAR))
    assert targets(planned) == {"dear": 8, "cheap": 4, "x": 4}


def test_a_job_with_no_curve_is_taken_to_scale_less_than_perfectly():
    assert targets(plan(14, trainer("x", 1, ""), trainer("y", 1, LINEAR))) == {"x": 6, "y": 8}
    assert outcome(plan(32, trainer("x", 1, ""))) == (16, "at-max")


@pytest.mark.parametrize("age", [4800, 10**8])
def test_an_old_job_gives_way_to_a_young_one_but_does_not_starve(age):
    planned = plan(14, trainer("old", 1, LINEAR, age=age), trainer("young", 1, LINEAR, age=0))
    assert targets(planned) == {"old": 4, "young": 10}


def test_priority_comes_before_gain():
    vip = trainer("vip", 1, "1=10 16=14", priorityClassName="high")
    assert targets(plan(8, priority_class("high", 1), vip, trainer("x", 1, LINEAR))) == {"vip": 7, "x": 1}


def test_the_ceiling_holds():
    assert outcome(plan(16, trainer("x", 1, LINEAR), ceiling={GPU: 0.5})) == (8, "max-load")


def test_a_huge_maximum_is_no_trouble():
    assert outcome(plan(8, trainer("x", 1, "", high=2**31 - 1))) == (8, "no-node-fits")


def test_a_worker_is_priced_as_admitted():
    limits = {"limits": [{"type": "Container", "defaultRequest": {"cpu": "4"}}]}
    defaults = {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "defaults"}, "spec": limits}
    jobs = job("stated", 1, 1, 30, cpu=4), job("defaulted", 1, 1, 30, cpu=None)
    planned = plan_of(node("a", 100, "4Ti"), defaults, *jobs, policy="throughput")
    assert targets(planned) == {"stated": 12, "defaulted": 12}
