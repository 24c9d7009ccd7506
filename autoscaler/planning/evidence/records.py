"""What a resize changes in what is remembered of a job."""

from msgspec.structs import replace

from autoscaler.model.job import OVERDUE, Job
from autoscaler.model.observed.record import MOST_TAKEN_BACK, Probation, Record, Regression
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


def due(job: Job, now: float) -> float | None:
    """Twice the time that it says it has left. This only comes nearer, and only by enough to be worth a write."""
    if (left := job.time_left(now)) is None:
        return job.record.due
    latest = min(int(now + 2 * left) + OVERDUE, 2**33 - 1)
    return latest if job.record.due is None or job.record.due - now > 2 * (latest - now) else job.record.due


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

    left, latest = job.time_left(now), job.record.due
    finishes_at = None if left is None else _rescaled(job, target, now, left)
    if latest is not None and latest > now:
        latest = _rescaled(job, target, now, latest - now)
    ours = job.record.finishes_at is not None and job.record.finishes_at == job.finishes_at
    record = replace(
        job.record, growth=growth, regressed=regressed, finishes_at=finishes_at if ours else None, by_hand=None
    )
    return replace(record, due=latest, taken_back=_taken_back(job, target, now)), finishes_at


def _rescaled(job: Job, target: int, now: int, left: float) -> int | None:
    """The time at which so many seconds of work are done, once it has this size."""
    if not (job.size and target):
        return None
    slowdown = expected_speed(job.throughput, job.size) / max(expected_speed(job.throughput, target), 1e-300)
    return now + round(min(left * slowdown + job.restart_cost, 50 * 365 * 86400))


def _taken_back(job: Job, target: int, now: float) -> int:
    if now >= job.settled_at:
        return 0
    growth = job.record.growth
    just_grown = growth is not None and abs(growth.at - (job.last_resize or 0)) <= 1
    return min(job.record.taken_back + (just_grown and target < job.size), MOST_TAKEN_BACK)
