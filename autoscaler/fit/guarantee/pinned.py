"""How many replicas are sure to run when their volumes tie them to different nodes.

A pod that may go anywhere can take the only room that a pinned one has, for the scheduler takes them in any order.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby

import numpy as np

from autoscaler.fit.check import AntiAffinity, EvenSpread, SelfAffinity
from autoscaler.fit.filters.volume_limits import room_if_unshared
from autoscaler.fit.fit import Fit
from autoscaler.fit.guarantee.count import allowed_nodes, guaranteed_count, room_on
from autoscaler.fit.guarantee.storage import limited_classes, storage_limit
from autoscaler.fit.node_index import Counts, Positions
from autoscaler.fit.volumes.claims import claims_of
from autoscaler.fit.volumes.supply import Bindings

_COMPARISONS = 3000
"""Bounds the work that one job costs a plan. Later plans add the rest."""


@dataclass(eq=False)
class _PodsOnSameNodes:
    """The new pods that can use the same nodes."""

    nodes: Positions
    room: Counts
    """By node, for all nodes."""
    takes: Counts
    """The most of them that can land on each node."""
    node_bits: int
    needs_only_room: bool
    """Whether room alone decides how it fares beside pods that can use other nodes."""
    picks_domain: bool
    """Whether the scheduler's choice for one of them bears on the pods of other nodes."""
    most: int
    """How many are sure if there are no others."""
    stored: int
    """How many there is storage for."""
    groups: Positions
    left: Counts
    """Each node's group among those that share storage, and for how many pods each group has some."""
    pods: int = 0
    overlapping: dict["_PodsOnSameNodes", Positions] = field(default_factory=dict)
    """The other pods that can use some of its nodes, each with the nodes that they share."""

    def is_safe(self) -> bool:
        """Whether all of its pods have room, even if the overlapping ones take what they can first."""
        if self.pods > self.most:
            return False
        if not self.overlapping:
            return True
        lost, lost_by_group = 0, np.zeros(len(self.left))
        for other, shared in self.overlapping.items():
            at_risk = np.minimum(self.room[shared], other.takes[shared])
            pods = min(other.pods, other.most_on(shared, at_risk))
            lost += pods
            lost_by_group += np.bincount(self.groups[shared], at_risk, len(self.left)).clip(max=pods)
        # Where storage runs out before room does, the room that is lost costs nothing.
        room = np.bincount(self.groups, self.room, len(self.left))
        by_group = np.minimum(self.left, (room - lost_by_group).clip(min=0)).sum()
        sure = max(min(int(self.room.sum()), self.stored) - lost, min(int(by_group), self.stored))
        return self.pods <= sure

    def most_on(self, nodes: Positions, room: Counts) -> int:
        """How many of its pods some nodes take, given their room and the storage that is left."""
        return int(np.minimum(self.left, np.bincount(self.groups[nodes], room, len(self.left))).sum())


def sure_replicas(replicas: Iterable[Sequence[tuple[Fit, int]]], wanted: int, *, in_order: bool) -> int:
    """How many of these replicas, from the first on, cannot take the room that another of them needs.

    A replica is its kinds of pod, each with a count. Free room is checked later, when they are placed.
    `wanted` is the number of pods in all.
    If they are made `in_order`, a pod can lose its room only to those before it.
    """
    known: dict[Fit, _PodsOnSameNodes] = {}
    by_nodes: dict[object, _PodsOnSameNodes] = {}
    sure = compared = 0
    for replica, run in groupby(replicas):
        for fit, _ in replica:
            if fit.blocked:
                return sure
            if fit not in known:
                nodes = allowed_nodes(fit.node_state, fit.pod, [r for r in fit.rules if not (r.constraint or r.room)])
                key = nodes.tobytes(), len(claims_of(fit.node_state, fit.pod).unbound)
                if key not in by_nodes:
                    new = _pods_on(fit, nodes, wanted)
                    if not all(_note_overlap(new, other) for other in by_nodes.values()):
                        return sure
                    by_nodes[key] = new
                known[fit] = by_nodes[key]
                # Pods with different volumes, or a leader and its workers: the room of the one that has least.
                known[fit].room[nodes] = np.minimum(known[fit].room[nodes], _room(fit, nodes, wanted))
                most = room_on(fit.node_state, fit.pod, fit.rules, nodes).clip(max=wanted)
                known[fit].takes[nodes] = np.maximum(known[fit].takes[nodes], most)
        added = [(known[fit], pods) for fit, pods in replica]
        affected = {some for pod_set, _ in added for some in (pod_set, *(() if in_order else pod_set.overlapping))}
        length = len(list(run))
        count = bisect_left(range(1, length + 1), True, key=partial(_may_lack_room, added, affected))
        for pod_set, pods in added:
            pod_set.pods += count * pods
        sure, compared = sure + count, compared + sum(len(pod_set.overlapping) for pod_set in affected)
        if count < length or compared > _COMPARISONS:
            break
    return sure


