"""Nodes that would fail a pod which the scheduler sends there: it reads neither their conditions nor their refusals."""

from collections import defaultdict

from msgspec.structs import replace

from autoscaler.cluster import Cluster
from autoscaler.model.kube.node import Node
from autoscaler.model.kube.pod import UNEXPECTED_ADMISSION_ERROR, Pod
from autoscaler.model.quantity import devices, is_extended
from autoscaler.model.times import time_or_none

_REFUSALS = 3
"""Fewer may be a race with a pod that was leaving."""
_RECENT = 3600


def with_refusals(cluster: Cluster, now: float) -> tuple[Node, ...]:
    """Every node, with `Node.refused` filled in where its kubelet keeps refusing pods."""
    refused = _recent_refusals(cluster, now)
    if refused:
        # A kubelet that has since started a pod as large has recovered.
        for pods in cluster.pods.values():
            for pod in pods.values():
                if pod.node in refused and pod.phase == "Running":
                    refused[pod.node] = [
                        old for old in refused[pod.node] if not (pod.created > old.created and _as_large(pod, old))
                    ]
    refusing = {
        name: replace(cluster.nodes[name], refused=tuple(sorted(failed, key=lambda pod: pod.key)))
        for name, failed in refused.items()
        if name in cluster.nodes and len(failed) >= _REFUSALS
    }
    return tuple((cluster.nodes | refusing).values())


def would_fail(node: Node, pod: Pod) -> bool:
    if node.leaving or any(devices(pod.requests) or not _about_devices(fault.type) for fault in node.faults):
        return True
    return any(_refused_too(pod, refused) for refused in node.refused)


def _recent_refusals(cluster: Cluster, now: float) -> dict[str, list[Pod]]:
    refused = [pod for pods in cluster.finished.values() for pod in pods.values() if pod.refusal]
    if refused and cluster.undated:
        others = (pod for pods in cluster.pods.values() for pod in pods.values())
        now = _created(max((*refused, *others), key=lambda pod: pod.created), now)
    by_node = defaultdict(list)
    for pod in refused:
        if _created(pod, now) > now - _RECENT:
            by_node[pod.node].append(pod)
    return {node: pods for node, pods in by_node.items() if len(pods) >= _REFUSALS}


def _created(pod: Pod, default: float) -> float:
    return default if (created := time_or_none(pod.created)) is None else created


def _about_devices(condition: str) -> bool:
    return "gpu" in condition.lower() or "Accelerat" in condition


def _as_large(pod: Pod, other: Pod) -> bool:
    """Whether a pod asks for as much as another: in devices, if that has any, since those are most often refused."""
    names = list(filter(is_extended, other.requests)) or other.requests
    return all(pod.requests.get(name, 0) >= other.requests[name] for name in names)


def _refused_too(pod: Pod, refused: Pod) -> bool:
    """Whether a kubelet that refused one pod would refuse this one."""
    if refused.refusal == UNEXPECTED_ADMISSION_ERROR:
        return all(name in pod.requests for name in refused.requests if is_extended(name))
    # Anybody can cause OutOfcpu and the like, by setting nodeName, so those hold no job of another namespace.
    return _as_large(pod, refused) and (pod.namespace == refused.namespace or not refused.refusal.startswith("OutOf"))
