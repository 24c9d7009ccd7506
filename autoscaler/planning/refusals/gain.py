"""What stops a growth for gaining too little, or for a gain that could not be judged.

A growth must repay its restart and its unsaved work: before the job ends, or is likely to be resized again.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from functools import partial
from operator import le

from autoscaler.lifecycle.health import ready_at
from autoscaler.lifecycle.saves import JUST_SAVED, LONGEST_PAYBACK, WAITING_MARGIN
from autoscaler.model.job import Job
from autoscaler.model.reasons import NO_LIMIT, Reason, Refusal
from autoscaler.model.settings import SpeedSettings
from autoscaler.model.status import Curve
from autoscaler.model.times import format_duration, format_time
from autoscaler.planning.job_state import JobState
from autoscaler.planning.owners import believed_cost
from autoscaler.speed import curve
from autoscaler.speed.curve import expected_speed

_FIRST_SPEED = Reason("measuring", "its speed at this size is measured before it grows")
_DEFAULT = SpeedSettings()
_LONGEST_MEASURING = 1800
"""Seconds beyond `settle` that a job waits for its first speed. Its source may have gone, or be too noisy."""

_MARGIN = 2
"""The time saved before the end must be this many restarts, since both the speeds and the cost are estimates."""
_PAYBACKS = (4, 6, 10, 16, 32)
"""In restart costs: about as long as the job has kept its size. In steps, so that plans do not change by the second."""


def first_speed(planned: JobState) -> Refusal | None:
    """Without a speed from before a growth, there is nothing to judge it by."""
    job, capacity = planned.job, planned.capacity
    speed = capacity.settings.speed or _DEFAULT
    if job.observed_throughput or job.size < job.minimum or _reports_steps(job):
        return None
    if job.status.measuring:
        until = job.status.measuring.since + speed.settle + _LONGEST_MEASURING
    elif not capacity.settings.speed:
        return None
    elif job.last_resize is not None and job.last_resize >= (job.created or 0) + speed.settle:
        return None  # It was silent when it was last resized.
    elif (ready := ready_at(job.replicas)) is not None:
        until = ready + speed.settle + 2 * speed.interval  # It may yet turn out to report one.
    else:
        until = (job.created or 0) + _LONGEST_MEASURING
    if capacity.now >= until:
        return None
    most = curve.head_start(job, capacity.settings, capacity.now) if planned.policy.uses_speed else 0
    return Refusal.above(max(most, job.size), _FIRST_SPEED, until)


def peak(planned: JobState) -> Refusal | None:
    """Workers that slow a job down would also cost it a restart, and its unsaved work, when they are wanted back."""
    job = planned.job
    if not job.throughput or not job.size or (planned.policy.uses_speed and not job.observed_throughput):
        return None
    if job.observed_throughput:
        best = max(curve.peak(job.throughput, job.sizes), job.size)
        return Refusal.above(best, Reason("peak", f"by its measured speeds, more than {best} would be no faster"))
    at_maximum = expected_speed(job.throughput, job.maximum)
    if all(speed <= at_maximum for size, speed in job.throughput if size < job.maximum):
        return None
    best = max(curve.peak(job.throughput, job.sizes), job.size)
    if at_maximum >= expected_speed(job.throughput, best):
        return None
    return Refusal.above(best, Reason("peak", f"its throughput peaks at {best}"))


def unmeasured(planned: JobState) -> Refusal | None:
    job = planned.job
    if not job.observed_throughput or not job.size or _reports_steps(job):
        return None
    largest = job.observed_throughput[-1][0]
    most = max(2 * largest, job.size_above(largest) or 0, job.minimum)
    # While a size beyond those measured is on trial, the estimates that led to it are no reason to go further.
    if largest < job.size and job.status.before is not None and job.minimum <= job.status.before < job.size:
        most = max(min(most, job.size), job.minimum)
    message = f"its speed is measured up to {largest}, and it grows further once {most} is too"
    return Refusal.above(max(most, job.size), Reason("measuring", message))


def _reports_steps(job: Job) -> bool:
    """Its status lines measure it at whatever size it has, and show at once if it stops training."""
    return bool(job.status.log and job.status.log.steps)


def before_save(planned: JobState) -> Refusal | None:
    """A growth waits for the job's next save, unless going now gains clearly more by then than it loses."""
    job, now, (unsaved, next_in) = planned.job, planned.capacity.now, planned.saves
    if next_in is None or unsaved <= JUST_SAVED or not _growth_is_optional(job):
        return None
    if (left := job.time_left(now)) is not None and left < next_in:
        return None
    least = _least_faster(job.sizes, job.throughput, job.size, WAITING_MARGIN * unsaved / max(next_in, 1))
    if least == job.size_above(job.size):
        return None
    when = f"is due at {format_time(now + next_in)}" if next_in else "is overdue"
    message = f"it would lose {format_duration(round(unsaved))} of work, so it waits for its next save, which {when}"
    return _short_of(least, job, Reason("checkpoint", message))


