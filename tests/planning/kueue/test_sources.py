"""Kueue's kinds from every source, and what the reports show of them."""

import json

import pytest

from autoscaler import dryrun
from autoscaler.model.settings import Settings
from autoscaler.reports.plan.html import to_html
from autoscaler.reports.plan.markdown import to_markdown
from autoscaler.reports.plan.report import Report
from autoscaler.sources.decode import collect
from autoscaler.sources.kube.client import connect
from autoscaler.sources.kube.list_once import read_cluster
from autoscaler.sources.snapshot.read import read_snapshot
from autoscaler.sources.snapshot.write import write_snapshot
from tests.control.conftest import clock, make_loop, proxy, step
from tests.control.running import given, size
from tests.planning.kueue.cases import NODE, planned, train
from tests.planning.world import NOW, targets
from tests.support import kueue
from tests.support.builders import deployment, job
from tests.support.proxy import refusal
from tests.workloads.test_live import minimal_crd

__all__ = ["clock", "make_loop", "proxy", "step"]

SETTINGS = Settings(cooldown=0)
CLUSTER = [NODE, kueue.flavor(), *kueue.queue("q", 6), *train(6), *kueue.waiting("later", "q", 4)]
QUEUE_PLURALS = ("clusterqueues", "localqueues", "resourceflavors", "cohorts")


def plan_file(path):
    return dryrun.plan(read_snapshot([path], SETTINGS), SETTINGS, NOW)


@pytest.mark.parametrize("name", ["saved.json", "saved.yaml"])
def test_a_snapshot_plans_as_its_cluster_does(tmp_path, name):
    write_snapshot(collect(CLUSTER, SETTINGS), tmp_path / name, NOW)
    saved, direct = plan_file(tmp_path / name), planned(CLUSTER)
    assert (saved.jobs, saved.queues, saved.waiting) == (direct.jobs, direct.queues, direct.waiting)
    assert targets(saved) == {"train": 2}


@pytest.mark.parametrize(
    ("left_out", "target", "words"),
    [(("ClusterQueue", "LocalQueue", "ResourceFlavor"), 12, "not in the snapshot"), (("LocalQueue",), 6, "LocalQueue")],
)
def test_a_dump_without_some_kinds_says_so(tmp_path, left_out, target, words):
    items = [manifest for manifest in CLUSTER if manifest["kind"] not in left_out]
    (path := tmp_path / "dump.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    (found,) = plan_file(path).jobs
    assert (found.target, words in f"{found.message} {found.warnings}") == (target, True)


def test_reports_show_the_queue():
    report = Report(planned(kueue.queue("q", 6), train(2)))
    assert "| q | - | any | nvidia.com/gpu | 2 → 6 | 6 | 0 | 0 | 0 |" in to_markdown(report)
    assert 'id="queues"' in to_html(report)


def install(live, version="v1beta2"):
    """Kueue's objects without its controller. A Deployment's one pod is admitted."""
    field = "cohortName" if version == "v1beta2" else "cohort"
    workload = train(2)[1]
    objects = [kueue.flavor(), *kueue.queue("q", 4, **{field: "lab"}), *kueue.queue("lender", 1, **{field: "lab"})]
    for obj in [*objects, workload]:
        obj["apiVersion"] = f"kueue.x-k8s.io/{version}"
    for obj in {obj["kind"]: obj for obj in [*objects, workload]}.values():
        live.install_crd(minimal_crd(obj))
    serve = deployment("serve", 1, 1, 12, gpu=1, labels={kueue.QUEUE_NAME: "q"})
    given(live, NODE, *objects, serve, job("outside", 1, max=3, gpu=1))
    (pod,) = live.list("Pod", labels=kueue.QUEUE_NAME)
    admitted = kueue.admit(kueue.workload(pod | {"kind": "Pod", "apiVersion": "v1", "spec": serve["spec"]}, 1))
    admitted["metadata"]["ownerReferences"][0]["uid"] = pod["metadata"]["uid"]
    live.create(admitted | {"apiVersion": workload["apiVersion"]})


def test_an_older_version_is_listed_and_watched(live, step):
    install(live, "v1beta1")
    cluster = read_cluster(connect(live.kubeconfig, None), SETTINGS)
    assert targets(dryrun.plan(cluster, SETTINGS, NOW)) == {"serve": 5, "outside": 3}
    loop = step(apply=False)
    assert loop.until_reason("serve", "kueue-quota").target == 5
    live.delete("ClusterQueue", "lender")
    loop.until(lambda: targets(loop.loop.reconciler.plan)["serve"] == 4, "the lender's quota to go")


@pytest.mark.parametrize(
    ("status", "plurals"), [(403, QUEUE_PLURALS), (403, ("workloads",)), (500, (*QUEUE_PLURALS, "workloads"))]
)
def test_without_the_right_or_in_an_outage_only_jobs_in_kueue_hold(live, proxy, step, status, plurals):
    install(live)
    proxy.intercept = lambda request: refusal(status, "no") if request.resource in plurals else None
    loop = step(proxy.kubeconfig)
    loop.until(lambda: size(live, "outside") == 3, "the job outside Kueue to grow")
    found = next(found for found in loop.loop.reconciler.plan.jobs if found.name == "serve")
    assert (found.target, found.reason in ("kueue-quota", "unread")) == (1, True)
