"""What the scheduler could do with new workers, since we set only a job's size and cannot steer a pod.

`OpenNodes` has the nodes that it could pick, and `slots_lost` bounds the room that they could take there from other
pods. A slot is room on a node for one of those.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from itertools import pairwise

import numpy as np

from autoscaler.fit.check import EvenSpread, SelfAffinity
from autoscaler.fit.fit import Fit
from autoscaler.fit.guarantee.count import room_on
from autoscaler.fit.node_index import Counts, Positions
from autoscaler.fit.node_state import HUGE, NodeState
from autoscaler.model.job import JobKey
from autoscaler.model.quantity import Resources
from autoscaler.planning.job_state import JobState
from autoscaler.planning.replicas import PodOnNode, room_of, split_tie
from autoscaler.speed.curve import upper_hull

SlotsLost = Callable[[Sequence[int]], int]
"""The most slots that are destroyed by so many workers of each kind."""
_MOST_ON_A_NODE = 256
"""Pods of one job. Beyond it, the node's whole room is taken to be lost."""


def room_for(worker: Fit, nodes: Positions) -> Counts:
    """How many such pods the scheduler could put on each of these nodes."""
    room = np.zeros(len(nodes), dtype=np.int64)
    if len(open_to := nodes[at := np.isin(nodes, worker.eligible.nodes)]):
        room[at] = room_on(worker.node_state, worker.pod, worker.rules, open_to)
        room[at] *= worker.passes_rules(open_to, after_shrinking=True)
    return room


def slots_lost(kept: Fit, workers: Sequence[tuple[Fit, Counts]]) -> SlotsLost:
    """`most_lost`, as the nodes are now. Each kind of worker has its `room_for` on the nodes that `kept` may use."""
    node_state, needs, devices = kept.node_state, kept.needs.amounts, kept.node_state.devices

    def takes(worker: Fit, name: str) -> int:
        if devices and name in devices.devices.requests:
            return devices.most_taken(worker.pod, name)
        return min(worker.needs.amounts.get(name, 0), HUGE)

    free = {name: node_state.free_array[name][kept.eligible.nodes] for name in needs}
    return most_lost(free, needs, [({name: takes(fit, name) for name in needs}, room) for fit, room in workers])


