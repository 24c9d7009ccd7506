"""Asking a job to save before a resize. A shrink is asked for first, and a growth once its new pods run."""

import json
import math

from msgspec.structs import replace

from autoscaler.model.job import Job
from autoscaler.model.observed.record import JobStatus, Request
from autoscaler.model.times import format_time


def must_ask(job: Job, target: int, now: float) -> bool:
    """Whether a shrink to this size has to wait for the job's answer."""
    status, request = job.record, job.record.request
    if not (status.log and status.log.takes_requests and job.save_timeout) or target >= job.size:
        return False
    if status.phase == "Requested" and request and request.size < job.size:
        return now < request.until and not (request.ready and request.size == target)
    joined = status.log.live or not (status.phase == "Binding" or is_joining(job)) or target < (status.before or 0)
    return joined and any(pod.phase == "Running" for r in job.replicas[: job.size - target] for pod in r.pods)


def asked(job: Job, size: int, now: float) -> JobStatus:
    """The status with a request for this size. One that replaces another for a shrink keeps that one's deadline."""
    status, old = job.record, job.record.request
    if status.phase == "Requested" and old and old.size == size:
        return status
    until, then = float(math.ceil(now + job.save_timeout)), status.phase
    if status.phase == "Requested" and old:
        until, then = (old.until, old.then) if old.size < job.size else (until, "Binding")
    request = Request(f"{int(now)}-{size}", size, until, then if size < job.size else "Probation")
    return replace(status, phase="Requested", until=until, request=request)


def withdrawn(job: Job) -> JobStatus:
    """The status once a shrink that was asked for is no longer needed."""
    status, request = job.record, job.record.request
    if status.phase != "Requested" or not request or request.size >= job.size:
        return status
    return replace(status, phase=request.then, until=None, request=None)


def joins_on_request(job: Job) -> bool:
    """Its new pods wait until it has been asked to save, and so it is asked only once they run."""
    log = job.record.log
    return bool(log and log.takes_requests and not log.live and job.save_timeout and job.record.before)


def is_joining(job: Job) -> bool:
    status = job.record
    return status.phase == "Requested" and status.request is not None and status.request.size >= job.size


def request_text(job: Job) -> str:
    """What its pods should have in `autoscale/request`."""
    if (request := job.record.request) is None:
        return ""
    return json.dumps(
        {"id": request.id, "workers": job.training_pods(request.size), "until": format_time(request.until)}
    )