def _may_lack_room(replica: list[tuple[_PodsOnSameNodes, int]], affected: set[_PodsOnSameNodes], count: int) -> bool:
    """Whether so many more such replicas could leave a pod without room."""
    for pod_set, pods in replica:
        pod_set.pods += count * pods
    safe = all(pod_set.is_safe() for pod_set in affected)
    for pod_set, pods in replica:
        pod_set.pods -= count * pods
    return not safe


def _room(fit: Fit, nodes: Positions, wanted: int) -> Counts:
    room = np.minimum(
        room_on(fit.node_state, fit.pod, fit.rules, nodes), room_if_unshared(fit.node_state, fit.pod, nodes)
    )
    for rule in fit.rules:
        if isinstance(rule.constraint, AntiAffinity):
            room = np.minimum(room, rule.passes(nodes))
    return room.clip(max=wanted)


def _pods_on(fit: Fit, nodes: Positions, wanted: int) -> _PodsOnSameNodes:
    node_state, pod = fit.node_state, fit.pod
    mask = np.isin(node_state.index.everywhere, nodes)
    constraints = [rule.constraint for rule in fit.rules if rule.constraint]
    # An anti-affinity by node is only a limit on each node's room.
    wide = [c for c in constraints if not (isinstance(c, AntiAffinity) and c.topology.total == len(mask))]
    topologies = {c.topology for c in wide if not isinstance(c, SelfAffinity)}
    one_domain = len(topologies) == 1 and all(len(np.unique(t.domain_of[nodes])) <= 1 for t in topologies)
    unbound = claims_of(node_state, pod).unbound
    immediate, stored = any(not u.storage_class.waits_for_pod for u in unbound), wanted
    groups, left = np.zeros(len(mask), dtype=np.intp), np.array([wanted])
    supplies = node_state.shared(Bindings).by_class(unbound) if limited_classes(node_state, pod) else {}
    if supplies:
        with node_state.undo.trial():
            stored = sum(count for _, count in fit.place(wanted))
    if len(supplies) == 1:
        ((supply, claims),) = supplies.items()
        groups, left = supply.group_of, np.zeros(len(supply.groups), dtype=np.int64)
        left[groups] = supply.room(tuple(request for _, request in claims), slice(None)).clip(max=wanted)
    storage = storage_limit(node_state, pod, fit.rules, wanted)
    limits = [guaranteed_count(node_state, pod, fit.rules, wanted), storage]
    # A spread lets pods into their one domain as other pinned pods fill theirs, which placing them shows.
    spreads = any(isinstance(c, EvenSpread) for c in wide)
    forced = one_domain and not any(isinstance(c, SelfAffinity) for c in wide)
    return _PodsOnSameNodes(
        nodes,
        mask * wanted,
        np.zeros(len(mask), dtype=np.int64),
        int.from_bytes(np.packbits(mask).tobytes()),
        groups=groups,
        left=left,
        needs_only_room=not (wide or immediate or len(supplies) > 1),
        stored=min(stored, storage[0] if storage else wanted),
        picks_domain=bool(wide) and not forced,
        most=wanted
        if forced and spreads and not storage
        else min((limit[0] for limit in limits if limit), default=wanted),
    )


def _note_overlap(new: _PodsOnSameNodes, other: _PodsOnSameNodes) -> bool:
    """Records the nodes that the two share. False if their effect on each other cannot be worked out."""
    if new.picks_domain or other.picks_domain:
        return False
    if not new.node_bits & other.node_bits:
        return True
    shared = np.intersect1d(new.nodes, other.nodes, assume_unique=True)
    new.overlapping[other] = other.overlapping[new] = shared
    return new.needs_only_room and other.needs_only_room
