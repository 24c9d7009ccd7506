"""The jobs as pauses and holds leave them. One that is stopped is out of every step, as a skipped job is."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from autoscaler.cluster import Cluster
from autoscaler.model.job import Job
from autoscaler.model.kube.admission import Namespace
from autoscaler.model.observed.record import Hold
from autoscaler.model.pause import Pauses
from autoscaler.model.reasons import Reason
from autoscaler.model.settings import Settings
from autoscaler.model.times import format_duration, format_time, parse_time
from autoscaler.planning.pausing.hold import granted, next_hold_at
from autoscaler.workloads.annotations.options import HOLD_UNTIL


def pauses_in(cluster: Cluster, now: float) -> Pauses:
    return Pauses.read(cluster.all(Namespace).values(), now)


def with_pauses(jobs: Sequence[Job], pauses: Pauses, settings: Settings, now: float) -> list[Job]:
    return [
        _stopped(job, pauses, settings.max_hold, now)
        if not job.skip and (pauses.by_namespace or job.hold_until is not None)
        else job
        for job in jobs
    ]


def ending_times(jobs: Sequence[Job], pauses: Pauses, settings: Settings, now: float) -> Iterator[float]:
    yield from (parse_time(pause.until) for pause in pauses.all if pause.until)
    for job in jobs:
        if job.hold_until is not None and (hold := granted(job, settings.max_hold, now)):
            yield from (hold.until, next_hold_at(hold), job.hold_until)


def _stopped(job: Job, pauses: Pauses, max_hold: float, now: float) -> Job:
    if pause := pauses.of(job.key.namespace):
        reason = Reason("paused", pause.message)
        if not pause.growth_only:
            return replace(job, skip=reason)
        job = replace(job, no_growth=reason)
    if job.hold_until is None or job.hold_until <= now:
        return job
    hold = granted(job, max_hold, now)
    if hold is None or hold.until < job.hold_until:
        job = replace(job, warnings=(*job.warnings, _cut_short(hold, job.hold_until, max_hold, now)))
    if hold and now < hold.until:
        return replace(job, skip=Reason("held", f"{HOLD_UNTIL} keeps it at its size until {format_time(hold.until)}"))
    return job


def _cut_short(hold: Hold | None, asked: float, max_hold: float, now: float) -> str:
    limit = f"max_hold is {format_duration(max_hold)}"
    if hold is None or not max_hold:
        return f"{HOLD_UNTIL} is ignored: {limit}"
    if now < hold.until:
        return f"{HOLD_UNTIL} asks for {format_time(asked)}, and is cut short: {limit}"
    again = format_time(next_hold_at(hold))
    return f"{HOLD_UNTIL} is ignored: {limit}, and it is used up. A new value counts from {again}"
