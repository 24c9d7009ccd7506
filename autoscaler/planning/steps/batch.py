"""Where room is plenty, turns are taken by counting alone, and then each job's workers are placed at once."""

from bisect import bisect_left
from collections.abc import Sequence

from autoscaler.planning.capacity import Capacity, size_key
from autoscaler.planning.job_state import JobState
from autoscaler.planning.steps.growth_queue import GrowthQueue

FEWEST_TURNS = 500
"""With fewer, placing each worker in its turn takes only milliseconds."""
_FILL = 0.97
"""Of the free room. The rest is in pieces, so that only placing shows whose workers fit."""

_Turn = tuple[JobState, int]


def grow_in_batches(jobs: Sequence[JobState]) -> None:
    """Every job gets the size that the same number of turns would have given it, one by one."""
    if sum(planned.job.maximum - planned.target for planned in jobs) < FEWEST_TURNS:
        return
    # Where these pods may go depends on the order in which they come.
    if any(fit.rules or fit.pod.shape.has_volumes for planned in jobs for fit, _ in planned.pod_sets):
        return
    capacity = jobs[0].capacity
    turns = _count_turns(capacity, jobs)
    while len(turns) >= FEWEST_TURNS and not _place(capacity, dict(turns)):
        del turns[len(turns) // 2 :]


def _count_turns(capacity: Capacity, jobs: Sequence[JobState]) -> list[_Turn]:
    """Each job and its next size, until the free room is nearly used up. Nothing is changed."""
    left = {name: int(amount * _FILL) for name, amount in capacity.ceiling.left().items()}
    if max(min(left.get(name, 0) // n for name, n in planned.requests.items()) for planned in jobs) < FEWEST_TURNS:
        return []
    most = {planned: cap for planned in jobs if (cap := _most(planned, left))}
    before, turns = {planned: planned.target for planned in most}, list[_Turn]()
    try:
        with capacity.undo.trial():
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


def _most(planned: JobState, left: dict[str, int]) -> int:
    """The largest size that it could have if it grew alone, as far as its own limits go. 0 if it cannot grow."""
    first, sizes = planned.next_size(), planned.job.sizes
    if not isinstance(first, int) or not planned.may_step(first) or planned.requests.keys() - left.keys():
        return 0
    if not all(len(fit.feasible()) for fit, _ in planned.pod_sets):
        return 0
    if planned.may_step(sizes[-1]):
        return sizes[-1]
    return sizes[bisect_left(sizes, True, bisect_left(sizes, first), key=lambda size: not planned.may_step(size)) - 1]


def _place(capacity: Capacity, sizes: dict[JobState, int]) -> bool:
    """All or nothing. Pods with the fewest nodes go first, and then the largest."""

    def order(planned: JobState) -> tuple[int, ...]:
        fit = planned.pod_sets[0].fit
        return -len(fit.eligible.nodes), *size_key(fit.pod)

    with capacity.undo.trial() as trial:
        if all(planned.grow(sizes[planned]) for planned in sorted(sizes, key=order, reverse=True)):
            trial.keep()
    return trial.kept
