"""A job is given no size that its kind's validation refuses."""

import json

import pytest

from autoscaler.sources.decode import collect
from autoscaler.workloads.jobs import find_jobs
from autoscaler.workloads.patch import resize_patch
from tests.support.builders import job
from tests.support.controlplane.client import ApiError
from tests.workloads.samples import JOBSET, LWS, MPI, SETTINGS, VOLCANO, changed, only_job

EIGHT = job("w", 8, max=20)
ROLLING = "spec.rolloutStrategy.rollingUpdateConfiguration"
JOB_RULES = [
    ({"spec.successPolicy.rules": [{"succeededCount": 6}]}, 6, 20),
    ({"spec.successPolicy.rules": [{"succeededCount": 2}, {"succeededIndexes": "0,2-4", "succeededCount": 1}]}, 5, 20),
    ({"spec.backoffLimitPerIndex": 5, "spec.maxFailedIndexes": 3}, 3, 20),
    ({"metadata.name": "w" * 61}, 1, 10),
]


@pytest.mark.parametrize(
    ("manifest", "changes", "low", "high"),
    [
        *((EIGHT, *case) for case in JOB_RULES),
        (EIGHT, {"spec.scheduling.schedulingPolicy.gang.minCount": 6}, 6, 20),
        (LWS, {ROLLING: {"maxUnavailable": "25%", "maxSurge": 0}}, 4, 4),
        (LWS, {ROLLING: {"maxUnavailable": "40%", "maxSurge": "0%"}}, 3, 4),
        (LWS, {ROLLING: {"maxUnavailable": "25%", "maxSurge": "1%"}}, 1, 4),
        (LWS, {ROLLING: {"maxUnavailable": 3, "maxSurge": 0}}, 1, 4),
        (JOBSET, {"spec.replicatedJobs.1.template.spec.successPolicy.rules": [{"succeededCount": 2}]}, 2, 4),
        (JOBSET, {"spec.coordinator": {"replicatedJob": "workers", "podIndex": 1}}, 2, 4),
        (JOBSET, {"spec.coordinator": {"replicatedJob": "driver", "podIndex": 1}}, 1, 4),
        (VOLCANO, {"spec.minSuccess": 3}, 2, 4),
        (MPI, {"metadata.name": "w" * 55}, 1, 1),
    ],
)
def test_the_bounds_keep_to_the_rules(manifest, changes, low, high):
    found = only_job(changed(manifest, changes))
    assert (found.skip, found.minimum, found.maximum) == (None, low, high)


@pytest.mark.parametrize(("changes", "low", "high"), JOB_RULES)
def test_the_api_server_takes_a_jobs_bounds_and_nothing_beyond(live, changes, low, high):
    live.create(changed(EIGHT, changes))
    live.settle()
    cluster = collect(live.list("Job"), SETTINGS)
    (found,) = find_jobs(cluster, SETTINGS)[0]

    def resize(size):
        patch = resize_patch(cluster, SETTINGS, [(found.key, size, ())], 0, {})
        live.request("PATCH", f"{patch.path}?dryRun=All", json.loads(patch.body), {"Content-Type": patch.content_type})

    resize(found.minimum)
    resize(found.maximum)
    with pytest.raises(ApiError, match="is invalid"):
        resize(found.minimum - 1 if low > 1 else found.maximum + 1)
