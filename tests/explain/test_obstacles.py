"""The plan and `explain` read one list of obstacles, and tell jobs and pods apart by their keys."""

import pytest

from autoscaler.model.times import format_time
from tests.explain.cases import NOW, explained, gains, running
from tests.support.builders import node, pod, statefulset, workers

CLAIM = {
    "apiVersion": "v1",
    "kind": "PersistentVolumeClaim",
    "metadata": {"name": "data"},
    "spec": {"accessModes": ["ReadWriteOnce"], "volumeName": "disk"},
    "status": {"phase": "Bound"},
}
VOLUME = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "disk"}}


@pytest.mark.parametrize(
    ("annotations", "ceiling", "first"),
    [({"autoscale/last-resize": format_time(NOW)}, "1", "cooldown"), ({}, "0.1", "max-load")],
)
def test_a_shared_claim_is_named_behind_another_obstacle(annotations, ceiling, first):
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    job = running(["a"], 1, 4, annotations=annotations, volumes=volumes)
    answer = explained(node("a"), node("b"), CLAIM, VOLUME, job, ceiling=ceiling)
    assert [obstacle.reason for obstacle in answer.obstacles] == [first, "volume"]


def test_a_job_does_not_take_what_a_namesake_of_another_kind_gets():
    namesake = statefulset("bert", 1, 1, 1)
    jobs = running(["a"] * 6, 1, 8, gpu=1, name="rich"), running(["a"] * 2, 1, 8, gpu=1, name="bert")
    cluster = node("a", 64, gpu=8), *jobs, namesake, workers(namesake, ["a"])
    assert [loss.name for loss in explained(*cluster, name="job/bert").takes_from] == ["default/rich"]
    assert explained(*cluster, name="statefulset/bert").takes_from == []


def test_a_job_does_not_take_from_itself_for_a_pod_of_its_name():
    answer = explained(node("a", gpu=4), running(["a"] * 4, 1, 4, gpu=1), pod("w", gpu=1))
    assert (answer.job.action, answer.takes_from) == ("shrink", [])


def test_a_job_that_was_resized_by_hand_is_told_to_resume():
    answer = explained(
        node("a", gpu=4),
        running("aa", max=4, gpu=1, annotations={"autoscale/record": '[{"from": 1, "to": 3}]'}),
    )
    assert gains(answer) == [("run `autoscale resume default/w`", 2)]
