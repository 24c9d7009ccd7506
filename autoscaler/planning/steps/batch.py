"""Where room is plenty, turns are taken by counting alone, and then each job's workers are placed at once."""

from bisect import bisect_left
from collections.abc import Sequence

from autoscaler.planning.capacity import Capacity, size_key
from autoscaler.planning.job_state import JobState
from autoscaler.planning.steps.turns import count_turns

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
    if not isinstance(first, int) or not planned.requests.keys() <= left.keys():
        return 0
    if not all(fit.has_room() for fit, _ in planned.pod_sets):
        return 0
    if planned.may_step(sizes[-1]):
        return sizes[-1]
    if not planned.may_step(first):
        return 0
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
