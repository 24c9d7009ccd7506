"""Each job's status as it should be, until that has been stored on the job."""

import dataclasses
from collections.abc import Iterator
from collections.abc import Set as AbstractSet

from msgspec.structs import replace

from autoscaler.control.backend import Backend
from autoscaler.model.job import Job, JobKey
from autoscaler.model.kube.meta import WorkloadKey
from autoscaler.model.status import JobStatus, Log, Stored
from autoscaler.planning.owners import refuses_shrinks

_STILL_OURS = ("paused", "unproven", "unsafe", "not-elastic")
"""The skips under which a job's status is kept up to date."""
_NO_LOG = Log()


@dataclasses.dataclass(slots=True)
class _Known:
    """One job as the backend last gave it, what is stored on it now, and the job as it should be."""

    uid: str
    seen: Job
    stored: Stored
    job: Job
    resized: float | None
    """The latest that its last resize can have been, whatever its annotation says from now on."""


def _without_new_waits(edited: JobStatus, ours: JobStatus) -> JobStatus:
    """These bound what an owner may ask, or hold a shrink up. So an edit of the annotation only ends a back-off."""
    back_offs = tuple(b for b in edited.back_offs if b in ours.back_offs or not refuses_shrinks(b))
    edited = replace(edited, hold=ours.hold, due=ours.due, back_offs=back_offs)
    if edited.request and ours.request and edited.request.until > ours.request.until:
        return replace(edited, request=ours.request, until=ours.until)
    return edited


def _shown(job: Job) -> tuple[object, ...]:
    log = job.status.log or _NO_LOG
    return log.framework, log.sizes


class Statuses:
    """The jobs of the last plan, and those whose status has yet to be written."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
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
        earlier = self._known
        jobs = [(job, earlier.get(job.key)) for job in self._backend.jobs()]
        # An object's parts share the time of its last resize.
        resized = {j.key.workload for j, k in jobs if k and (j.size, j.stopped) != (k.seen.size, k.seen.stopped)}
        self._known = {job.key: self._follow(job, known, resized) for job, known in jobs}
        self._unwritten = {key: known for key, known in self._known.items() if known.job is not known.seen}

    def set(self, job: Job) -> None:
        if (known := self._known[job.key]).job is not job:
            known.job, self._unwritten[job.key] = job, known

    def unwritten(self) -> list[tuple[Job, Stored]]:
        """Each job as it should be, with what is stored on it."""
        self._unwritten = {
            key: known
            for key, known in self._unwritten.items()
            if known.job.stored != known.stored and (not known.seen.skip or known.seen.skip.code in _STILL_OURS)
        }
        return [(known.job, known.stored) for known in self._unwritten.values()]

    def with_unstored_log(self) -> AbstractSet[JobKey]:
        """The jobs whose log has shown what can impose or lift a skip. That counts once it is read from the job."""
        return {
            key
            for key, known in self._known.items()
            if _shown(known.job) != _shown(known.seen) and (not known.seen.skip or known.seen.skip.code in _STILL_OURS)
        }

    def written(self, key: JobKey, stored: Stored) -> None:
        known = self._known[key]
        known.stored, known.job = stored, known.job.with_stored(stored)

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
