"""A worker that has succeeded stops resizes before its job's status says so."""

import json

import pytest
from click.testing import CliRunner

from autoscaler.cli import main
from autoscaler.sources.decode import collect
from autoscaler.workloads.jobs import find_jobs
from tests.control.running import Process
from tests.support.builders import node, workers
from tests.workloads.samples import INDEXED, QUEUE, SAMPLES, SETTINGS, changed, only_job
from tests.workloads.test_live import create, minimal_crd

SUCCEEDED = {"status": {"phase": "Succeeded"}}
ENDLESS = ("statefulset", "deployment", "raycluster", "leaderworkerset")


def reasons(*arguments):
    result = CliRunner().invoke(main, ["plan", *map(str, arguments), "-o", "json"], catch_exceptions=False)
    return [job["reason"] for job in json.loads(result.stdout)["jobs"]]


@pytest.mark.parametrize("name", SAMPLES)
def test_a_job_that_can_finish_is_left_to(name):
    *rest, last = SAMPLES[name].objects()
    found = only_job(*rest, changed(last, SUCCEEDED))
    due = any(replica.due for replica in found.replicas)
    assert (found.skip and found.skip.code, due) == ((None, True) if name in ENDLESS else ("finishing", False))


def test_a_pod_that_a_shrink_removed_or_an_earlier_job_left_does_not_count():
    manifest = changed(INDEXED, {"metadata.uid": "now"})
    first, second, third = workers(manifest, ["n1"] * 3)
    for other in (
        third,
        changed(second, {"metadata.deletionTimestamp": "2100-01-01T00:00:00Z"}),
        changed(second, {"metadata.ownerReferences.0.uid": "earlier"}),
    ):
        assert only_job(manifest, first, changed(other, SUCCEEDED)).skip is None


@pytest.mark.parametrize(("completions", "code"), [(50, None), (2, "finishing")])
def test_successes_are_routine_while_enough_completions_are_left(completions, code):
    first, second = workers(QUEUE, ["n1"] * 2)
    skip = only_job(changed(QUEUE, {"spec.completions": completions}), first, changed(second, SUCCEEDED)).skip
    assert (skip and skip.code) == code


def test_it_is_forgotten_with_the_pod():
    first, second = workers(INDEXED, ["n1"] * 2)
    cluster = collect([INDEXED, first, changed(second, SUCCEEDED)], SETTINGS)
    assert find_jobs(cluster, SETTINGS)[0][0].skip.code == "finishing"
    (done,) = cluster.finished["default"].values()
    assert (cluster.add(done), cluster.remove(done), cluster.finished) == (False, True, {})
    assert find_jobs(cluster, SETTINGS)[0][0].skip is None


def test_watch_plan_and_a_snapshot_all_see_it(live, tmp_path):
    """No operator runs, so the job's status never says so."""
    sample, kubeconfig = SAMPLES["pytorchjob"], f"--kubeconfig={live.kubeconfig}"
    live.install_crd(minimal_crd(sample.manifest))
    live.create_all([node("n1", gpu=2), *sample.objects()[1:]])
    create(live, sample.manifest)
    with Process(tmp_path / "watch", live.kubeconfig, "watch", "--listen=off", "--log-format=json") as watch:
        try:
            live.wait_until(lambda: watch.decisions, "a first decision")
            live.kubelet.finish("w-worker-1")
            live.wait_until(lambda: any(d["reason"] == "finishing" for d in watch.decisions), "a skip")
        finally:
            watch.kill()
    assert reasons(kubeconfig) == ["finishing"]
    CliRunner().invoke(main, ["snapshot", kubeconfig, str(tmp_path / "saved.json")], catch_exceptions=False)
    assert reasons("--snapshot", tmp_path / "saved.json") == ["finishing"]
