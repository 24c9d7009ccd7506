"""`--with` lays manifests over a cluster as `kubectl apply` would."""

from copy import deepcopy

import pytest

from autoscaler.dryrun import plan
from autoscaler.model.errors import InputError
from autoscaler.model.kube.admission import ResourceQuota
from autoscaler.model.settings import Settings
from autoscaler.sources.decode import collect
from autoscaler.sources.overlay import lay_over
from autoscaler.workloads.jobs import find_jobs
from tests.sources.samples import SETTINGS, as_yaml, contents, save
from tests.support import builders as b

RESIZED = "2025-01-01T00:00:00Z"
NOW = 2e9


def stored(manifest):
    """With what the API server and a past resize have added."""
    live = deepcopy(manifest)
    live["metadata"] |= {"uid": "u1", "creationTimestamp": b.CREATED}
    live["metadata"].setdefault("annotations", {})["autoscale/last-resize"] = RESIZED
    if live["kind"] == "Job":
        selector = {"batch.kubernetes.io/controller-uid": "u1"}
        live["spec"] |= {"selector": {"matchLabels": selector}, "backoffLimit": 6, "suspend": False}
        live["spec"]["template"]["metadata"]["labels"] = selector | {"job-name": live["metadata"]["name"]}
        live["status"] = {"succeeded": 0}
    return live


def running(workload, *others):
    """Four workers of 8Gi fill one node of 32Gi."""
    live = stored(workload)
    return collect([b.node("a"), live, *b.workers(live, ["a"] * 4), *others], SETTINGS)


def bert(make=b.job, size=4, high=8, memory="8Gi", **more):
    return make("bert", size, 1, high, memory=memory, **more)


@pytest.fixture
def apply(tmp_path):
    def apply(cluster, *manifests, settings=SETTINGS):
        lay_over(cluster, [save(tmp_path / "change.yaml", as_yaml(*manifests))], settings)
        return cluster

    return apply


def the_job(cluster):
    [job], _ = find_jobs(cluster, SETTINGS)
    return job


def pod_count(cluster):
    return sum(map(len, cluster.pods.values()))


def test_a_new_job_is_due_its_workers(apply):
    cluster = apply(collect([b.node("a")], SETTINGS), bert(size=2) | {"status": {"succeeded": 2}})
    [workload] = cluster.workloads.values()
    assert workload.proposed
    assert the_job(cluster).skip is None
    assert [replica.due for replica in the_job(cluster).replicas] == [(0,), (0,)]


@pytest.mark.parametrize("make", [b.job, b.deployment, b.statefulset])
def test_an_unchanged_manifest_changes_nothing_though_it_spells_quantities_its_own_way(apply, make):
    cluster = running(bert(make))
    before = plan(cluster, SETTINGS, NOW)
    apply(cluster, bert(make, memory="8192Mi", cpu="1000m"))
    assert not any(workload.proposed for workload in cluster.workloads.values())
    assert plan(cluster, SETTINGS, NOW) == before


def test_new_bounds_keep_the_pods_the_uid_the_status_and_the_last_resize(apply):
    cluster = apply(running(bert()), bert(high=3))
    [workload] = cluster.workloads.values()
    assert workload.proposed
    assert (workload.body["metadata"]["uid"], workload.body["status"]) == ("u1", {"succeeded": 0})
    job = the_job(cluster)
    assert (job.maximum, job.last_resize) == (3, 1735689600)
    assert [len(replica.pods) for replica in job.replicas] == [1, 1, 1, 1]


def test_new_bounds_do_not_forget_a_sidecar_that_admission_adds(apply):
    live = stored(bert(size=1))
    [worker] = b.workers(live, ["a"])
    worker["spec"]["containers"].append({"name": "proxy", "resources": {"requests": {"memory": "7Gi"}}})
    cluster = apply(collect([b.node("a"), live, worker], SETTINGS), bert(size=1, high=9))
    assert plan(cluster, SETTINGS, NOW).jobs[0].target == 2


@pytest.mark.parametrize("make", [b.job, b.deployment])
def test_the_size_is_kept_only_if_the_manifest_omits_it(apply, make):
    assert the_job(apply(running(bert(make)), bert(make, size=2))).size == 2
    manifest = bert(make)
    for field in ("parallelism", "completions", "replicas"):
        manifest["spec"].pop(field, None)
    job = the_job(apply(running(bert(make)), manifest))
    assert (job.size, job.skip) == (4, None)


@pytest.mark.parametrize("make", [b.job, b.deployment, b.statefulset])
def test_more_memory_costs_the_job_workers(apply, make):
    cluster = apply(running(bert(make), b.pod("other", "a", memory="1Gi")), bert(make, memory="12Gi"))
    assert list(cluster.pods["default"]) == ["other"]
    [job] = plan(cluster, SETTINGS, NOW).jobs
    assert (job.current, job.target, job.action) == (4, 2, "shrink")


def test_pods_that_go_no_longer_count_against_a_quota(apply):
    quota = b.quota("team", {"requests.memory": "32Gi"}, used={"requests.memory": "32Gi"})
    cluster = apply(running(bert(), quota), bert(memory="4Gi"))
    [job] = plan(cluster, SETTINGS, NOW).jobs
    assert job.target == 7


def test_new_labels_on_the_template_leave_the_pods_in_place(apply):
    cluster = running(bert(b.deployment, labels={"chart": "1", "old": "x"}))
    apply(cluster, bert(b.deployment, labels={"chart": "2"}))
    labels = {"app": "bert", "chart": "2", "pod-template-hash": b.TEMPLATE_HASH}
    assert [pod.labels for pod in cluster.pods["default"].values()] == [labels] * 4


