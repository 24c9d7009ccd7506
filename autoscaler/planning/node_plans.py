"""What the plan tells of each node."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from operator import not_

import numpy as np

from autoscaler.fit.node_state import NodeState
from autoscaler.model.kube.node import GPU_MODEL_LABELS
from autoscaler.model.kube.pods.pod import Pod
from autoscaler.model.plan import NodePlan
from autoscaler.model.quantity import CPU, MEMORY, PODS, Resources, is_extended, resource_order
from autoscaler.planning.reserve.room import reserved_by_node
from autoscaler.planning.state import PlanState
from autoscaler.planning.together.labels import node_label


class NodePlans:
    """What was free and what was stranded before the steps ran."""

    def __init__(self, state: PlanState) -> None:
        self._capacity, node_state = state.capacity, state.capacity.node_state
        self._free = {name: list(node_state.free[name]) for name in sorted(node_state.used, key=resource_order)}
        self._stranded = stranded(node_state, [a.pod for planned in state.all_jobs for a in planned.admitted])

    def build(self) -> list[NodePlan]:
        node_state, reserved = self._capacity.node_state, reserved_by_node(self._capacity.reserves)
        index = node_state.index
        free, sizes, after = map(self._by_node, (self._free, node_state.allocatable, node_state.free))
        for name, amounts in self._free.items():
            for i in compress(range(len(index)), map(not_, node_state.allocatable[name])):
                if not amounts[i] and name not in index.nodes[i].allocatable:
                    del free[i][name], sizes[i][name], after[i][name]
        models = [""] * len(index)
        for label in (node_label(node_state, key) for key in reversed(GPU_MODEL_LABELS)):
            for i in label.number_of.nonzero()[0].tolist():
                models[i] = label.values[label.number_of[i]] or ""
        return [
            NodePlan(
                node.name,
                usable,
                free[i],
                sizes[i],
                after[i],
                self._stranded.get(i, {}),
                "ready" if usable else node.state,
                "" if usable else node.cause,
                dict(reserved[i]) if i in reserved else {},
                models[i],
            )
            for i, (node, usable) in enumerate(zip(index.nodes, index.usable, strict=True))
        ]

    def _by_node(self, by_resource: Mapping[str, Sequence[int]]) -> list[Resources]:
        """Copying a dict is several times faster than making one, and most amounts are the same on every node."""
        first = {name: next(iter(by_resource[name]), 0) for name in self._free}
        nodes = [first.copy() for _ in self._capacity.node_state.index.nodes]
        for name, amount in first.items():
            if by_resource[name].count(amount) < len(nodes):
                for node, own in zip(nodes, by_resource[name], strict=True):
                    node[name] = own
        return nodes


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
