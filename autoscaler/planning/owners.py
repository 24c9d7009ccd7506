"""An owner's words bind only the owner's job. Where they would hold others up, the config bounds them.

Whoever can edit a job can write its annotations, those that hold our status included.
"""

import math
from dataclasses import replace

from msgspec import structs

from autoscaler.lifecycle.phases import Moment
from autoscaler.model.job import Job
from autoscaler.model.kube.pod import STUCK_AFTER, Pod
from autoscaler.model.settings import Settings
from autoscaler.model.status import BackOff
from autoscaler.model.times import format_time
from autoscaler.workloads.options import LAST_RESIZE, RECORD

_SKEW = 300
"""Seconds by which the clock that wrote a time may be ahead of ours."""
_SETTLING = 60  # In restart costs.


def believed(job: Job, at: Moment) -> Job:
    """The job without the times that we cannot have written: a start in the future, or too far a deadline."""
    status, latest = job.status, at.now + _SKEW
    if (job.last_resize or 0) > latest:
        warning = f"{LAST_RESIZE} is ignored: {format_time(job.last_resize or 0)} is in the future"
        job = replace(job, last_resize=None, warnings=(*job.warnings, warning))
    if not (status.since or status.until or status.by_hand or status.hold or status.request or status.back_offs):
        return job
    timing, settings = at.timing, at.settings
    furthest = latest + max(timing.longest_back_off, timing.leave_timeout, settings.max_hold, settings.save_timeout)
    if status.since > latest:
        status = structs.replace(status, since=0)
    if (status.by_hand or 0) > latest:
        status = structs.replace(status, by_hand=None)
    if status.hold and status.hold.since > latest:
        status = structs.replace(status, hold=None)
    if status.request and status.request.until > furthest:
        status = structs.replace(status, request=structs.replace(status.request, until=0))
    # These two deadlines follow from the other fields.
    if (status.until or 0) > furthest and status.phase not in ("Probation", "BackingOff"):
        status = structs.replace(status, until=int(at.now))
    barring = filter(refuses_shrinks, status.back_offs)
    if forged := [b for b in barring if b.until > furthest or b.cause not in ("reverted", "write-failed")]:
        status = structs.replace(status, back_offs=tuple(b for b in status.back_offs if b not in forged))
    if status is job.status:
        return job
    warning = f"{RECORD} has times in the future, or waits that we never set, and those are ignored"
    return replace(job, status=status, warnings=(*job.warnings, warning))


def refuses_shrinks(back_off: BackOff) -> bool:
    return back_off.refuses[0] == 0


def protected_until(job: Job, settings: Settings, *, for_guarantee: bool) -> float:
    """Until when its cooldown keeps it from a rebalance. A guarantee waits only for the cooldown in the config."""
    resized, most = job.last_resize or 0, _configured_cooldown(job, settings)
    if not for_guarantee:
        resized, most = max(resized, job.status.by_hand or 0), max(most, settings.max_hold)
    return min(job.cooldown_ends, resized + most)


def takes_for_minimum_from(job: Job, settings: Settings) -> float:
    """A minimum that keeps rising restarts others no more often than the cooldown in the config."""
    return -math.inf if job.last_resize is None else job.last_resize + _configured_cooldown(job, settings)


def settled_at(job: Job, settings: Settings) -> float:
    """`Job.settled_at`, as far as it spares the job a move that others gain by."""
    return min(job.settled_at, (job.last_resize or 0) + settings.max_hold + _SETTLING * settings.restart_cost)


def believed_cost(seconds: float, settings: Settings) -> float:
    """An owner's figures keep its job from giving way no more than a hold could."""
    return min(seconds, settings.max_hold + settings.restart_cost)


def first_minimum(job: Job) -> int:
    """Its minimum, less the workers that it has borrowed and then declared that it needs."""
    return job.submitted if 0 < job.submitted < min(job.size, job.minimum) else job.minimum


def raised_minimum(job: Job) -> bool:
    """Whether its minimum has been raised since it was resized. Such a minimum gets it no more than its share."""
    return min(first_minimum(job), job.status.after or job.minimum) < job.minimum


def awaited_until(pod: Pod, resized: float, at: Moment, *, ignored: bool) -> float:
    """Until when a terminating pod's room counts as coming. `resized` is when a job of its namespace last was.

    One that asks for longer than a hold could is not waited for, unless we may have removed it and would remove more.
    """
    deleted, timeout = pod.stuck_at - STUCK_AFTER - pod.grace, at.timing.leave_timeout
    until = min(pod.stuck_at, deleted + timeout) if pod.grace else pod.stuck_at
    return min(until, resized + timeout) if ignored or pod.grace > max(at.settings.max_hold, timeout) else until


def _configured_cooldown(job: Job, settings: Settings) -> float:
    return settings.cooldown if job.ruled_cooldown is None else job.ruled_cooldown
