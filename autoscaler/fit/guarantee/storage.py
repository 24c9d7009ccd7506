"""How many more pods are sure to get their volumes, whichever nodes the scheduler picks."""

from collections.abc import Iterator, Sequence

import numpy as np

from autoscaler.fit.check import AntiAffinity, Check, EvenSpread
from autoscaler.fit.filters.node import Needs
from autoscaler.fit.filters.volume_binding import possible_domains
from autoscaler.fit.filters.volume_limits import attach_limit_checks, single_node, sure_to_attach
from autoscaler.fit.guarantee.count import (
    allowed_nodes,
    constraints,
    guaranteed_count,
    moved_with_its_labels,
    room_on,
    same_count_in_any_order,
    take_off,
)
from autoscaler.fit.node_index import Counts, Positions
from autoscaler.fit.node_state import NodeState
from autoscaler.fit.topology import nested
from autoscaler.fit.volumes.claims import UnboundClaim, claims_of
from autoscaler.fit.volumes.existing import StorageClasses
from autoscaler.fit.volumes.supply import Bindings, Supply, Taken, VolumeRequest
from autoscaler.model.kube.pod import Pod
from autoscaler.model.reasons import Reason

SureCount = tuple[int, Reason]
"""A number of pods, and why no more are sure."""
_DEPENDS = "whether one more gets its volume depends on which nodes the scheduler picks"
_PARTIAL_STORAGE = "one more could get only some of its volumes, which would tie it to nodes that have no storage left"
_IMMEDIATE = (
    "its volumes are made before its pods have nodes, and one more could be made where there is no room; "
    "use a StorageClass with volumeBindingMode: WaitForFirstConsumer"
)


def read_write_once_limit(node_state: NodeState, pod: Pod, rules: Sequence[Check]) -> SureCount | None:
    """How many pods can mount a ReadWriteOnce claim that they share, and why no more."""
    names = single_node(node_state, pod)
    if not names:
        return None
    # A node that only this plan has filled may still be free when the scheduler looks.
    planned = list({node for moved, node, count in node_state.moves if count > 0 and not moved.node})
    nodes = allowed_nodes(node_state, pod, [rule for rule in rules if not isinstance(rule.constraint, EvenSpread)])
    nodes = nodes[Needs(node_state, pod).passes(nodes) | np.isin(nodes, planned)]
    limits = (sure_to_attach(node_state, pod, name, nodes) for name in names)
    return min(filter(None, limits), default=None) if len(nodes) else None


def storage_limit(node_state: NodeState, pod: Pod, rules: Sequence[Check], wanted: int) -> SureCount | None:
    """How many pods get their volumes whichever nodes the scheduler picks, and why no more.

    None if all that are `wanted` do, or if every choice gives the count at which `Fit.place` stops.
    """
    if not pod.shape.has_volumes or not (claims := claims_of(node_state, pod).unbound):
        return None
    limits = [
        *_shared_claim_limits(node_state, pod, claims),
        *_immediate_binding_limits(node_state, pod, rules, claims, wanted),
    ]
    supplies = node_state.shared(Bindings).by_class([unbound for unbound in claims if not unbound.name])
    if any(supply.limited for supply in supplies):
        with node_state.undo.trial():
            # The scheduler has yet to place the job's waiting workers too, and may put them elsewhere.
            workers = [
                (other, moves)
                for other, moves in moved_with_its_labels(node_state, pod)
                if other.shape.has_volumes and not other.node and other.requests == pod.requests
            ]
            waiting = take_off(node_state, workers)
            scarce = _scarce_storage_limits(node_state, pod, rules, supplies, wanted + waiting, len(claims) > 1)
            if least := min(scarce, default=None):
                count, message = least
                limits.append((max(count - waiting, 0), Reason("volume", message)))
    return min((limit for limit in limits if limit[0] < wanted), default=None)


def limited_classes(node_state: NodeState, pod: Pod) -> set[str]:
    """The classes of which the pod needs a volume, and which can run out."""
    if not pod.shape.has_volumes:
        return set()
    classes = (unbound.storage_class for unbound in claims_of(node_state, pod).unbound)
    return {found.metadata.name for found in classes if node_state.shared(Bindings).supply(found).limited}


def _shared_claim_limits(node_state: NodeState, pod: Pod, claims: list[UnboundClaim]) -> Iterator[SureCount]:
    """Limits from claims that pods share and that are not bound, so that only the first pod is sure to reach one."""
    for unbound in claims:
        domains = node_state.shared(StorageClasses).domains(unbound.storage_class.driver)
        if unbound.name and (domains is None or domains.any() or unbound.selected_node):
            first = (pod.namespace, unbound.name) not in node_state.shared(Bindings).named
            message = f"which nodes reach PersistentVolumeClaim {unbound.name} is known only once it is bound"
            yield int(first), Reason("volume", message)


