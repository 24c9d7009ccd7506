"""Checks a shrink for several pods against the worst choice that a controller could make among tied workers.

The worst for each pod in turn is not the worst for all: one node may take the first pod, and then never a second.
"""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from autoscaler.fit.fit import Fit
from autoscaler.planning.capacity import Part, Room
from autoscaler.planning.reclaim.constraints import Cut
from autoscaler.planning.reclaim.freed_room import Tally
from autoscaler.planning.replicas import Slot, split_tie


def unlucky(room: Room, cuts: Sequence[Cut], parts: Sequence[Part]) -> list[Cut]:
    """The same cuts in an order that leaves the pods without room. Empty if none is found."""
    targets = {cut.draft: cut.draft.target for cut in cuts}
    if not any(_tie(cut)[0] for cut in cuts):
        return []
    for fit, _ in parts:
        worst = []
        with room.journal.trial():
            for draft, size, order in cuts:
                draft.resize(size, order)
            for cut in cuts:
                cut.draft.resize(targets[cut.draft])
                worst.append(_worst(cut, fit))
                cut.draft.resize(cut.size, worst[-1].order)
            if room.place(parts) is None:
                return worst
    return []


def _tie(cut: Cut) -> tuple[Sequence[Slot], Sequence[Slot]]:
    return split_tie((cut.order or cut.draft.slots)[: cut.draft.target], cut.size)


def _worst(cut: Cut, fit: Fit) -> Cut:
    staying, going = _tie(cut)
    tied = [*staying, *going]
    if not tied or any(len(slot.held) > 1 for slot in tied):
        return cut
    order, end = list(cut.order or cut.draft.slots), cut.size + len(going)
    tally = Tally(fit)
    for slot in order[end : cut.draft.target]:
        tally.remove(slot)
    by_node: dict[int, list[Slot]] = {}
    for slot in tied:
        by_node.setdefault(slot.held[0][1] if slot.held else -1, []).append(slot)
    gains = [[0, *accumulate(map(tally.remove, here))] for here in by_node.values()]
    counts = _least_gain(gains, len(going))
    gone = {slot for here, count in zip(by_node.values(), counts, strict=True) for slot in here[:count]}
    order[end - len(tied) : end] = sorted(tied, key=gone.__contains__)
    return Cut(cut.draft, cut.size, order)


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
