"""What the plan tells of each node."""

from collections.abc import Mapping, Sequence
from itertools import compress
from operator import not_

from autoscaler.model.kube.node import GPU_MODEL_LABELS
from autoscaler.model.plan import NodePlan
from autoscaler.model.quantity import Resources, resource_order
from autoscaler.planning.reserve.summary import reserved_by_node
from autoscaler.planning.state import PlanState
from autoscaler.planning.stranded import stranded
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
