"""What is left of each storage class, and the volumes that the plan has given to unbound claims so far."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np

from autoscaler.fit.node_index import UNLIMITED, At, Counts, Mask, Positions
from autoscaler.fit.node_state import NodeState
from autoscaler.fit.volumes.claims import UnboundClaim, claims_of
from autoscaler.fit.volumes.existing import StorageClasses, UnclaimedVolumes, in_affinity, suits
from autoscaler.model.kube.meta import Key
from autoscaler.model.kube.pod import Pod
from autoscaler.model.kube.selectors import NodeSelector, NodeSelectorTerm
from autoscaler.model.kube.storage import ClaimSpec, CSIDriver, CSIStorageCapacity, StorageClass
from autoscaler.model.quantity import thousandths


@dataclass(eq=False)
class StorageSource:
    """One available volume, or one CSIStorageCapacity."""

    left: int
    """1 or 0 for a volume, and thousandths of a byte for a capacity."""
    groups: list[int]
    largest: int | None = None
    """The most that one new volume may have, if the driver says."""


@dataclass(eq=False)
class VolumeRequest:
    """A claim's size, and the available volumes that suit it. Claims that are alike share one."""

    size: int
    volumes: set[StorageSource]


class StorageNodeGroup(NamedTuple):
    """The volumes and capacity that every node of one group can reach."""

    volumes: list[StorageSource]
    """Smallest first."""
    capacities: list[StorageSource]
    provisions: bool


Taken = list[tuple[StorageSource, int]]


