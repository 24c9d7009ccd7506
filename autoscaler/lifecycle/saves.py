"""A job's saves: the work that a resize would lose now, when the next save is due, and how the job is asked for one."""

import json
import math
from typing import NamedTuple

from msgspec.structs import replace

from autoscaler.lifecycle.health import ready_at
from autoscaler.model.job import Job
from autoscaler.model.status import JobStatus, Request
from autoscaler.model.times import format_time

JUST_SAVED = 20
"""Seconds for which a save counts as just made, since a log is read only every so often."""
WAITING_MARGIN = 3
"""Going ahead of a save must gain this many times what it loses: the loss is sure, and the room may not last."""
LONGEST_PAYBACK = 4 * 3600
"""Seconds in which any resize has to repay what it costs."""


class Saves(NamedTuple):
    """In seconds."""

    unsaved: float = 0
    next_in: float | None = None
    """None if we would not learn of that save, so that waiting for it is no use."""


def mean_resize_cost(job: Job) -> float:
    """The seconds that a resize at no chosen moment costs it."""
    return job.restart_cost + _interval(job) / 2


def _interval(job: Job) -> float:
    """Between its saves. 0 if a resize loses no work."""
    log = job.status.log
    if not job.checkpoint_interval or (log and (log.takes_requests or log.live)):
        return 0
    return log.interval if log and log.interval else job.checkpoint_interval


def saves(job: Job, now: float) -> Saves:
    if not (job.assigned and (interval := _interval(job))):
        return Saves()
    ready = job.memo.call(ready_at, job.replicas)
    started = max(job.created or 0 if ready is None else ready, job.last_resize or 0) + job.restart_cost
    if job.last_checkpoint is None and now >= started + interval:
        return Saves(interval / 2)
    unsaved = max(now - max(started, job.last_checkpoint or 0), 0)
    return Saves(unsaved, max(interval - unsaved, 0))


def stops_workers(job: Job, size: int) -> bool:
    """Whether giving it this size ends some of its pods."""
    return size < job.size or (job.restarts and size > job.size)


def awaited_request(job: Job) -> Request | None:
    """The request whose answer, or whose deadline, a change of its size waits for."""
    request = job.status.request
    return request if request and job.status.phase == "Requested" and stops_workers(job, request.size) else None


def must_ask(job: Job, target: int, now: float) -> bool:
    """Whether a resize to this size has to wait for the job's answer."""
    status = job.status
    if not (status.log and status.log.takes_requests and job.save_timeout and stops_workers(job, target)):
        return False
    if request := awaited_request(job):
        return now < request.until and not (request.ready and request.size == target)
    if job.restarts:  # It trains only with all its pods.
        return not job.lacks_nodes and all(pod.phase == "Running" for pod in job.workers)
    joined = status.log.live or not (status.phase == "Binding" or is_joining(job)) or target < (status.before or 0)
    return joined and any(pod.phase == "Running" for r in job.replicas[: job.size - target] for pod in r.pods)


def asked(job: Job, size: int, now: float) -> JobStatus:
    """The status with a request for this size. One that replaces an awaited one keeps that one's deadline."""
    status, old = job.status, job.status.request
    if status.phase == "Requested" and old and old.size == size:
        return status
    until, then = float(math.ceil(now + job.save_timeout)), status.phase
    if status.phase == "Requested" and old:
        until, then = (old.until, old.then) if awaited_request(job) else (until, "Binding")
    return replace(status, phase="Requested", until=until, request=Request(f"{int(now)}-{size}", size, until, then))


def withdrawn(job: Job) -> JobStatus:
    """The status once a resize that was asked for is no longer needed."""
    request = awaited_request(job)
    return replace(job.status, phase=request.then, until=None, request=None) if request else job.status


def joins_on_request(job: Job) -> bool:
    """Its new pods wait until it has been asked to save, and so it is asked only once they run."""
    log = None if job.restarts else job.status.log
    return bool(log and log.takes_requests and not log.live and job.save_timeout and job.status.before)


def is_joining(job: Job) -> bool:
    return job.status.phase == "Requested" and job.status.request is not None and not awaited_request(job)


def request_text(job: Job) -> str:
    """What its pods should have in `autoscale/request`."""
    if (request := job.status.request) is None:
        return ""
    return json.dumps(
        {"id": request.id, "workers": job.training_pods(request.size), "until": format_time(request.until)}
    )
