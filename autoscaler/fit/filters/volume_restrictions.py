"""Claims that pods cannot share freely: ReadWriteOncePod (VolumeRestrictions), and ReadWriteOnce (no filter)."""

from collections import defaultdict

import numpy as np

from autoscaler.fit.check import Check
from autoscaler.fit.node_index import At, Mask, Positions
from autoscaler.fit.node_state import NodeState
from autoscaler.fit.topology import PodsByNode
from autoscaler.model.kube.meta import Key
from autoscaler.model.kube.pods.pod import Pod
from autoscaler.model.kube.storage import PersistentVolumeClaim
from autoscaler.model.reasons import Reason

REASON = "unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod"


class _Users:
    """The pods that mount each claim, by node."""

    def __init__(self, node_state: NodeState) -> None:
        self.of: dict[Key, PodsByNode] = defaultdict(PodsByNode)
        self.assigned: dict[Key, list[Pod]] = defaultdict(list)
        """As they were before the plan."""
        for pod, node in node_state.with_nodes(node_state.cluster.with_claims.values()):
            self.update(pod, node, 1)
            for name in pod.shape.claims:
                self.assigned[pod.namespace, name].append(pod)
        node_state.track(self)

    def update(self, pod: Pod, node: int, count: int) -> None:
        for name in pod.shape.claims:
            self.of[pod.namespace, name].add(node, count)


def _modes(node_state: NodeState, namespace: str, name: str) -> set[str]:
    claim = node_state.cluster.all(PersistentVolumeClaim).get((namespace, name))
    return set(claim.spec.access_modes if claim else ())


def checks(node_state: NodeState, pod: Pod) -> list[Check]:
    names = pod.shape.claims
    return [
        _unused(node_state, pod.namespace, n)
        for n in names
        if "ReadWriteOncePod" in _modes(node_state, pod.namespace, n)
    ]


def _unused(node_state: NodeState, namespace: str, name: str) -> Check:
    users = node_state.shared(_Users).of[namespace, name]

    def passes(at: At) -> Mask:
        return np.full(len(node_state.index.everywhere[at]), not users.on)

    return Check(REASON, passes, lambda pod: pod.namespace == namespace and name in pod.shape.claims)


def single_node(node_state: NodeState, pod: Pod) -> list[str]:
    """The pod's claims that attach to one node at a time."""
    return [
        name
        for name in pod.shape.claims
        if _modes(node_state, pod.namespace, name) == {"ReadWriteOnce"}
        # Some drivers, such as NFS, do not enforce the mode, and pods that are ready on two nodes prove it.
        and len({user.node for user in node_state.shared(_Users).assigned[pod.namespace, name] if user.ready}) < 2
    ]


def sure_to_attach(node_state: NodeState, pod: Pod, name: str, choices: Positions) -> tuple[int, Reason] | None:
    """The scheduler may send a pod to any of `choices`, where it never starts if the claim is attached elsewhere."""
    users = node_state.shared(_Users)
    attached = {node_state.index.position[user.node] for user in users.assigned[pod.namespace, name]}
    if len(attached.union(choices[:2].tolist())) <= 1:
        return None
    message = (
        f"its workers share the ReadWriteOnce claim {name}, which attaches to one node, "
        "and the scheduler could put the next one on another"
    )
    return 0 if attached or users.of[pod.namespace, name].on else 1, Reason("volume", message)
