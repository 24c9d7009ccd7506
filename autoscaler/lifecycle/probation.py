"""Whether a job's last growth did it harm, by its health, its steps and its measured speed."""

from collections.abc import Iterator
from typing import NamedTuple

from autoscaler.lifecycle.health import PATIENCE, present, symptoms
from autoscaler.model.job import Job
from autoscaler.model.reasons import Reason
from autoscaler.model.times import format_duration
from autoscaler.speed.curve import change, is_slower

JUDGED_LATE = 3600
"""Seconds past its deadline for which a phase can still be judged, as by a `watch` that was down at its end."""


class Rollback(NamedTuple):
    """A growth that did harm, and the size to go back to."""

    size: int
    reason: Reason
    slower: bool


def grown_from(job: Job, probation: float, now: float) -> int | None:
    """Its size before the growth that led to its present one, while that growth can still be judged."""
    before, status = job.status.before, job.status
    if not probation or before is None or not job.sizes or not job.minimum <= before < job.size == status.after:
        return None
    return before if now < status.since + probation + JUDGED_LATE else None


def rollback(job: Job, probation: float, now: float) -> Rollback | None:
    if (before := grown_from(job, probation, now)) is None:
        return None
    size, end = job.size_at_most(before) or job.minimum, job.status.since + probation
    grown = f"growing from {before} to {job.size}"
    for symptom in present(symptoms(job, _patience(probation)), now) if now >= end else ():
        if (symptom.onset or end) <= end:
            message = f"it is unhealthy {format_duration(probation)} after {grown}: {symptom.message}"
            return Rollback(size, Reason("regressed", message), slower=False)
    if now >= end and job.status.log and job.status.log.stalled:
        message = f"its steps have not advanced in the {format_duration(probation)} after {grown}"
        return Rollback(size, Reason("regressed", message), slower=False)
    if is_slower(job.observed_throughput, before, job.size):
        loss = -(change(job.observed_throughput, before, job.size) or 0)
        return Rollback(size, Reason("regressed", f"it is {loss:.0%} slower after {grown}"), slower=True)
    return None


def unhealthy(job: Job, now: float) -> Reason | None:
    return next((Reason("unhealthy", symptom.message) for symptom in present(symptoms(job), now)), None)


def health_changes_at(job: Job, probation: float) -> Iterator[float]:
    """When `unhealthy` or `rollback` may give another answer, although the pods have not changed."""
    for symptom in (*symptoms(job), *symptoms(job, _patience(probation))):
        yield from (symptom.start, symptom.end)


def _patience(probation: float) -> float:
    """A short probation must not end before anything can count against the growth."""
    return min(PATIENCE, probation / 2)
