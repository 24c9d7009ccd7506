"""Restarts of several jobs, on a simulated cluster."""

import pytest

from autoscaler.model.settings import Settings
from tests.control.hostile import by_restart
from tests.control.tenants import Tenants
from tests.support.builders import job, node


def world_of(**gpus):
    world = Tenants([node(name, 64, "512Gi", 8) for name in "ab"], Settings(checkpoint_interval=0))
    for name, each in gpus.items():
        world.create(by_restart(job(name, 1, 1, 8 // each, gpu=each)), ["a"])
    return world


@pytest.mark.parametrize("gpus", [{"one": 1, "two": 2}, {"one": 2, "two": 1}])
def test_jobs_with_workers_of_two_sizes_both_grow_and_the_larger_goes_first(gpus):
    world = world_of(**gpus).run(60)
    assert {name: world.size(name) * each for name, each in gpus.items()} == {"one": 8, "two": 8}
    assert min(gpus, key=world.resizes.get) == max(gpus, key=gpus.get)


def test_a_job_that_waits_for_another_is_not_said_to_save():
    world, said = world_of(one=1, two=2), []
    world.reconciler.on_plan = lambda result: said.append(world.reconciler.awaited)
    world.run(60)
    assert "the pods of default/two to stop" in said
    assert not [text for text in said if "to save" in text]


def test_pods_that_were_never_made_do_not_keep_a_job_from_restarting():
    world = Tenants([node("a", 64, "512Gi", 8)], Settings(checkpoint_interval=0))
    world.refused = {"ghost"}
    world.create(job("ghost", 6, 6, 6, gpu=1, namespace="b"))
    world.create(by_restart(job("train", 1, 1, 8, gpu=1)), ["a"])
    assert world.run(600).size("train") == 8
