"""Checks a shrink for several pods against the worst choice that a controller could make among tied workers.

The worst for each pod in turn is not the worst for all: one node may take the first pod, and then never a second.
"""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from autoscaler.fit.fit import Fit
from autoscaler.planning.capacity import Capacity, PodSet
from autoscaler.planning.reclaim.constraints import Shrink
from autoscaler.planning.reclaim.freed_room import FreedRoom
from autoscaler.planning.replicas import PlannedReplica, split_tie


def worst_removal_order(capacity: Capacity, shrinks: Sequence[Shrink], pod_sets: Sequence[PodSet]) -> list[Shrink]:
    """The same shrinks in an order that leaves the pods without room. Empty if none is found."""
    targets = {shrink.donor: shrink.donor.target for shrink in shrinks}
    if not any(_tie(shrink)[0] for shrink in shrinks):
        return []
    for fit, _ in pod_sets:
        worst = []
        with capacity.undo.trial():
            for donor, size, order in shrinks:
                donor.resize(size, order)
            for shrink in shrinks:
                shrink.donor.resize(targets[shrink.donor])
                worst.append(_worst(shrink, fit))
                shrink.donor.resize(shrink.size, worst[-1].order)
            if capacity.place(pod_sets) is None:
                return worst
    return []


def _tie(shrink: Shrink) -> tuple[Sequence[PlannedReplica], Sequence[PlannedReplica]]:
    return split_tie((shrink.order or shrink.donor.replicas)[: shrink.donor.target], shrink.size)


def _worst(shrink: Shrink, fit: Fit) -> Shrink:
    staying, going = _tie(shrink)
    tied = [*staying, *going]
    if not tied or any(len(replica.held) > 1 for replica in tied):
        return shrink
    order, end = list(shrink.order or shrink.donor.replicas), shrink.size + len(going)
    freed = FreedRoom(fit)
    for replica in order[end : shrink.donor.target]:
        freed.remove(replica)
    by_node: dict[int, list[PlannedReplica]] = {}
    for replica in tied:
        by_node.setdefault(replica.held[0][1] if replica.held else -1, []).append(replica)
    gains = [[0, *accumulate(map(freed.remove, here))] for here in by_node.values()]
    counts = _least_gain(gains, len(going))
    gone = {replica for here, count in zip(by_node.values(), counts, strict=True) for replica in here[:count]}
    order[end - len(tied) : end] = sorted(tied, key=gone.__contains__)
    return Shrink(shrink.donor, shrink.size, order)


def _least_gain(gains: list[list[int]], total: int) -> list[int]:
    """A knapsack: how many of `total` to take from each node, given the gain from each number."""
    least = np.array([0.0] + [np.inf] * total)
    choices = []
    for curve in gains:
        options = np.full((len(curve), total + 1), np.inf)
        for count, gain in enumerate(curve[: total + 1]):
            options[count, count:] = least[: total + 1 - count] + gain
        choices.append(options.argmin(axis=0))
        least = options.min(axis=0)
    counts = []
    for choice in reversed(choices):
        counts.append(int(choice[total]))
        total -= counts[-1]
    return counts[::-1]
