"""A growth must repay its restart and its unsaved work: before the job ends, or is likely to be resized again."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from functools import partial
from operator import le

from autoscaler.lifecycle.saves import JUST_SAVED, LONGEST_PAYBACK, WAITING_MARGIN
from autoscaler.model.reasons import NO_LIMIT, Reason, Refusal
from autoscaler.model.status import Curve
from autoscaler.model.times import format_duration, format_time
from autoscaler.planning.job_state import JobState
from autoscaler.planning.owners import believed_cost
from autoscaler.speed.curve import expected_speed

_MARGIN = 2
"""The time saved before the end must be this many restarts, since both the speeds and the cost are estimates."""
_PAYBACKS = (4, 6, 10, 16, 32)
"""In restart costs: about as long as the job has kept its size. In steps, so that plans do not change by the second."""


def before_save(planned: JobState) -> Refusal | None:
    """A growth waits for the job's next save, unless going now gains clearly more by then than it loses."""
    job, now, (unsaved, next_in) = planned.job, planned.capacity.now, planned.saves
    if next_in is None or unsaved <= JUST_SAVED or not job.minimum <= job.size < job.maximum:
        return None
    if (left := job.time_left(now)) is not None and left < next_in:
        return None
    needed = expected_speed(job.throughput, job.size) * (1 + WAITING_MARGIN * unsaved / max(next_in, 1))
    least = _least_faster(job.sizes, job.throughput, job.size, needed)
    due = f"is due at {format_time(now + next_in)}" if next_in else "is overdue"
    message = f"it would lose {format_duration(round(unsaved))} of work, so it waits for its next save, which {due}"
    return Refusal(Reason("checkpoint", message), range(job.size + 1, least or NO_LIMIT))


def before_end(planned: JobState) -> Refusal | None:
    job = planned.job
    ends = job.ends_in(planned.capacity.now)
    if ends is None or not job.minimum <= job.size < job.maximum:
        return None
    left, cause = ends
    speed = expected_speed(job.throughput, job.size)
    soon = f"it ends in {format_duration(left)}, by {cause}: too soon for a growth"
    cost = f"to repay {_cost(planned)}"
    least_size = partial(_least_size, job.sizes, job.throughput, job.size)
    if least := least_size(lambda faster: left * (1 - speed / max(faster, 1e-300)) > _MARGIN * planned.resize_cost):
        return Refusal(Reason("small-gain", f"{soon} to less than {least} {cost}"), range(job.size + 1, least))
    # Where no size is faster, its end is not the cause, and the policy has the say.
    if left > _MARGIN * planned.resize_cost and not least_size(lambda faster: faster > speed):
        return None
    return planned.no_growth(Reason("small-gain", f"{soon} {cost}"))


def in_time(planned: JobState) -> Refusal | None:
    """With no end in sight, a growth must still repay its restart within some hours."""
    job = planned.job
    charged = (
        planned.resize_cost <= believed_cost(math.inf, planned.capacity.settings) and planned.policy.charges_restarts
    )
    if charged or not job.minimum <= job.size < job.maximum or planned.team_score < 0:
        return None
    if not planned.resize_cost or job.time_left(planned.capacity.now) is not None:
        return None
    needed = expected_speed(job.throughput, job.size) * (1 + planned.resize_cost / LONGEST_PAYBACK)
    least = job.memo.call(_least_faster, job.sizes, job.throughput, job.size, needed)
    cost = f"repay {_cost(planned)} in {format_duration(LONGEST_PAYBACK)}"
    if least:
        return Refusal(Reason("small-gain", f"it takes {least} workers to {cost}"), range(job.size + 1, least))
    return planned.no_growth(Reason("small-gain", f"no size up to {job.maximum} would {cost}"))


def before_next_resize(planned: JobState) -> Refusal | None:
    """The time allowed halves with each growth that was soon taken back."""
    job, capacity, taken_back = planned.job, planned.capacity, planned.job.status.taken_back
    if job.last_resize is None or not job.restart_cost or not job.minimum <= job.size < job.maximum:
        return None
    if capacity.now >= job.settled_at or (planned.policy.charges_restarts and not taken_back):
        return None
    if planned.team_score < 0:  # Its team's guarantee comes back, however little one job gains by it.
        return None
    least_sizes = job.memo.call(_least_sizes, job.sizes, job.throughput, job.size, taken_back)
    ends = [*(job.last_resize + n * job.restart_cost for n in _PAYBACKS[1:]), job.settled_at]
    payback = min(bisect_right(ends, max(capacity.now, job.last_resize + job.cooldown)), len(_PAYBACKS) - 1)
    least, *later = least_sizes[payback:]
    if least == job.size_above(job.size):
        return None
    # Longer times allow sizes that are no larger, and only a smaller one is worth a plan.
    until = ends[payback + later.count(least)]
    restarts = _PAYBACKS[payback] / (1 << taken_back)
    lately = "its last growth was soon taken back" if taken_back else "it was resized lately"
    cost = f"repay a restart of {format_duration(job.restart_cost)} in {format_duration(restarts * job.restart_cost)}"
    if least:
        reason = Reason("small-gain", f"{lately}, and it takes {least} workers to {cost}")
        return Refusal(reason, range(job.size + 1, least), until)
    return Refusal.above(
        job.size, Reason("small-gain", f"{lately}, and no size up to {job.maximum} would {cost}"), until
    )


def _cost(planned: JobState) -> str:
    unsaved = round(planned.saves.unsaved)
    work = f" and {format_duration(unsaved)} of unsaved work" if unsaved else ""
    return f"a restart of {format_duration(planned.job.restart_cost)}{work}"


def _least_sizes(sizes: Sequence[int], curve: Curve, size: int, taken_back: int) -> list[int | None]:
    """The least size that repays a restart within each of `_PAYBACKS`."""
    needed = (expected_speed(curve, size) * (1 + 1 / (payback / (1 << taken_back))) for payback in _PAYBACKS)
    return [_least_faster(sizes, curve, size, speed) for speed in needed]


def _least_faster(sizes: Sequence[int], curve: Curve, size: int, speed: float) -> int | None:
    return _least_size(sizes, curve, size, partial(le, speed))


def _least_size(sizes: Sequence[int], curve: Curve, size: int, enough: Callable[[float], bool]) -> int | None:
    """The least of `sizes` above `size` whose speed is enough. Between a curve's points, speed only rises or falls."""

    def suffices(larger: int) -> bool:
        return enough(expected_speed(curve, larger))

    start, beyond = bisect_right(sizes, size), [bisect_right(sizes, point) for point, _ in curve]
    turns = sorted({len(sizes) - 1, *beyond, *(i - 1 for i in beyond)})
    end = next((i for i in turns if start <= i < len(sizes) and suffices(sizes[i])), None)
    return None if end is None else sizes[bisect_left(sizes, True, start, end, key=suffices)]
