"""Every kind on the real API server, and the real controllers' choice of pods."""

import gzip
import json
import time

import pytest
import yaml
from click.testing import CliRunner

from autoscaler.cli import main
from autoscaler.sources.decode import Decoder, collect
from autoscaler.sources.kube.client import ApiError, connect
from autoscaler.workloads.jobs import find_jobs
from autoscaler.workloads.patch import is_outdated, resize_patch
from tests.support.builders import node, pod
from tests.workloads.samples import (
    CUSTOM_KIND,
    DEPLOYMENT,
    INDEXED,
    PYTORCH,
    QUEUE,
    RAY,
    ROOT,
    SAMPLES,
    SETTINGS,
    changed,
    only_job,
    order,
)

LAST_RESIZE = "metadata.annotations.autoscale/last-resize"
EXAMPLES = {"pytorchjobs": "pytorchjob.yaml", "rayclusters": "raycluster.yaml"}


def kind_of(manifest):
    return f"{manifest['kind']}.{manifest['apiVersion'].rpartition('/')[0]}"


def minimal_crd(manifest):
    group, version = manifest["apiVersion"].split("/")
    resource = Decoder(SETTINGS).resource(manifest["apiVersion"], manifest["kind"])
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    served = {"name": version, "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{resource.plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced" if resource.namespaced else "Cluster",
            "names": {"kind": resource.kind, "plural": resource.plural},
            "versions": [served],
        },
    }


def create(live, manifest):
    """By server-side apply: the API server holds a POST back for two seconds while the CRD is new."""
    path = live.path(kind_of(manifest), "default", manifest["metadata"]["name"])
    live.request("PATCH", f"{path}?fieldManager=test", manifest, {"Content-Type": "application/apply-patch+yaml"})


def flat(value, path=""):
    if not isinstance(value, dict | list):
        return {path[1:]: value}
    pairs = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: leaf for step, item in pairs for key, leaf in flat(item, f"{path}.{step}").items()}


def differences(before, after):
    """Less what the API server and the controllers keep up to date."""
    theirs = ("status.", "metadata.managedFields", "metadata.resourceVersion", "metadata.generation")
    theirs += ("metadata.annotations.deployment.kubernetes.io/",)
    old, new = flat(before), flat(after)
    return {key: new.get(key) for key in old | new if old.get(key) != new.get(key) and not key.startswith(theirs)}


def plan(live):
    args = [
        "plan",
        "--kubeconfig",
        str(live.kubeconfig),
        "--config",
        str(CUSTOM_KIND),
        "--cooldown",
        "0s",
        "-o",
        "json",
    ]
    result = CliRunner().invoke(main, args, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)["jobs"]


def read(live, *kinds):
    return collect([item for kind in (*kinds, "Pod") for item in live.list(kind)], SETTINGS)


def send(live, cluster, target, removes=()):
    (job,) = find_jobs(cluster, SETTINGS)[0]
    patch = resize_patch(cluster, SETTINGS, [(job.key, target, removes)], time.time(), {})
    api = connect(str(live.kubeconfig), None)
    api.request("resize", "PATCH", patch.path, body=patch.body, content_type=patch.content_type)


