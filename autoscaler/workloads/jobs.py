"""From a cluster's workloads and pods to the jobs that the planner sees."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from autoscaler.cluster import Cluster
from autoscaler.model.job import Job, JobKey, Replica
from autoscaler.model.kube.admission import PAUSED
from autoscaler.model.kube.meta import Workload, WorkloadKey
from autoscaler.model.kube.pod import Pod, marks_in
from autoscaler.model.kube.pod_spec import PodTemplate
from autoscaler.model.reasons import Reason
from autoscaler.model.settings import Settings
from autoscaler.model.status import JobStatus
from autoscaler.model.times import time_or_none
from autoscaler.workloads.assessment.assessment import Assessment, assess
from autoscaler.workloads.assessment.in_place import failures_left, last_resize_left
from autoscaler.workloads.catalog import Catalog
from autoscaler.workloads.fields.metadata import controller_of
from autoscaler.workloads.fields.paths import get
from autoscaler.workloads.findings import Finding, skip_for
from autoscaler.workloads.hints import hint_for, hint_lines
from autoscaler.workloads.kind import Kind
from autoscaler.workloads.options import PREFIX, JobOptions, options_of
from autoscaler.workloads.other_controllers import (
    OtherControllers,
    Others,
    controller_findings,
    other_writer,
    place_in_kueue,
)
from autoscaler.workloads.part import Part
from autoscaler.workloads.pods import PartPods, PodFinder
from autoscaler.workloads.recorded import read_recorded
from autoscaler.workloads.restart import as_started

LIVE_STALL = 1.0
"""Seconds for which a live resize is taken to stop a job, until that is measured."""
LIVE_COOLDOWN = 10  # In stalls.
MissingPods = tuple[WorkloadKey, PodTemplate, int]

_NOT_MANAGED = Reason("not-opted-in", "it has not opted in")
_PAUSED = Reason("paused", f"it is paused; remove {PREFIX}paused to have it managed again")
_PAUSED_BY_RULE = Reason(
    "paused", "it is paused by a jobs rule; take `paused` out of the config to have it managed again"
)


def find_jobs(cluster: Cluster, settings: Settings) -> tuple[list[Job], list[str]]:
    """The jobs that opted in, and proposed ones that did not, sorted by key; and hints about the other workloads."""
    catalog = Catalog(settings.kinds)
    readings, others = [], []
    for (group, kind_name, namespace, _), workload in cluster.workloads.items():
        in_scope = settings.manages(namespace)
        if (kind := catalog.kind(group, kind_name)) is None:
            others.append(workload)
        elif in_scope or workload.proposed:
            children, reading = kind.children(workload, cluster), workload.memo.get("reading")
            if reading is None or reading.settings is not settings or reading.children != children:
                reading = workload.memo["reading"] = _Reading(kind, workload, children, settings, in_scope)
            if reading.parts or reading.hint:
                readings.append((workload, reading))

    controllers = OtherControllers(others, {resource.kind for resource in catalog.resizable})
    finder, jobs = PodFinder(cluster), []
    for workload, reading in _outermost([(workload, reading) for workload, reading in readings if reading.parts]):
        jobs += reading.jobs(workload, finder, controllers)
    jobs.sort(key=attrgetter("key"))
    hints = [
        (workload, hint._replace(elastic=False) if hint.elastic and controllers.of(workload).hpa else hint)
        for workload, reading in readings
        if (hint := reading.hint)
    ]
    return jobs, hint_lines(hints)


def missing_pods(cluster: Cluster, settings: Settings, namespaces: Container[str]) -> Iterator[MissingPods]:
    """The workers that any workload there, opted in or not, has yet to create. A ResourceQuota may be refusing them."""
    catalog, finder = Catalog(settings.kinds), PodFinder(cluster)
    for key, workload in cluster.workloads.items():
        if key.namespace in namespaces and (kind := catalog.kind(key.group, key.kind)):
            for part in kind.parts(as_started(kind, workload) or workload, kind.children(workload, cluster), None):
                if pods := finder.find(kind, part, ()):
                    replicas = kind.rank(part, kind.live(part, pods.workers)).replicas
                    due = Counter(index for replica in replicas for index in replica.due)
                    yield from ((key, part.templates[index], count) for index, count in due.items())


class _Reading:
    """What follows from one workload and the settings. It is kept on the workload, with the jobs last made of it."""

    def __init__(
        self, kind: Kind, workload: Workload, children: tuple[Workload, ...], settings: Settings, in_scope: bool
    ) -> None:
        self.kind, self.children, self.settings = kind, children, settings
        self.options = options = options_of(workload, settings)
        self.managed = options.opted_in and in_scope
        self.hint = hint_for(kind, workload, children, options) if in_scope else None
        # One that we have stopped must be started again, even if it has opted out since.
        started = as_started(kind, workload) if in_scope else None
        self.stopped = started is not None
        """We have stopped it, and its parts are as they will be once it is started."""
        self.parts: list[Part] = []
        if self.managed or started or workload.proposed:
            self.parts = kind.parts(started or workload, children, options.parts if self.managed or started else None)
        self._assessed = [assess(kind, part, options) if self.managed else Assessment() for part in self.parts]
        self._inputs: object = None
        self._jobs: list[Job] = []

    def jobs(self, workload: Workload, finder: PodFinder, controllers: OtherControllers) -> list[Job]:
        """One for each part. They are the same objects as last time, unless its pods or other controllers changed."""
        pods = [finder.find(self.kind, part, self.parts) for part in self.parts]
        others = controllers.of(self.parts[0].workload)
        # Lists compare by identity first, so this costs next to nothing for pods that have not changed.
        if self._inputs != (pods, others):
            each = zip(self.parts, self._assessed, pods, strict=True)
            self._jobs = [self._job(workload, part, assessed, found, others) for part, assessed, found in each]
            self._inputs = pods, others
        if not self.stopped:
            return self._jobs
        stuck = map(finder.stuck_at, self.parts, pods)
        return [replace(job, pods_stuck_at=at) for job, at in zip(self._jobs, stuck, strict=True)]

    def _job(self, workload: Workload, part: Part, assessed: Assessment, pods: PartPods | None, others: Others) -> Job:
        kind, options, settings = self.kind, self.options, self.settings
        if pods and pods.succeeded:
            part = replace(part)  # The part outlives these pods.
            kind.on_succeeded_pods(part, pods.succeeded)
        live = _live_pods(kind, part, pods, stopped=self.stopped)
        skip: Reason | None = part.skip if self.managed else _NOT_MANAGED
        warnings: list[str] = []
        findings: list[Finding] = []
        no_growth, in_place = part.no_growth, assessed.resize == "in-place"
        if self.managed and part.running:
            findings = [*controller_findings(kind, part.workload, others), *assessed.findings]
            if in_place:
                failed = pods.failed if pods else []
                findings += failures_left(part, live.workers, failed)
                no_growth = no_growth or (
                    None if options.allow_unsafe else last_resize_left(part, live.workers, failed)
                )
            paused = _paused(kind, part, options, [*live.workers, *live.fixed])
            skip = paused or part.skip or skip_for(findings, options) or live.skip
            # These are warnings too, so that they show under allow-unsafe, and so that a gate on warnings trips.
            warnings = [*assessed.warnings, *(str(f) for f in findings if f.code in ("unsafe", "bad-annotation"))]
        if skip and skip.code == "invalid":
            warnings.append("it is skipped as invalid")
        recorded = read_recorded(part.annotations, kind.listed_as(part))
        if names := recorded.status.unmatched:
            message = f"it is not measured, as the Prometheus query's series name no worker, but {names}"
            warnings.append(f"{message}. If an exporter's labels replace the pod's, scrape it with honor_labels")
        restart_cost, cooldown = _cost_and_cooldown(recorded.status, options, settings, in_place=in_place)
        resource, interval, timeout = workload.resource, options.checkpoint_interval, options.save_timeout
        longest_save = max(settings.max_hold, settings.save_timeout)
        return Job(
            key=JobKey(workload.namespace, workload.name, resource.kind, resource.group, kind.listed_as(part)),
            size=part.size,
            sizes=assessed.bounds.sizes,
            bounds_from=assessed.bounds.source,
            templates=live.templates,
            replicas=live.replicas,
            own_claims=part.own_claims,
            picks_pods=kind.picks_pods,
            surplus=live.surplus,
            fixed_pods=live.fixed,
            fixed_due=live.fixed_due,
            resize=assessed.resize,
            stopped=self.stopped and part.running,
            skip=skip,
            no_growth=no_growth,
            unconfirmed=assessed.unconfirmed,
            allow_unsafe=options.allow_unsafe,
            submitted=assessed.submitted if self.managed else part.size,
            opted_in=self.managed,
            cooldown=cooldown,
            last_resize=assessed.last_resize,
            ruled_cooldown=options.ruled_cooldown,
            ruled_sizes=assessed.bounds.ruled,
            created=_created(workload),
            throughput=options.throughput,
            observed_throughput=recorded.observed_throughput,
            restart_cost=restart_cost,
            checkpoint_interval=settings.checkpoint_interval if interval is None else interval,
            last_checkpoint=recorded.last_checkpoint,
            save_timeout=settings.save_timeout if timeout is None else min(timeout, longest_save),
            other_pods=part.other_pods,
            finishes_at=recorded.finishes_at,
            deadline=part.deadline,
            hold_until=options.hold_until,
            size_writer=other_writer(part.workload),
            status=recorded.status,
            faulty_pods=live.faulty_pods,
            kueue=place_in_kueue(kind, part, others),
            replaces=dict(workload.replaced_sizes).get(part.name),
            dangers=tuple(str(finding) for finding in findings if finding.code == "unsafe"),
            warnings=(*warnings, *recorded.warnings),
        )


def _outermost(readings: list[tuple[Workload, _Reading]]) -> Iterator[tuple[Workload, _Reading]]:
    """All but the child objects of a job, such as a JobSet's Jobs, which would count the same pods again."""
    parents = {(workload.namespace, workload.resource.kind, workload.name) for workload, _ in readings}
    children = {child.key for _, reading in readings for child in reading.children}
    for workload, reading in readings:
        parent = controller_of(workload.body)
        owned = parent and (workload.namespace, parent.get("kind"), parent.get("name")) in parents
        if not (owned or (children and workload.key in children)):
            yield workload, reading


