"""The reconciler's backend on a real cluster: it reads from the informer, and writes guarded patches and Events."""

import logging
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec

from autoscaler.control.backend import Failure, Resize
from autoscaler.model.job import Job, JobKey
from autoscaler.model.kube.meta import Workload
from autoscaler.model.kube.objects import PODS
from autoscaler.model.kube.pod import Pod, PodKey
from autoscaler.model.plan import JobPlan
from autoscaler.model.settings import Settings
from autoscaler.model.status import Stored
from autoscaler.model.times import Clock
from autoscaler.planning.capacity import pauses_in
from autoscaler.sources.kube.client import Api, ApiError, describe
from autoscaler.sources.kube.events import ObjectReference, post_event, reference_to, uid_of
from autoscaler.sources.kube.informer import Informer
from autoscaler.workloads.jobs import find_jobs
from autoscaler.workloads.patch import (
    Patch,
    annotation_patch,
    is_outdated,
    patch_group,
    resize_patch,
    stored_annotations,
)
from autoscaler.workloads.recorded import history_annotations, stored_as

log = logging.getLogger(__name__)

_WRITING_TIME = 1.0
"""Seconds after which a long wave stops for a fresh plan, so that a pending pod is not kept behind it."""
_STORING_TIMEOUT = 5
"""Seconds. A status can wait, and a shrink behind it cannot."""
_BETWEEN_STORES, _AFTER_FAILURE = 1, 300
"""Seconds, for one job. An owner who keeps changing its hold must not keep us writing."""
_PAUSES = (0.05, 0.2, 0.8, 3.2)
"""Seconds before each further try at a job's resize. The first is enough for a watch to bring a newer version."""


def _shrink_in_place(parts: Sequence[Resize]) -> bool:
    return all(
        plan.target < plan.current and plan.resize != "restart" and plan.phase != "Stopping" for plan, _ in parts
    )


def _lacks_room(parts: Sequence[Resize], error: ApiError) -> bool:
    return error.status == 422 and "metadata.annotations: Too long" in str(error) and _shrink_in_place(parts)


