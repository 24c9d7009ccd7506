"""The phases of one resize. `after_resize` begins them, and `advance` carries them on.

    Steady -> Binding -> Probation -> Steady
                 |           |
                 +-----------+-> BackingOff -> Steady

Both are pure, so `plan`, `explain`, `simulate` and every `watch` come to the same status. To add a phase, name it in
`Phase`, give it a function in `_NEXT` that says when it ends, and have `refusals` say what it forbids meanwhile.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from autoscaler.lifecycle import back_offs
from autoscaler.lifecycle.finish_time import latest_finish, rescaled
from autoscaler.lifecycle.hold import granted, next_hold_at
from autoscaler.lifecycle.probation import JUDGED_LATE, grown_from, health_changes_at, rollback, unhealthy
from autoscaler.model.job import OVERDUE, Job, Replica
from autoscaler.model.observed.record import LATEST, MOST_TAKEN_BACK, Phase, Record, Stored
from autoscaler.model.reasons import Reason, Refusal
from autoscaler.model.settings import Settings
from autoscaler.model.times import format_duration, parse_time
from autoscaler.model.timing import Timing

_SKEW = 60
"""Seconds by which our clock may be behind the API server's."""
_BINDING = Reason("workers-pending", "the workers that were last added have yet to bind")


class Moment(NamedTuple):
    """All that a status depends on beside its job."""

    now: float
    settings: Settings
    timing: Timing


def advance(job: Job, at: Moment) -> Job:
    """The job with the status that it should have now. The same object, if it has that already."""
    if job.record.since and job.created is not None and job.created > job.record.since + _SKEW:
        # A copy of an object has the annotations of the original.
        job = job.with_record(Record(job.record.part, before=job.size, after=job.size, since=job.created))
    if job.record.after not in (None, job.size):
        job = job.with_record(resized_by_hand(job, at))
    while (status := _NEXT[job.record.phase](job, at)).phase != job.record.phase:
        job = job.with_record(status)
    if not job.skip and (status.hold or job.hold_until is not None):
        status = replace(status, hold=granted(job, at.settings.max_hold, at.now))
    if not job.skip and job.finishes_at not in (None, status.finishes_at):
        status = replace(status, due=latest_finish(job, at.now))
    return job.with_record(status)


def refusals(job: Job, at: Moment) -> Iterator[Refusal]:
    """What an advanced status forbids."""
    status = job.record
    if status.phase == "Binding":
        yield Refusal.above(job.size, _BINDING)
        if at.now >= (status.until or 0):
            yield _take_back(job, at)
    if undone := rollback(job, at.settings.probation, at.now):
        yield Refusal.above(undone.size, undone.reason)
    yield from back_offs.refusals(job, at.now)
    if status.by_hand is not None:
        who = f"{job.size_writer or 'somebody else'} set its size, so it does not grow"
        yield Refusal.above(job.size, Reason("set-by-hand", f"{who} until `autoscale resume {job.key}`"))


def changes_at(job: Job, at: Moment) -> Iterator[float]:
    """When `advance` or `refusals` may give another answer, although the cluster has not changed. Some are past."""
    status = job.record
    if status.until is not None:
        yield status.until
    if job.troubled:
        yield from health_changes_at(job, at.settings.probation)
    if job.finishes_at is not None:
        yield job.finishes_at + OVERDUE + 1
    if status.hold and job.hold_until is not None:
        yield from (next_hold_at(status.hold), job.hold_until)


def after_resize(job: Job, target: int, cause: Reason, at: Moment) -> Stored:
    """What to store with the new size."""
    old, now, probation = job.record, int(at.now), at.settings.probation
    status = replace(old, phase="Steady", before=job.size, after=target, cause=cause.code, since=now, until=None)
    status = replace(status, unbound=0, taken_back=_taken_back(job, target, now))
    if target > job.size:
        status = replace(status, phase="Binding", until=at.now + at.timing.bind_timeout, unbound=target - job.size)
    else:
        status = replace(status, shrinks=old.shrinks + 1)
        stuck = old.phase == "Binding" and (cause.code == "withdrawn" or at.now >= (old.until or 0))
        if stuck or cause.code == "taken-back":
            status = back_offs.taken_back(status, job.size, target, cause.message, at.timing, now)
        if (before := grown_from(job, probation, now)) is not None:
            undone, on_probation = rollback(job, probation, at.now), now < old.since + probation
            # An unhealthy job may lose its new workers to others before its probation ends. It must not just grow back.
            if undone or (on_probation and target <= before and unhealthy(job, at.now)):
                slower = bool(undone and undone.slower)
                status = back_offs.regressed(status, before, job.size, slower, probation, at.timing, now)
            elif on_probation and target > before:  # What is left of the growth stays on probation.
                status = replace(status, phase="Probation", before=before, since=old.since, until=old.since + probation)
        status = _at_rest(status, at) if status.phase == "Steady" else status

    left, latest = job.time_left(now), old.due
    finishes_at = None if left is None else rescaled(job, target, now, left)
    if latest is not None and latest > now:
        latest = rescaled(job, target, now, latest - now)
    ours = old.finishes_at is not None and old.finishes_at == job.finishes_at
    return Stored(
        replace(status, due=latest, finishes_at=finishes_at if ours else None), job.observed_throughput, finishes_at
    )


