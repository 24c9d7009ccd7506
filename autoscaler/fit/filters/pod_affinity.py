"""InterPodAffinity: a pod's required affinity and anti-affinity, and the anti-affinity of the pods already there."""

import numpy as np

from autoscaler.fit.check import AntiAffinity, Check, SelfAffinity
from autoscaler.fit.node_index import At, Mask
from autoscaler.fit.node_state import NodeState
from autoscaler.fit.topology import (
    PodCounts,
    PodsByNode,
    Selection,
    SelectionIndex,
    Topology,
    all_of,
    of_term,
    topology,
)
from autoscaler.model.kube.pod import Pod
from autoscaler.model.kube.shape import Shape

REASON_AFFINITY = "didn't match pod affinity rules"
REASON_ANTI_AFFINITY = "didn't match pod anti-affinity rules"
REASON_EXISTING = "didn't satisfy existing pods anti-affinity rules"


def affinity_checks(node_state: NodeState, pod: Pod) -> list[Check]:
    if not pod.shape.affinity:
        return []
    selection = affinity_selection(node_state, pod)
    topologies = [topology(node_state, term.topology_key) for term in pod.shape.affinity]
    return [
        _check(pod, selection, group, topologies)
        for group in node_state.shared(PodCounts).with_and_without_moving_pods(selection)
    ]


def affinity_selection(node_state: NodeState, pod: Pod) -> Selection:
    """The pods that satisfy its affinity, which are those that match every term."""
    nothing = Selection(frozenset(), ())
    return all_of(
        [of_term(node_state, pod, term, incoming=True, repels=False) or nothing for term in pod.shape.affinity]
    )


def _check(pod: Pod, selection: Selection, group: PodsByNode, topologies: list[Topology]) -> Check:
    presences = [group.presence(topology) for topology in topologies]
    likes_itself = selection.matches(pod)

    def first() -> bool:
        return likes_itself and not any(presence.anywhere() for presence in presences)

    def passes(at: At) -> Mask:
        masks = [t.keyed[at] for t in topologies] if first() else [~presence.vacant(at) for presence in presences]
        mask: Mask = np.logical_and.reduce(masks)
        return mask

    return Check(REASON_AFFINITY, passes, None, SelfAffinity(topologies, first))


def anti_affinity_checks(node_state: NodeState, pod: Pod) -> list[Check]:
    found = []
    for term in () if pod.shape.too_many_rules else pod.shape.anti_affinity:
        if selection := of_term(node_state, pod, term, incoming=True, repels=True):
            domains = topology(node_state, term.topology_key)
            presence = node_state.shared(PodCounts).group(selection).presence(domains)
            constraint = AntiAffinity(domains) if selection.matches(pod) else None
            found.append(Check(REASON_ANTI_AFFINITY, presence.vacant, selection.matches, constraint))
    return found


class AntiAffinityTerms:
    """Every anti-affinity term that the plan has met, and where the pods that carry it are."""

    def __init__(self, node_state: NodeState) -> None:
        self._node_state = node_state
        self.terms: dict[tuple[Selection, str], PodsByNode] = {}
        """By selection and topology key. It only grows."""
        self._index: SelectionIndex[tuple[PodsByNode, str]] = SelectionIndex()
        self._carried: dict[tuple[str, Shape], list[PodsByNode]] = {}
        for pod, node in node_state.with_nodes(node_state.cluster.with_anti_affinity.values()):
            self.update(pod, node, 1)
        node_state.track(self)

    def update(self, pod: Pod, node: int, count: int) -> None:
        if pod.shape.anti_affinity:
            for group in self.meet(pod):
                group.add(node, count)

    def meet(self, pod: Pod) -> list[PodsByNode]:
        """Take note of a pod's terms, and return the group of each."""
        groups = self._carried.get((pod.namespace, pod.shape))
        if groups is None:
            groups, terms = [], pod.shape.anti_affinity
            for term in (term for term in terms if self._node_state.index.by_label(term.topology_key)):
                if selection := of_term(self._node_state, pod, term, incoming=False, repels=True):
                    key = selection, term.topology_key
                    if key not in self.terms:
                        self.terms[key] = PodsByNode()
                        self._index.add(selection, (self.terms[key], term.topology_key))
                    groups.append(self.terms[key])
            if not any(term.match_label_keys or term.mismatch_label_keys for term in terms):
                self._carried[pod.namespace, pod.shape] = groups
        return groups

    def checks(self, pod: Pod) -> list[Check]:
        """One for each term that selects this pod."""
        return [self._check(group, key) for group, key in self._index.selecting(pod)]

    def _check(self, group: PodsByNode, key: str) -> Check:
        presence = group.presence(topology(self._node_state, key))
        return Check(
            REASON_EXISTING, presence.vacant, lambda pod: bool(pod.shape.anti_affinity) and group in self.meet(pod)
        )
