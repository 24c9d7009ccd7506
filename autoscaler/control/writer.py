"""Makes each resize, leaves its Event, and learns from the writes that fail or do not last."""

import logging
import random
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from autoscaler.control.backoff import BackOffs
from autoscaler.control.decisions import explained
from autoscaler.control.events import EventRecorder
from autoscaler.model.job import Job, JobKey
from autoscaler.model.plan import JobPlan
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.settings import Settings
from autoscaler.model.times import Clock
from autoscaler.sources.kube.client import Api, describe
from autoscaler.sources.kube.errors import ApiError
from autoscaler.sources.kube.events import PastWarning, reference_to, uid_of
from autoscaler.sources.kube.informer import Informer
from autoscaler.workloads import Patch, is_outdated, size_writer

log = logging.getLogger(__name__)

_EVENT_REASONS = {
    "grow": "ScaledUp",
    "shrink": "ScaledDown",
    "taken-back": "GrowthTakenBack",
    "regressed": "GrowthRolledBack",
    "reverted": "ResizeReverted",
}
_ANNOTATING_TIMEOUT = 5
"""Seconds. A measurement can wait, and a shrink behind it cannot."""
_PAUSES = (0.05, 0.2, 0.8, 3.2)
"""Seconds before each further try at a job's resize. The first is enough for a watch to bring a newer version."""


class _Write(NamedTuple):
    """A resize of ours: the object, the size that it set, and when."""

    uid: str
    size: int
    at: float


