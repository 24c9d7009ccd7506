"""The cluster that the benchmarks draw from the Alibaba trace."""

from collections import Counter

import pytest

from tests.support.alibaba import manifests
from tests.support.builders import GPU


def number(quantity):
    return int(quantity.rstrip("mMi"))


def requests(spec):
    return {name: number(amount) for name, amount in spec["containers"][0]["resources"]["requests"].items()}


@pytest.mark.parametrize("seed", [1, 2])
def test_two_fifths_of_the_gpus_are_busy_and_the_jobs_could_take_the_rest(shared_data, seed):
    items = manifests(shared_data, seed)
    nodes, pods, jobs = ([item for item in items if item["kind"] == kind] for kind in ("Node", "Pod", "Job"))
    free = {
        n["metadata"]["name"]: Counter({r: number(q) for r, q in n["status"]["allocatable"].items()}) for n in nodes
    }
    gpus = sum(amounts[GPU] for amounts in free.values())
    for pod in pods:
        free[pod["spec"]["nodeName"]].subtract(requests(pod["spec"]) | {"pods": 1})
    most = sum(
        int(job["metadata"]["annotations"]["autoscale/max-replicas"])
        * requests(job["spec"]["template"]["spec"]).get(GPU, 0)
        for job in jobs
    )
    assert (len(free), len(jobs)) == (120, 12)
    assert min(min(amounts.values()) for amounts in free.values()) >= 0
    assert sum(amounts[GPU] for amounts in free.values()) == round(0.6 * gpus)
    assert most >= gpus


def test_the_seed_decides_the_cluster(shared_data):
    assert manifests(shared_data, 1) == manifests(shared_data, 1) != manifests(shared_data, 2)