def resized_by_hand(job: Job, at: Moment) -> Record:
    """The status of a job whose present size somebody else has set."""
    old, now = job.record, int(at.now)
    status = replace(old, before=job.size, after=job.size, cause="set-by-hand", since=now, by_hand=now)
    again = old.by_hand is not None and old.cause != "set-by-hand" and now < old.since + at.timing.longest_back_off
    return _at_rest(back_offs.reverted(status, job, at.timing, now) if again else status, at)


def _binding(job: Job, at: Moment) -> Record:
    """Each replica that binds renews the deadline: an ordered StatefulSet is slow, but not stuck."""
    status = job.record
    until = status.since + at.timing.bind_timeout if status.until is None else status.until
    unbound = len(_unbound(job, until))
    if not unbound or at.now >= until + JUDGED_LATE or (at.now >= until and not job.skip and job.size <= job.minimum):
        return replace(status, phase="Probation", unbound=0)
    if unbound < status.unbound:
        return replace(status, unbound=unbound, until=at.now + at.timing.bind_timeout)
    return replace(status, until=until)


def _probation(job: Job, at: Moment) -> Record:
    """A growth that did harm stays here until it has been rolled back."""
    status, probation = job.record, at.settings.probation
    end = min(status.since + probation, LATEST)
    if grown_from(job, probation, at.now) is not None and (at.now < end or rollback(job, probation, at.now)):
        return replace(status, until=end)
    return _at_rest(status, at)


def _at_rest(status: Record, at: Moment) -> Record:
    if status.phase == "Steady" and not status.back_offs:
        return status
    until = max((back_off.until for back_off in status.back_offs if at.now < back_off.until), default=None)
    return replace(status, phase="Steady" if until is None else "BackingOff", until=until, unbound=0)


_NEXT: dict[Phase, Callable[[Job, Moment], Record]] = {
    "Steady": lambda job, at: _at_rest(job.record, at),
    "Binding": _binding,
    "Probation": _probation,
    "BackingOff": lambda job, at: _at_rest(job.record, at),
}
"""For each phase, the status that follows from one in that phase."""


def _unbound(job: Job, until: float) -> dict[int, Replica]:
    """The added replicas that lack a node, by how many must go for each to go. A later replacement is not ours."""
    added = job.replicas[: max(job.size - (job.record.before or 0), 0)]  # The last to come are the first to go.
    return {
        number: replica
        for number, replica in enumerate(added, 1)
        if not replica.bound
        and all(not pod.created or parse_time(pod.created) <= until + _SKEW for pod in replica.pods)
    }


def _take_back(job: Job, at: Moment) -> Refusal:
    unbound = _unbound(job, job.record.until or 0)
    trouble = "its controller did not create the pods (see the job's Events)"
    pods = (pod for replica in unbound.values() for pod in replica.pods if not pod.node)
    if pod := max(pods, key=lambda pod: pod.unschedulable, default=None):
        trouble = f"the scheduler {'refused' if pod.unschedulable else 'did not take'} pod {pod.name}"
    message = f"no added worker bound for {format_duration(at.timing.bind_timeout)}: {trouble}"
    return Refusal.above(job.size - max(unbound), Reason("taken-back", message))


def _taken_back(job: Job, target: int, now: float) -> int:
    if now >= job.settled_at:
        return 0
    status = job.record
    just_grown = (status.before or 0) < (status.after or 0) and abs(status.since - (job.last_resize or 0)) <= 1
    return min(status.taken_back + (just_grown and target < job.size), MOST_TAKEN_BACK)