def before_end(planned: JobState) -> Refusal | None:
    job = planned.job
    ends = job.ends_in(planned.capacity.now)
    if ends is None or not _growth_is_optional(job):
        return None
    left, cause = ends
    speed = expected_speed(job.throughput, job.size)
    least_size = partial(_least_size, job.sizes, job.throughput, job.size)
    least = least_size(lambda faster: left * (1 - speed / max(faster, 1e-300)) > _MARGIN * planned.resize_cost)
    if least == job.size_above(job.size):
        return None
    # Where no size is faster, its end is not the cause, and the policy has the say.
    if not least and left > _MARGIN * planned.resize_cost and not least_size(lambda faster: faster > speed):
        return None
    growth = f"a growth to less than {least}" if least else "a growth"
    message = f"it ends in {format_duration(left)}, by {cause}: too soon for {growth} to repay {_cost(planned)}"
    return _short_of(least, job, Reason("small-gain", message))


def in_time(planned: JobState) -> Refusal | None:
    """With no end in sight, a growth must still repay its restart within some hours."""
    job, capacity, cost = planned.job, planned.capacity, planned.resize_cost
    if planned.policy.charges_restarts and cost == believed_cost(cost, capacity.settings):
        return None
    if not cost or not _growth_is_optional(job) or planned.team_score < 0 or job.time_left(capacity.now) is not None:
        return None
    least = job.memo.call(_least_faster, job.sizes, job.throughput, job.size, cost / LONGEST_PAYBACK)
    if least == job.size_above(job.size):
        return None
    message = f"{_it_takes(least, job)} repay {_cost(planned)} in {format_duration(LONGEST_PAYBACK)}"
    return _short_of(least, job, Reason("small-gain", message))


def before_next_resize(planned: JobState) -> Refusal | None:
    """The time allowed halves with each growth that was soon taken back."""
    job, capacity, taken_back = planned.job, planned.capacity, planned.job.status.taken_back
    if job.last_resize is None or not job.restart_cost or not _growth_is_optional(job):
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
    cost = f"a restart of {format_duration(job.restart_cost)} in {format_duration(restarts * job.restart_cost)}"
    return _short_of(least, job, Reason("small-gain", f"{lately}, and {_it_takes(least, job)} repay {cost}"), until)


def _growth_is_optional(job: Job) -> bool:
    return job.minimum <= job.size < job.maximum


def _short_of(least: int | None, job: Job, reason: Reason, until: float = math.inf) -> Refusal:
    """Of the growths to less than `least`, or with None of all."""
    return Refusal(reason, range(job.size + 1, least or NO_LIMIT), until)


def _it_takes(least: int | None, job: Job) -> str:
    return f"it takes {least} workers to" if least else f"no size up to {job.maximum} would"


def _cost(planned: JobState) -> str:
    unsaved = round(planned.saves.unsaved)
    work = f" and {format_duration(unsaved)} of unsaved work" if unsaved else ""
    return f"a restart of {format_duration(planned.job.restart_cost)}{work}"


def _least_sizes(sizes: Sequence[int], curve: Curve, size: int, taken_back: int) -> list[int | None]:
    """The least size that repays a restart within each of `_PAYBACKS`."""
    return [_least_faster(sizes, curve, size, (1 << taken_back) / payback) for payback in _PAYBACKS]


def _least_faster(sizes: Sequence[int], curve: Curve, size: int, gain: float) -> int | None:
    """The least size that is faster than `size` by this share."""
    return _least_size(sizes, curve, size, partial(le, expected_speed(curve, size) * (1 + gain)))


def _least_size(sizes: Sequence[int], curve: Curve, size: int, enough: Callable[[float], bool]) -> int | None:
    """The least of `sizes` above `size` whose speed is enough. Between a curve's points, speed only rises or falls."""

    def suffices(larger: int) -> bool:
        return enough(expected_speed(curve, larger))

    start = bisect_right(sizes, size)
    for point, _ in (*curve, (sizes[-1], 0)):
        beyond = bisect_right(sizes, point)
        for end in (beyond - 1, beyond):
            if start <= end < len(sizes) and suffices(sizes[end]):
                return sizes[bisect_left(sizes, True, start, end, key=suffices)]
    return None
