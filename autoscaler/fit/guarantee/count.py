"""How many more pods are sure to run, where the count depends on which nodes the scheduler picks."""

from collections.abc import Sequence

import numpy as np

from autoscaler.fit.check import AntiAffinity, Check, EvenSpread, SelfAffinity
from autoscaler.fit.eligible import eligible
from autoscaler.fit.filters.node import Needs
from autoscaler.fit.filters.pod_affinity import affinity_selection
from autoscaler.fit.guarantee.worst_case import Budget, Choices, Spread, fewest, fewest_together
from autoscaler.fit.node_index import UNLIMITED, Counts, Positions
from autoscaler.fit.node_state import NodeState
from autoscaler.fit.topology import Moved, PodCounts, Selection, Topology, is_nominated, nominees, own_values
from autoscaler.model.kube.pod import Pod


def budget(node_state: NodeState) -> Budget:
    """The one budget of a plan's searches, to be made by `NodeState.shared`."""
    return Budget()


def guaranteed_count(node_state: NodeState, pod: Pod, rules: Sequence[Check], wanted: int) -> tuple[int, str] | None:
    """How many pods bind whichever nodes the scheduler picks, and the rules that limit them.

    None if all that are `wanted` do, or if its choices make no difference to the count.
    """
    apart, spreads, together = constraints(rules)
    one_count = same_count_in_any_order(apart, spreads)
    if one_count and not (together or spreads):
        return None
    # The scheduler has yet to place the job's waiting workers too. It may put them elsewhere, or not yet at all.
    workers = [
        (other, moves)
        for other, moves in moved_with_its_labels(node_state, pod)
        if _unbound(other) and _scheduling_needs(other) == _scheduling_needs(pod)
    ]
    if one_count and not (together or workers):
        return None

    with node_state.undo.trial():
        waiting = take_off(node_state, workers)
        first = any(rule.first() for rule in together)
        only_planned = _placed_only_by_plan(node_state, pod, together[0].topologies) if together else []
        if one_count and not (first or only_planned or (waiting and spreads)):
            return None

        if first and not Needs(node_state, pod).passes(allowed_nodes(node_state, pod, rules)).any():
            return 0, "pod affinity"
        nodes = allowed_nodes(
            node_state, pod, [rule for rule in rules if not isinstance(rule.constraint, EvenSpread | SelfAffinity)]
        )
        with node_state.undo.trial():
            if take_off(node_state, only_planned) and any(rule.first() for rule in together):
                return 0, "pod affinity"
            for rule in rules:
                # Affinity is checked twice, with and without terminating pods. If either check finds no matching pod,
                # the scheduler may put the first worker anywhere, so the other check must not narrow the nodes.
                if isinstance(rule.constraint, SelfAffinity) and rule.constraint.first() == first:
                    nodes = nodes[rule.passes(nodes)]
        total = min(wanted + waiting, UNLIMITED)
        nodes, choices = _choices(nodes, np.minimum(room_on(node_state, pod, rules, nodes), total), apart, spreads)

    node_state.shared(budget).next_job()
    if first:
        group_of = np.zeros(len(nodes), dtype=np.intp)
        for topology in together[0].topologies:
            group_of = np.unique(group_of * topology.total + topology.domain_of[nodes], return_inverse=True)[1]
        sure = fewest_together(choices, group_of, total, node_state.shared(budget))
        # We keep out of more nodes for a nominated pod than the scheduler does, and it may pick one of those.
        if any(
            rule.resolved_by_removing(other)
            for other, _ in node_state.shared(nominees)
            for rule in rules
            if rule.resolved_by_removing
        ):
            sure = min(sure, 1)
    else:
        sure = fewest(choices, total, node_state.shared(budget))
    causes = {
        "pod affinity": first or only_planned,
        "pod anti-affinity": pod.shape.anti_affinity and apart,
        "topology spread": spreads,
    }
    return (max(sure - waiting, 0), " and ".join(filter(causes.get, causes))) if sure < total else None


