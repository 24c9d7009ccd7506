"""Where kube-scheduler is likely to put pods, by its default scores: LeastAllocated and BalancedAllocation.

It is a guess, since a cluster may score nodes otherwise. Only the order of waves depends on it, and never what fits.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from autoscaler.fit.fit import Fit
from autoscaler.fit.node_index import Positions
from autoscaler.model.quantity import CPU, MEMORY, is_gpu

Amounts = NDArray[np.int64]

_RUNS = 4
"""The scheduler breaks ties at random, so each forecast is made this many times, side by side."""
_MOST_ON_A_NODE = 16
"""Pods of one job that are forecast for one node. Those of a few GPUs each never come near it."""


class Worker(NamedTuple):
    """A pod's requests as a column, and 1 for each node that it may use."""

    requests: Amounts
    asked: Positions
    eligible: Amounts


class Scoring:
    """Some nodes. What is free on them is an array by resource, run and node, which is never changed in place."""

    def __init__(self, fits: Sequence[Fit], nodes: Positions) -> None:
        node_state, self._nodes = fits[0].node_state, nodes
        self._names = [CPU, MEMORY, *sorted({name for fit in fits for name in fit.needs.amounts} - {CPU, MEMORY})]
        for name in (CPU, MEMORY):
            node_state.count(name)
        self._gpus = [row for row, name in enumerate(self._names) if is_gpu(name)]
        free = np.array([node_state.free_array[name][nodes] for name in self._names])
        self.free: Amounts = np.maximum(free, 0)[:, None].repeat(_RUNS, axis=1)
        allocatable = [[node_state.allocatable[name][node] for node in nodes.tolist()] for name in (CPU, MEMORY)]
        self._percent = 100 / np.maximum(np.array(allocatable, dtype=np.float64), 1)[:, None, :, None]
        self._ties = np.random.default_rng(0).random((_RUNS, len(nodes), _MOST_ON_A_NODE)) / 2
        self._nth = np.arange(1, _MOST_ON_A_NODE + 1)

    def worker(self, fit: Fit) -> Worker:
        requests = np.array([fit.needs.amounts.get(name, 0) for name in self._names], dtype=np.int64)
        eligible = np.isin(self._nodes, fit.eligible.nodes).astype(np.int64)
        return Worker(requests[:, None, None], requests.nonzero()[0], eligible)

    def idle_gpus(self, free: Amounts) -> float:
        return float(free[self._gpus].sum()) / _RUNS

    def schedule(self, free: Amounts, worker: Worker, pods: int) -> tuple[Amounts, Amounts]:
        """What is free once up to so many pods are bound, and how many those are in each run."""
        room = (free[worker.asked] // worker.requests[worker.asked]).min(axis=0) * worker.eligible
        if room.sum(axis=1).max() > pods:
            room = self._best_scored(free, worker, room, pods)
        return free - worker.requests * room, room.sum(axis=1)

    def _best_scored(self, free: Amounts, worker: Worker, room: Amounts, pods: int) -> Amounts:
        """A pod changes the score of its own node alone, so every node's scores can be worked out beforehand."""
        nth = self._nth[: room.max()]
        cpu, memory = (free[:2, :, :, None] - worker.requests[:2, :, :, None] * nth) * self._percent
        scores = np.floor((np.floor(cpu) + np.floor(memory)) / 2) + np.floor(100 - abs(cpu - memory) / 2)
        # A node's second pod comes after its first, even where it scores higher.
        scores = np.minimum.accumulate(scores + self._ties[:, :, : len(nth)], axis=2) - nth * 1e-9
        scores[nth > room[:, :, None]] = -1
        ranked = np.sort(scores.reshape(_RUNS, -1))
        lowest = np.maximum(ranked[:, -min(pods, ranked.shape[1])], 0)
        taken: Amounts = (scores >= lowest[:, None, None]).sum(axis=2)
        return taken
