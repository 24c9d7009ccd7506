"""The pods that an affinity term or a spread constraint selects, counted by topology domain as the plan changes."""

from collections.abc import Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from autoscaler.fit.node_index import At, Mask, Positions
from autoscaler.fit.node_state import NodeState
from autoscaler.model.kube.admission import Namespace
from autoscaler.model.kube.pod import Pod
from autoscaler.model.kube.pod_spec import PodAffinityTerm
from autoscaler.model.kube.selectors import LabelSelector, Requirement

T = TypeVar("T")
Requirements = tuple[Requirement, ...]
_NAME = "kubernetes.io/metadata.name"


class Selection(NamedTuple):
    """A set of pods, by namespace and labels."""

    namespaces: frozenset[str] | None
    """None is all of them."""
    requirements: Requirements
    terminating: bool = True
    nominated: bool = True
    """Whether such pods are selected too."""

    def matches(self, pod: Pod) -> bool:
        if self.namespaces is not None and pod.namespace not in self.namespaces:
            return False
        for requirement in self.requirements:
            if not requirement.matches(pod.labels):
                return False
        return (self.terminating or not pod.terminating) and (self.nominated or not is_nominated(pod))


def is_nominated(pod: Pod) -> bool:
    return bool(pod.nominated_node) and not pod.node


def requirements(selector: LabelSelector) -> Requirements:
    return (
        *(Requirement(k, "In", (v,)) for k, v in sorted(selector.match_labels.items())),
        *selector.match_expressions,
    )


def own_values(pod: Pod, keys: Iterable[str], operator: str = "In") -> Requirements:
    """What `matchLabelKeys` adds to a selector. Keys that the pod lacks are skipped."""
    return tuple(Requirement(key, operator, (pod.labels[key],)) for key in keys if key in pod.labels)


def of_term(
    node_state: NodeState, pod: Pod, term: PodAffinityTerm, *, incoming: bool, repels: bool
) -> Selection | None:
    """What a term of this pod selects, or None for nothing. `incoming` is for the pod that is being scheduled."""
    if term.label_selector is None:
        return None
    wanted = requirements(term.label_selector)
    if term.match_label_keys or term.mismatch_label_keys:
        # In a pod that has been created they are in the selector already, with the values that it had then.
        merged = {requirement.key for requirement in term.label_selector.match_expressions}
        added = own_values(pod, term.match_label_keys) + own_values(pod, term.mismatch_label_keys, "NotIn")
        wanted += tuple(requirement for requirement in added if not (pod.exists and requirement.key in merged))

    selector = term.namespace_selector
    if selector is None:
        return Selection(frozenset(term.namespaces or (pod.namespace,)), wanted)
    # The scheduler also tries an incoming pod's selector on no labels at all, so `team NotIn [x]` selects everything.
    if not selector.label_keys() or (incoming and selector.matches({})):
        return Selection(None, wanted)
    if repels and "Namespace" in node_state.cluster.unread and selector.label_keys() != {_NAME}:
        return Selection(None, wanted)
    return Selection(node_state.shared(_Namespaces).select(selector).union(term.namespaces), wanted)


def all_of(selections: Sequence[Selection]) -> Selection:
    """The pods that are in every one of the selections."""
    limited = [selection.namespaces for selection in selections if selection.namespaces is not None]
    wanted = dict.fromkeys(requirement for selection in selections for requirement in selection.requirements)
    return Selection(frozenset.intersection(*limited) if limited else None, tuple(wanted))


class _Namespaces:
    """The labels of each namespace, and which namespaces each selector matches."""

    def __init__(self, node_state: NodeState) -> None:
        cluster = node_state.cluster
        labels = {name: namespace.metadata.labels for (_, name), namespace in cluster.all(Namespace).items()}
        names = {*labels, *cluster.pods, *(key.namespace for key in cluster.workloads)}
        self._labels = {name: labels.get(name, {}) | {_NAME: name} for name in names}
        self._selected: dict[Requirements, frozenset[str]] = {}

    def select(self, selector: LabelSelector) -> frozenset[str]:
        key = requirements(selector)
        if key not in self._selected:
            self._selected[key] = frozenset(name for name, labels in self._labels.items() if selector.matches(labels))
        return self._selected[key]