def slots_in(free: Mapping[str, Counts], needs: Resources) -> Counts:
    """How many pods with these needs each node has room for."""
    slots: Counts = np.minimum.reduce([free[name] // amount for name, amount in needs.items()])
    return np.maximum(slots, 0)


def most_lost(free: Mapping[str, Counts], needs: Resources, kinds: Sequence[tuple[Resources, Counts]]) -> SlotsLost:
    """Each kind is what one worker takes, and how many fit each node.

    Kinds that each fit in what the slots leave spare may not fit in it together, so each counts only on its share.
    """
    slots, fitting = slots_in(free, needs), [int(room.max(initial=0)) for _, room in kinds]

    @cache
    def curves(on_a_node: tuple[int, ...]) -> dict[int, Callable[[int], int]]:
        rooms = {i: np.minimum(kinds[i][1], most) for i, most in enumerate(on_a_node) if most}
        shares = {i: dict(free) for i in rooms}
        for name, amount in needs.items() if len(rooms) > 1 else ():
            spare, most = free[name] - slots * amount, {i: room * float(kinds[i][0][name]) for i, room in rooms.items()}
            together = np.maximum(sum(most.values()), 1)
            for i, share in shares.items():
                share[name] = slots * amount + (spare * (most[i] / together)).astype(np.int64)
        return {i: _lost_to_one_kind(share, needs, kinds[i][0], rooms[i]) for i, share in shares.items()}

    def lost(counts: Sequence[int]) -> int:
        # One kind has all that is spare, so one curve serves every count.
        on_a_node = map(min, counts, fitting) if len(kinds) > 1 else fitting
        return sum(curve(counts[i]) for i, curve in curves(tuple(on_a_node)).items())

    return lost


def _lost_to_one_kind(
    free: Mapping[str, Counts], needs: Resources, takes: Resources, room: Counts
) -> Callable[[int], int]:
    slots = slots_in(free, needs)
    at = ((room > 0) & (slots > 0)).nonzero()[0]
    if not len(at):
        return lambda _: 0
    workers = np.minimum(np.arange(min(room[at].max(), _MOST_ON_A_NODE) + 1), room[at, None])
    lost = slots[at, None] - slots_in({name: free[name][at, None] - workers * takes[name] for name in needs}, needs)
    lost[:, -1] = np.where(room[at] > _MOST_ON_A_NODE, slots[at], lost[:, -1])
    # With each node's losses rounded up to a concave curve, the worst order is the steepest stretch first.
    curves, counts = np.unique(lost, axis=0, return_counts=True)
    stretches = [
        ((x2 - x1) * count, (y2 - y1) * count)
        for curve, count in zip(curves.tolist(), counts.tolist(), strict=True)
        for (x1, y1), (x2, y2) in pairwise(upper_hull(enumerate(curve)))
    ]
    stretches.sort(key=lambda stretch: -stretch[1] / stretch[0])
    xs, ys = np.cumsum([(0, 0), *stretches], axis=0).T
    return lambda count: int(np.interp(count, xs, ys) + 1e-9)


class OpenNodes:
    """The nodes that the scheduler could pick for a new worker.

    It knows nothing of the room that a plan has promised to others. So this is a second account of the nodes, made on
    first use: as they are, less every pod that is leaving or that the plan may remove.
    """

    def __init__(self, planned: NodeState) -> None:
        self._jobs: Sequence[JobState] = ()
        self._leaving: Sequence[PodOnNode] = ()
        self._removed: dict[JobKey, list[PodOnNode]] = {}
        self._seen = 0
        self._fits: dict[Fit, Fit] = {}
        self._found: dict[Fit, Positions] = {}

    def follow(self, jobs: Sequence[JobState], leaving: Sequence[PodOnNode]) -> None:
        self._jobs, self._leaving = jobs, leaving

    def to(self, planned: Fit) -> Positions:
        """For the pod of one of the plan's own fits."""
        self._catch_up()
        if planned not in self._fits:
            self._fits[planned] = Fit(self._node_state, planned.pod, growth=False)
        if planned not in self._found or planned.pod.shape.affinity:
            self._found[planned] = _feasible(self._fits[planned], planned)
        return self._found[planned]

    @cached_property
    def _node_state(self) -> NodeState:
        capacity = self._jobs[0].capacity
        node_state = NodeState(capacity.cluster, capacity.now)
        for pod, node in self._leaving:
            node_state.add(pod, node, -1)
        return node_state

    @cached_property
    def _by_key(self) -> dict[JobKey, JobState]:
        return {planned.job.key: planned for planned in self._jobs}

    def _catch_up(self) -> None:
        resized = self._jobs[0].capacity.resized
        for key in self._by_key.keys() & resized[self._seen :]:
            before, after = self._removed.get(key, []), _may_be_removed(self._by_key[key])
            if before != after:
                for pods, sign in ((before, 1), (after, -1)):
                    for pod, node in pods:
                        self._node_state.add(pod, node, sign)
                self._removed[key] = after
                self._found.clear()
        self._seen = len(resized)


def _may_be_removed(planned: JobState) -> list[PodOnNode]:
    """Where the order of removal is a guess, any of the tied replicas may go."""
    if not planned.shrunk:
        return []
    replicas = [*split_tie(planned.replicas, planned.target)[0], *planned.removed]
    return [(pod, node) for pod, node in room_of(replicas) if pod.node]


def _feasible(fit: Fit, planned: Fit) -> Positions:
    index, nodes = fit.node_state.index, fit.eligible.nodes
    if index.room_unknown:
        unknown = [node for node in fit.eligible.matching.tolist() if index.nodes[node].name in index.room_unknown]
        nodes = np.union1d(nodes, np.array(unknown, dtype=np.intp))
    nodes = nodes[fit.needs.passes(nodes)]
    # A node that a spread refuses now may be the very one that a later worker needs.
    for rule in fit.rules:
        if not isinstance(rule.constraint, EvenSpread | SelfAffinity):
            nodes = nodes[rule.passes(nodes)]
    # A pod satisfies an affinity until it has gone, and from when it has come.
    attracting = [rule for rule in (*fit.rules, *planned.rules) if isinstance(rule.constraint, SelfAffinity)]
    return nodes[np.logical_or.reduce([rule.passes(nodes) for rule in attracting])] if attracting else nodes
