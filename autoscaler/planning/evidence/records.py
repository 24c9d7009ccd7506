"""What a resize changes in what is remembered of a job."""

from msgspec.structs import replace

from autoscaler.model.job import Job
from autoscaler.model.observed.record import Probation, Record, Regression
from autoscaler.planning.evidence.verdicts import last_growth
from autoscaler.planning.job_state import JobState
from autoscaler.planning.policies.curve import expected_speed

_PROBATIONS = 3
"""The first back-off lasts at least this many, so that a job spends most of its time at a size that works."""
_LONGEST_BACK_OFF = 86400
_FORGOTTEN = 7 * 86400
_SHIFT, _LEAST_SHIFT = 0.2, 120
"""A finish time is written again once it has moved by this share of the time left, and by this many seconds."""


def is_new_finish(job: Job, finishes_at: float, now: float) -> bool:
    """Whether a measured finish time is worth a write. It never replaces the owner's."""
    if (left := job.time_left(now)) is None:
        return finishes_at > now
    moved = abs(finishes_at - now - left) > max(_SHIFT * left, _LEAST_SHIFT)
    return moved and finishes_at > now and job.finishes_at == job.record.finishes_at


def after_resize(planned: JobState, target: int, back_off: float) -> tuple[Record, float | None]:
    """The job's record and its finish time, once it has this size."""
    job, settings, now = planned.job, planned.capacity.settings, int(planned.capacity.now)
    growth, rollback, regressed = last_growth(job, settings, now), planned.verdicts.rollback, job.record.regressed
    on_probation = growth is not None and now < growth.at + settings.probation
    if regressed and now > regressed.until + _FORGOTTEN:
        regressed = None
    if target > job.size:
        growth = Probation(job.size, target, now) if settings.probation and job.size >= job.minimum else None
    # An unhealthy job may lose its new workers to others before its probation ends. It must not just grow back.
    elif growth and (rollback or (on_probation and planned.verdicts.unhealthy and target <= growth.before)):
        times = min(regressed.times + 1, 1000) if regressed else 1
        first = max(back_off, _PROBATIONS * settings.probation)
        until = now + round(min(first * 2 ** min(times - 1, 20), max(first, _LONGEST_BACK_OFF)))
        regressed = Regression(
            growth.before, growth.after, min(until, 2**33 - 1), times, bool(rollback and rollback.slower)
        )
        growth = None
    else:
        growth = replace(growth, after=target) if growth and on_probation and target > growth.before else None

    finishes_at = None
    if (left := job.time_left(now)) is not None and job.size and target:
        slowdown = expected_speed(job.throughput, job.size) / max(expected_speed(job.throughput, target), 1e-300)
        finishes_at = now + round(min(left * slowdown + job.restart_cost, 50 * 365 * 86400))
    ours = job.record.finishes_at is not None and job.record.finishes_at == job.finishes_at
    record = replace(
        job.record, growth=growth, regressed=regressed, finishes_at=finishes_at if ours else None, by_hand=None
    )
    return record, finishes_at
