"""How much of what `autoscale/hold-until` asks for is granted."""

from autoscaler.model.job import Job
from autoscaler.model.observed.record import LATEST, Hold


def granted(job: Job, max_hold: float, now: float) -> Hold | None:
    """The job's present or last hold, as its record should have it. It is held while `now` is before `until`.

    After a hold of ten minutes, another within ten minutes counts towards the same `max_hold`.
    """
    last, second = job.record.hold, int(now)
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
