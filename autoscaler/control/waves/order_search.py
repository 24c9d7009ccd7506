"""The order and sizes of growths that are forecast to leave the fewest GPUs idle."""

import math
import random
from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from autoscaler.control.waves.scoring import Amounts, Scoring, Worker

_MOST_TRIES, _NODES = 2000, 100
"""So many orders are tried on up to so many nodes, and fewer on more. A time limit would not repeat its choice."""
_TEMPERATURE = 1.0
"""In idle GPUs, about how much worse an order may be for the search to go on from it. It falls to 0."""
_LACKING, _UNEVEN, _CHANGED = 1.0, 0.1, 0.03
"""In idle GPUs, the cost of each by which a job is below its least, far from its plan, or off its plan at all."""
_LEFT_OVER = 0.15
"""That of each which needs a second resize."""
_LEFT_FOR_A_COOLDOWN = 0.7
"""A second resize that must wait may never come, as after `plan --apply`."""

Growth = tuple[int, int]
"""A position among the candidates, and the pods to add."""
Order = tuple[Growth, ...]


class Candidate(NamedTuple):
    """A job that grows, or that would if a node had room. Its counts are of pods to add."""

    worker: Worker
    gpus: int
    """Of each pod."""
    planned: int
    choices: Sequence[int]
    """What it may be given instead."""
    near: int
    """So many more or fewer would not be worth evening out."""
    least: int
    """The fewest that another order may leave it with."""
    most: int
    """What it could have of room that the others leave."""


class OrderSearch:
    """The candidates, in the order in which they would take what is left over, and the forecasts made so far."""

    def __init__(self, scoring: Scoring, jobs: Sequence[Candidate], hardest_first: Order, *, cooldown: bool) -> None:
        self._left_over = _LEFT_FOR_A_COOLDOWN if cooldown else _LEFT_OVER
        self._scoring, self._jobs, self._hardest_first = scoring, jobs, hardest_first
        # Each order begins as one of the last few did. To keep them all would take hundreds of megabytes.
        self._forecast = lru_cache(256)(self._after)
        self._costs: dict[Order, float] = {}
        columns = np.array([(job.gpus, job.planned, job.near, job.least) for job in jobs]).T[:, :, None]
        self._gpus, self._planned, self._near, self._least = columns
        # What the scheduler would deny a job anyway is no fault of another order.
        self._owed = np.minimum(self._least, self._forecast(hardest_first)[1])

    def best(self, usual: Order, earlier: Order, tries: int) -> Order:
        """`usual`, unless another is better. By simulated annealing, with so many tries for each growth."""
        best = current = min(usual, earlier, self._hardest_first, key=self._cost)
        rng, nodes = random.Random(0), self._scoring.free.shape[2]
        tries = min(tries * len(usual), _MOST_TRIES * _NODES // max(nodes, _NODES))
        for tried in range(tries):
            if self._cost(best) <= 0:
                break
            allowed = _TEMPERATURE * (1 - tried / tries) * rng.expovariate(1)
            if self._cost(changed := self._changed(current, rng)) <= self._cost(current) + allowed:
                current = changed
                best = min(best, changed, key=self._cost)
        # No job's size should differ from the plan's for nothing.
        for at, (job, _) in enumerate(best):
            best = min((*best[:at], (job, self._jobs[job].planned), *best[at + 1 :]), best, key=self._cost)
        return best

    def _changed(self, order: Order, rng: random.Random) -> Order:
        """With one growth of another size, two exchanged, or one at another place."""
        growths, at, to = list(order), rng.randrange(len(order)), rng.randrange(len(order))
        job, pods = growths[at]
        if len(choices := self._jobs[job].choices) > 1 and rng.random() < 0.5:
            here, reach = bisect_left(choices, pods), max(len(choices) // 6, 1)
            growths[at] = job, rng.choice(choices[max(here - reach, 0) : here + reach + 1])
        elif rng.random() < 0.5:
            growths[at], growths[to] = growths[to], growths[at]
        else:
            growths.insert(to, growths.pop(at))
        return tuple(growths)

    def _cost(self, order: Order) -> float:
        if order not in self._costs:
            free, added = self._forecast(order)
            if (added < self._owed).any():
                return math.inf
            after_order = self._scoring.idle_gpus(free)
            for job, has in zip(self._jobs, added.max(axis=1).tolist(), strict=True):
                if job.most > has:
                    free, _ = self._scoring.schedule(free, job.worker, job.most - has)
            idle = self._scoring.idle_gpus(free)
            off = abs(added - self._planned)
            pods = _LACKING * (self._least - added).clip(0) + _UNEVEN * (off - self._near).clip(0) + _CHANGED * off
            self._costs[order] = idle + self._left_over * (after_order - idle) + (pods * self._gpus).sum(axis=0).mean()
        return self._costs[order]

    def _after(self, order: Order) -> tuple[Amounts, Amounts]:
        """What is free afterwards, and the pods that each job has added."""
        if not order:
            return self._scoring.free, np.zeros((len(self._jobs), self._scoring.free.shape[1]), dtype=np.int64)
        (free, added), (job, pods) = self._forecast(order[:-1]), order[-1]
        if pods:
            added = added.copy()
            free, added[job] = self._scoring.schedule(free, self._jobs[job].worker, pods)
        return free, added