class ApiBackend:
    """The connection, the informer, and the writes that are being tried again."""

    def __init__(
        self, api: Api, informer: Informer, settings: Settings, clock: Clock, may_write: Callable[[], bool]
    ) -> None:
        self.cluster, self.now = informer.cluster, clock
        self.resume_at, self.retry_at = 0.0, dict[JobKey, float]()
        self.errors: Counter[str] = Counter()
        """Resizes that did not land, as `outdated` or `failed`."""
        self.stores: Counter[str] = Counter()
        """Writes of a status alone, by outcome."""
        self._api, self._informer, self._settings, self._may_write = api, informer, settings, may_write
        self._apart: set[JobKey] = set()
        """Parts whose common patch was refused. Each is tried by itself, to learn which is the cause."""
        self._full: set[JobKey] = set()
        """Jobs with no room for our annotations. They give way all the same, and then count as resized by hand."""
        self._tries: Counter[JobKey] = Counter()
        self._store_at: dict[JobKey, float] = {}
        self._annotated: dict[tuple[PodKey, str], tuple[str, float]] = {}
        self._event_error = 0

    def jobs(self) -> list[Job]:
        return find_jobs(self.cluster, self._settings)[0]

    def uid(self, key: JobKey) -> str:
        workload = self.cluster.workloads.get(key.workload)
        return uid_of(workload) if workload else ""

    def resize(self, wave: Sequence[Resize], now: float) -> Iterator[Resize | Failure]:
        groups: dict[JobKey, list[Resize]] = {}
        for resize in wave:
            key = resize.plan.key
            group = key if key in self._apart else patch_group(self.cluster, self._settings, key)
            groups.setdefault(group, []).append(resize)
        # All are drawn up before any event is processed, so that each is guarded by what the plan saw.
        patches, pauses = [self._patch(parts, now) for parts in groups.values()], pauses_in(self.cluster, now).all
        until, written = time.monotonic() + _WRITING_TIME, set[str]()
        for parts, patch in zip(groups.values(), patches, strict=True):
            self._informer.process_events()
            if not self._informer.has_synced or not self._may_write() or pauses_in(self.cluster, now).all != pauses:
                return
            # A write outdates the patches for the object's other parts.
            if patch.path in written or parts[0].plan.key.workload not in self.cluster.workloads:
                continue
            written.add(patch.path)
            keys = [resize.plan.key for resize in parts]
            try:
                self._send(keys[0], patch)
            except ApiError as error:
                if _lacks_room(parts, error) and not self._full.issuperset(keys):
                    self._full.update(keys)
                elif len(parts) > 1 and error.status in (400, 403, 422) and not is_outdated(error.status, error.body):
                    self._apart.update(keys)
                else:
                    yield from self._failed(parts[0].plan, error)
                return
            for key in keys:
                self._apart.discard(key)
                self._full.discard(key)
                self._store_at.pop(key, None)
                del self._tries[key]
            yield from parts
            if time.monotonic() > until:
                return

    def store(self, key: JobKey, stored: Stored) -> bool:
        self._store_at = {other: at for other, at in self._store_at.items() if time.monotonic() < at}
        if key in self._store_at or not self._may_write():
            return False
        self._store_at[key] = time.monotonic() + _BETWEEN_STORES
        annotations = stored_as(stored_annotations(self.cluster, self._settings, key), stored)
        try:
            self._send(key, annotation_patch(self.cluster, self._settings, key, annotations), _STORING_TIMEOUT)
        except ApiError as error:
            outdated = is_outdated(error.status, error.body)
            self.stores["outdated" if outdated else "failed"] += 1
            if not outdated:
                log.warning("The status of %s was not saved, so a restart would forget it: %s", key, error)
                self._store_at[key] = time.monotonic() + _AFTER_FAILURE
            return False
        self.stores["ok"] += 1
        return True

    def annotate_pod(self, pod: Pod, name: str, text: str) -> None:
        now, (sent, until) = time.monotonic(), self._annotated.get((pod.key, name), ("", 0))
        # Until the watch brings the pod, it still looks as it did.
        if (sent == text and now < until) or not self._settings.manages(pod.namespace) or not self._may_write():
            return
        self._annotated = {key: last for key, last in self._annotated.items() if now < last[1]}
        self._annotated[pod.key, name] = text, now + _STORING_TIMEOUT
        body = msgspec.json.encode({"metadata": {"annotations": {name: text or None}}})
        try:
            what, path = f"{describe('patch', PODS)} {pod.key}", PODS.path(pod.namespace, pod.name)
            self._api.request(what, "PATCH", path, None, body, "application/merge-patch+json", _STORING_TIMEOUT)
        except ApiError as error:
            if error.status == 403:
                self._annotated[pod.key, name] = text, now + _AFTER_FAILURE
            if error.status != 404:
                log.warning("%s was not written on its pod: %s", name, error)

    def event(self, about: JobKey | Pod, reason: str, message: str, *, warning: bool) -> bool:
        """A failure is logged once, and stops nothing."""
        if isinstance(about, Pod):
            subject = ObjectReference("v1", "Pod", about.namespace, about.name, about.uid)
        else:
            subject = reference_to(self.cluster.workloads[about.workload], about.part)
            if reason in ("ResizeReverted", "ResizesStopped"):
                log.warning("%s: %s", about, message)
        try:
            new = post_event(self._api, subject, reason, message, self.now(), warning=warning)
        except ApiError as error:
            if self._event_error != (error.status or -1):
                log.warning("No Event was left on %s/%s: %s", subject.namespace, subject.name, error)
            self._event_error = error.status or -1
            return True
        self._event_error = 0
        return new

    def _patch(self, parts: Sequence[Resize], now: float) -> Patch:
        plans = [resize.plan for resize in parts]
        present = stored_annotations(self.cluster, self._settings, plans[0].key)
        annotations: dict[str, str | None] = {}
        if changes := [plan for plan in plans if plan.target != plan.current]:  # A start may only finish one.
            annotations |= history_annotations(present, changes, now)
        for resize in parts:
            so_far = {name: text for name, text in {**present, **annotations}.items() if text is not None}
            annotations |= stored_as(so_far, resize.stored)
        sizes = [(plan.key, plan.target, plan.removes) for plan in plans]
        status = parts[0].stored.status
        stop, selector = status.phase == "Stopping", status.node_selector
        bare = self._full.issuperset(plan.key for plan in plans) and _shrink_in_place(parts)
        return resize_patch(
            self.cluster, self._settings, sizes, now, annotations, stop=stop, node_selector=selector, size_only=bare
        )

    def _send(self, key: JobKey, patch: Patch, timeout: float | None = None) -> None:
        decoder = self._informer.decoder
        what = f"{describe('patch', self.cluster.workloads[key.workload].resource)} {key}"
        for step in (*patch.first, patch):
            answer = self._api.request(what, "PATCH", step.path, step.query, step.body, step.content_type, timeout)
        stored = self._api.parse(what, answer, dict[str, Any])
        # Some kinds are resized through a child object.
        if resource := decoder.resource(stored["apiVersion"], stored["kind"]):
            written = decoder.decode(resource._replace(api_version=stored["apiVersion"]), answer)
            assert isinstance(written, Workload)
            self._informer.record(written)

    def _failed(self, job: JobPlan, error: ApiError) -> Iterator[Failure]:
        key, outdated = job.key, is_outdated(error.status, error.body)
        self.errors["outdated" if outdated else "failed"] += 1
        passing = outdated or error.status in (0, 401, 429) or error.status >= 500
        if passing and self._tries[key] < len(_PAUSES):
            # The next try comes from a fresh plan, and its guards stop it if this one did land.
            at = self.now() + error.retry_after + _PAUSES[self._tries[key]] * random.uniform(1, 1.25)
            if outdated:
                self.retry_at = {other: due for other, due in self.retry_at.items() if due > self.now()} | {key: at}
            else:
                self.resume_at = at
            self._tries[key] += 1
            log.log(logging.DEBUG if outdated else logging.WARNING, "%s. Planning again.", str(error).rstrip("."))
            return
        del self._tries[key]
        message = f"{key} changed before each of {len(_PAUSES) + 1} tries to resize it" if outdated else str(error)
        log.error("%s", message)
        judged = error.status in (400, 422) or (error.status == 403 and "no permission" not in message)
        yield Failure(job, message, judged and not passing)
