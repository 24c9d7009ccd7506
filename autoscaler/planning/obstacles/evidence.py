"""What stops a growth because of how the job has run: its health, a growth that was undone, and its measured speed."""

from autoscaler.model.reasons import Reason
from autoscaler.model.times import format_time
from autoscaler.planning.evidence.head_start import head_start
from autoscaler.planning.evidence.health import ready_at
from autoscaler.planning.evidence.scaling import peak
from autoscaler.planning.job_state import JobState, StepCheck

FIRST_SPEED = Reason("measuring", "its speed at this size is measured before it grows")
_LONGEST_MEASURING = 1800
"""Seconds beyond `settle` that a job waits for its first speed. Its source may have gone, or be too noisy."""


def health(planned: JobState) -> Reason | None:
    return planned.verdicts.unhealthy


def regression(planned: JobState) -> StepCheck | None:
    """Any growth could bring a crash back. After a slower one, the sizes in between are left to the curve."""
    undone, job = planned.job.record.regressed, planned.job
    if not undone or planned.capacity.now >= undone.until or not planned.capacity.settings.probation:
        return None
    barred = max(undone.after if undone.slower else undone.before + 1, job.minimum + 1)
    harm = "slower" if undone.slower else "unhealthy"
    message = f"it was {harm} after growing from {undone.before} to {undone.after}"
    reason = Reason("regressed", f"backing off until {format_time(undone.until)}: {message}")
    return lambda size: [reason] if size >= barred else []


def first_speed(planned: JobState) -> Reason | StepCheck | None:
    """Without a speed from before a growth, there is nothing to judge it by."""
    job, capacity = planned.job, planned.capacity
    if not (speed := capacity.settings.speed) or job.observed_throughput or job.size < job.minimum:
        return None
    if job.record.measuring:
        until = job.record.measuring.since + speed.settle + _LONGEST_MEASURING
    elif job.last_resize is not None:
        return None
    elif (ready := ready_at(job)) is not None:
        until = ready + speed.settle + 2 * speed.interval  # It may yet turn out to report one.
    else:
        until = (job.created or 0) + _LONGEST_MEASURING
    capacity.replan_times.append(until)
    if capacity.now >= until:
        return None
    if planned.policy.uses_speed and (most := head_start(job, capacity.settings, capacity.now)):
        return lambda size: [FIRST_SPEED] if size > most else []
    return FIRST_SPEED


def measured_speed(planned: JobState) -> StepCheck | None:
    job = planned.job
    if not job.observed_throughput or not job.size:
        return None
    largest, best = job.observed_throughput[-1][0], peak(job.throughput, job.sizes)
    most = max(2 * largest, job.size_above(largest) or 0, job.minimum)
    # While a size beyond those measured is on trial, the estimates that led to it are no reason to go further.
    if largest < job.size and job.record.growth and job.record.growth.after == job.size:
        most = max(min(most, job.size), job.minimum)
    at_peak = Reason("peak", f"by its measured speeds, more than {max(best, job.size)} would be no faster")
    unmeasured = Reason("measuring", f"its speed is measured up to {largest}, and it grows further once {most} is too")
    return lambda size: [at_peak] if size > best else [unmeasured] if size > most else []
