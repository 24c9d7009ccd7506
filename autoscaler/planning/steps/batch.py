"""Where room is plenty, steps are worked out by counting alone, and each job's workers are then placed at once."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence

import numpy as np

from autoscaler.planning.capacity import Capacity, size_key
from autoscaler.planning.growth_order import GrowthOrder, GrowthQueue
from autoscaler.planning.job_state import JobState

FEWEST_STEPS = 500
"""With fewer, placing the workers step by step takes only milliseconds."""
_FILL = 0.97
"""Of the free room. The rest is in pieces, so that only placing shows whose workers fit."""


def grow_in_batches(jobs: Sequence[JobState], order: GrowthOrder) -> None:
    """Every job gets the size that the same number of steps would have given it, one by one."""
    if sum(planned.job.maximum - planned.target for planned in jobs) < FEWEST_STEPS:
        return
    # Where these pods may go depends on the order in which they come.
    if not all(fit.needs_only_room for planned in jobs for fit, _ in planned.pod_sets):
        return
    capacity = jobs[0].capacity
    left = {name: int(amount * _FILL) for name, amount in capacity.ceiling.left().items()}
    if not any(all(left.get(name, 0) >= n * FEWEST_STEPS for name, n in planned.requests.items()) for planned in jobs):
        return
    if not (most := {planned: size for planned in jobs if (size := _most(planned, left))}):
        return
    steps = (_by_queue if capacity.teams else _by_sorting)(most, left, order)
    while len(steps) >= FEWEST_STEPS and not _place(capacity, dict(steps)):
        del steps[len(steps) // 2 :]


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

    def hardness(planned: JobState) -> tuple[int, ...]:
        fit = planned.pod_sets[0].fit
        return -len(fit.eligible.nodes), *size_key(fit.pod)

    with capacity.undo.trial() as trial:
        if all(planned.grow(sizes[planned]) for planned in sorted(sizes, key=hardness, reverse=True)):
            trial.keep()
    return trial.kept


Step = tuple[JobState, int]
"""A job, and the size that it takes."""

_MOST_STEPS = 200_000
"""That are sorted at once. A maximum may be in the millions."""


def _by_queue(most: Mapping[JobState, int], left: dict[str, int], order: GrowthOrder) -> list[Step]:
    """The steps that fit in `left`, none beyond a job's `most`. A team's score moves with each step of its jobs."""
    before, steps = {planned: planned.target for planned in most}, list[Step]()
    try:
        with next(iter(most)).capacity.undo.trial():
            for planned in (queue := GrowthQueue(most, order)):
                if (size := planned.next_size()) is None or size > most[planned]:
                    continue
                added, team = size - planned.target, planned.team
                if team and team.excess(planned.requests, added):
                    continue
                for name, amount in planned.requests.items():
                    left[name] -= added * amount
                    if left[name] < 0:
                        return steps
                if team:
                    team.charge(planned.requests, added)
                planned.target = size
                steps.append((planned, size))
                if size < planned.job.maximum:
                    queue.again()
    finally:
        for planned, target in before.items():
            planned.target = target
    return steps


def _by_sorting(most: Mapping[JobState, int], left: Mapping[str, int], order: GrowthOrder) -> list[Step]:
    """Without teams, a step's place in the queue depends on nothing but its own job, and no later step's is earlier."""
    jobs, each = sorted(most, key=lambda planned: planned.tie_break), _MOST_STEPS // len(most) + 1
    sizes: list[int] = []
    scores: list[float] = []
    counts, lasts, cut_short = [], [], []
    for planned in jobs:
        first = planned.next_size()
        steps = [first, *planned.policy.next_sizes(first, most[planned], each - 1)] if first else []
        counts.append(len(steps))
        lasts.append(last := order.goes_last(planned))
        # Once it has taken its first step it no longer goes last, so it takes the others at once.
        scores += order.scores(planned, [planned.target] * len(steps) if last else [planned.target, *steps[:-1]])
        sizes += steps
        if len(steps) == each:
            cut_short.append(len(sizes) - 1)

    job, size = np.repeat(np.arange(len(jobs)), counts), np.array(sizes)
    added = np.diff(size, prepend=0)
    firsts = np.cumsum(counts) - counts
    added[firsts] = size[firsts] - [planned.target for planned in jobs]
    ranked = np.lexsort(
        (np.array(scores), np.array(lasts)[job], np.array([-planned.priority for planned in jobs])[job])
    )
    end = min(np.isin(ranked, cut_short).nonzero()[0] + 1, default=len(ranked))
    for name, amount in left.items():
        asks = np.array([planned.requests.get(name, 0) for planned in jobs], dtype=np.float64)
        taken = np.cumsum(asks[job[ranked[:end]]] * added[ranked[:end]])
        end = min(end, np.searchsorted(taken, float(max(amount, 0)), side="right"))
    return list(zip(map(jobs.__getitem__, job[ranked[:end]].tolist()), size[ranked[:end]].tolist(), strict=True))
