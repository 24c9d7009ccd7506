"""How far an owner's word is believed: what is granted of `autoscale/hold-until`, and when the job will finish."""

from autoscaler.model.job import OVERDUE, Job
from autoscaler.model.status import LATEST, Hold
from autoscaler.speed.curve import expected_speed

_SHIFT, _LEAST_SHIFT = 0.2, 120
"""A finish time is written again once it has moved by this share of the time left, and by this many seconds."""


def granted(job: Job, max_hold: float, now: float) -> Hold | None:
    """The job's present or last hold, as its status should have it. It is held while `now` is before `until`.

    After a hold of ten minutes, another within ten minutes counts towards the same `max_hold`.
    """
    last, second = job.status.hold, int(now)
    asked = None if job.hold_until is None or job.hold_until <= now else min(job.hold_until, LATEST)
    if last:
        since = min(last.since, second)
        last = Hold(since, max(min(last.until, since + max_hold), since), last.asked)
    if asked is None or not max_hold:
        return Hold(last.since, second) if last and last.until > now else last
    if last and last.asked == asked:
        return last
    since = last.since if last and now < next_hold_at(last) else second
    if last and now >= since + max_hold:
        return last
    return Hold(since, min(asked, since + max_hold, LATEST), asked)


def next_hold_at(hold: Hold) -> float:
    """From when a new hold has the whole of `max_hold` again."""
    return hold.until + (hold.until - hold.since)


def is_new_finish(job: Job, finishes_at: float, now: float) -> bool:
    """Whether a measured finish time is worth a write. It never replaces the owner's."""
    if (left := job.time_left(now)) is None:
        return finishes_at > now
    moved = abs(finishes_at - now - left) > max(_SHIFT * left, _LEAST_SHIFT)
    return moved and finishes_at > now and job.finishes_at == job.status.finishes_at


def latest_finish(job: Job, now: float) -> float | None:
    """Twice the time that it says it has left. It is never postponed, and moves only by enough to be worth a write."""
    known = job.status.latest_finish
    if (left := job.time_left(now)) is None:
        return known
    latest = min(int(now + 2 * left) + OVERDUE, LATEST)
    return latest if known is None or known - now > 2 * (latest - now) else known


def rescaled(job: Job, target: int, now: int, left: float) -> int | None:
    """The time at which so many seconds of work are done, once it has this size."""
    if not (job.size and target):
        return None
    slowdown = expected_speed(job.throughput, job.size) / max(expected_speed(job.throughput, target), 1e-300)
    return now + round(min(left * slowdown + job.restart_cost, 50 * 365 * 86400))
