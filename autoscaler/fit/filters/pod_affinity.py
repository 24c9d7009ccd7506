"""InterPodAffinity, first part: a pod's required affinity to other pods."""

import numpy as np

from autoscaler.fit.check import Check, SelfAffinity
from autoscaler.fit.node_index import At, Mask
from autoscaler.fit.node_state import NodeState
from autoscaler.fit.topology import PodCounts, PodsByNode, Selection, Topology, all_of, of_term, topology
from autoscaler.model.kube.pods.pod import Pod

REASON = "didn't match pod affinity rules"


def checks(node_state: NodeState, pod: Pod) -> list[Check]:
    if not pod.shape.affinity:
        return []
    selection = wanted(node_state, pod)
    topologies = [topology(node_state, term.topology_key) for term in pod.shape.affinity]
    return [
        _check(pod, selection, group, topologies)
        for group in node_state.shared(PodCounts).with_and_without_moving_pods(selection)
    ]


def wanted(node_state: NodeState, pod: Pod) -> Selection:
    """Another pod counts only if it matches every term."""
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

    return Check(REASON, passes, None, SelfAffinity(topologies, first))