class Writer:
    """Our last write to each job, and the writes that failed."""

    def __init__(
        self, api: Api, informer: Informer, settings: Settings, back_offs: BackOffs, events: EventRecorder, clock: Clock
    ) -> None:
        self.resume_at = 0.0
        """After a write that may work if it is tried again, none is made before this time."""
        self.failures: dict[JobKey, str] = {}
        """The jobs whose last resize was given up."""
        self.apart: set[JobKey] = set()
        """Parts whose common patch was refused. Each is tried by itself, to learn which is the cause."""
        self.resizes: Counter[tuple[str, str]] = Counter()
        """By action and reason."""
        self.errors: Counter[str] = Counter()
        """Writes that did not land, as `outdated` or `failed`."""
        self._api, self._informer, self._settings, self._back_offs = api, informer, settings, back_offs
        self._events, self._clock = events, clock
        self._tries: Counter[JobKey] = Counter()
        self._last: dict[JobKey, _Write] = {}
        self._reverted: dict[JobKey, float] = {}

    def deadlines(self) -> list[float]:
        return [self.resume_at]

    def uid(self, key: JobKey) -> str:
        workload = self._informer.cluster.workloads.get(key.workload)
        return uid_of(workload) if workload else ""

    def recall(self, past: Sequence[PastWarning] | None) -> None:
        """Take up the back-offs of earlier processes, from the Events that they left."""
        self._last.clear()
        codes: dict[str, Code] = {_EVENT_REASONS[code]: code for code in ("taken-back", "reverted")}
        if past is None:
            return
        self._back_offs.clear()
        for key, uid, reason, message, at in past:
            if reason in codes:
                self._back_offs.add(key, uid, Reason(codes[reason], message), at)

    def resize(self, jobs: Sequence[JobPlan], patch: Patch, taking_back: Collection[JobKey]) -> bool:
        """The parts of one object. Returns whether the patch was made. If so, the accounts have it already."""
        uid = self.uid(jobs[0].key)
        try:
            self._send(jobs[0].key, patch)
        except ApiError as error:
            if len(jobs) > 1 and error.status in (400, 403, 422) and not is_outdated(error.status, error.body):
                self.apart.update(job.key for job in jobs)
            else:
                for job in jobs[1:]:
                    self._last.pop(job.key, None)  # It may have landed.
                self._failed(jobs[0], error)
            return False
        for job in jobs:
            self._resized(job, uid, job.key in taking_back)
        return True

    def _resized(self, job: JobPlan, uid: str, taking_back: bool) -> None:
        self.apart.discard(key := job.key)
        del self._tries[key]
        self.failures.pop(key, None)
        self.resizes[job.action, job.reason] += 1
        self._last[key] = _Write(uid, job.target, self._clock())
        sizes = f"from {job.current} to {job.target}"
        if taking_back:
            self._set_back(key, Reason("taken-back", f"growth was taken back, {sizes}: {job.message}"))
        elif job.action == "shrink" and job.reason == "regressed":
            self._post(key, "regressed", f"growth was rolled back, {sizes}: {job.message}")
        else:
            self._post(key, job.action, f"resized {sizes} {explained(job)}")

    def annotate(self, key: JobKey, patch: Patch) -> None:
        """Raises ApiError."""
        self._send(key, patch, _ANNOTATING_TIMEOUT)

    def notice_reverts(self, jobs: Mapping[JobKey, Job], now: float) -> None:
        """Once may be a person. Twice is a program, and fighting it would restart the job over and over."""
        memory = self._back_offs.memory
        self._reverted = {key: at for key, at in self._reverted.items() if now - at < memory}
        for key, write in list(self._last.items()):
            job = jobs.get(key)
            # A later resize is that of another autoscale, such as `plan --apply` beside `watch`.
            if not job or self.uid(key) != write.uid or now - write.at > memory or (job.last_resize or 0) > write.at:
                del self._last[key]
            elif job.size != write.size:
                del self._last[key]
                who = size_writer(self._informer.cluster, self._settings, key) or "another writer"
                if key in self._reverted:
                    message = f"{who} keeps setting its size back to {job.size}; have it leave the size alone"
                    log.warning("%s: %s", key, message)
                    self._set_back(key, Reason("reverted", message))
                else:
                    log.warning("%s: %s changed its size from %d to %d.", key, who, write.size, job.size)
                self._reverted[key] = now

    def _send(self, key: JobKey, patch: Patch, timeout: float | None = None) -> None:
        decoder = self._informer.decoder
        what = f"{describe('patch', self._informer.cluster.workloads[key.workload].resource)} {key}"
        answer = self._api.request(what, "PATCH", patch.path, None, patch.body, patch.content_type, timeout)
        stored = self._api.parse(what, answer, dict[str, Any])
        # Some kinds are resized through a child object.
        if resource := decoder.resource(stored["apiVersion"], stored["kind"]):
            self._informer.record(decoder.catalog.decode(resource._replace(api_version=stored["apiVersion"]), stored))

    def _failed(self, job: JobPlan, error: ApiError) -> None:
        key, outdated = job.key, is_outdated(error.status, error.body)
        self.errors["outdated" if outdated else "failed"] += 1
        if not 400 <= error.status < 500:
            self._last.pop(key, None)  # It may have landed, and would then look like another writer's doing.
        passing = outdated or error.status in (0, 401, 429) or error.status >= 500
        if passing and self._tries[key] < len(_PAUSES):
            # The next try comes from a fresh plan, and its guards stop it if this one did land.
            self.resume_at = self._clock() + error.retry_after + _PAUSES[self._tries[key]] * random.uniform(1, 1.25)
            self._tries[key] += 1
            log.log(logging.DEBUG if outdated else logging.WARNING, "%s. Planning again.", str(error).rstrip("."))
            return
        del self._tries[key]
        message = f"{key} changed before each of {len(_PAUSES) + 1} tries to resize it" if outdated else str(error)
        log.error("%s", message)
        self.failures[key] = message
        # Validation and admission judge the size. Any other failure would happen at another size too.
        judged = not passing and (
            error.status in (400, 422) or (error.status == 403 and "no permission" not in message)
        )
        resize = (job.current, job.target) if judged else None
        self._back_offs.add(key, self.uid(key), Reason("write-failed", message), self._clock(), resize)

    def _set_back(self, key: JobKey, cause: Reason) -> None:
        self._back_offs.add(key, self.uid(key), cause, self._clock())
        self._post(key, *cause)

    def _post(self, key: JobKey, code: str, message: str) -> None:
        workload, warning = self._informer.cluster.workloads[key.workload], code not in ("grow", "shrink")
        self._events.post(reference_to(workload, key.part), _EVENT_REASONS[code], message, warning=warning)