class _LivePods(NamedTuple):
    """A part's pods that are not terminating, sorted as a `Job` has them."""

    templates: tuple[PodTemplate, ...]
    skip: Reason | None = None
    """A reason to skip it that shows only in its pods."""
    workers: Sequence[Pod] = ()
    replicas: tuple[Replica, ...] = ()
    surplus: tuple[Pod, ...] = ()
    faulty_pods: tuple[Pod, ...] = ()
    fixed: tuple[Pod, ...] = ()
    fixed_due: tuple[PodTemplate, ...] = ()


def _live_pods(kind: Kind, part: Part, pods: PartPods | None, *, stopped: bool) -> _LivePods:
    if pods is None or pods.mislabelled:
        return _LivePods(part.templates, pods.mislabelled if pods else None)
    workers, fixed = kind.live(part, pods.workers), [kind.live(part, found) for found in pods.fixed]
    templates, going = kind.next_templates(part, workers), []
    if stopped:
        going, workers, fixed = [*workers, *chain(*fixed)], [], [[] for _ in fixed]
    replicas, surplus = kind.rank(part, workers)
    due: list[PodTemplate] = []
    for (_, template, expected), found in zip(part.fixed, fixed, strict=True):
        if template and part.replenished:
            due += [template] * (expected - len(found))
    faulty_pods = (*(pod for pod in workers if pod.faults and pod.node), *pods.failed)
    skip = kind.check_pods(part, workers)
    return _LivePods(
        templates, skip, workers, replicas, (*surplus, *going), faulty_pods, tuple(chain(*fixed)), tuple(due)
    )


