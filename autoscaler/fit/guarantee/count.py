"""How many more pods are sure to run, where the count depends on which nodes the scheduler picks."""

from collections.abc import Sequence

import numpy as np

from autoscaler.fit.check import Apart, Check, Even, Together
from autoscaler.fit.eligible import eligible
from autoscaler.fit.filters import pod_affinity, volume_restrictions
from autoscaler.fit.filters.resources import Needs
from autoscaler.fit.guarantee.worst_case import Amounts, Budget, Choices, Spread, fewest, fewest_together
from autoscaler.fit.node_index import Positions
from autoscaler.fit.node_state import Layout
from autoscaler.fit.topology.domains import Topology
from autoscaler.fit.topology.pod_counts import Census, Moved, nominees
from autoscaler.fit.topology.selector import Selection, is_nominated, own_values
from autoscaler.model.job import Reason
from autoscaler.model.kube.pod import Pod

_MOST = 2**31  # More pods than any cluster holds, and few enough for sums to be exact as floats.


def budget(layout: Layout) -> Budget:
    return Budget()


def attaching(layout: Layout, pod: Pod, rules: Sequence[Check]) -> tuple[int, Reason] | None:
    """The limit that a shared ReadWriteOnce claim sets."""
    names = volume_restrictions.single_node(layout, pod)
    if not names:
        return None
    # A node that only this plan has filled may still be free when the scheduler looks.
    planned = list({node for moved, node, count in layout.moves if count > 0 and not moved.node})
    nodes = _allowed(layout, pod, [rule for rule in rules if not isinstance(rule.binds, Even)])
    nodes = nodes[Needs(layout, pod).passes(nodes) | np.isin(nodes, planned)]
    limits = (volume_restrictions.sure_to_attach(layout, pod, name, nodes) for name in names)
    return min(filter(None, limits), default=None) if len(nodes) else None


def whatever_is_picked(layout: Layout, pod: Pod, rules: Sequence[Check], wanted: int) -> tuple[int, str] | None:
    """A count below `wanted`, and the rules that set it. None if all are sure, or if every order gives one count."""
    apart = list(dict.fromkeys(rule.binds.topology for rule in rules if isinstance(rule.binds, Apart)))
    spreads = [rule.binds for rule in rules if isinstance(rule.binds, Even)]
    together = [rule.binds for rule in rules if isinstance(rule.binds, Together)]
    one_count = _order_is_moot(apart, spreads)
    if one_count and not (together or spreads):
        return None
    # The scheduler has yet to place the job's waiting workers too. It may put them elsewhere, or not yet at all.
    labelled = layout.shared(Census).moved(Selection(frozenset([pod.namespace]), own_values(pod, pod.labels)))
    workers = [(other, moves) for other, moves in labelled if _unbound(other) and _demands(other) == _demands(pod)]
    if one_count and not (together or workers):
        return None

    with layout.journal.trial():
        waiting = _take_off(layout, workers)
        first = any(rule.first() for rule in together)
        guessed = _guessed(layout, pod, together[0].topologies) if together else []
        if one_count and not (first or guessed or (waiting and spreads)):
            return None

        if first and not Needs(layout, pod).passes(_allowed(layout, pod, rules)).any():
            return 0, "pod affinity"
        nodes = _allowed(layout, pod, [rule for rule in rules if not isinstance(rule.binds, Even | Together)])
        with layout.journal.trial():
            if _take_off(layout, guessed) and any(rule.first() for rule in together):
                return 0, "pod affinity"
            for rule in rules:
                # A first pod is held only by the check that lets it go anywhere: the other's pods may be gone by then.
                if isinstance(rule.binds, Together) and rule.binds.first() == first:
                    nodes = nodes[rule.passes(nodes)]
        total = min(wanted + waiting, _MOST)
        nodes, choices = _choices(nodes, np.minimum(Needs(layout, pod).room(nodes), total), apart, spreads)

    layout.shared(budget).next_job()
    if first:
        group_of = np.zeros(len(nodes), dtype=np.intp)
        for topology in together[0].topologies:
            group_of = np.unique(group_of * topology.total + topology.domain_of[nodes], return_inverse=True)[1]
        sure = fewest_together(choices, group_of, total, layout.shared(budget))
        # We keep out of more nodes for a nominated pod than the scheduler does, and it may pick one of those.
        if any(rule.minds(other) for other, _ in layout.shared(nominees) for rule in rules if rule.minds):
            sure = min(sure, 1)
    else:
        sure = fewest(choices, total, layout.shared(budget))
    causes = {
        "pod affinity": first or guessed,
        "pod anti-affinity": pod.shape.anti_affinity and apart,
        "topology spread": spreads,
    }
    return (max(sure - waiting, 0), " and ".join(filter(causes.get, causes))) if sure < total else None


def _order_is_moot(apart: list[Topology], spreads: list[Even]) -> bool:
    """The usual case: at most one key to spread over, inside whose domains those of any anti-affinity nest."""
    over = {spread.topology for spread in spreads}
    return len(over) <= 1 and (
        not apart
        or any(all(inner.within(widest) for inner in apart) and all(map(widest.within, over)) for widest in apart)
    )


def _choices(nodes: Positions, room: Amounts, apart: list[Topology], spreads: list[Even]) -> tuple[Positions, Choices]:
    """The nodes that have room, and the rules among them as they stand now."""
    for topology in apart:
        room = np.where(topology.keyed[nodes], np.minimum(room, 1), room)
    nodes, room = nodes[room > 0], room[room > 0]
    return nodes, Choices(
        room,
        [topology.domain_of[nodes] for topology in apart],
        [Spread(s.topology.domain_of[nodes], s.counts().astype(np.int64), s.max_skew, s.domains) for s in spreads],
    )


def _guessed(layout: Layout, pod: Pod, topologies: list[Topology]) -> list[Moved]:
    """The pods that would satisfy its affinity, but are in their domain only by our own choice."""

    def had_a_choice(other: Pod) -> bool:
        nodes = eligible(layout, other, growth=False).nodes
        return any(len(np.unique(topology.domain_of[nodes])) > 1 for topology in topologies)

    moved = layout.shared(Census).moved(pod_affinity.wanted(layout, pod))
    return [(other, moves) for other, moves in moved if _unbound(other) and had_a_choice(other)]


def _take_off(layout: Layout, moved: list[Moved]) -> int:
    places = [(pod, node, count) for pod, moves in moved for node, count in moves.on.items()]
    for pod, node, count in places:
        layout.add(pod, node, -count)
    return sum(count for _, _, count in places)


def _allowed(layout: Layout, pod: Pod, rules: Sequence[Check]) -> Positions:
    """As the scheduler sees it: a pod that tolerates a cordon may go where we would plan none."""
    nodes = eligible(layout, pod, growth=False).nodes
    for rule in rules:
        nodes = nodes[rule.passes(nodes)]
    return nodes


def _unbound(pod: Pod) -> bool:
    return not pod.node and not is_nominated(pod)


def _demands(pod: Pod) -> object:
    """Equal for a template's pod and the workers made from it."""
    shape = pod.shape
    keys = [term.topology_key for term in shape.affinity + shape.anti_affinity], [c.topology_key for c in shape.spread]
    return pod.requests, shape.spec.node_selector, shape.node_affinity, keys