def constraints(rules: Sequence[Check]) -> tuple[list[Topology], list[EvenSpread], list[SelfAffinity]]:
    """The topologies of the rules that keep such pods apart, the rules that spread them, and those that join them."""
    found = [rule.constraint for rule in rules]
    apart = list(dict.fromkeys(each.topology for each in found if isinstance(each, AntiAffinity)))
    return apart, [c for c in found if isinstance(c, EvenSpread)], [c for c in found if isinstance(c, SelfAffinity)]


def same_count_in_any_order(apart: list[Topology], spreads: list[EvenSpread]) -> bool:
    """Whether every order of placing binds as many: one spread key at most, with any anti-affinity nested in it."""
    over = {spread.topology for spread in spreads}
    return len(over) <= 1 and (
        not apart
        or any(all(inner.within(widest) for inner in apart) and all(map(widest.within, over)) for widest in apart)
    )


def _choices(
    nodes: Positions, room: Counts, apart: list[Topology], spreads: list[EvenSpread]
) -> tuple[Positions, Choices]:
    """The nodes that have room, and the rules among them as they stand now."""
    for topology in apart:
        room = np.where(topology.keyed[nodes], np.minimum(room, 1), room)
    nodes, room = nodes[room > 0], room[room > 0]
    return nodes, Choices(
        room,
        [topology.domain_of[nodes] for topology in apart],
        [Spread(s.topology.domain_of[nodes], s.counts().astype(np.int64), s.max_skew, s.domains) for s in spreads],
    )


def _placed_only_by_plan(node_state: NodeState, pod: Pod, topologies: list[Topology]) -> list[Moved]:
    """The pods that would satisfy its affinity, but are in their domain only by our own choice."""

    def had_a_choice(other: Pod) -> bool:
        nodes = eligible(node_state, other, growth=False).nodes
        return any(len(np.unique(topology.domain_of[nodes])) > 1 for topology in topologies)

    moved = node_state.shared(PodCounts).moved(affinity_selection(node_state, pod))
    return [(other, moves) for other, moves in moved if _unbound(other) and had_a_choice(other)]


def moved_with_its_labels(node_state: NodeState, pod: Pod) -> list[Moved]:
    """The pods that the plan has moved and that have all of this one's labels, as the workers of its job do."""
    return node_state.shared(PodCounts).moved(Selection(frozenset([pod.namespace]), own_values(pod, pod.labels)))


def take_off(node_state: NodeState, moved: list[Moved]) -> int:
    """Takes planned pods off their nodes again, and returns their number."""
    places = [(pod, node, count) for pod, moves in moved for node, count in moves.on.items()]
    for pod, node, count in places:
        node_state.add(pod, node, -count)
    return sum(count for _, _, count in places)


def allowed_nodes(node_state: NodeState, pod: Pod, rules: Sequence[Check]) -> Positions:
    """The nodes that the scheduler may pick. They can include cordoned ones, on which we would plan no pod."""
    nodes = eligible(node_state, pod, growth=False).nodes
    for rule in rules:
        nodes = nodes[rule.passes(nodes)]
    return nodes


def room_on(node_state: NodeState, pod: Pod, rules: Sequence[Check], nodes: Positions) -> Counts:
    """How many such pods each node has room for."""
    room = Needs(node_state, pod).room(nodes)
    for rule in rules:
        if rule.room:
            room = np.minimum(room, rule.room(nodes))
    return room


def _unbound(pod: Pod) -> bool:
    return not pod.node and not is_nominated(pod)


def _scheduling_needs(pod: Pod) -> object:
    """A value that is equal for a template's pod and the workers made from it."""
    shape = pod.shape
    keys = [term.topology_key for term in shape.affinity + shape.anti_affinity], [c.topology_key for c in shape.spread]
    return pod.requests, shape.spec.node_selector, shape.node_affinity, keys
