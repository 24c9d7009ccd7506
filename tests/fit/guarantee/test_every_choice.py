"""Where the bounds fall short, and every choice of the scheduler is tried."""

import pytest

from tests.fit.manifests import WORKER, ZONE, rules, spread, term
from tests.fit.volumes.test_planning import TRACKED, A, B, left, plan
from tests.support import storage
from tests.support.builders import job, statefulset, workers
from tests.support.storage import BY_HAND, capacity, claim_spec, ephemeral, storage_class, volume


@pytest.mark.parametrize(("zones", "target"), [("a", 5), ("ab", 2)])
def test_a_worker_can_get_one_of_its_two_volumes_only_where_they_are_made(zones, target):
    train = job("train", 1, max=9, gpu=1)
    running = workers(train, ["a1"])
    train["spec"]["template"]["spec"] |= ephemeral(claim_spec(), claim_spec())
    supply = [capacity("a", "1Ti", A), capacity("b", "15Gi", B), volume("v0", where=B), volume("v1", where=B)]
    assert plan(storage_class(zones=zones), storage.csi_driver(), supply, train, running).jobs[0].target == target


def test_workers_that_keep_to_one_zone_have_all_its_volumes():
    train = job("train", 1, max=9, gpu=1, labels=WORKER, **rules(near=[term(ZONE)]))
    running = workers(train, ["a1"])
    train["spec"]["template"]["spec"] |= ephemeral()
    volumes = [volume(f"v{i}", where=zone) for i, zone in enumerate([A, A, B])]
    assert plan(storage_class(provisioner=BY_HAND), volumes, train, running).jobs[0].target == 3


@pytest.mark.parametrize(("in_b", "target"), [("4Gi", 5), ("1Ti", 3)])
def test_a_free_worker_takes_a_pinned_ones_room_only_where_it_can_get_a_volume(in_b, target):
    train = statefulset("train", 1, max=9, gpu=1, labels=WORKER, **rules(even=[spread(ZONE, 3)]))
    train["spec"]["podManagementPolicy"] = "Parallel"
    others = [*TRACKED, capacity("a", "1Ti", A), capacity("b", in_b, B), *left(B)]
    assert plan(others, storage.with_claim_templates(train), workers(train, ["a1"])).jobs[0].target == target
