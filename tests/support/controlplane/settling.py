"""Tells whether the scheduler and the controllers have anything left to do."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

from tests.support import builders
from tests.support.builders import Manifest
from tests.support.controlplane.client import ApiError, Client
from tests.support.controlplane.kubelet import FINISHED, Kubelet
from tests.support.controlplane.waiting import wait_until

KINDS = ("Job", "Deployment", "ReplicaSet", "StatefulSet", "ResourceQuota", "Pod")

_probes = itertools.count()


def condition(manifest: Manifest, type: str) -> Manifest:
    return next((c for c in manifest.get("status", {}).get("conditions") or () if c["type"] == type), {})


def scheduler_sees(client: Client, nodes: int) -> bool:
    """Passes a pod that fits nowhere through the scheduler.

    Its refusal shows that every earlier change to a pod has arrived, and says how many nodes have.
    """
    name = f"probe-{next(_probes)}"
    probe = builders.pod(name, None, None, None, namespace="kube-system", nodeSelector={"no-such": "node"})
    client.request("POST", client.path("Pod", "kube-system"), probe)
    try:
        refusal = wait_until(
            lambda: condition(client.get("Pod", name, "kube-system"), "PodScheduled"), "the scheduler to answer"
        )
    finally:
        client.delete("Pod", name, "kube-system")
    return refusal["message"].startswith(f"0/{nodes} nodes" if nodes else "no nodes")


def wait_for_controllers(client: Client) -> None:
    """Passes an object that has no pods through each controller that makes some, and leaves it in kube-system.

    Its status shows that every earlier change to that kind has reached the controller.
    """
    name = f"probe-{next(_probes)}"
    job = builders.job(name, namespace="kube-system")
    deployment, stateful = (
        make(name, 0, namespace="kube-system") for make in (builders.deployment, builders.statefulset)
    )
    replica_set = builders.deployment(name, 0, namespace="kube-system", labels={"app": "other"}) | {
        "kind": "ReplicaSet"
    }
    job["spec"]["suspend"] = deployment["spec"]["paused"] = True
    probes = {"Job.batch": job, "Deployment": deployment, "StatefulSet": stateful, "ReplicaSet": replica_set}
    for kind, probe in probes.items():
        client.request("POST", client.path(kind, "kube-system"), probe)

    def answered(kind: str) -> bool:
        return (
            not client.get(kind, name, "kube-system")["status"].keys().isdisjoint(("observedGeneration", "conditions"))
        )

    wait_until(lambda: all(map(answered, probes)), "the controllers to answer")


def unfinished(objects: list[Manifest], client: Client, kubelet: Kubelet) -> Iterator[str]:
    """A sentence for each of these objects that something is still about to act on."""
    owned = defaultdict(list)
    for manifest in objects:
        for owner in manifest["metadata"].get("ownerReferences", ()):
            owned[owner["uid"]].append(manifest)
    for manifest in objects:
        children = owned[manifest["metadata"]["uid"]]
        match manifest["kind"]:
            case "Pod":
                done = not kubelet.owes(manifest) and _tried(manifest, client)
            case "ResourceQuota":
                done = manifest["status"].get("hard") == manifest["spec"].get("hard")
            case "Job":
                done = _job_done(manifest, children, client)
            case "Deployment":
                done = _deployment_done(manifest, children)
            case _:
                done = _set_done(manifest, children, client)
        if not done:
            meta = manifest["metadata"]
            yield f"{manifest['kind']} {meta['namespace']}/{meta['name']} has status {manifest['status']}"


def _tried(pod: Manifest, client: Client) -> bool:
    if "nodeName" in pod["spec"] or pod["spec"]["schedulerName"] != "default-scheduler" or not _active([pod]):
        return True
    refusal = condition(pod, "PodScheduled")
    # A pod that came before the first node sits out a back-off, which no probe waits for.
    if refusal.get("message", "").startswith("no nodes") and client.list("Node"):
        return False
    return refusal.get("reason") in ("Unschedulable", "SchedulingGated")


def _job_done(job: Manifest, pods: list[Manifest], client: Client) -> bool:
    spec, status, active = job["spec"], job["status"], _active(pods)
    if spec.get("managedBy", "kubernetes.io/job-controller") != "kubernetes.io/job-controller":
        return True
    if "deletionTimestamp" in job["metadata"] or condition(job, "Complete") or condition(job, "Failed"):
        return True
    if (status.get("active", 0), status.get("ready")) != (len(active), _ready(active)):
        return False
    if any(pod["status"]["phase"] in FINISHED and pod["metadata"].get("finalizers") for pod in pods):
        return False
    terminating = [pod for pod in pods if "deletionTimestamp" in pod["metadata"]]
    if condition(job, "FailureTarget") or condition(job, "SuccessCriteriaMet"):
        return bool(terminating) and not active
    succeeded, wanted = status.get("succeeded", 0), spec["parallelism"]
    if spec["suspend"]:
        wanted = 0
    elif "completions" in spec:
        wanted = min(wanted, spec["completions"] - succeeded)
    elif succeeded:
        wanted = min(wanted, len(active))
    if len(active) < wanted and terminating and spec.get("podReplacementPolicy") == "Failed":
        return len(active) + len(terminating) >= wanted
    return _staffed(job, len(active), wanted, client)


def _deployment_done(deployment: Manifest, replica_sets: list[Manifest]) -> bool:
    spec, status = deployment["spec"], deployment["status"]
    return (
        status.get("observedGeneration") == deployment["metadata"]["generation"]
        and (bool(replica_sets) or spec.get("paused", False))
        and all(
            status.get(field, 0) == sum(replica_set["status"].get(field, 0) for replica_set in replica_sets)
            for field in ("replicas", "readyReplicas")
        )
    )


def _set_done(workload: Manifest, pods: list[Manifest], client: Client) -> bool:
    """For a ReplicaSet or a StatefulSet."""
    spec, status, active = workload["spec"], workload["status"], _active(pods)
    # A StatefulSet's pod holds its name, and so its place, until it is gone.
    counted = pods if workload["kind"] == "StatefulSet" else active
    seen = (status.get("observedGeneration"), status.get("replicas", 0), status.get("readyReplicas", 0))
    if seen != (workload["metadata"]["generation"], len(counted), _ready(counted)):
        return False
    if spec.get("podManagementPolicy") == "OrderedReady" and _ready(active) < len(pods):
        return True
    return len(active) <= spec["replicas"] <= len(counted) or _staffed(workload, len(active), spec["replicas"], client)


def _staffed(workload: Manifest, size: int, wanted: int, client: Client) -> bool:
    """A workload that is short of pods is left so when admission, by a quota say, refuses one more."""
    if size >= wanted:
        return size == wanted
    pod = {"metadata": {"generateName": "probe-"}, "spec": workload["spec"]["template"]["spec"]}
    try:
        client.request("POST", client.path("Pod", workload["metadata"]["namespace"]) + "?dryRun=All", pod)
    except ApiError as error:
        return error.status == 403
    return False


def _active(pods: list[Manifest]) -> list[Manifest]:
    return [p for p in pods if p["status"]["phase"] not in FINISHED and "deletionTimestamp" not in p["metadata"]]


def _ready(pods: list[Manifest]) -> int:
    return sum(condition(pod, "Ready").get("status") == "True" for pod in pods)
