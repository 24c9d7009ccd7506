"""A shrink for many like pods: carried on from that for the first, and checked against any order of removal."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, chain

import numpy as np

from autoscaler.fit.fit import Fit
from autoscaler.planning.capacity import Capacity, PodSet
from autoscaler.planning.job_state import JobState
from autoscaler.planning.reclaim.constraints import Shrink, apply
from autoscaler.planning.replicas import PlannedReplica, split_tie, ties


class FreedRoom:
    """Free amounts on the nodes that the removals have touched."""

    def __init__(self, fit: Fit) -> None:
        self._needs, self._node_state = fit.needs.amounts, fit.node_state
        self._eligible = set(fit.eligible.nodes.tolist())
        self._free: dict[int, dict[str, int]] = {}

    def remove(self, replica: PlannedReplica, sign: int = 1) -> int:
        """Returns how many more pods there is then room for."""
        gain = 0
        for pod, node in replica.room:
            if node in self._eligible:
                if node not in self._free:
                    self._free[node] = {name: self._node_state.free[name][node] for name in self._needs}
                gain -= self._room(node)
                for name in self._needs:
                    self._free[node][name] += sign * self._node_state.takes(pod, node, name)
                gain += self._room(node)
        return gain

    def _room(self, node: int) -> int:
        return max(0, min(self._free[node][name] // amount for name, amount in self._needs.items()))


def extend_shrink(donor: JobState, fit: Fit, pods: int, floor: int, price: int) -> Shrink | None:
    """The least shrink that has room for the most of `pods`, while none costs more than `price` workers.

    It goes by amounts alone, so `fit` must have no rules.
    """
    freed = FreedRoom(fit)
    room = best_room = int(fit.needs.room(fit.eligible.nodes).sum())
    best = donor.target
    going: list[PlannedReplica] = []
    for replica in _going(donor, freed):
        size = donor.target - len(going) - 1
        if best_room >= pods or size < floor or best - size > price:
            break
        going.append(replica)
        room += freed.remove(replica)
        if room > best_room and donor.job.size_at_most(size) == size:
            best, best_room = size, room
    if best == donor.target:
        return None
    gone = set(going)
    staying = [replica for replica in donor.replicas[: donor.target] if replica not in gone]
    return Shrink(donor, best, staying + going[::-1] + donor.replicas[donor.target :])


def _going(donor: JobState, freed: FreedRoom) -> Iterator[PlannedReplica]:
    """In order of removal, as far as an order can be worked out. The caller removes each before the next."""
    for start, end in ties(donor.replicas, donor.target):
        tied = donor.replicas[start:end]
        if len(tied) > 1 and any(len(replica.room) > 1 for replica in tied):
            return
        yield from _ordered(tied[::-1], freed) if len(tied) > 1 else tied


def _ordered(tied: Sequence[PlannedReplica], freed: FreedRoom) -> Iterator[PlannedReplica]:
    """The best order if we pick the pods, and otherwise one in which room comes as late as it can."""
    runs: dict[int, list[list[PlannedReplica]]] = {}
    """By node. Each run but the last ends with the replica that makes room."""
    for replica in tied:
        here = runs.setdefault(replica.room[0][1] if replica.room else -1, [[]])
        here[-1].append(replica)
        if freed.remove(replica):
            here.append([])
    for replica in tied:
        freed.remove(replica, -1)

    if tied[0].chosen:
        helpful = sorted((run for here in runs.values() for run in here[:-1]), key=len)
        return chain(*helpful, *(here[-1] for here in runs.values()))
    idle, delayed = [], []
    for here in runs.values():
        no_help = [run[:-1] for run in here[:-1]] + here[-1:]
        idle += no_help[0]
        delayed += [[run[-1], *after] for run, after in zip(here, no_help[1:], strict=False)]
    return chain(idle, *sorted(delayed, key=len, reverse=True))


def worst_removal_order(capacity: Capacity, shrinks: Sequence[Shrink], pod_sets: Sequence[PodSet]) -> list[Shrink]:
    """The same shrinks in an order that leaves the pods without room. Empty if none is found."""
    targets = {shrink.donor: shrink.donor.target for shrink in shrinks}
    if not any(_tie(shrink)[0] for shrink in shrinks):
        return []
    for fit, _ in pod_sets:
        worst = []
        with capacity.undo.trial():
            apply(shrinks)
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
    if not tied or any(len(replica.room) > 1 for replica in tied):
        return shrink
    order, end = list(shrink.order or shrink.donor.replicas), shrink.size + len(going)
    freed = FreedRoom(fit)
    for replica in order[end : shrink.donor.target]:
        freed.remove(replica)
    by_node: dict[int, list[PlannedReplica]] = {}
    for replica in tied:
        by_node.setdefault(replica.room[0][1] if replica.room else -1, []).append(replica)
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
