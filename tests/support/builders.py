"""Manifests as plain dicts, valid both for `autoscaler.sources.decode.collect` and for a real API server.

Wherever a function takes `**spec` for a pod or a workload, those are PodSpec fields in camelCase.
"""

import uuid
from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any

Manifest = dict[str, Any]
Strings = Mapping[str, str] | None
Quantity = str | int | None

GPU = "nvidia.com/gpu"
CREATED = "2025-01-01T00:00:00Z"
GRACE_ENDS = "2100-01-01T00:00:00Z"
"""So that a terminating pod is not stuck, whenever it is planned for."""
TEMPLATE_HASH = "5d8f7c9b64"


def node(
    name: str,
    cpu: Quantity = "8",
    memory: Quantity = "32Gi",
    gpu: int = 0,
    *,
    pods: int = 110,
    labels: Strings = None,
    taints: Iterable[Manifest] = (),
    cordoned: bool = False,
    ready: bool = True,
    extra: Mapping[str, Quantity] | None = None,
) -> Manifest:
    """`extra` holds further allocatable resources."""
    amounts = _amounts({"cpu": cpu, "memory": memory, GPU: gpu or None, "pods": pods, **(extra or {})})
    taints = deepcopy(list(taints))
    # The scheduler ignores the Ready condition: it goes by the taint that the node controller derives from it.
    if not ready and not any(taint["key"] == "node.kubernetes.io/not-ready" for taint in taints):
        taints.append({"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"})
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": _metadata(name, None, {"kubernetes.io/hostname": name, **(labels or {})}),
        "spec": _present(taints=taints, unschedulable=cordoned),
        "status": {
            "capacity": dict(amounts),
            "allocatable": amounts,
            "conditions": [{"type": "Ready", "status": str(ready)}],
        },
    }


def pod_spec(cpu: Quantity = "1", memory: Quantity = "1Gi", gpu: int = 0, **spec: Any) -> Manifest:
    """One container. A request of None is left out."""
    resources = _present(
        requests=_amounts({"cpu": cpu, "memory": memory, GPU: gpu or None}),
        limits=_amounts({GPU: gpu or None}),
    )
    return {"containers": [{"name": "main", "image": "trainer:1", "resources": resources}], **deepcopy(spec)}


def pod(
    name: str,
    node: str | None = None,
    cpu: Quantity = "1",
    memory: Quantity = "1Gi",
    gpu: int = 0,
    *,
    namespace: str = "default",
    labels: Strings = None,
    annotations: Strings = None,
    phase: str | None = None,
    owner: Manifest | None = None,
    terminating: bool = False,
    **spec: Any,
) -> Manifest:
    """Running and Ready when it has a node, else Pending.

    `owner` is a manifest or an ownerReference. A live cluster collects a pod whose owner's uid it does not know,
    so there pass the object that `create` returned.
    """
    metadata = _metadata(name, namespace, labels, annotations) | {"creationTimestamp": CREATED}
    if owner:
        metadata["ownerReferences"] = [_reference(owner)]
    if terminating:
        metadata["deletionTimestamp"] = GRACE_ENDS
    status: Manifest = {"phase": phase or ("Running" if node else "Pending")}
    if status["phase"] == "Running":
        status["conditions"] = [{"type": "Ready", "status": "True", "lastTransitionTime": CREATED}]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": pod_spec(cpu, memory, gpu, **spec) | _present(nodeName=node),
        "status": status,
    }


def job(
    name: str,
    size: int = 1,
    min: int | str | None = None,
    max: int | str | None = None,
    cpu: Quantity = "1",
    memory: Quantity = "1Gi",
    gpu: int = 0,
    *,
    namespace: str = "default",
    indexed: bool = True,
    labels: Strings = None,
    annotations: Strings = None,
    **spec: Any,
) -> Manifest:
    """An Elastic Indexed Job, or a work-queue one."""
    template = _template(labels, pod_spec(cpu, memory, gpu, **{"restartPolicy": "Never", **spec}))
    completions = {"completionMode": "Indexed", "completions": size} if indexed else {}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": _metadata(name, namespace, labels, _bounds(min, max, annotations)),
        "spec": {"parallelism": size, **completions, "template": template},
    }


def deployment(
    name: str,
    size: int = 1,
    min: int | str | None = None,
    max: int | str | None = None,
    cpu: Quantity = "1",
    memory: Quantity = "1Gi",
    gpu: int = 0,
    *,
    namespace: str = "default",
    labels: Strings = None,
    annotations: Strings = None,
    **spec: Any,
) -> Manifest:
    """It selects its pods by the label `app`, which is its name unless `labels` says otherwise."""
    pod_labels = {"app": name, **(labels or {})}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": _metadata(name, namespace, labels, _bounds(min, max, annotations)),
        "spec": {
            "replicas": size,
            "selector": {"matchLabels": {"app": pod_labels["app"]}},
            "template": _template(pod_labels, pod_spec(cpu, memory, gpu, **spec)),
        },
    }