class SelectionIndex(Generic[T]):
    """Values, found by the pods that their selections match. Each is filed under a label that all those carry."""

    def __init__(self) -> None:
        self._filed: dict[str, dict[tuple[str, str] | None, list[tuple[Selection, T]]]] = {}
        """By namespace, which is empty for a selection of several, then by label."""

    def add(self, selection: Selection, value: T) -> None:
        namespaces = selection.namespaces or ()
        filed = self._filed.setdefault(next(iter(namespaces)) if len(namespaces) == 1 else "", {})
        anchors = [{(r.key, v) for v in r.values} for r in selection.requirements if r.operator == "In"]
        # The least crowded label, since one such as `role=worker` may be in every job's selector.
        labels = min(anchors, key=lambda labels: sum(len(filed.get(label, ())) for label in labels), default=[None])
        for label in labels:
            filed.setdefault(label, []).append((selection, value))

    def selecting(self, pod: Pod) -> list[T]:
        found = []
        for namespace in (pod.namespace, ""):
            if filed := self._filed.get(namespace):
                for label in (None, *pod.labels.items()):
                    if label in filed:
                        found += [value for selection, value in filed[label] if selection.matches(pod)]
        return found


N = TypeVar("N", bound=np.generic)

EACH_NODE = ""
"""In place of a topology key: every node is a domain, whatever its labels."""


class Topology:
    """The domains of one key. A node that lacks the key is alone in a domain numbered `size` or above."""

    def __init__(self, node_state: NodeState, key: str) -> None:
        self.key, index = key, node_state.index
        members = [[i] for i in range(len(index))] if key == EACH_NODE else list(index.by_label(key).values())
        self.size = len(members)
        domains = [-1] * len(index)
        for domain, nodes in enumerate(members):
            for node in nodes:
                domains[node] = domain
        self.domain_of: Positions = np.array(domains, dtype=np.intp)
        self.keyed: Mask = self.domain_of >= 0
        self.total = self.size + len(index) - int(self.keyed.sum())
        self.domain_of[~self.keyed] = np.arange(self.size, self.total)
        self.domains: list[int] = self.domain_of.tolist()
        """`domain_of` as a list, which is faster for one node at a time."""
        self._one_each = self.size == len(index)
        self._within: dict[Topology, bool] = {}

    def by_node(self, values: NDArray[N], at: At) -> NDArray[N]:
        """Each node's entry in an array that has one for each domain."""
        return values[at] if self._one_each else values.take(self.domain_of[at])

    def within(self, other: "Topology") -> bool:
        """Whether each domain lies inside one of the other's, as racks do in zones."""
        if other not in self._within:
            self._within[other] = nested(self.domain_of, other.domain_of)
        return self._within[other]


def nested(inner: Positions, outer: Positions) -> bool:
    """Whether the nodes that share an `inner` domain also share an `outer` one. Each array has an entry per node."""
    parent = np.empty(inner.max(initial=0) + 1, dtype=np.intp)
    parent[inner] = outer
    return bool((parent[inner] == outer).all())


def topology(node_state: NodeState, key: str) -> Topology:
    return node_state.shared(Topology, key)


class PodsByNode:
    """How many of some set of pods each node has. Counts by domain are updated only when they are next read."""

    def __init__(self) -> None:
        self.on: dict[int, int] = {}
        """How many are on each node that has any."""
        self._changes: list[tuple[int, int]] | None = None
        self._presences: dict[Topology, Presence] = {}

    def add(self, node: int, count: int) -> None:
        if total := self.on.get(node, 0) + count:
            self.on[node] = total
        else:
            self.on.pop(node, None)
        if self._changes is not None:
            self._changes.append((node, count))

    def follow(self) -> list[tuple[int, int]]:
        """A list to which each later change is appended, as a node and a count."""
        if self._changes is None:
            self._changes = []
        return self._changes

    def presence(self, topology: Topology) -> "Presence":
        if topology not in self._presences:
            self._presences[topology] = Presence(self, topology)
        return self._presences[topology]


class Presence:
    """The domains that hold any of a group's pods. Pods on a node without the key are in none."""

    def __init__(self, group: PodsByNode, topology: Topology) -> None:
        self._topology = topology
        self._counts: dict[int, int] = {}
        self._vacant = np.ones(topology.total, dtype=np.bool_)
        self._changes = group.follow()
        self._seen = len(self._changes)
        for node, count in group.on.items():
            self._add(node, count)

    def vacant(self, at: At) -> Mask:
        self._catch_up()
        return self._topology.by_node(self._vacant, at)

    def anywhere(self) -> bool:
        self._catch_up()
        return bool(self._counts)

    def _catch_up(self) -> None:
        while self._seen < len(self._changes):
            self._add(*self._changes[self._seen])
            self._seen += 1

    def _add(self, node: int, count: int) -> None:
        domain = self._topology.domains[node]
        if domain < self._topology.size:
            if total := self._counts.pop(domain, 0) + count:
                self._counts[domain] = total
            self._vacant[domain] = not total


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
        """The selected pods that the plan has put on nodes or taken off them."""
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
