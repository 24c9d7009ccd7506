"""`--with` passes over no workload in silence."""

import pytest

from autoscaler.sources.decode import collect
from autoscaler.sources.overlay import lay_over
from autoscaler.workloads.jobs import find_jobs
from tests.sources.samples import as_yaml, save
from tests.workloads.samples import INDEXED, MPI, RAY, SETTINGS, TRAIN, changed, template

RAY_JOB = RAY | {"kind": "RayJob", "spec": {"entrypoint": "python t.py", "rayClusterSpec": RAY["spec"]}}
NOT_OPTED_IN = {"metadata.annotations": None}


@pytest.fixture
def laid(tmp_path):
    def laid(manifest, *live):
        cluster = collect(live, SETTINGS)
        lay_over(cluster, [save(tmp_path / "change.yaml", as_yaml(manifest))], SETTINGS)
        return find_jobs(cluster, SETTINGS)[0], cluster.warnings

    return laid


def other(kind, **spec):
    return {"apiVersion": "example.org/v1", "kind": kind, "metadata": {"name": "w"}, "spec": spec}


@pytest.mark.parametrize("changes", [{}, NOT_OPTED_IN])
def test_a_rayjob_is_due_the_pods_of_its_cluster(laid, changes):
    jobs, warnings = laid(changed(RAY_JOB, changes))
    assert sum(len(job.fixed_due) + sum(len(r.due) for r in job.replicas) for job in jobs) == 4
    assert ([job.skip is None for job in jobs if job.key.part == "gpu"], warnings) == ([not changes], [])


@pytest.mark.parametrize("typed", ["true", "True", "yes"])
def test_a_rayjob_is_suspended_however_yaml_says_so(tmp_path, typed):
    cluster, text = collect([], SETTINGS), as_yaml(changed(RAY_JOB, {"spec.suspend": True}))
    lay_over(cluster, [save(tmp_path / "job.yaml", text.replace("suspend: true", f"suspend: {typed}"))], SETTINGS)
    assert {job.skip and job.skip.code for job in find_jobs(cluster, SETTINGS)[0]} == {"suspended"}


def test_a_running_rayjob_is_not_counted_twice(laid):
    owner = {"kind": "RayJob", "name": "w", "controller": True}
    jobs, (warning,) = laid(RAY_JOB, changed(RAY, {"metadata.name": "w-abcde", "metadata.ownerReferences": [owner]}))
    assert [job.key.name for job in jobs] == ["w-abcde"]
    assert "has a RayCluster already" in warning


@pytest.mark.parametrize(
    "manifest",
    [
        other("ElasticJob"),
        other("Notebook", template=template()),
        other("DaemonSet", template=template()) | {"apiVersion": "apps/v1"},
        RAY_JOB | {"spec": {"clusterSelector": {"ray.io/cluster": "shared"}}},
        changed(MPI, NOT_OPTED_IN | {"apiVersion": "kubeflow.org/v1"}),
        changed(TRAIN, NOT_OPTED_IN),
    ],
    ids=lambda manifest: manifest["kind"],
)
def test_a_workload_whose_pods_are_not_counted_is_named(laid, manifest):
    _, (warning,) = laid(manifest)
    assert f"The pods of {manifest['kind']} default/w are not counted" in warning


def test_an_object_that_runs_no_pods_is_not(laid):
    assert laid(other("Service", ports=[{"port": 80}])) == ([], [])


def test_a_manifest_need_not_have_the_gate_that_kueue_adds(laid):
    kueue = "kueue.x-k8s.io"
    queued = {f"metadata labels {kueue}/queue-name": "q", f"metadata annotations {kueue}/elastic-job": "true"}
    manifest = changed(INDEXED, queued)
    stored = changed(manifest, {"spec.template.spec.schedulingGates": [{"name": f"{kueue}/elastic-job"}]})
    assert laid(manifest)[0][0].skip is None
    assert laid(manifest, stored)[0][0].skip is None
    assert laid(manifest, manifest)[0][0].skip.code == "kueue"
