"""Each job's status as it should be, and the writes that store it on the job and pass its request on to its pods."""

import dataclasses
import time
from collections.abc import Iterator
from collections.abc import Set as AbstractSet

from msgspec.structs import replace

from autoscaler.control.backend import Backend
from autoscaler.control.decisions import tell_of_status
from autoscaler.lifecycle.saves import request_text
from autoscaler.model.job import Job, JobKey
from autoscaler.model.kube.meta import WorkloadKey
from autoscaler.model.kube.pod import REQUEST
from autoscaler.model.status import JobStatus, Log, Stored
from autoscaler.model.timing import Timing
from autoscaler.planning.owners import refuses_shrinks

_STILL_OURS = ("paused", "unproven", "unsafe", "not-elastic")
"""The skips under which a job's status is kept up to date."""
_NO_LOG = Log()
_BETWEEN_SAVES = 60
WRITING_TIME = 0.1
"""Seconds of writing after which the loop looks for events, so that a pending pod is not kept waiting."""


@dataclasses.dataclass(slots=True)
class _Known:
    """One job as the backend last gave it, what is stored on it now, and the job as it should be."""

    uid: str
    seen: Job
    stored: Stored
    job: Job
    resized: float | None
    """The latest that its last resize can have been, whatever its annotation says from now on."""

    @property
    def is_ours(self) -> bool:
        return not self.seen.skip or self.seen.skip.code in _STILL_OURS

    @property
    def has_new_log(self) -> bool:
        """Whether its log has shown what can impose or lift a skip. That counts once it is read from the job."""
        ours, seen = self.job.status.log or _NO_LOG, self.seen.status.log or _NO_LOG
        return (ours.framework, ours.sizes) != (seen.framework, seen.sizes)


def _without_new_waits(edited: JobStatus, ours: JobStatus) -> JobStatus:
    """These bound what an owner may ask, or hold a shrink up. So an edit of the annotation only ends a back-off."""
    back_offs = tuple(b for b in edited.back_offs if b in ours.back_offs or not refuses_shrinks(b))
    edited = replace(edited, hold=ours.hold, latest_finish=ours.latest_finish, back_offs=back_offs)
    if edited.request and ours.request and edited.request.until > ours.request.until:
        return replace(edited, request=ours.request, until=ours.until)
    return edited


class Statuses:
    """The jobs of the last plan, and those whose status has yet to be written."""

    def __init__(self, backend: Backend, timing: Timing) -> None:
        self.outdated = False
        """Whether a write since the last `read` may have imposed or lifted a skip."""
        self._backend, self._timing = backend, timing
        self._known: dict[JobKey, _Known] = {}
        self._unwritten: dict[JobKey, _Known] = {}

    def __getitem__(self, key: JobKey) -> Job:
        return self._known[key].job

    def __iter__(self) -> Iterator[Job]:
        return (known.job for known in self._known.values())

    def forget(self) -> None:
        self._known, self._unwritten = {}, {}

    def read(self) -> None:
        """Take in the backend's jobs. What is stored on one wins if it has changed."""
        earlier, self.outdated = self._known, False
        jobs = [(job, earlier.get(job.key)) for job in self._backend.jobs()]
        # An object's parts share the time of its last resize.
        resized = {j.key.workload for j, k in jobs if k and (j.size, j.stopped) != (k.seen.size, k.seen.stopped)}
        self._known = {job.key: self._follow(job, known, resized) for job, known in jobs}
        self._unwritten = {key: known for key, known in self._known.items() if known.job is not known.seen}

    def set(self, job: Job) -> None:
        if (known := self._known[job.key]).job is not job:
            known.job, self._unwritten[job.key] = job, known

    def with_unstored_log(self) -> AbstractSet[JobKey]:
        return {key for key, known in self._unwritten.items() if known.is_ours and known.has_new_log}

    def write(self) -> bool:
        """Sends requests, and then stores statuses. Returns False if it ran out of time."""
        return self._send_requests() and self._store()

    def written(self, key: JobKey, stored: Stored) -> None:
        known = self._known[key]
        known.stored, known.job = stored, known.job.with_stored(stored)

    def _send_requests(self) -> bool:
        """Brings each pod's annotation in line with its job's status."""
        until = time.monotonic() + WRITING_TIME
        for job in self:
            if job.status.request or job.has_requests:
                text = request_text(job)
                for pod in (*job.fixed_pods, *reversed(job.workers)):
                    if pod.request != text and time.monotonic() < until:
                        self._backend.annotate_pod(pod, REQUEST, text)
        return time.monotonic() < until

    def _store(self) -> bool:
        until = time.monotonic() + WRITING_TIME
        self._unwritten = {key: k for key, k in self._unwritten.items() if k.job.stored != k.stored and k.is_ours}
        for key, known in self._unwritten.items():
            old, new = known.stored, known.job.stored
            if not self._can_wait(old, new) and self._backend.store(key, new):
                self.written(key, new)
                self.outdated |= known.has_new_log
                tell_of_status(self._backend, key, old.status, new.status)
                if time.monotonic() > until:
                    return False
        return True

    def _can_wait(self, old: Stored, new: Stored) -> bool:
        """What changes with each pod that binds, or with each save, is written only once in a while."""
        status, left = new.status, (old.status.until or 0) - self._backend.now()
        if status.phase == old.status.phase == "Binding" and left > self._timing.bind_timeout / 2:
            status = replace(status, until=old.status.until, unbound=old.status.unbound)
        if status.log and (log := old.status.log):
            status = replace(status, log=replace(status.log, saved_step=log.saved_step, interval=log.interval))
        lately = (new.last_checkpoint or 0) - (old.last_checkpoint or 0) < _BETWEEN_SAVES
        return lately and new._replace(status=status, last_checkpoint=old.last_checkpoint) == old

    def _follow(self, job: Job, known: _Known | None, resized: AbstractSet[WorkloadKey]) -> _Known:
        if known and known.seen is job:
            return known
        uid, stored = self._backend.uid(job.key), job.stored
        followed, latest = job, job.last_resize and min(job.last_resize, self._backend.now())
        if (
            known
            and known.uid == uid
            and (job.last_resize == known.seen.last_resize or job.key.workload not in resized)
        ):
            latest = known.resized or latest
            if latest and latest < (job.last_resize or 0):
                followed = dataclasses.replace(job, last_resize=latest)
            ours = known.job.stored
            if stored == known.stored:
                stored = ours
            else:
                stored = stored._replace(status=_without_new_waits(stored.status, ours.status))
            # Only we have seen the size of a job that we have never resized.
            if stored.status.after is None and job.size != known.seen.size and not known.seen.skip:
                stored = stored._replace(status=replace(stored.status, after=known.seen.size))
        return _Known(uid, job, job.stored, followed.with_stored(stored), latest)
