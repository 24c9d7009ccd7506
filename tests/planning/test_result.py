import pytest

from autoscaler import dryrun
from autoscaler.model.plan import Gpus
from autoscaler.model.quantity import gpus
from autoscaler.model.settings import Settings
from autoscaler.sources.decode import collect
from tests.support.builders import job, node, pod, workers


@pytest.mark.parametrize(("waiting", "expected"), [([], Gpus(4, 8)), ([pod("web", gpu=6)], Gpus(4, 2))])
def test_a_job_tells_its_gpus_now_and_at_its_target(waiting, expected):
    train = job("train", 2, 1, 8, gpu=2)
    cluster = collect([node("a", gpu=8), train, *workers(train, "aa"), *waiting], Settings())
    assert dryrun.plan(cluster, Settings(), 2e9).jobs[0].gpus == expected


def test_only_gpus_count_as_gpus():
    counted = ["nvidia.com/gpu", "amd.com/gpu", "nvidia.com/mig-1g.5gb", "gpu.intel.com/i915", "gpu.nvidia.com/mig"]
    others = ["cpu", "rdma/hca", "nvidia.com/gpumem", "gpu.intel.com/millicores", "compute-domain.nvidia.com/channel"]
    assert gpus(dict.fromkeys(counted, 1) | dict.fromkeys(others, 100)) == len(counted)