def statefulset(name: str, *args: Any, **kwargs: Any) -> Manifest:
    """A Parallel StatefulSet, from the same arguments as `deployment`."""
    manifest = deployment(name, *args, **kwargs) | {"kind": "StatefulSet"}
    manifest["spec"] |= {"serviceName": name, "podManagementPolicy": "Parallel"}
    return manifest


def workers(workload: Manifest, nodes: Iterable[str | None]) -> list[Manifest]:
    """The pods that the workload's controller would have made, one for each of `nodes`. None is unassigned."""
    return [_worker(workload, index, node) for index, node in enumerate(nodes)]


def priority_class(name: str, value: int, *, default: bool = False, **fields: Any) -> Manifest:
    return {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": _metadata(name, None),
        "value": value,
        **_present(globalDefault=default),
        **fields,
    }


def quota(
    name: str,
    hard: Mapping[str, Quantity],
    *,
    namespace: str = "default",
    used: Mapping[str, Quantity] | None = None,
    **spec: Any,
) -> Manifest:
    """What `used` leaves out is zero. A live cluster works the status out for itself."""
    return {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": _metadata(name, namespace),
        "spec": {"hard": _amounts(hard), **spec},
        "status": {"hard": _amounts(hard), "used": dict.fromkeys(hard, "0") | _amounts(used or {})},
    }


def _worker(workload: Manifest, index: int, node: str | None) -> Manifest:
    meta, spec = workload["metadata"], workload["spec"]
    name, namespace = meta["name"], meta.get("namespace", "default")
    template = spec["template"]
    labels = dict(template.get("metadata", {}).get("labels", {}))
    annotations = dict(template.get("metadata", {}).get("annotations", {}))
    fields, owner = dict(template["spec"]), workload
    suffix = uuid.uuid5(uuid.NAMESPACE_URL, f"{name}/{index}").hex[:5]
    match workload["kind"]:
        case "Job":
            for prefix in ("", "batch.kubernetes.io/"):
                labels |= {f"{prefix}job-name": name, f"{prefix}controller-uid": _reference(workload)["uid"]}
            pod_name = f"{name}-{suffix}"
            if spec.get("completionMode") == "Indexed":
                pod_name, fields["hostname"] = f"{name}-{index}-{suffix}", f"{name}-{index}"
                key = "batch.kubernetes.io/job-completion-index"
                labels[key] = annotations[key] = str(index)
        case "StatefulSet":
            ordinal = spec.get("ordinals", {}).get("start", 0) + index
            pod_name = fields["hostname"] = f"{name}-{ordinal}"
            labels |= {
                "apps.kubernetes.io/pod-index": str(ordinal),
                "controller-revision-hash": f"{name}-{TEMPLATE_HASH}",
                "statefulset.kubernetes.io/pod-name": pod_name,
            }
        case "Deployment":
            pod_name = f"{name}-{TEMPLATE_HASH}-{suffix}"
            labels["pod-template-hash"] = TEMPLATE_HASH
            replica_set = _metadata(f"{name}-{TEMPLATE_HASH}", namespace)
            owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": replica_set}
        case kind:
            raise ValueError(f"cannot make the pods of a {kind}")
    return pod(pod_name, node, namespace=namespace, labels=labels, annotations=annotations, owner=owner, **fields)


def _reference(owner: Manifest) -> Manifest:
    if "metadata" not in owner:
        return dict(owner)
    meta, kind = owner["metadata"], owner["kind"]
    made_up = uuid.uuid5(uuid.NAMESPACE_URL, f"{kind}/{meta.get('namespace')}/{meta['name']}")
    return {
        "apiVersion": owner["apiVersion"],
        "kind": kind,
        "name": meta["name"],
        "uid": meta.get("uid", str(made_up)),
        "controller": True,
        "blockOwnerDeletion": True,
    }


def _metadata(name: str, namespace: str | None, labels: Strings = None, annotations: Strings = None) -> Manifest:
    return _present(name=name, namespace=namespace, labels=dict(labels or {}), annotations=dict(annotations or {}))


def _template(labels: Strings, spec: Manifest) -> Manifest:
    return {"metadata": _present(labels=dict(labels or {})), "spec": spec}


def _bounds(low: int | str | None, high: int | str | None, annotations: Strings) -> dict[str, str]:
    """With a maximum, it can be resized from 1 up to that, at no loss. An annotation of None is left out."""
    given = _amounts({"autoscale/min-replicas": low, "autoscale/max-replicas": high}) | dict(annotations or {})
    usual = (
        {"autoscale/min-replicas": "1", "autoscale/resize": "in-place", "autoscale/checkpoint-interval": "0s"}
        if "autoscale/max-replicas" in given
        else {}
    )
    return _amounts(usual | given)


def _amounts(amounts: Mapping[str, Quantity]) -> dict[str, str]:
    return {name: str(amount) for name, amount in amounts.items() if amount is not None}


def _present(**fields: Any) -> Manifest:
    return {name: value for name, value in fields.items() if value}
