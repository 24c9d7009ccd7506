"""NodeVolumeLimits: a node takes only so many volumes of each CSI driver."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from autoscaler.fit.check import Check
from autoscaler.fit.node_index import At, Mask
from autoscaler.fit.node_state import NodeState
from autoscaler.fit.volumes.claims import claims_of
from autoscaler.fit.volumes.classes import UNLIMITED, Classes
from autoscaler.model.kube.pods.pod import Pod
from autoscaler.model.kube.storage import EBS_DRIVER, GCE_DRIVER, PersistentVolume, VolumeAttachment

REASON = "exceed max volume count"


class _Volumes(NamedTuple):
    """A pod's volumes of one driver."""

    shared: frozenset[Hashable]
    """Those that count once on a node, however many pods mount them."""
    own: int


def _volumes(node_state: NodeState, pod: Pod) -> dict[str, _Volumes]:
    """Of the drivers that have a limit."""
    if not pod.shape.has_volumes or not (limits := node_state.shared(Classes).attach_limits):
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
        self.free = {driver: limit.copy() for driver, limit in node_state.shared(Classes).attach_limits.items()}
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

    def room(self, driver: str, volumes: _Volumes, at: At) -> NDArray[np.int64]:
        added = np.full(len(self.free[driver]), len(volumes.shared))
        for identity in volumes.shared:
            added[list(self.users.get((driver, identity), ()))] -= 1
        # A node that is over its limit still takes a pod that adds nothing.
        left = np.maximum(self.free[driver][at], 0) - added[at]
        room: NDArray[np.int64] = np.maximum(left // volumes.own, 0) if volumes.own else (left >= 0) * UNLIMITED
        return room


def checks(node_state: NodeState, pod: Pod) -> list[Check]:
    return [_check(node_state, driver, volumes) for driver, volumes in _volumes(node_state, pod).items()]


def _check(node_state: NodeState, driver: str, volumes: _Volumes) -> Check:
    room = partial(node_state.shared(_Attached).room, driver, volumes)
    return Check(REASON, lambda at: room(at) > 0, lambda other: driver in _volumes(node_state, other), room=room)


def attachments(node_state: NodeState, pod: Pod) -> dict[str, int]:
    """The most that the pod adds to a node, by driver."""
    return {driver: len(shared) + own for driver, (shared, own) in _volumes(node_state, pod).items()}


def room_if_unshared(node_state: NodeState, pod: Pod, at: At) -> NDArray[np.int64]:
    """For pods like this one that each bring other volumes."""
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
