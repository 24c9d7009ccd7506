"""The job that is asked about, read as if it were managed where it is not, and its next step after the plan."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

from autoscaler.cluster import Cluster
from autoscaler.explain.naming import find_part, find_workload, key_of, kind_of
from autoscaler.explain.result import Obstacle, Speed
from autoscaler.explain.what_if import Change, speedup, with_room
from autoscaler.model.job import Job
from autoscaler.model.kube.meta import Workload
from autoscaler.model.reasons import Reason
from autoscaler.model.settings import Settings
from autoscaler.planning.job_state import JobState
from autoscaler.workloads.fields.metadata import controller_of
from autoscaler.workloads.fields.paths import text
from autoscaler.workloads.hints import sign_of_service
from autoscaler.workloads.jobs import find_jobs
from autoscaler.workloads.options import PREFIX, JobOptions, annotated, options_of, rule_for
from autoscaler.workloads.part import Part

_MOST_WORKERS = 5000
"""Idle room is counted no further, since a pod with affinity rules is placed one at a time."""


@dataclass(frozen=True)
class Subject:
    """A job, with the annotations and the part of the workload that it was read from."""

    job: Job
    options: JobOptions
    part: Part | None
    """As written: its templates lack what running workers show that admission adds."""
    release: Change | None = None
    """What would have a skipped job managed."""


def find_subject(cluster: Cluster, settings: Settings, jobs: Sequence[Job], typed: str) -> Subject:
    workload = find_workload(cluster, settings, jobs, typed)
    options, release = options_of(workload, settings), None
    if own := [job for job in jobs if job.opted_in and job.key.workload == workload.key]:
        job = find_part(own, typed)
        if options.paused:
            release = _unpause(settings, workload, options)
    else:
        job, release = _unmanaged(cluster, settings, workload, options, typed)
    kind = kind_of(workload, settings)
    parts = kind.parts_in(cluster, workload, options.parts)
    return Subject(job, options, next((p for p in parts if kind.listed_as(p) == job.key.part), None), release)


def _unpause(settings: Settings, workload: Workload, options: JobOptions) -> Change:
    own = workload.body["metadata"].get("annotations", {}).get(PREFIX + "paused", "").strip().lower() == "true"
    steps = [f"remove {PREFIX}paused"] * (own or not options.paused_by_rule)
    steps += ["take `paused` out of its jobs rule"] * options.paused_by_rule
    rule = rule_for(workload, settings)
    rules = tuple(
        replace(r, annotations={**r.annotations, "paused": "false"}) if r is rule else r for r in settings.jobs
    )
    changed = replace(settings, jobs=rules) if options.paused_by_rule else None
    return Change("unpause", ", and ".join(steps), [annotated(workload, {"paused": "false"})], settings=changed)


def _unmanaged(
    cluster: Cluster, settings: Settings, workload: Workload, options: JobOptions, typed: str
) -> tuple[Job, Change | None]:
    steps, causes = [], []
    if not settings.manages(workload.namespace):
        causes.append(f"its namespace is not among those managed ({', '.join(settings.namespaces)})")
        steps.append(f"manage its namespace too (--namespace {workload.namespace})")
        settings = replace(settings, namespaces=(*settings.namespaces, workload.namespace))
    if options.disabled_by_rule:
        message = "a jobs rule has enabled: false for it, which no annotation overrides; change that rule"
        return Job(key_of(workload), 0, skip=Reason("not-opted-in", message), opted_in=False), None
    if not options.opted_in:
        causes.append("it has opted out with enabled: false" if options.enabled is False else "it has not opted in")

    def read(annotations: Mapping[str, str]) -> list[Job]:
        altered = copy(cluster)
        altered.workloads = cluster.workloads | {workload.key: annotated(workload, annotations)}
        return [job for job in find_jobs(altered, settings)[0] if job.key.workload == workload.key]

    added = {} if options.opted_in else {"enabled": "true"}
    if not (found := read(added)):
        owner = controller_of(workload.body)
        whose = f"{text(owner, 'kind')} {text(owner, 'name')}" if owner else "another job"
        return Job(key_of(workload), 0, skip=Reason("owned", f"it is a part of {whose}; ask about that")), None
    job = find_part(found, typed)
    if job.skip and job.skip.code == "no-bounds" and not options.opted_in and options.max_replicas is None:
        # Any maximum is a guess. Twice its size shows whether there is room worth having.
        most = 2 * max(job.size, options.min_replicas or 1, options.step)
        added = (added if options.enabled is False else {}) | {"max-replicas": str(most)}
        job = find_part(read(added), typed)
    kind = kind_of(workload, settings)
    parts = kind.parts_in(cluster, workload, ())
    if not options.opted_in and (sign := sign_of_service(kind, workload, parts)):
        advice = "autoscale sizes by free room and not by traffic, so leave it as it is"
        skip = Reason("not-opted-in", f"{', and '.join(causes)}. It looks like a service ({sign}); {advice}")
        return replace(job, sizes=(), bounds_from="", skip=skip, opted_in=False), None
    if "max-replicas" in added:
        causes.append("states no range of sizes, so check first that its code survives a resize")
    if added:
        steps.append("annotate it with " + " and ".join(f'{PREFIX}{name}: "{value}"' for name, value in added.items()))
    release = Change("opt-in", ", and ".join(steps), [annotated(workload, added)], settings=settings)

    message = ", and ".join(causes)
    message += f"; even if managed it would be skipped: {job.skip.message}" if job.skip else f"; {release.message}"
    unmanaged = replace(job, sizes=(), bounds_from="", skip=Reason("not-opted-in", message), opted_in=False)
    return unmanaged, None if job.skip else release


@dataclass(frozen=True)
class NextStep:
    """The job that is asked about, as the plan leaves it."""

    subject: Subject
    planned: JobState

    @property
    def blocked(self) -> bool:
        """Whether no amount of room would get a new pod bound, or we cannot tell."""
        return any(fit.blocked for fit, _ in self.planned.pod_sets)

    @cached_property
    def workers(self) -> int:
        return with_room(self.planned)

    @property
    def at_max(self) -> bool:
        return self.workers >= self.planned.job.maximum

    @cached_property
    def step(self) -> int:
        """How many workers its next size adds."""
        job, size = self.planned.job, self.workers
        if size < job.minimum:
            return job.minimum - size
        wanted = None if self.at_max else self.planned.policy.next_size(size)
        if not isinstance(wanted, int):
            wanted = job.size_above(size) or size + self.subject.options.step
        return wanted - size

    @cached_property
    def idle_room(self) -> int:
        """How many more workers the nodes could take: up to its maximum, or as many again if it is there."""
        planned, capacity = self.planned, self.planned.capacity
        most = planned.job.maximum - (0 if self.at_max else self.workers)
        most = min(most, _MOST_WORKERS)
        with capacity.undo.trial():
            return min(sum(n for _, n in fit.place(most * pods)) // pods for fit, pods in planned.pod_sets)

    def speed(self) -> Speed:
        job = self.planned.job
        size = None if job.skip else self.workers + self.step
        return Speed(
            assumed=not job.throughput,
            plan_gain=speedup(self.planned, job.size, self.planned.target),
            next_size=size,
            next_gain=speedup(self.planned, self.workers, size) if size else None,
        )

    def obstacles(self, first: Reason) -> list[Obstacle]:
        """The plan gives only the first that it met. Removing that one is no use while another stands."""
        planned, others = self.planned, list[Reason]()
        if not planned.job.skip:
            # Nothing can be said of room for a pod that cannot be judged, or while the job's own pods wait for it.
            unjudged = self.blocked or ((stop := planned.reasons.growth_stop) and stop.code == "workers-pending")
            others += planned.growth_stops() if unjudged else planned.obstacles(planned.target + self.step)
        # The plan's own words stand for its reason. Only the ceiling can be met more than once.
        said = (first.code, "at-max", "workers-pending")
        others = [r for r in others if r.code not in said or (r.code == "max-load" and not planned.shrunk)]
        return [Obstacle(*reason) for reason in dict.fromkeys([first, *others])]
