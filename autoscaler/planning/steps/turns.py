"""Whose turns come before the free room is used up, found by counting alone. Nothing is changed."""

from collections.abc import Mapping

import numpy as np

from autoscaler.planning.job_state import JobState
from autoscaler.planning.steps.growth_queue import GrowthQueue

Turn = tuple[JobState, int]
"""A job, and the size that it takes."""

_MOST_STEPS = 200_000
"""That are sorted at once. A maximum may be in the millions."""


def count_turns(most: Mapping[JobState, int], left: Mapping[str, int]) -> list[Turn]:
    """`most` is the largest size of each job, and `left` the room."""
    if not most:
        return []
    return _by_queue(most, dict(left)) if next(iter(most)).capacity.teams else _by_sorting(most, left)


def _by_queue(most: Mapping[JobState, int], left: dict[str, int]) -> list[Turn]:
    """A team's score moves with each turn of its jobs."""
    before, turns = {planned: planned.target for planned in most}, list[Turn]()
    try:
        with next(iter(most)).capacity.undo.trial():
            for planned in (queue := GrowthQueue(most)):
                if not isinstance(size := planned.next_size(), int) or size > most[planned]:
                    continue
                added, team = size - planned.target, planned.team
                if team and team.excess(planned.requests, added):
                    continue
                for name, amount in planned.requests.items():
                    left[name] -= added * amount
                    if left[name] < 0:
                        return turns
                if team:
                    team.charge(planned.requests, added)
                planned.target = size
                turns.append((planned, size))
                if size < planned.job.maximum:
                    queue.again()
    finally:
        for planned, target in before.items():
            planned.target = target
    return turns


def _by_sorting(most: Mapping[JobState, int], left: Mapping[str, int]) -> list[Turn]:
    """Without teams, a step's place in the queue depends on nothing but its own job, and no later step's is earlier."""
    jobs, each = sorted(most, key=lambda planned: planned.tie_break), _MOST_STEPS // len(most) + 1
    sizes: list[int] = []
    scores: list[float] = []
    counts, lasts, cut_short = [], [], []
    for planned in jobs:
        steps = planned.steps(most[planned], each)
        counts.append(len(steps))
        lasts.append(last := planned.grows_last)
        # Once it has taken its first step it no longer goes last, so it takes the others at once.
        scores += planned.scores([planned.target] * len(steps) if last else [planned.target, *steps[:-1]])
        sizes += steps
        if len(steps) == each:
            cut_short.append(len(sizes) - 1)

    job, size = np.repeat(np.arange(len(jobs)), counts), np.array(sizes)
    added = np.diff(size, prepend=0)
    firsts = np.cumsum(counts) - counts
    added[firsts] = size[firsts] - [planned.target for planned in jobs]
    order = np.lexsort((np.array(scores), np.array(lasts)[job], np.array([-planned.priority for planned in jobs])[job]))
    end = min(np.isin(order, cut_short).nonzero()[0] + 1, default=len(order))
    for name, amount in left.items():
        asks = np.array([planned.requests.get(name, 0) for planned in jobs], dtype=np.float64)
        taken = np.cumsum(asks[job[order[:end]]] * added[order[:end]])
        end = min(end, np.searchsorted(taken, float(max(amount, 0)), side="right"))
    return list(zip(map(jobs.__getitem__, job[order[:end]].tolist()), size[order[:end]].tolist(), strict=True))
