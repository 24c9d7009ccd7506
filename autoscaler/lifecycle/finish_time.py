"""When a job is expected to finish, and how far its owner's word on that is believed."""

from autoscaler.model.job import OVERDUE, Job
from autoscaler.model.observed.record import LATEST
from autoscaler.speed.curve import expected_speed

_SHIFT, _LEAST_SHIFT = 0.2, 120
"""A finish time is written again once it has moved by this share of the time left, and by this many seconds."""


def is_new_finish(job: Job, finishes_at: float, now: float) -> bool:
    """Whether a measured finish time is worth a write. It never replaces the owner's."""
    if (left := job.time_left(now)) is None:
        return finishes_at > now
    moved = abs(finishes_at - now - left) > max(_SHIFT * left, _LEAST_SHIFT)
    return moved and finishes_at > now and job.finishes_at == job.record.finishes_at


def latest_finish(job: Job, now: float) -> float | None:
    """Twice the time that it says it has left. It is never postponed, and moves only by enough to be worth a write."""
    if (left := job.time_left(now)) is None:
        return job.record.due
    latest = min(int(now + 2 * left) + OVERDUE, LATEST)
    return latest if job.record.due is None or job.record.due - now > 2 * (latest - now) else job.record.due


def rescaled(job: Job, target: int, now: int, left: float) -> int | None:
    """The time at which so many seconds of work are done, once it has this size."""
    if not (job.size and target):
        return None
    slowdown = expected_speed(job.throughput, job.size) / max(expected_speed(job.throughput, target), 1e-300)
    return now + round(min(left * slowdown + job.restart_cost, 50 * 365 * 86400))
