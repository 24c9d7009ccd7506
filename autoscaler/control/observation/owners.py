"""What owners do that only shows over time: holds, resizes by hand and finish times. The job's record notes each."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import msgspec

from autoscaler.control.writer import Writer
from autoscaler.model.job import Job, JobKey
from autoscaler.model.observed.record import Hold
from autoscaler.model.settings import Settings
from autoscaler.planning.evidence.records import due
from autoscaler.planning.pausing.hold import granted
from autoscaler.planning.policies.policy import policy_named
from autoscaler.sources.kube.errors import ApiError
from autoscaler.sources.kube.informer import Informer
from autoscaler.workloads.annotations.options import RECORD
from autoscaler.workloads.annotations.recorded import record_text
from autoscaler.workloads.patch import annotation_patch, is_outdated, stored_annotations

log = logging.getLogger(__name__)

_BETWEEN_WRITES, _AFTER_FAILURE = 5, 300
"""Seconds, for one job. An owner who keeps changing its hold must not keep us writing."""


@dataclass(slots=True)
class _Seen:
    """One job as it was last seen. This outranks its record, which the owner can edit."""

    uid: str
    size: int
    last_resize: float | None
    hold: Hold | None
    by_hand: float | None = None
    due: float | None = None
    write_at: float = 0


class OwnerChanges:
    """Each job's last size and hold, and the records that lack them yet."""

    def __init__(self, informer: Informer, writer: Writer, settings: Settings) -> None:
        self._informer, self._writer, self._settings = informer, writer, settings
        self._ranks_jobs = policy_named(settings.policy).uses_speed
        self._seen: dict[JobKey, _Seen] = {}
        self._unwritten: dict[JobKey, Job] = {}

    def forget(self) -> None:
        self._seen.clear()

    def resized(self, key: JobKey, size: int, now: float) -> None:
        seen = self._seen[key]
        seen.size, seen.last_resize, seen.due = size, int(now), None  # The resize has put a rescaled one in its record.

    def deadlines(self) -> Iterator[float]:
        return (self._seen[key].write_at for key in self._unwritten)

    def follow(self, jobs: Sequence[Job], now: float) -> list[Job]:
        """The jobs, with their records as they should be."""
        self._unwritten = {}
        followed = [self._follow(job, now) for job in jobs]
        if len(self._seen) > len(jobs):
            self._seen = {job.key: self._seen[job.key] for job in jobs}
        return followed

    def write(self, may_write: Callable[[], bool], now: float) -> bool:
        """At most one record, so that no resize waits for long. Returns whether one was tried."""
        job = next((job for key, job in self._unwritten.items() if now >= self._seen[key].write_at), None)
        if job is None or not may_write():
            return False
        cluster, seen = self._informer.cluster, self._seen[job.key]
        present = stored_annotations(cluster, self._settings, job.key)
        patch = annotation_patch(cluster, self._settings, job.key, {RECORD: record_text(present, job.record)})
        seen.write_at = now + _BETWEEN_WRITES
        try:
            self._writer.annotate(job.key, patch)
        except ApiError as error:
            if not is_outdated(error.status, error.body):
                log.warning("A restart would forget the hold, cooldown or finish time of %s: %s", job.key, error)
                seen.write_at = now + _AFTER_FAILURE
        return True

    def _follow(self, job: Job, now: float) -> Job:
        uid, seen = self._writer.uid(job.key), self._seen.get(job.key)
        if seen is None or seen.uid != uid:
            seen = self._seen[job.key] = _Seen(uid, job.size, job.last_resize, job.record.hold)
        # Another autoscale, such as `plan --apply`, writes the time with the size.
        if job.size != seen.size and job.last_resize == seen.last_resize:
            seen.by_hand = int(now)
        seen.size, seen.last_resize = job.size, job.last_resize
        if seen.by_hand is not None and now >= seen.by_hand + job.cooldown:
            seen.by_hand = None
        claims = self._ranks_jobs and job.finishes_at not in (None, job.record.finishes_at)
        if job.skip or not (seen.hold or seen.by_hand or job.hold_until or claims):
            return job
        record = msgspec.structs.replace(job.record, hold=seen.hold, by_hand=seen.by_hand or job.record.by_hand)
        if claims:
            seen.due = due(replace(job, record=msgspec.structs.replace(record, due=seen.due or record.due)), now)
            record = msgspec.structs.replace(record, due=seen.due)
        seen.hold = granted(replace(job, record=record), self._settings.max_hold, now)
        if (record := msgspec.structs.replace(record, hold=seen.hold)) != job.record:
            job = self._unwritten[job.key] = replace(job, record=record)
        return job
