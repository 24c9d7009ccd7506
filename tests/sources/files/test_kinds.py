"""Snapshots and overlays hold for every kind of workload."""

import json

import pytest

from autoscaler.dryrun import plan
from autoscaler.sources.decode import collect
from autoscaler.sources.overlay import lay_over
from autoscaler.sources.snapshot.read import read_snapshot
from autoscaler.sources.snapshot.write import write_snapshot
from autoscaler.workloads.jobs import find_jobs
from tests.sources.samples import as_yaml, contents, save
from tests.support import builders as b
from tests.workloads.samples import SAMPLES, SETTINGS, changed

each_kind = pytest.mark.parametrize("sample", SAMPLES.values(), ids=SAMPLES)


def running(sample):
    return collect([b.node("n1", "64", "256Gi", 32), *sample.objects()], SETTINGS)


@each_kind
def test_a_snapshot_keeps_the_job_whole(tmp_path, sample):
    cluster = running(sample)
    write_snapshot(cluster, tmp_path / "s.yaml", 0)
    assert contents(read_snapshot([tmp_path / "s.yaml"], SETTINGS)) == contents(cluster)


@each_kind
def test_its_own_manifest_less_the_size_changes_nothing(tmp_path, sample):
    cluster, manifest = running(sample), changed(sample.resized, dict.fromkeys(sample.size_fields))
    lay_over(cluster, [save(tmp_path / "m", as_yaml(manifest))], SETTINGS)
    assert contents(cluster) == contents(running(sample))


@each_kind
def test_new_requests_make_its_workers_due_again_at_the_new_shape(tmp_path, sample):
    cluster, manifest = running(sample), json.dumps(sample.resized).replace('"1Gi"', '"3Gi"')
    [before] = plan(cluster, SETTINGS, 0).jobs
    lay_over(cluster, [save(tmp_path / "m", manifest)], SETTINGS)
    [job], _ = find_jobs(cluster, SETTINGS)
    assert [(replica.pods, bool(replica.due)) for replica in job.replicas] == [((), True)] * 2
    [after] = plan(cluster, SETTINGS, 0).jobs
    assert (after.target, after.requests["memory"]) == (before.target, 3 * before.requests["memory"])
