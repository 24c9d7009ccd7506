"""Where the pods of each selection are, kept current as the plan changes the nodes."""

from collections.abc import Iterable

from autoscaler.fit.node_state import NodeState
from autoscaler.fit.topology.domains import PodsByNode
from autoscaler.fit.topology.selector import Selection, SelectionIndex, is_nominated
from autoscaler.model.kube.pods.pod import Pod
from autoscaler.model.kube.selectors import LabelSelector

Moved = tuple[Pod, PodsByNode]
"""A pod that the plan has put on nodes or taken off them, and where."""


def nominees(node_state: NodeState) -> list[tuple[Pod, int]]:
    """The pods that the scheduler has nominated to a node, each with that node."""
    position, waiting = node_state.index.position, node_state.cluster.waiting.values()
    return [(pod, position[pod.nominated_node]) for pod in waiting if pod.nominated_node in position]


class PodCounts:
    """For each selection that has been asked about, how many of its pods are on each node."""

    def __init__(self, node_state: NodeState) -> None:
        self._node_state = node_state
        self._groups: dict[Selection, PodsByNode] = {}
        self._unsettled: set[Selection] = set()
        self._index: SelectionIndex[PodsByNode] = SelectionIndex()
        self._moved: dict[int, Moved] = {}
        self._moved_by_label: dict[tuple[str, str], list[Moved]] = {}
        node_state.track(self)

    def update(self, pod: Pod, node: int, count: int) -> None:
        if id(pod) not in self._moved:
            moved = self._moved[id(pod)] = pod, PodsByNode()
            for label in pod.labels.items():
                self._moved_by_label.setdefault(label, []).append(moved)
        self._moved[id(pod)][1].add(node, count)
        for group in self._index.selecting(pod):
            group.add(node, count)

    def group(self, selection: Selection) -> PodsByNode:
        if selection not in self._groups:
            group = self._groups[selection] = PodsByNode()
            self._index.add(selection, group)
            position = self._node_state.index.position
            for pod in self._existing(selection):
                if pod.terminating or is_nominated(pod):
                    if not selection.matches(pod):
                        continue
                    self._unsettled.add(selection)
                if pod.node in position:
                    group.add(position[pod.node], 1)
            for _, moves in self.moved(selection):
                for node, count in moves.on.items():
                    group.add(node, count)
        return self._groups[selection]

    def with_and_without_moving_pods(self, selection: Selection) -> list[PodsByNode]:
        """The group with and, if it has any, without the pods that are on their way in or out.

        A rule that other pods can satisfy must hold for both.
        """
        groups = [self.group(selection)]
        if selection in self._unsettled:
            groups.append(self.group(selection._replace(terminating=False, nominated=False)))
        return groups

    def moved(self, selection: Selection) -> list[Moved]:
        pools: list[Iterable[Moved]] = [self._moved.values()]
        size = len(self._moved)
        for requirement in selection.requirements:
            if requirement.operator == "In":
                lists = [self._moved_by_label.get((requirement.key, v), []) for v in dict.fromkeys(requirement.values)]
                if sum(map(len, lists)) < size:
                    pools, size = list(lists), sum(map(len, lists))
        return [moved for pool in pools for moved in pool if moved[1].on and selection.matches(moved[0])]

    def _existing(self, selection: Selection) -> Iterable[Pod]:
        cluster, selector = self._node_state.cluster, LabelSelector(match_expressions=selection.requirements)
        for namespace in cluster.pods if selection.namespaces is None else selection.namespaces:
            yield from cluster.select(namespace, selector)
