import json

import pytest

from autoscaler.model.errors import InputError
from autoscaler.model.settings import Settings
from autoscaler.model.status import JobStatus, Stored
from autoscaler.sources.config.settings import with_setting
from autoscaler.sources.decode import Decoder, collect
from autoscaler.sources.kube.client import connect
from autoscaler.sources.reapply import reapply
from autoscaler.workloads.jobs import find_jobs
from autoscaler.workloads.options import RECORD, options_of
from autoscaler.workloads.patch import annotation_patch, is_outdated
from autoscaler.workloads.recorded import read_recorded, stored_as
from tests.support.builders import job
from tests.support.controlplane.client import ApiError

OURS = {
    "autoscale/observed-throughput": "2=200",
    "autoscale/finishes-at": "2030-01-01T00:00:00Z",
    RECORD: '[{"restartCost":45}]',
}


def workload(manifest):
    (found,) = collect([manifest], Settings()).workloads.values()
    return found


def test_they_outlive_a_manifest_that_is_laid_over_the_job():
    manifest, old = job("bert", max=4), workload(job("bert", max=8, annotations=OURS))
    new = reapply(collect([], Settings()), Decoder(Settings()).catalog, old, workload(manifest), manifest).workload
    assert new.body["metadata"]["annotations"] == OURS | manifest["metadata"]["annotations"]


def test_jobs_that_differ_only_by_them_share_their_options():
    plain, marked = (options_of(workload(job("bert", max=8, annotations=given)), Settings()) for given in ({}, OURS))
    assert plain is marked


@pytest.mark.parametrize("key", ["observed_throughput", "finishes_at", "record"])
def test_no_rule_can_give_them(key):
    with pytest.raises(InputError, match=key):
        with_setting(Settings(), "jobs", [{"name": "*", key: "2=200"}], "jobs")


def test_each_part_keeps_its_own_record():
    gpu, tpu = JobStatus("gpu", "Binding", 1, 2), JobStatus("tpu", "Probation", 3, 4)
    both = stored_as(stored_as({}, Stored(gpu)), Stored(tpu))
    assert [read_recorded(both, part).status for part in ("gpu", "tpu")] == [gpu, tpu]
    assert stored_as(stored_as(both, Stored(JobStatus("gpu"))), Stored(JobStatus("tpu"))) == {RECORD: None}


def test_a_guard_holds_for_any_text(live):
    history = {"autoscale/history": 'a < b && c > "d" \\ é … \u2028\t\x01'}
    cluster = collect([live.create(job("bert", max=8, annotations=history))], Settings())
    patch = annotation_patch(cluster, Settings(), find_jobs(cluster, Settings())[0][0].key, {RECORD: "[]"})
    connect(live.kubeconfig, None).request("patch", "PATCH", patch.path, None, patch.body, patch.content_type)
    assert live.get("Job", "bert")["metadata"]["annotations"][RECORD] == "[]"


def test_a_patch_adds_and_removes_them_unless_one_has_changed_since(live):
    cluster = collect([live.create(job("bert", max=8, annotations=OURS))], Settings())
    key = find_jobs(cluster, Settings())[0][0].key
    patch = annotation_patch(cluster, Settings(), key, {RECORD: None, "autoscale/observed-throughput": "2=200 4=300"})

    def send():
        return live.request("PATCH", patch.path, json.loads(patch.body), {"Content-Type": patch.content_type})

    written = send()["metadata"]["annotations"]
    assert (RECORD in written, written["autoscale/observed-throughput"]) == (False, "2=200 4=300")
    with pytest.raises(ApiError) as raised:
        send()
    assert is_outdated(raised.value.status, {})
