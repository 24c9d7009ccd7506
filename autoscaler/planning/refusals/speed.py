"""What a job's measured speed, or the lack of one, says against a growth."""

from autoscaler.lifecycle.health import ready_at
from autoscaler.model.job import Job
from autoscaler.model.reasons import Reason, Refusal
from autoscaler.model.settings import SpeedSettings
from autoscaler.planning.job_state import JobState
from autoscaler.speed import curve
from autoscaler.speed.curve import expected_speed

_FIRST_SPEED = Reason("measuring", "its speed at this size is measured before it grows")
_DEFAULT = SpeedSettings()
_LONGEST_MEASURING = 1800
"""Seconds beyond `settle` that a job waits for its first speed. Its source may have gone, or be too noisy."""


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
    if not job.throughput or not job.size:
        return None
    best = max(curve.peak(job.throughput, job.sizes), job.size)
    if job.observed_throughput:
        return Refusal.above(best, Reason("peak", f"by its measured speeds, more than {best} would be no faster"))
    if planned.policy.uses_speed or expected_speed(job.throughput, job.maximum) >= expected_speed(job.throughput, best):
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
