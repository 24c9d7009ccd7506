"""Devices that are free, on nodes without the CPU or memory that a pod would need to use them."""

from collections.abc import Iterable, Sequence

import numpy as np

from autoscaler.fit.node_state import NodeState
from autoscaler.model.kube.pods.pod import Pod
from autoscaler.model.quantity import CPU, MEMORY, PODS, Resources, is_extended


def stranded(node_state: NodeState, workers: Sequence[Pod]) -> dict[int, Resources]:
    """By node. It goes by the least CPU and memory per device that a worker asks, or failing that, any pod."""
    by_node: dict[int, Resources] = {}
    for device in filter(is_extended, node_state.free):
        free = np.maximum(node_state.free_array[device], 0)
        if not free.any():
            continue
        pods = (pod for pods in node_state.cluster.pods.values() for pod in pods.values())
        asks = _asks(workers, device) or _asks(pods, device)
        usable = np.where(node_state.free_array[PODS] > 0, free, 0).astype(np.float64)
        for name in (CPU, MEMORY):
            left = np.maximum(node_state.free_array[name], 0)
            if least := min((requests.get(name, 0) / requests[device] for requests in asks), default=0):
                usable = np.minimum(usable, left // least)
            elif not asks:
                usable = np.where(left > 0, usable, 0)
        for node in (usable < free).nonzero()[0].tolist():
            if node_state.index.nodes[node].usable:
                by_node.setdefault(node, {})[device] = int(free[node]) - int(usable[node])
    return by_node


def _asks(pods: Iterable[Pod], device: str) -> list[Resources]:
    return list({id(pod.requests): pod.requests for pod in pods if device in pod.requests}.values())
