"""What one plan concludes of a job: whether it is unhealthy, and whether its last growth or its size did it harm."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from autoscaler.model.job import OVERDUE, Job
from autoscaler.model.observed.record import Probation
from autoscaler.model.reasons import Reason
from autoscaler.model.settings import Settings
from autoscaler.model.times import format_duration
from autoscaler.planning.evidence.health import PATIENCE, present, symptoms
from autoscaler.planning.evidence.scaling import change, is_slower, peak, planning_curve
from autoscaler.planning.policies.curve import expected_speed

_LATEST_VERDICT = 3600
"""Seconds after a probation for which it can still be judged, as by a `watch` that was down at its end."""


class Rollback(NamedTuple):
    """A growth that did harm, and the size to go back to."""

    size: int
    reason: Reason
    slower: bool


class Verdicts(NamedTuple):
    """The conclusions, and when they may change although the cluster has not."""

    unhealthy: Reason | None = None
    rollback: Rollback | None = None
    replan_times: tuple[float, ...] = ()


_NONE = Verdicts()


def as_measured(job: Job, now: float) -> Job:
    """The job with its measured speeds in its curve, and without a finish time that is long overdue."""
    if job.finishes_at is not None and job.time_left(now) is None:
        job = replace(job, finishes_at=None)
    if job.observed_throughput and job.sizes and job.size:
        job = replace(job, throughput=planning_curve(job.observed_throughput, job.throughput, job.sizes, job.size))
    return job


def last_growth(job: Job, settings: Settings, now: float) -> Probation | None:
    """The growth that led to its present size, while that can still be judged."""
    growth = job.record.growth
    if not growth or not settings.probation or growth.after != job.size or growth.before >= job.size:
        return None
    # A copy of an object has the annotations of the original.
    own = job.created is None or job.created <= growth.at + 60
    return growth if own and now < growth.at + settings.probation + _LATEST_VERDICT else None


def judge(job: Job, settings: Settings, now: float) -> Verdicts:
    if job.skip or not (job.troubled or job.observed_throughput or job.record.regressed or job.finishes_at):
        return _NONE
    found = symptoms(job)
    times = [time for symptom in found for time in (symptom.start, symptom.end)]
    times += [job.record.regressed.until] if job.record.regressed else []
    times += [job.finishes_at + OVERDUE + 1] if job.finishes_at else []
    unhealthy = next((Reason("unhealthy", symptom.message) for symptom in present(found, now)), None)
    growth = last_growth(job, settings, now)
    rollback = next(_rollbacks(job, growth, settings.probation, now, times), None) if growth else None
    return Verdicts(unhealthy, rollback, tuple(times))


def past_peak(job: Job) -> tuple[int, Reason] | None:
    """A smaller size, if it was measured to be slower at its present one than it is expected to be there."""
    if not job.observed_throughput or job.size <= job.minimum:
        return None
    best = peak(job.throughput, job.sizes)
    if best >= job.size or expected_speed(job.throughput, best) <= expected_speed(job.throughput, job.size):
        return None
    verb = "was measured to be" if best in dict(job.observed_throughput) else "may be"
    return best, Reason("peak", f"it {verb} faster with {best} than with {job.size}")


def _rollbacks(job: Job, growth: Probation, probation: float, now: float, times: list[float]) -> Iterator[Rollback]:
    size, end = job.size_at_most(growth.before) or job.minimum, growth.at + probation
    if size >= job.size:
        return
    grown = f"growing from {growth.before} to {growth.after}"
    # A short probation must not end before anything can count against the growth.
    found = symptoms(job, min(PATIENCE, probation / 2))
    times += [end, *(symptom.start for symptom in found)] if found else []
    for symptom in present(found, now) if now >= end else ():
        if (symptom.onset or end) <= end:
            message = f"it is unhealthy {format_duration(probation)} after {grown}: {symptom.message}"
            yield Rollback(size, Reason("regressed", message), slower=False)
    if is_slower(job.observed_throughput, growth.before, growth.after):
        loss = -(change(job.observed_throughput, growth.before, growth.after) or 0)
        yield Rollback(size, Reason("regressed", f"it is {loss:.0%} slower after {grown}"), slower=True)