def grow_and_shrink(live, sample):
    """On a node with room for three replicas, and then with a pod that needs the room of two."""
    resized = sample.resized
    kind, name = kind_of(resized), resized["metadata"]["name"]
    gpus = 2 if sample.manifest["kind"] in ("JobSet", "LeaderWorkerSet") else 1
    rest = sample.objects()[1:] if sample.replica else [*filter(None, [sample.child]), *sample.fixed]
    live.create_all([node("n1", cpu="32", gpu=3 * gpus), *rest])
    create(live, sample.manifest)

    def resize(action, target):
        live.settle()
        (job,) = plan(live)
        assert (job["action"], job["target"], job["warnings"]) == (action, target, []), job
        before = live.get(kind, name)
        send(live, read(live, kind_of(sample.manifest), kind), target, job["removes"])
        found = differences(before, live.get(kind, name))
        # Two resizes in one second leave the same time.
        assert found.pop(LAST_RESIZE, None) or action == "shrink"
        return job, found

    _, found = resize("grow", 3)
    assert found == dict.fromkeys(sample.size_fields, 3)

    if sample.replica:
        live.create_all(sample.replica(2))
    live.settle()
    live.create(pod("service", gpu=2 * gpus))
    job, found = resize("shrink", 1)
    expected = dict.fromkeys(sample.size_fields, 1)
    if sample.manifest is RAY:
        to_delete = "spec.workerGroupSpecs.1.scaleStrategy.workersToDelete"
        assert len(job["removes"]) == 2
        expected |= {f"{to_delete}.{i}": name for i, name in enumerate(sorted(job["removes"]))}
    elif sample.replica:
        assert sorted(job["removes"]) == sorted(p["metadata"]["name"] for i in (1, 2) for p in sample.replica(i))
    assert found == expected

    if not sample.replica:
        live.wait_until(lambda: "nodeName" in live.get("Pod", "service")["spec"], "the waiting pod to be bound")
        live.settle()
        assert not {p["metadata"]["name"] for p in live.list("Pod", "default")} & set(job["removes"])


@pytest.mark.parametrize("name", SAMPLES)
def test_a_growth_and_a_shrink_change_only_the_size(live, name):
    sample = SAMPLES[name]
    if sample.replica or sample.child:
        live.install_crd(minimal_crd(sample.manifest))
    grow_and_shrink(live, sample)


@pytest.mark.parametrize("name", [name for name, sample in SAMPLES.items() if sample.published])
def test_the_same_holds_with_the_published_crd(shared_data, live, name):
    sample = SAMPLES[name]
    with gzip.open(shared_data / "crds" / f"{sample.published}.yaml.gz") as file:
        crd = yaml.load(file, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    crd.pop("status", None)
    live.install_crd(crd)
    grow_and_shrink(live, sample)
    if example := EXAMPLES.get(sample.published):
        # An apply is refused for any field that the schema lacks.
        create(live, yaml.safe_load((ROOT / "examples" / example).read_text()))


def test_the_api_server_accepts_the_example_job(live):
    said = live.kubectl("create", "--dry-run=server", "-f", ROOT / "examples/elastic-job.yaml", "-o", "name")
    assert said.split() == ["job.batch/train", "service/train"]


def test_the_guard_trips_on_every_change_that_matters_and_on_no_other(live):
    live.install_crd(minimal_crd(PYTORCH))
    kind = kind_of(PYTORCH)
    parent = live.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "parent"}})["metadata"]
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "parent", "uid": parent["uid"], "controller": True}

    def start():
        create(live, changed(PYTORCH, {"metadata.annotations.team": "speech"}))
        patched("status.replicaStatuses.Worker.active", 1)()

    def patched(path, value):
        subresource = "status" if path.startswith("status") else ""
        return lambda: live.patch(kind, "w", changed({}, {path: value}), subresource=subresource)

    def lands_after(change):
        start()
        cluster = read(live, kind)
        change()
        try:
            send(live, cluster, 3)
        except ApiError as error:
            assert is_outdated(error.status, error.body), error.body
        left = live.list(kind)
        if left:
            live.delete(kind, "w")
            assert "team" in left[0]["metadata"]["annotations"]
        return bool(left) and left[0]["spec"]["pytorchReplicaSpecs"]["Worker"]["replicas"] == 3

    assert lands_after(patched("status.replicaStatuses.Worker.active", 2))
    assert lands_after(patched("metadata.annotations.team", "vision"))
    for path, value in {
        "spec.pytorchReplicaSpecs.Worker.replicas": 1,
        "spec.runPolicy.suspend": True,
        "metadata.annotations.autoscale/paused": "true",
        "metadata.annotations.autoscale/enabled": "false",
        "metadata labels kueue.x-k8s.io/queue-name": "main",
        "metadata.ownerReferences": [owner],
        "status.replicaStatuses.Worker.succeeded": 1,
    }.items():
        assert not lands_after(patched(path, value)), path
    assert not lands_after(lambda: live.delete(kind, "w"))
    assert not lands_after(lambda: (live.delete(kind, "w"), start()))


