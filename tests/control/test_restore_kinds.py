"""`restore` and `resume` for each kind, since some keep their size on a child object or in several parts."""

import copy

import pytest

from autoscaler.control.restore import Scope, plan_restore, sized_parts
from autoscaler.sources.decode import collect
from tests.control.test_restore import autoscale
from tests.support.builders import node
from tests.workloads.samples import RAY, SAMPLES, SETTINGS, only_job
from tests.workloads.test_live import create, kind_of, minimal_crd

__all__ = ["autoscale"]
SUBMITTED = "autoscale/submitted-replicas"


@pytest.mark.parametrize("name", SAMPLES)
def test_each_kind_is_found_once_with_its_submitted_size(name):
    sample = copy.deepcopy(SAMPLES[name])
    key = only_job(*sample.objects()).key
    sample.resized["metadata"].setdefault("annotations", {})[SUBMITTED] = f"{key.part}=1".lstrip("=")
    cluster = collect([node("n1", 64, "256Gi", gpu=16), *sample.objects()], SETTINGS)
    assert [part.key for part in sized_parts(cluster, SETTINGS, Scope()) if part.borrows] == [key]
    (job,) = plan_restore(cluster, SETTINGS, Scope(), 0)
    assert (job.key, job.submitted, job.current, job.target, job.problem) == (key, 1, 2, 1, "")


def test_the_parts_of_one_object_are_restored_resumed_and_forgotten(live, autoscale):
    ray = copy.deepcopy(RAY)
    ray["metadata"]["annotations"] |= {"autoscale/parts": "cpu,gpu", SUBMITTED: "cpu=1 gpu=1"}
    ray["spec"]["workerGroupSpecs"][0]["replicas"] = 3
    live.create_all([node("a", 64, "256Gi", gpu=8), minimal_crd(ray)])
    create(live, ray)

    def stored():
        found = live.get(kind_of(ray), "w")
        return [group["replicas"] for group in found["spec"]["workerGroupSpecs"]], found["metadata"]["annotations"]

    autoscale("restore w:gpu --apply --forget")
    assert (stored()[0], stored()[1][SUBMITTED]) == ([3, 1], "cpu=1 gpu=1")
    autoscale("restore --apply")
    assert stored()[0] == [1, 1]
    assert autoscale("resume w").count("may grow again") == 2
    assert "byHand" not in stored()[1]["autoscale/record"]
    autoscale("restore --apply --forget")
    assert stored()[1].keys() == ray["metadata"]["annotations"].keys() - {SUBMITTED}
