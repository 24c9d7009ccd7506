"""Where room is plenty, turns are taken by counting alone, and then each job's workers are placed at once."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence

import numpy as np

from autoscaler.planning.capacity import Capacity, size_key
from autoscaler.planning.job_state import JobState
from autoscaler.planning.steps.growth_queue import GrowthQueue

FEWEST_TURNS = 500
"""With fewer, placing each worker in its turn takes only milliseconds."""
_FILL = 0.97
"""Of the free room. The rest is in pieces, so that only placing shows whose workers fit."""


def grow_in_batches(jobs: Sequence[JobState]) -> None:
    """Every job gets the size that the same number of turns would have given it, one by one."""
    if sum(planned.job.maximum - planned.target for planned in jobs) < FEWEST_TURNS:
        return
    # Where these pods may go depends on the order in which they come.
    if not all(fit.needs_only_room for planned in jobs for fit, _ in planned.pod_sets):
        return
    capacity = jobs[0].capacity
    left = {name: int(amount * _FILL) for name, amount in capacity.ceiling.left().items()}
    if not any(all(left.get(name, 0) >= n * FEWEST_TURNS for name, n in planned.requests.items()) for planned in jobs):
        return
    turns = count_turns({planned: most for planned in jobs if (most := _most(planned, left))}, left)
    while len(turns) >= FEWEST_TURNS and not _place(capacity, dict(turns)):
        del turns[len(turns) // 2 :]


def _most(planned: JobState, left: dict[str, int]) -> int:
    """The largest size that it could have if it grew alone, as far as its own limits go. 0 if it cannot grow."""
    first, sizes = planned.next_size(), planned.job.sizes
    if first is None or not planned.requests.keys() <= left.keys():
        return 0
    if not all(fit.has_room() for fit, _ in planned.pod_sets):
        return 0
    if planned.limits.allow(sizes[-1]):
        return sizes[-1]
    if not planned.limits.allow(first):
        return 0
    return sizes[
        bisect_left(sizes, True, bisect_left(sizes, first), key=lambda size: not planned.limits.allow(size)) - 1
    ]


def _place(capacity: Capacity, sizes: dict[JobState, int]) -> bool:
    """All or nothing. Pods with the fewest nodes go first, and then the largest."""

    def order(planned: JobState) -> tuple[int, ...]:
        fit = planned.pod_sets[0].fit
        return -len(fit.eligible.nodes), *size_key(fit.pod)

    with capacity.undo.trial() as trial:
        if all(planned.grow(sizes[planned]) for planned in sorted(sizes, key=order, reverse=True)):
            trial.keep()
    return trial.kept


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
                if (size := planned.next_size()) is None or size > most[planned]:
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