class Supply:
    """The sources of one class, and its nodes grouped by those that they reach."""

    def __init__(self, node_state: NodeState, storage_class: StorageClass) -> None:
        cluster, name = node_state.cluster, storage_class.metadata.name
        self._volumes = [(StorageSource(1, []), v) for v in node_state.shared(UnclaimedVolumes).available.get(name, ())]
        reported = [c for _, c in sorted(cluster.all(CSIStorageCapacity).items()) if c.storage_class_name == name]
        driver = cluster.all(CSIDriver).get(("", storage_class.driver))
        self.has_capacity = driver.spec.storage_capacity if driver else bool(reported and "CSIDriver" in cluster.unread)
        self.limited = self.has_capacity or bool(self._volumes)
        """If not, only `allowedTopologies` matter."""

        # Many volumes have one affinity, so nodes are told apart by those and not by volumes.
        reaches: dict[int, tuple[Positions, list[StorageSource]]] = {}
        for source, volume in self._volumes:
            nodes = in_affinity(node_state, volume)
            reaches.setdefault(id(nodes), (nodes, []))[1].append(source)
        places = list(reaches.values())
        places += [(_served(node_state, c), [_capacity(c)]) for c in reported if self.has_capacity]
        reached: list[list[int]] = [[] for _ in node_state.index.nodes]
        for place, (nodes, _) in enumerate(places):
            for node in nodes.tolist():
                reached[node].append(place)
        allowed = node_state.shared(StorageClasses).allowed(storage_class).tolist()
        numbers: dict[tuple[bool, tuple[int, ...]], int] = {}
        keys = zip(allowed, map(tuple, reached), strict=True)
        self.group_of: Positions = np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.intp)

        order = {source: i for i, (source, _) in enumerate(self._volumes)}
        self.groups: list[StorageNodeGroup] = []
        for (provisions, some), number in numbers.items():
            sources = [source for place in some for source in places[place][1] if provisions or source in order]
            for source in sources:
                source.groups.append(number)
            volumes = sorted((source for source in sources if source in order), key=order.__getitem__)
            self.groups.append(
                StorageNodeGroup(volumes, [source for source in sources if source not in order], provisions)
            )

        self._requests: dict[bytes, VolumeRequest] = {}
        self._room: dict[tuple[VolumeRequest, ...], tuple[Counts, set[int]]] = {}
        """For a pod's requests: the room of each group, and the groups for which that is out of date."""

    def request(self, claim: ClaimSpec) -> VolumeRequest:
        if (key := msgspec.msgpack.encode(claim)) not in self._requests:
            self._requests[key] = VolumeRequest(claim.size, {source for source, v in self._volumes if suits(v, claim)})
        return self._requests[key]

    def room(self, requests: tuple[VolumeRequest, ...], at: At) -> Counts:
        """How many pods with these requests, smallest first, each node has storage for if no other node takes any."""
        if requests not in self._room:
            self._room[requests] = np.zeros(len(self.groups), dtype=np.int64), set(range(len(self.groups)))
        room, stale = self._room[requests]
        while stale:
            number = stale.pop()
            room[number] = min(self._group_room(self.groups[number], requests), UNLIMITED)
        return room[self.group_of[at]]

    def shared_between_groups(self, requests: tuple[VolumeRequest, ...], nodes: Positions) -> Taken:
        """What is left of the sources for which some of these nodes compete that differ in what they reach."""
        present = set(self.group_of[nodes].tolist())
        suitable = set().union(*(request.volumes for request in requests))
        groups = (self.groups[number] for number in present)
        sources = {s for group in groups for s in (*group.capacities, *suitable.intersection(group.volumes))}
        return [(s, s.left) for s in sources if s.left > 0 and len(present.intersection(s.groups)) > 1]

    def has_reported_capacity(self, request: VolumeRequest, nodes: Positions) -> Mask:
        """Where the scheduler would ask for a new volume, by the capacity as it is now."""
        holds = [
            any((c.left if c.largest is None else c.largest) >= request.size for c in group.capacities)
            for group in (self.groups[number] for number in self.group_of[nodes].tolist())
        ]
        return np.array(holds, dtype=np.bool_)

    def take(self, request: VolumeRequest, node: int, *, provision: bool) -> Taken:
        """Takes storage as the scheduler would: the smallest volume that suits, or else a new one.

        With `provision` it is always a new one.
        """
        group = self.groups[self.group_of[node]]
        volume = None if provision else next(_free(group, request), None)
        # Where several capacities cover a node, there is no telling which one the driver draws on.
        taken = [(volume, 1)] if volume else [(capacity, request.size) for capacity in group.capacities]
        self.change(taken, -1)
        return taken

    def change(self, taken: Taken, sign: int) -> None:
        for source, amount in taken:
            source.left += sign * amount
            for _, stale in self._room.values():
                stale.update(source.groups)

    def _group_room(self, group: StorageNodeGroup, requests: Sequence[VolumeRequest]) -> int:
        free = [_free(group, request) for request in requests]
        used: set[StorageSource] = set()
        pods = spent = 0
        while requests:
            new = []
            for request, volumes in zip(requests, free, strict=True):
                if volume := next((volume for volume in volumes if volume not in used), None):
                    used.add(volume)
                else:
                    new.append(request.size)
            more = self._new_volumes(group, new, spent) if new else 1
            if not more or len(new) == len(requests):
                return pods + more
            pods, spent = pods + 1, spent + sum(new)
        return UNLIMITED

    def _new_volumes(self, group: StorageNodeGroup, sizes: list[int], spent: int) -> int:
        """How many times over volumes of these sizes can be made."""
        if not (group.provisions and self.has_capacity):
            return UNLIMITED * group.provisions
        able = (c for c in group.capacities if c.largest is None or c.largest >= max(sizes))
        return max((max(capacity.left - spent, 0) // max(sum(sizes), 1) for capacity in able), default=0)


def _free(group: StorageNodeGroup, request: VolumeRequest) -> Iterator[StorageSource]:
    return (volume for volume in group.volumes if volume.left > 0 and volume in request.volumes)


def _capacity(reported: CSIStorageCapacity) -> StorageSource:
    largest = None if reported.maximum_volume_size is None else thousandths(reported.maximum_volume_size)
    # With only a largest size, one such volume is all that is known to fit.
    return StorageSource((largest or 0) if reported.capacity is None else thousandths(reported.capacity), [], largest)


def _served(node_state: NodeState, reported: CSIStorageCapacity) -> Positions:
    if (selector := reported.node_topology) is None:
        return node_state.index.everywhere[:0]
    terms = NodeSelector((NodeSelectorTerm(selector.match_expressions),)) if selector.match_expressions else None
    return node_state.index.matching(selector.match_labels, terms)


class Binding:
    """What one claim has taken, for which node, and how many planned pods mount it."""

    def __init__(self, supply: Supply, taken: Taken, node: int) -> None:
        self.supply, self.taken, self.node = supply, taken, node
        self.pods = 0


class Bindings:
    """Each class's supply, less what the planned pods take. An assigned pod's volume outlives it, so frees none."""

    def __init__(self, node_state: NodeState) -> None:
        self._node_state = node_state
        self._supplies: dict[str, Supply] = {}
        self.named: dict[Key, Binding] = {}
        """Of the claims that exist."""
        self._own: dict[tuple[int, int], list[Binding]] = {}
        """Of those that are made for each pod, by template and node."""
        node_state.track(self)

    def supply(self, storage_class: StorageClass) -> Supply:
        if (name := storage_class.metadata.name) not in self._supplies:
            self._supplies[name] = Supply(self._node_state, storage_class)
        return self._supplies[name]

    def by_class(self, claims: Sequence[UnboundClaim]) -> dict[Supply, list[tuple[UnboundClaim, VolumeRequest]]]:
        """Claims by the supply of their class, smallest first, as the scheduler takes them."""
        found: dict[Supply, list[tuple[UnboundClaim, VolumeRequest]]] = {}
        for unbound in sorted(claims, key=lambda unbound: unbound.claim.spec.size):
            supply = self.supply(unbound.storage_class)
            found.setdefault(supply, []).append((unbound, supply.request(unbound.claim.spec)))
        return found

    def update(self, pod: Pod, node: int, count: int) -> None:
        if pod.node or not pod.shape.has_volumes:
            return
        for supply, claims in self.by_class(claims_of(self._node_state, pod).unbound).items():
            for unbound, request in claims:
                if unbound.name:
                    self._share((pod.namespace, unbound.name), supply, unbound, request, node, count)
                elif supply.limited:
                    made = self._own.setdefault((id(unbound.claim), node), [])
                    made += (Binding(supply, supply.take(request, node, provision=False), node) for _ in range(count))
                    for _ in range(min(-count, len(made))):
                        supply.change(made.pop().taken, +1)

    def _share(
        self, key: Key, supply: Supply, unbound: UnboundClaim, request: VolumeRequest, node: int, count: int
    ) -> None:
        if key not in self.named:
            self.named[key] = Binding(supply, supply.take(request, node, provision=bool(unbound.selected_node)), node)
        self.named[key].pods += count
        if self.named[key].pods <= 0:
            supply.change(self.named.pop(key).taken, +1)
