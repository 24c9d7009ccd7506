"""The phases of one resize. `after_resize` begins them, and `advance` carries them on.

    A shrink in place:  Steady -> (Requested) -> Steady
    A growth in place:  Steady -> Binding -> (Requested) -> Probation -> Steady
    A restart:          Steady -> (Requested) -> Stopping -> Binding -> (Probation) -> Steady

A job that takes requests is asked to save first. A growth that fails in any phase is undone, and goes to BackingOff.
Both are pure, so `plan`, `explain`, `simulate` and every `watch` come to the same status. docs/architecture.md
says how to add a phase.
"""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from autoscaler.lifecycle import back_offs
from autoscaler.lifecycle.holds import granted, latest_finish, next_hold_at, rescaled
from autoscaler.lifecycle.probation import JUDGED_LATE, grown_from, health_changes_at, rollback, unhealthy
from autoscaler.lifecycle.saves import asked, is_joining, joins_on_request, saves
from autoscaler.model.job import OVERDUE, Job, Replica
from autoscaler.model.reasons import Reason, Refusal
from autoscaler.model.settings import Settings
from autoscaler.model.status import LATEST, MOST_TAKEN_BACK, JobStatus, Stored
from autoscaler.model.times import format_duration, parse_time
from autoscaler.model.timing import Timing

_SKEW = 60
"""Seconds by which our clock may be behind the API server's."""
_BINDING = Reason("workers-pending", "the workers that were last added have yet to bind")
STOPPED = Reason(
    "workers-pending",
    "it is stopped for a restart; `watch --apply` or `plan --apply` starts it once its pods have gone",
)
_JOINING = Reason("workers-pending", "its new workers join once it has saved")


class Moment(NamedTuple):
    """All that a status depends on beside its job."""

    now: float
    settings: Settings
    timing: Timing


def advance(job: Job, at: Moment) -> Job:
    """The job with the status that it should have now. The same object, if it has that already."""
    if job.status.since and job.created is not None and job.created > job.status.since + _SKEW:
        # A copy of an object has the annotations of the original.
        job = job.with_status(JobStatus(job.status.part, before=job.size, after=job.size, since=job.created))
    if job.status.after not in (None, job.size):
        job = job.with_status(resized_by_hand(job, at))
    if job.stopped and job.status.phase != "Stopping":  # Its status has been changed or lost.
        status = replace(job.status, phase="Stopping", before=job.size, after=job.size)
        job = job.with_status(replace(status, until=(job.last_resize or 0) + at.timing.leave_timeout))
    while (status := _next(job, at)).phase != job.status.phase:
        job = job.with_status(status)
    if status.request and status.phase != "Requested" and at.now >= status.request.until:
        status = replace(status, request=None)
    if status.ignored_until and not (at.now < status.ignored_until and job.lacks_pods):
        status = replace(status, ignored_until=0)
    if not job.skip and (status.hold or job.hold_until is not None):
        status = replace(status, hold=granted(job, at.settings.max_hold, at.now))
    if not job.skip and job.finishes_at not in (None, status.finishes_at):
        status = replace(status, latest_finish=latest_finish(job, at.now))
    return job.with_status(status)


def refusals(job: Job, at: Moment) -> Iterator[Refusal]:
    """What an advanced status forbids."""
    status = job.status
    if status.phase == "Stopping":
        yield Refusal.above(job.size, STOPPED)
    if status.phase == "Binding":
        yield Refusal.above(job.size, _BINDING)
        if at.now >= (status.until or 0):
            yield _take_back(job, at)
    if is_joining(job):
        yield Refusal.above(job.size, _JOINING)
        if at.now >= (status.until or 0):
            yield Refusal.above(status.before or job.size, Reason("taken-back", unanswered(job)))
    if status.log and status.log.fault and not job.allow_unsafe:
        yield Refusal(Reason("unsafe", f"{status.log.fault}. Once that is mended, run `autoscale resume {job.key}`"))
    if undone := rollback(job, at.settings.probation, at.now):
        yield Refusal.above(undone.size, undone.reason)
    yield from back_offs.refusals(job, at.now)
    if status.by_hand is not None:
        who = f"{job.size_writer} set its size" if job.size_writer else "its size was set by hand, or restored"
        yield Refusal.above(
            job.size, Reason("set-by-hand", f"{who}, so it does not grow until `autoscale resume {job.key}`")
        )


