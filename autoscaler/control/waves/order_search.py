"""The order of growths that is forecast to leave the fewest GPUs idle."""

import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autoscaler.control.waves.scoring import Amounts, Scoring, Worker

_TRIES, _NODES = 400, 100
"""So many orders are tried on up to so many nodes, and fewer on more. A time limit would not repeat its choice."""
_SHORTFALL = 0.1
"""In idle GPUs, the cost of a GPU that goes to another job than the plan gave it to."""

Order = tuple[int, ...]
"""Positions among the candidates."""


class Candidate(NamedTuple):
    """A job that grows, or that would if a node had room. Its counts are of pods to add."""

    worker: Worker
    gpus: int
    """Of each pod."""
    planned: int
    least: int
    """The fewest that another order may leave it with."""
    most: int
    """What it could have of room that the others leave."""


class OrderSearch:
    """The candidates, in the order in which they would take what is left over, and the forecasts made so far."""

    def __init__(self, scoring: Scoring, jobs: Sequence[Candidate], hardest_first: Order) -> None:
        self._scoring, self._jobs, self._hardest_first = scoring, jobs, hardest_first
        none = np.zeros((len(jobs), scoring.free.shape[1]), dtype=np.int64)
        self._after: dict[Order, tuple[Amounts, Amounts]] = {(): (scoring.free, none)}
        self._costs: dict[Order, tuple[int, float]] = {}
        self._gpus, self._planned, least = np.array([(j.gpus, j.planned, j.least) for j in jobs]).T[:, :, None]
        # What the scheduler would deny a job anyway is no fault of another order.
        self._least = np.minimum(least, self._forecast(hardest_first)[1])

    def best(self, usual: Order, earlier: Order) -> Order:
        """`usual`, unless another is better. Moves one growth at a time, and keeps each move that does no harm."""
        best = current = min(usual, earlier, self._hardest_first, key=self._cost)
        rng, nodes = random.Random(0), self._scoring.free.shape[2]
        for _ in range(_TRIES * _NODES // max(nodes, _NODES)):
            if self._cost(best) <= (0, 0):
                break
            jobs = list(current)
            jobs.insert(rng.randrange(len(current)), jobs.pop(rng.randrange(len(current))))
            if self._cost(moved := tuple(jobs)) <= self._cost(current):
                current = moved
                best = min(best, moved, key=self._cost)
        return best

    def _cost(self, order: Order) -> tuple[int, float]:
        """The pods that jobs lack for their least, and then what is lost in GPUs."""
        if order not in self._costs:
            free, added = self._forecast(order)
            if lacking := int(np.maximum(self._least - added, 0).sum()):
                return lacking, 0
            for job, has in zip(self._jobs, added.max(axis=1).tolist(), strict=True):
                if job.most > has:
                    free, _ = self._scoring.schedule(free, job.worker, job.most - has)
            shortfall = float(((self._planned - added) * self._gpus).sum(axis=0).mean())
            self._costs[order] = 0, self._scoring.idle_gpus(free) + _SHORTFALL * shortfall
        return self._costs[order]

    def _forecast(self, order: Order) -> tuple[Amounts, Amounts]:
        """What is free afterwards, and the pods that each job has added."""
        if order not in self._after:
            (free, added), job = self._forecast(order[:-1]), self._jobs[order[-1]]
            added = added.copy()
            free, added[order[-1]] = self._scoring.schedule(free, job.worker, job.planned)
            self._after[order] = free, added
        return self._after[order]
