"""What one write holds, on the real API server."""

import itertools
import json

from autoscaler.model.settings import Settings
from autoscaler.model.times import format_time
from tests.control.running import given, resizes, size
from tests.support.builders import job, node, pod
from tests.workloads.samples import template
from tests.workloads.test_live import create, minimal_crd


def ray_cluster(*groups):
    specs = [
        {"groupName": name, "replicas": 0, "minReplicas": 0, "maxReplicas": 2, "template": template(1)}
        for name in groups
    ]
    return {
        "apiVersion": "ray.io/v1",
        "kind": "RayCluster",
        "metadata": {
            "name": "w",
            "namespace": "default",
            "annotations": {"autoscale/enabled": "true", "autoscale/resize": "in-place"},
        },
        "spec": {"workerGroupSpecs": specs},
    }


def stored(live):
    (found,) = live.list("RayCluster")
    return [group["replicas"] for group in found["spec"]["workerGroupSpecs"]], found["metadata"]["annotations"]


def test_the_groups_of_a_ray_cluster_grow_in_one_patch(live, run):
    manifest = ray_cluster("a", "b")
    live.install_crd(minimal_crd(manifest))
    given(live, node("n", gpu=4))
    create(live, manifest)
    running = run(cooldown=120)
    running.until(lambda: stored(live)[0] == [2, 2], "the growth")
    assert sum("workerGroupSpecs" in str(write.body) for write in live.audit.writes()) == 1
    annotations = stored(live)[1]
    assert [line["part"] for line in json.loads(annotations["autoscale/history"])] == ["a", "b"]
    assert annotations["autoscale/submitted-replicas"] == "a=0 b=0"


def test_a_finish_time_that_keeps_moving_is_held_to_the_first(live, run, clock):
    def claim():
        return {"autoscale/finishes-at": format_time(clock.now + 600)}

    def record():
        return json.loads(live.get("Job", "train")["metadata"]["annotations"].get("autoscale/record", "[{}]"))[0]

    def edit(annotations):
        body, headers = {"metadata": {"annotations": annotations}}, {"Content-Type": "application/merge-patch+json"}
        live.request("PATCH", live.path("Job", "default", "train"), body, headers)

    given(live, node("a", gpu=2), job("train", 2, 1, 2, gpu=1, annotations=claim()))
    running = run(settings=Settings(policy="throughput"))
    first = running.until(lambda: record().get("due"), "the claim to be noted")
    assert abs(first - (clock.now + 2 * 600 + 900)) <= 2
    clock.advance(3000)
    edit(claim() | {"autoscale/record": None})
    assert running.until(lambda: record().get("due"), "the record to be restored") == first


def test_a_job_whose_annotations_are_full_still_gives_way(live, run):
    given(live, node("a", gpu=4), job("full", 4, 1, 4, gpu=1))
    used = sum(len(key + text) for key, text in live.get("Job", "full")["metadata"]["annotations"].items())
    body = {"metadata": {"annotations": {"filler": "x" * (256 * 1024 - used - len("filler"))}}}
    live.request("PATCH", live.path("Job", "default", "full"), body, {"Content-Type": "application/merge-patch+json"})
    running = run()
    given(live, pod("urgent", gpu=1))
    running.until(lambda: live.get("Pod", "urgent")["spec"].get("nodeName"), "the pod to bind")
    assert resizes(live) == [("full", 3)]


def test_no_job_shrinks_for_pods_that_pod_security_refuses(live, run):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    strict = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "strict", "labels": labels}}
    given(live, strict, node("a", gpu=4), job("train", 4, 1, 4, gpu=1))
    running = run()
    live.create_all([job("ghost", 3, 3, 3, gpu=1, namespace="strict")])

    def waiting():
        return [row.reason for row in plan.waiting] if (plan := running.loop.reconciler.plan) else []

    assert running.until(waiting, "the job to be planned for") == ["cannot-judge"]
    assert resizes(live) == []


def test_a_job_that_keeps_changing_holds_up_no_other(live, step):
    given(live, node("a", gpu=2, labels={"pool": "a"}), node("b", gpu=1, labels={"pool": "b"}))
    given(live, *(job(name, 1, max=2, gpu=1, nodeSelector={"pool": name}) for name in "ab"))
    stepped, edits = step(), itertools.count()
    backend = stepped.loop.backend
    send = backend._send

    def edited_first(key, *arguments):
        if key.name == "a":
            live.patch("Job", "a", {"metadata": {"labels": {"edit": str(next(edits))}}})
        send(key, *arguments)

    backend._send = edited_first
    stepped.until(lambda: backend.errors["outdated"], "a write to be refused")
    # Only now, or the job whose log was read first could grow before the other was tried.
    given(live, node("more", gpu=1, labels={"pool": "b"}))
    stepped.until(lambda: size(live, "b") == 2, "the other job's growth, although the clock stands still")
    assert (size(live, "a"), backend.errors["outdated"]) == (1, 1)