def changes_at(job: Job, at: Moment) -> Iterator[float]:
    """When `advance` or `refusals` may give another answer, although the cluster has not changed. Some are past."""
    status = job.status
    if status.until is not None:
        yield status.until
    if status.request:
        yield status.request.until
    if job.pods_stuck_at is not None:
        yield job.pods_stuck_at
    if job.last_checkpoint is None and (next_in := saves(job, at.now).next_in):
        yield round(at.now + next_in, 3)
    if job.faulty_pods:
        yield from health_changes_at(job, at.settings.probation)
    if job.finishes_at is not None:
        yield job.finishes_at + OVERDUE + 1
    if status.hold and job.hold_until is not None:
        yield from (next_hold_at(status.hold), job.hold_until)


def after_resize(job: Job, target: int, cause: Reason, at: Moment) -> Stored:
    """What to store with the new size."""
    old, now, probation = job.status, int(at.now), at.settings.probation
    status = replace(old, phase="Steady", before=job.size, after=target, cause=cause.code, since=now, until=None)
    answered = old.request if old.request and old.request.ready and old.request.size == target else None
    known = job.last_checkpoint is not None and not answered
    status = replace(status, request=answered, stall=None, lost=round(saves(job, at.now).unsaved) if known else None)
    status = replace(
        status, unbound=0, taken_back=_taken_back(job, target, now), log=old.log and replace(old.log, stalled=False)
    )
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
            elif on_probation and target > before and not job.restarts:  # What is left of it stays on probation.
                status = replace(status, phase="Probation", before=before, since=old.since, until=old.since + probation)
        status = _at_rest(status, at) if status.phase == "Steady" else status
    if job.restarts:
        status = replace(status, phase="Stopping", until=now + at.timing.leave_timeout, unbound=0)

    left, latest = job.time_left(now), old.latest_finish
    finishes_at = None if left is None else rescaled(job, target, now, left)
    if latest is not None and latest > now:
        latest = rescaled(job, target, now, latest - now)
    ours = old.finishes_at is not None and old.finishes_at == job.finishes_at
    return Stored(
        replace(status, latest_finish=latest, finishes_at=finishes_at if ours else None),
        job.observed_throughput,
        finishes_at,
        job.last_checkpoint,
    )


def after_start(job: Job, size: int, cause: Reason, at: Moment) -> Stored:
    """What to store as a job that we have stopped is started. All its pods are new."""
    stored = job.stored if size == job.size else after_resize(job, size, cause, at)
    status = replace(stored.status, phase="Binding", until=at.now + at.timing.bind_timeout, unbound=size)
    return stored._replace(status=replace(status, before=job.status.before, since=int(at.now), request=None))


def unanswered(job: Job) -> str:
    return f"it did not answer a request to save within {format_duration(job.save_timeout)}"


def resized_by_hand(job: Job, at: Moment) -> JobStatus:
    """The status of a job whose present size somebody else has set."""
    old, now = job.status, int(at.now)
    status = replace(old, before=job.size, after=job.size, cause="set-by-hand", since=now, by_hand=now)
    status = replace(status, request=None, stall=None, lost=None)
    again = old.by_hand is not None and old.cause != "set-by-hand" and now < old.since + at.timing.longest_back_off
    return _at_rest(back_offs.reverted(status, job, at.timing, now) if again else status, at)


def _next(job: Job, at: Moment) -> JobStatus:
    """The status that follows from the one that it has, which is in the same phase until that ends."""
    match job.status.phase:
        case "Requested":
            return _requested(job, at)
        case "Stopping":
            return job.status if job.stopped else _at_rest(job.status, at)
        case "Binding":
            return _binding(job, at)
        case "Probation":
            return _probation(job, at)
        case "Steady" | "BackingOff":
            return _at_rest(job.status, at)