def _cost_and_cooldown(
    status: JobStatus, options: JobOptions, settings: Settings, *, in_place: bool
) -> tuple[float, float]:
    """What was measured or asked for, or else the defaults, which are lower for a job that resizes live."""
    live = in_place and status.log and status.log.live
    cost = options.restart_cost if status.restart_cost is None else status.restart_cost
    if cost is None:
        cost = min(settings.restart_cost, LIVE_STALL) if live else settings.restart_cost
    if options.cooldown is not None:
        return cost, options.cooldown
    return cost, min(settings.cooldown, LIVE_COOLDOWN * max(cost, LIVE_STALL)) if live else settings.cooldown


def _paused(kind: Kind, part: Part, options: JobOptions, pods: list[Pod]) -> Reason | None:
    if options.paused:
        return _PAUSED_BY_RULE if options.paused_by_rule else _PAUSED
    template = get(part.body, f"{kind.spec.template}.metadata.annotations", part.entry) or {}
    marks = {*marks_in(template), *(mark for pod in pods for mark in pod.marks)}
    if options.never_paused:
        marks.discard(PAUSED)
    elif PAUSED in marks_in(part.body["metadata"].get("labels", {})):
        return Reason("paused", f"it has the label {PAUSED}; remove that to have it managed again")
    if PAUSED in marks:
        return Reason("paused", f"its pods have {PAUSED}; remove that from them and their template to have it managed")
    if marks and options.only_by_rule:
        return Reason(
            "paused",
            f"its pods ask to be left running, with {min(marks)}, and only a jobs rule opted it in; "
            f'its owner can agree to resizes with {PREFIX}enabled: "true"',
        )
    return None


def _created(workload: Workload) -> float | None:
    return time_or_none(workload.body["metadata"].get("creationTimestamp", ""))
