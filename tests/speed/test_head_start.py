"""Under `throughput`, a job that was just created grows before its speed is known."""

import pytest

from autoscaler.model.settings import SpeedSettings
from autoscaler.model.times import format_time
from tests.planning.world import NOW, entry, plan_of, running, targets
from tests.support.builders import job, node


def trainer(name, size, high, age=10, **marks):
    manifest = job(name, size, 1, high, gpu=1, annotations={f"autoscale/{key}": text for key, text in marks.items()})
    manifest["metadata"]["creationTimestamp"] = format_time(NOW - age)
    manifests = running(manifest, "a" * size)
    for worker in manifests[1:]:
        worker["status"]["conditions"][0]["lastTransitionTime"] = format_time(NOW - 5)
    return manifests


def plan(gpus, *manifests, measures=True):
    speed = SpeedSettings(logs=True) if measures else None
    return plan_of(node("a", 512, "4Ti", gpu=gpus), *manifests, speed=speed, policy="throughput")


@pytest.mark.parametrize(("high", "target"), [(9, 4), (32, 8), (64, 16), (2**31 - 1, 16)])
def test_it_goes_to_a_quarter_of_its_maximum_within_bounds(high, target):
    found = entry(plan(64, trainer("new", 1, high)), "new")
    assert (found.target, found.reason) == (target, "measuring")


def test_a_guess_gets_less_of_scarce_room_than_a_known_curve():
    known = trainer("known", 1, 64, **{"observed-throughput": "1=1 32=32"})
    assert targets(plan(21, known, trainer("new", 1, 64))) == {"known": 14, "new": 7}
    assert targets(plan(21, known, trainer("new", 1, 64), measures=False)) == {"known": 12, "new": 9}


def test_the_workers_that_it_has_are_worth_no_less_for_that():
    known = trainer("known", 12, 64, **{"observed-throughput": "1=1 32=32", "restart-cost": "0s"})
    new = trainer("new", 9, 64, **{"restart-cost": "0s"})
    assert targets(plan(21, known, new)) == {"known": 12, "new": 9}


def test_a_declared_curve_is_believed():
    jobs = trainer("known", 1, 64, **{"observed-throughput": "1=1 32=32"}), trainer("new", 1, 64, throughput="64=64")
    assert targets(plan(20, *jobs)) == {"known": 10, "new": 10}