def _binding(job: Job, at: Moment) -> JobStatus:
    """Each replica that binds renews the deadline: an ordered StatefulSet is slow, but not stuck."""
    status = job.status
    until = status.since + at.timing.bind_timeout if status.until is None else status.until
    unbound = len(_unbound(job, until))
    if not unbound or at.now >= until + JUDGED_LATE or (at.now >= until and not job.skip and job.size <= job.minimum):
        started = job.with_status(replace(status, unbound=0))
        asks = joins_on_request(job) and not unbound and not job.skip and at.now < until + JUDGED_LATE
        return asked(started, job.size, at.now) if asks else _after_workers_start(started.status)
    if all(replica.bound for replica in job.replicas):  # They are pulling their image.
        until = max(until, status.since + at.timing.leave_timeout)
    if unbound < status.unbound:
        return replace(status, unbound=unbound, until=max(until, at.now + at.timing.bind_timeout))
    return replace(status, until=until)


def _requested(job: Job, at: Moment) -> JobStatus:
    """An overdue shrink goes ahead, and an overdue growth is dropped, or stays here until it has been taken back."""
    status, request = job.status, job.status.request
    if request is None:
        return _after_workers_start(status)
    if job.restarts and request.size > job.size and at.now >= request.until:
        status = replace(status, phase="Steady", request=None)
        return _at_rest(back_offs.taken_back(status, request.size, job.size, unanswered(job), at.timing, at.now), at)
    ended = at.now >= request.until + (0 if job.skip else _SKEW)
    if is_joining(job) and (request.ready or ended):
        return _after_workers_start(status)
    if ended:
        return replace(status, phase="Steady" if request.then == "Requested" else request.then, until=None)
    return status


def _after_workers_start(status: JobStatus) -> JobStatus:
    """What follows once new workers have bound, and have joined if they wait for a save."""
    return replace(status, phase="Probation")


def _probation(job: Job, at: Moment) -> JobStatus:
    """A growth that did harm stays here until it has been rolled back."""
    status, probation = job.status, at.settings.probation
    end = min(status.since + probation, LATEST)
    if grown_from(job, probation, at.now) is not None and (at.now < end or rollback(job, probation, at.now)):
        return replace(status, until=end)
    return _at_rest(status, at)


def _at_rest(status: JobStatus, at: Moment) -> JobStatus:
    if status.phase == "Steady" and not status.back_offs:
        return status
    until = max((back_off.until for back_off in status.back_offs if at.now < back_off.until), default=None)
    return replace(status, phase="Steady" if until is None else "BackingOff", until=until, unbound=0)


def _unbound(job: Job, until: float) -> dict[int, Replica]:
    """The added replicas that have yet to start, by their place in the order of removal. Replacements are not ours."""
    # The last to come are the first to go.
    added = job.replicas if job.restarts else job.replicas[: max(job.size - (job.status.before or 0), 0)]
    must_run = joins_on_request(job)
    return {
        number: replica
        for number, replica in enumerate(added, 1)
        if not (replica.bound and (not must_run or all(pod.phase == "Running" for pod in replica.pods)))
        and all(not pod.created or parse_time(pod.created) <= until + _SKEW for pod in replica.pods)
    }


def _take_back(job: Job, at: Moment) -> Refusal:
    unbound = _unbound(job, job.status.until or 0)
    why = "its controller did not create the pods (see the job's Events)"
    pods = (pod for replica in unbound.values() for pod in replica.pods if not pod.node)
    if pod := max(pods, key=lambda pod: pod.unschedulable, default=None):
        why = f"the scheduler {'refused' if pod.unschedulable else 'did not take'} pod {pod.name}"
    message = f"no added worker bound for {format_duration(at.timing.bind_timeout)}: {why}"
    if all(replica.bound for replica in unbound.values()):
        message = f"its added workers did not start within {format_duration(at.timing.leave_timeout)}"
    return Refusal.above(job.size - (len if job.restarts else max)(unbound), Reason("taken-back", message))


def _taken_back(job: Job, target: int, now: float) -> int:
    if now >= job.settled_at:
        return 0
    status = job.status
    just_grown = (status.before or 0) < (status.after or 0) and abs(status.since - (job.last_resize or 0)) <= 1
    return min(status.taken_back + (just_grown and target < job.size), MOST_TAKEN_BACK)
