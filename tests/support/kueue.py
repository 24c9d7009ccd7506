"""Kueue's objects as plain dicts: those that people write, and those that Kueue would have made of them."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

from tests.support.builders import CREATED, GPU, Manifest, job, workers

QUEUE_NAME = "kueue.x-k8s.io/queue-name"
ELASTIC = "kueue.x-k8s.io/elastic-job"
Gpus = int | tuple[int, int | None, int | None]
"""A nominal quota, or that with a borrowing limit and a lending limit."""


def _object(kind: str, name: str, spec: Manifest, **metadata: Any) -> Manifest:
    return {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}


def flavor(name: str = "any", **spec: Any) -> Manifest:
    return _object("ResourceFlavor", name, spec)


def _groups(gpus: Gpus | Mapping[str, Gpus], others: Mapping[str, str]) -> list[Manifest]:
    flavors = []
    for name, quota in (gpus if isinstance(gpus, Mapping) else {"any": gpus}).items():
        amounts = zip(
            ("nominalQuota", "borrowingLimit", "lendingLimit"),
            quota if isinstance(quota, tuple) else [quota],
            strict=False,
        )
        resources = [{"name": GPU} | {key: str(amount) for key, amount in amounts if amount is not None}]
        resources += [{"name": resource, "nominalQuota": amount} for resource, amount in others.items()]
        flavors.append({"name": name, "resources": resources})
    return [{"coveredResources": [GPU, *others], "flavors": flavors}]


def cluster_queue(
    name: str, gpus: Gpus | Mapping[str, Gpus], cpu: str = "1000", pods: str = "", **spec: Any
) -> Manifest:
    """`gpus` is by flavor, or of the flavor `any`."""
    others = {"cpu": cpu, "memory": "1Ti"} | ({"pods": pods} if pods else {})
    return _object("ClusterQueue", name, {"namespaceSelector": {}, "resourceGroups": _groups(gpus, others), **spec})


def cohort(name: str, gpus: Gpus | None = None, **spec: Any) -> Manifest:
    return _object("Cohort", name, spec if gpus is None else {"resourceGroups": _groups(gpus, {}), **spec})


def gpu_queue(name: str, gpus: int) -> list[Manifest]:
    """A ClusterQueue with no quota of anything else, and its LocalQueue."""
    spec = {"namespaceSelector": {}, "resourceGroups": _groups(gpus, {})}
    return [_object("ClusterQueue", name, spec), local_queue(name)]


def local_queue(name: str, namespace: str = "default", **spec: Any) -> Manifest:
    return _object("LocalQueue", name, {"clusterQueue": name, **spec}, namespace=namespace)


def queue(name: str, *args: Any, **spec: Any) -> list[Manifest]:
    """A ClusterQueue, and a LocalQueue of the same name."""
    return [cluster_queue(name, *args, **spec), local_queue(name)]


def priority_class(name: str, value: int) -> Manifest:
    manifest = _object("WorkloadPriorityClass", name, {})
    return {key: item for key, item in manifest.items() if key != "spec"} | {"value": value}


def queued_job(name: str, queue: str, size: int, gpu: int = 1, priority_class: str = "", **options: Any) -> Manifest:
    """As it is submitted. With a maximum it is elastic, both to us and to Kueue."""
    manifest = job(name, size, gpu=gpu, **options)
    manifest["metadata"].setdefault("labels", {})[QUEUE_NAME] = queue
    if priority_class:
        manifest["metadata"]["labels"]["kueue.x-k8s.io/priority-class"] = priority_class
    if "max" in options:
        manifest["metadata"]["annotations"][ELASTIC] = "true"
    return manifest


def workload(owner: Manifest, count: int | None = None, name: str = "", **spec: Any) -> Manifest:
    """The Workload of a job that waits in its queue."""
    meta = owner["metadata"]
    count = owner["spec"]["parallelism"] if count is None else count
    pod_sets = [{"name": "main", "count": count, "template": deepcopy(owner["spec"]["template"])}]
    return _object(
        "Workload",
        name or f"job-{meta['name']}",
        {"queueName": meta["labels"][QUEUE_NAME], "podSets": pod_sets, "priority": 0, **spec},
        namespace=meta["namespace"],
        creationTimestamp=CREATED,
        ownerReferences=[{key: owner[key] for key in ("apiVersion", "kind")} | {"name": meta["name"]}],
    )


def admit(waiting: Manifest, flavor: str = "any", pods: bool = False) -> Manifest:
    """Its requests must be whole numbers, or in Gi. `pods` is whether the queue has a quota of those."""
    assignments = []
    for pod_set in waiting["spec"]["podSets"]:
        count, requests = pod_set["count"], pod_set["template"]["spec"]["containers"][0]["resources"]["requests"]
        usage = {r: f"{int(n.removesuffix('Gi')) * count}{'Gi' * n.endswith('Gi')}" for r, n in requests.items()}
        usage |= {"pods": str(count)} if pods else {}
        assignments.append(
            {"name": pod_set["name"], "count": count, "flavors": dict.fromkeys(usage, flavor), "resourceUsage": usage}
        )
    admission = {"clusterQueue": waiting["spec"]["queueName"], "podSetAssignments": assignments}
    conditions = [{"type": kind, "status": "True"} for kind in ("QuotaReserved", "Admitted")]
    return waiting | {"status": {"admission": admission, "conditions": conditions}}


def running(
    name: str, queue: str, nodes: Sequence[str], flavor: str = "any", priority: int = 0, **options: Any
) -> list[Manifest]:
    """An admitted job, its Workload, and a pod on each of `nodes`."""
    manifest = queued_job(name, queue, len(nodes), **options)
    pods = workers(manifest, nodes)
    if "max" in options:
        manifest["spec"]["template"]["spec"]["schedulingGates"] = [{"name": ELASTIC}]
    return [manifest, admit(workload(manifest, priority=priority), flavor), *pods]


def waiting(name: str, queue: str, size: int, priority: int = 0, **options: Any) -> list[Manifest]:
    """A job that Kueue keeps suspended, and its Workload."""
    manifest = queued_job(name, queue, size, **options)
    manifest["spec"]["suspend"] = True
    return [manifest, workload(manifest, priority=priority)]