def test_suspending_a_job_frees_its_room(apply):
    manifest = bert()
    manifest["spec"]["suspend"] = True
    assert pod_count(apply(running(bert()), manifest)) == 0


def test_a_manifest_without_our_annotations_opts_the_job_out(apply):
    assert plan(apply(running(bert()), b.job("bert", 4, memory="8Gi")), SETTINGS, NOW).jobs == []


def test_a_manifest_with_no_template_is_a_patch(apply):
    cluster = running(b.job("bert", 4, 2, 8, memory="8Gi", annotations={"autoscale/paused": "true"}))
    annotations = {"autoscale/max-replicas": 6, "autoscale/paused": None}
    apply(cluster, {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "bert", "annotations": annotations}})
    job = the_job(cluster)
    assert (job.minimum, job.maximum, job.size, job.skip, pod_count(cluster)) == (2, 6, 4, None, 4)


def test_a_new_node_gets_what_its_kubelet_would_report(apply):
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "new"}}
    cluster = apply(running(bert()), node | {"status": {"capacity": {"cpu": 8, "memory": "32Gi"}}})
    assert cluster.nodes["new"].labels == {"kubernetes.io/hostname": "new"}
    assert plan(cluster, SETTINGS, NOW).jobs[0].placements == {"new": 3}
    with pytest.raises(InputError, match=r"change\.yaml, line 1: Node new is new, so it needs a status\.allocatable"):
        apply(running(bert()), node)


def test_a_known_node_is_patched(apply):
    cluster = collect([b.node("a", labels={"old": "x"}, taints=[{"key": "k", "effect": "NoSchedule"}])], SETTINGS)
    change = {"metadata": {"name": "a", "labels": {"old": None, "new": "y"}}, "spec": {"unschedulable": True}}
    node = apply(cluster, {"kind": "Node", "status": {"allocatable": {"cpu": 16}}} | change).nodes["a"]
    assert node.labels == {"kubernetes.io/hostname": "a", "new": "y"}
    assert (node.cordoned, len(node.taints)) == (True, 1)
    assert node.allocatable == {"cpu": 16000, "memory": 32 * 2**30, "pods": 110}


def test_a_changed_quota_keeps_what_is_used(apply):
    cluster = running(bert(), b.quota("team", {"pods": 5}, used={"pods": 5}))
    [quota] = apply(cluster, b.quota("team", {"pods": 9})).all(ResourceQuota).values()
    assert (quota.spec.hard, quota.status.used) == ({"pods": "9"}, {"pods": "5"})


def test_a_bare_pod_waits_with_the_priority_of_its_class(apply):
    pod = b.pod("urgent", memory="8Gi", priorityClassName="high")
    cluster = apply(running(bert()), pod, b.priority_class("high", 1000))
    assert cluster.waiting["default", "urgent"].shape.priority == 1000
    assert plan(cluster, SETTINGS, NOW).jobs[0].action == "shrink"


def test_a_running_pod_stays_unless_its_requests_change(apply):
    cluster = collect([b.node("a"), b.pod("p", "a")], SETTINGS)
    assert apply(cluster, b.pod("p", cpu="1000m")).pod("default", "p").node == "a"
    assert apply(cluster, b.pod("p", cpu="2")).pod("default", "p").node == ""
    assert cluster.requested == {}


def test_the_schedulers_verdict_is_cleared_only_by_a_change(apply):
    pod = b.pod("p", cpu="16")
    pod["status"]["conditions"] = [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]
    cluster = running(bert(), pod)
    assert apply(cluster, bert()).pod("default", "p").unschedulable
    assert not apply(cluster, b.node("big", cpu="32")).pod("default", "p").unschedulable


def test_what_helm_renders(tmp_path):
    rendered = f"""\
---
# Source: chart/templates/nothing.yaml
---
# Source: chart/templates/secret.yaml
apiVersion: v1
kind: Secret
metadata: {{name: token}}
data:
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {{name: agent}}
---
{as_yaml(bert(high=6, nodeSelector=None)).replace("  namespace: default", "  labels:")}
"""
    cluster = running(bert())
    lay_over(cluster, [save(tmp_path / "rendered", rendered)], SETTINGS)
    assert (the_job(cluster).maximum, len(contents(cluster))) == (6, 6)


def test_a_manifest_with_no_namespace_goes_to_the_one_that_is_managed_or_else_warns(apply):
    manifest = bert(high=6)
    del manifest["metadata"]["namespace"]
    cluster = apply(running(bert(namespace="ml")), manifest, settings=Settings(namespaces=("ml",)))
    assert (the_job(cluster).maximum, cluster.warnings) == (6, [])
    cluster = apply(running(bert(namespace="ml")), manifest)
    assert len(cluster.workloads) == 2
    assert "To change the one in ml, set metadata.namespace or pass -n ml" in cluster.warnings[0]


def test_two_versions_of_a_manifest_are_refused(apply):
    assert the_job(apply(running(bert()), bert(high=6), bert(high=6))).maximum == 6
    with pytest.raises(InputError, match=r"change\.yaml, line \d+: Job default/bert is given twice"):
        apply(running(bert()), bert(high=6), bert(high=7))


def test_a_bad_manifest_is_named(apply):
    with pytest.raises(InputError, match=r"change\.yaml, line 1: Job default/bert: .*memory: '8GB' is not a quantity"):
        apply(running(bert()), bert(memory="8GB"))
