"""The nodes that the scheduler could pick for a new worker.

It knows nothing of the room that a plan has promised to others. So the nodes are taken as they are, less every pod
that is leaving or that the plan may remove.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from autoscaler.fit.check import EvenSpread, SelfAffinity
from autoscaler.fit.fit import Fit
from autoscaler.fit.node_index import Positions
from autoscaler.fit.node_state import NodeState
from autoscaler.model.job import JobKey
from autoscaler.planning.job_state import JobState
from autoscaler.planning.replicas import PodOnNode, room_of, split_tie


class OpenNodes:
    """A second account of the nodes, which follows one plan's shrinks and nothing else. It is made on first use."""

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
