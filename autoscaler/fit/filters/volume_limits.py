"""How far volumes can be shared: by the volumes on one node, and by the pods and nodes that mount one claim."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from autoscaler.fit.check import Check
from autoscaler.fit.node_index import UNLIMITED, At, Counts, Mask, Positions
from autoscaler.fit.node_state import NodeState
from autoscaler.fit.topology import PodsByNode
from autoscaler.fit.volumes.claims import claims_of
from autoscaler.fit.volumes.existing import StorageClasses
from autoscaler.model.kube.meta import Key
from autoscaler.model.kube.pod import Pod
from autoscaler.model.kube.storage import (
    EBS_DRIVER,
    GCE_DRIVER,
    PersistentVolume,
    PersistentVolumeClaim,
    VolumeAttachment,
)
from autoscaler.model.reasons import Reason

REASON_LIMIT = "exceed max volume count"
REASON_IN_USE = (
    "unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod"
)


class _Volumes(NamedTuple):
    """A pod's volumes of one driver."""

    shared: frozenset[Hashable]
    """Those that count once on a node, however many pods mount them."""
    own: int


def _volumes(node_state: NodeState, pod: Pod) -> dict[str, _Volumes]:
    """The pod's volumes, by each driver that has a limit."""
    if not pod.shape.has_volumes or not (limits := node_state.shared(StorageClasses).attach_limits):
        return {}
    shared: dict[str, set[Hashable]] = defaultdict(set)
    own = Counter[str]()
    for driver, identity in _identities(node_state, pod):
        if identity is None:
            own[driver] += 1
        else:
            shared[driver].add(identity)
    return {d: _Volumes(frozenset(shared[d]), own[d]) for d in sorted({*shared, *own}) if d in limits}


def _identities(node_state: NodeState, pod: Pod) -> Iterator[tuple[str, Hashable]]:
    claims = claims_of(node_state, pod)
    yield from filter(None, (volume.attachment for volume in claims.bound))
    for unbound in claims.unbound:
        yield unbound.storage_class.driver, (pod.namespace, unbound.name) if unbound.name else None
    for volume in pod.shape.spec.volumes:
        if volume.aws_elastic_block_store or volume.gce_persistent_disk:
            yield EBS_DRIVER if volume.aws_elastic_block_store else GCE_DRIVER, None


class _Attached:
    """The volumes on each node, and how many more each driver takes there."""

    def __init__(self, node_state: NodeState) -> None:
        self._node_state = node_state
        self.free = {driver: limit.copy() for driver, limit in node_state.shared(StorageClasses).attach_limits.items()}
        self.users: dict[tuple[str, Hashable], Counter[int]] = defaultdict(Counter)
        cluster, position = node_state.cluster, node_state.index.position
        for pod, number in node_state.with_nodes(cluster.with_claims.values()):
            self.update(pod, number, 1)
        self.detaching: dict[str, Counter[int]] = defaultdict(Counter)
        """By driver and node, the volumes that no pod there mounts."""
        for attachment in cluster.all(VolumeAttachment).values():
            volume = cluster.all(PersistentVolume).get(("", attachment.spec.source.persistent_volume_name))
            node, identity = position.get(attachment.spec.node_name), volume and volume.attachment
            if node is not None and identity and identity[0] in self.free and node not in self.users[identity]:
                self._use(*identity, node, 1)
                self.detaching[identity[0]][node] += 1
        node_state.track(self)

    def update(self, pod: Pod, node: int, count: int) -> None:
        for driver, (shared, own) in _volumes(self._node_state, pod).items():
            self.free[driver][node] -= count * own
            for identity in shared:
                self._use(driver, identity, node, count)

    def _use(self, driver: str, identity: Hashable, node: int, count: int) -> None:
        users = self.users[driver, identity]
        self.free[driver][node] -= (users[node] + count > 0) - (users[node] > 0)
        users[node] += count
        if not users[node]:
            del users[node]

    def room(self, driver: str, volumes: _Volumes, at: At) -> Counts:
        added = np.full(len(self.free[driver]), len(volumes.shared))
        for identity in volumes.shared:
            added[list(self.users.get((driver, identity), ()))] -= 1
        # A node that is over its limit still takes a pod that adds nothing.
        left = np.maximum(self.free[driver][at], 0) - added[at]
        room: Counts = np.maximum(left // volumes.own, 0) if volumes.own else (left >= 0) * UNLIMITED
        return room


def attach_limit_checks(node_state: NodeState, pod: Pod) -> list[Check]:
    """NodeVolumeLimits: a node takes only so many volumes of each CSI driver."""
    return [_check(node_state, driver, volumes) for driver, volumes in _volumes(node_state, pod).items()]


def _check(node_state: NodeState, driver: str, volumes: _Volumes) -> Check:
    room = partial(node_state.shared(_Attached).room, driver, volumes)
    return Check(REASON_LIMIT, lambda at: room(at) > 0, lambda other: driver in _volumes(node_state, other), room=room)


def attachments(node_state: NodeState, pod: Pod) -> dict[str, int]:
    """The most that the pod adds to a node, by driver."""
    return {driver: len(shared) + own for driver, (shared, own) in _volumes(node_state, pod).items()}


def room_if_unshared(node_state: NodeState, pod: Pod, at: At) -> Counts:
    """How many pods like this one each node can attach volumes for, if each brings other volumes."""
    room = np.full(len(node_state.index), UNLIMITED)[at]
    for driver, count in attachments(node_state, pod).items():
        room = np.minimum(room, np.maximum(node_state.shared(_Attached).free[driver][at], 0) // count)
    return room


def opened_by_detaching(node_state: NodeState, pod: Pod) -> Mask | None:
    """The nodes that refuse the pod only until the volumes that no pod mounts are detached, if there are any."""
    if not (needed := attachments(node_state, pod)):
        return None
    attached, opened = node_state.shared(_Attached), np.zeros(len(node_state.index), dtype=np.bool_)
    for driver, count in needed.items():
        for node, leaving in attached.detaching[driver].items():
            opened[node] |= 0 < count - attached.free[driver][node] <= leaving
    return opened if opened.any() else None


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


def single_pod_checks(node_state: NodeState, pod: Pod) -> list[Check]:
    """VolumeRestrictions: only one pod mounts a ReadWriteOncePod claim."""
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

    return Check(REASON_IN_USE, passes, lambda pod: pod.namespace == namespace and name in pod.shape.claims)


def single_node(node_state: NodeState, pod: Pod) -> list[str]:
    """The pod's ReadWriteOnce claims, which attach to one node at a time. No filter checks that."""
    return [
        name
        for name in pod.shape.claims
        if _modes(node_state, pod.namespace, name) == {"ReadWriteOnce"}
        # Some drivers, such as NFS, do not enforce the mode, and pods that are ready on two nodes prove it.
        and len({user.node for user in node_state.shared(_Users).assigned[pod.namespace, name] if user.ready}) < 2
    ]


def sure_to_attach(node_state: NodeState, pod: Pod, name: str, choices: Positions) -> tuple[int, Reason] | None:
    """How many more pods are sure to attach a claim, if the scheduler may send them to any of `choices`."""
    users = node_state.shared(_Users)
    attached = {node_state.index.position[user.node] for user in users.assigned[pod.namespace, name]}
    if len(attached.union(choices[:2].tolist())) <= 1:
        return None
    message = (
        f"its workers share the ReadWriteOnce claim {name}, which attaches to one node, "
        "and the scheduler could put the next one on another"
    )
    return 0 if attached or users.of[pod.namespace, name].on else 1, Reason("volume", message)