def test_a_job_without_annotations_gets_one_and_loses_none_made_meanwhile(live):
    live.create(changed(INDEXED, {"metadata.annotations": None}))
    live.settle()
    cluster = read(live, "Job")
    key = only_job(INDEXED).key
    patch = resize_patch(cluster, SETTINGS, [(key, 3, ())], 0, {})
    url, headers = f"{patch.path}?dryRun=All", {"Content-Type": patch.content_type}
    answer = live.request("PATCH", url, json.loads(patch.body), headers)
    assert answer["metadata"]["annotations"] == {"autoscale/last-resize": "1970-01-01T00:00:00Z"}

    live.patch("Job", "w", {"metadata": {"annotations": {"team": "speech"}}})
    with pytest.raises(Exception, match="422"):
        live.request("PATCH", url, json.loads(patch.body), headers)


def test_a_refusal_by_validation_is_not_taken_for_a_lost_race(live):
    live.create(INDEXED)
    live.settle()
    with pytest.raises(ApiError, match="parallelism") as refusal:
        send(live, read(live, "Job"), 100_001)
    assert not is_outdated(refusal.value.status, refusal.value.body)


def test_the_writer_that_reverted_a_resize_is_named(live):
    live.create(DEPLOYMENT)
    live.settle()
    send(live, read(live, "Deployment"), 3)
    assert find_jobs(read(live, "Deployment"), SETTINGS)[0][0].size_writer == ""
    live.kubectl("patch", "deployment", "w", "--field-manager=argocd-controller", "-p", '{"spec": {"replicas": 2}}')
    assert find_jobs(read(live, "Deployment"), SETTINGS)[0][0].size_writer == "argocd-controller"


@pytest.mark.parametrize("manifest", [QUEUE, DEPLOYMENT], ids=["job", "replica-set"])
def test_the_real_controller_removes_pods_in_the_predicted_order(live, manifest):
    kind, field = manifest["kind"], "spec.parallelism" if manifest is QUEUE else "spec.replicas"
    live.create_all([node("n1", gpu=3), node("n2", gpu=3), changed(manifest, {field: 7})])
    live.settle()
    bound = sorted(p["metadata"]["name"] for p in live.list("Pod", "default") if "nodeName" in p["spec"])

    def ready(status, day):
        return {"conditions": [{"type": "Ready", "status": status, "lastTransitionTime": f"2025-01-0{day}T00:00:00Z"}]}

    restarted = {"containerStatuses": [{"name": "main", "restartCount": 3, "ready": False, "image": "", "imageID": ""}]}
    states = [ready("True", 2), ready("False", 1) | restarted, ready("True", 5), ready("False", 1), ready("True", 1)]
    for name, status in zip(bound, states, strict=False):
        live.patch("Pod", name, {"status": status}, subresource="status", type="strategic-merge")
    for name, cost in ((bound[4], "-5"), (bound[5], "7")):
        live.patch("Pod", name, {"metadata": {"annotations": {"controller.kubernetes.io/pod-deletion-cost": cost}}})
    live.wait_until(
        lambda: live.get(kind, "w")["status"].get("ready" if kind == "Job" else "readyReplicas") == 4, "the controller"
    )

    for size in range(6, 0, -1):
        live.settle()
        cluster = read(live, kind)
        ranks = order(find_jobs(cluster, SETTINGS)[0][0])
        assert size < 3 or len(ranks[0]) == 1, "the first four choices are sure"
        send(live, cluster, size)
        live.wait_until(lambda size=size: len(live.list("Pod", "default")) == size, "a pod to go")
        (gone,) = set(cluster.pods["default"]) - {p["metadata"]["name"] for p in live.list("Pod", "default")}
        assert gone in ranks[0]