def _immediate_binding_limits(
    node_state: NodeState, pod: Pod, rules: Sequence[Check], claims: list[UnboundClaim], wanted: int
) -> Iterator[SureCount]:
    """Limits from volumes that are made before their pods have nodes. All may be made where there is least room."""
    choices = possible_domains(node_state, claims)
    if len(choices) == 1 and choices[0].all():
        return
    if not choices:
        yield 0, Reason("volume", "no node that its StorageClass allows has the class's driver")
    nodes = allowed_nodes(node_state, pod, rules)
    for choice in choices:
        sure = int(room_on(node_state, pod, rules, nodes[choice[nodes]]).clip(max=wanted).sum())
        if any(rule.constraint for rule in rules):
            inside = [*rules, Check("", choice.__getitem__)]
            sure = min(sure, _under_constraints(node_state, pod, inside, wanted) if len(choices) == 1 else 1)
        yield sure, Reason("volume", _IMMEDIATE)


def _under_constraints(node_state: NodeState, pod: Pod, rules: Sequence[Check], wanted: int) -> int:
    """How many pods are sure to bind under these rules."""
    if limit := guaranteed_count(node_state, pod, rules, wanted):
        return limit[0]
    with node_state.undo.trial():
        for count in range(wanted):
            nodes = allowed_nodes(node_state, pod, rules)
            if not len(nodes := nodes[room_on(node_state, pod, rules, nodes) > 0]):
                return count
            node_state.add(pod, int(nodes[0]))
    return wanted


def _scarce_storage_limits(
    node_state: NodeState,
    pod: Pod,
    rules: Sequence[Check],
    supplies: dict[Supply, list[tuple[UnboundClaim, VolumeRequest]]],
    wanted: int,
    several: bool,
) -> Iterator[tuple[int, str]]:
    """Limits from storage that can run out. Where the order of placing matters, the smallest supply is the limit."""
    nodes = allowed_nodes(node_state, pod, [rule for rule in rules if not (rule.constraint or rule.room)])
    room = room_on(node_state, pod, attach_limit_checks(node_state, pod), nodes).clip(max=wanted)
    for rule in rules:
        if isinstance(rule.constraint, AntiAffinity):
            room = np.minimum(room, np.where(rule.constraint.topology.keyed[nodes], rule.passes(nodes), room))
    nodes, room = nodes[room > 0], room[room > 0]
    shared: list[tuple[Positions, int]] = []
    for supply, claims in supplies.items():
        if not supply.limited:
            continue
        requests, groups = tuple(request for _, request in claims), supply.group_of[nodes]
        left = supply.room(requests, nodes)
        overlap = supply.shared_between_groups(requests, nodes)
        demand = wanted if overlap else np.bincount(groups, room)[groups].clip(max=wanted)
        if several and supply.has_capacity:
            # The scheduler weighs each claim alone, so it also picks nodes that have storage for only some.
            short = (left < demand) & (supply.room(requests[-1:], nodes) > 0)
            if short.any():
                yield int(left[short].min()), _PARTIAL_STORAGE
        if (short := (left > 0) & (left < demand)).any():
            if overlap:
                alone = len(requests) == len(supplies) == 1 and not any(rule.constraint for rule in rules)
                own = _count_without_shared(overlap, supply, requests, nodes, room) if alone else 0
                yield max(int(left[short].min()), own), _DEPENDS
            elif len(np.unique(groups[short])) < short.sum():  # What one node alone reaches is part of its room.
                shared.append((np.where(short, groups, len(supply.groups) + nodes), int(left[short].min())))
    if len(shared) > 1 or (shared and not _groups_nest(rules, shared[0][0], nodes)):
        yield min(least for _, least in shared), _DEPENDS


def _count_without_shared(
    shared: Taken, supply: Supply, requests: tuple[VolumeRequest, ...], nodes: Positions, room: Counts
) -> int:
    """How many pods the nodes take from the storage that no other group of nodes can reach."""
    supply.change(shared, -1)
    left = supply.room(requests, nodes)
    supply.change(shared, +1)
    _, first, groups = np.unique(supply.group_of[nodes], return_index=True, return_inverse=True)
    return int(np.minimum(np.bincount(groups, room), left[first]).sum())


def _groups_nest(rules: Sequence[Check], groups: Positions, nodes: Positions) -> bool:
    """Whether the groups of nodes that share storage nest with the domains of the pod's other rules."""
    apart, spreads, together = constraints(rules)
    return (
        not together
        and same_count_in_any_order(apart, spreads)
        and all(nested(groups, t.domain_of[nodes]) or nested(t.domain_of[nodes], groups) for t in apart)
        and all(nested(groups, spread.topology.domain_of[nodes]) for spread in spreads)
    )
