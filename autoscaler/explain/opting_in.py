"""`plan --assume-opted-in`: the plan if the jobs that look elastic opted in, and the commands that would do that."""

import shlex
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from autoscaler import dryrun
from autoscaler.cluster import Cluster
from autoscaler.model.kube.workload import Workload
from autoscaler.model.plan import JobPlan, Plan
from autoscaler.model.reasons import listed
from autoscaler.model.settings import Settings
from autoscaler.workloads import Catalog, find_jobs
from autoscaler.workloads.annotations.options import PREFIX, annotated, options_of
from autoscaler.workloads.hints import elastic_parts

_NOT_ITS_OWN = ("hpa", "owned")
"""Another object decides the size of these, and most are services."""


class AssumedJob(msgspec.Struct, frozen=True):
    """A workload that was planned as if it had opted in. The plan's `jobs` say what stops it."""

    kind: str
    namespace: str
    name: str
    workers: int
    """How many it would gain. Negative if it would give way."""
    gpus: int
    command: str | None
    """For a POSIX shell. Null if the job would be skipped, or comes from --with."""
    skipped: bool = False
    """It would be skipped even then, so it is neither counted nor offered."""


class OptIn(msgspec.Struct, frozen=True):
    """What the workloads that look elastic would gain together, and each of them."""

    workers: int
    gpus: int
    jobs: list[AssumedJob]
    """Those that gain most come first."""

    @property
    def commands(self) -> list[str]:
        return [job.command for job in self.jobs if job.command]


def plan_opted_in(
    cluster: Cluster, settings: Settings, now: float, kubectl_flags: Sequence[str] = ()
) -> tuple[Plan, OptIn]:
    """Changes `cluster`. `kubectl_flags` name the cluster, so that a pasted command cannot reach another."""
    assumed = _opt_in(cluster, settings)
    plan = dryrun.plan(cluster, settings, now)
    parts: dict[object, list[JobPlan]] = {workload.key: [] for workload in assumed}
    for job in plan.jobs:
        parts.get(job.key.workload, []).append(job)
    jobs = [_assumed(workload, parts[workload.key], kubectl_flags) for workload in assumed]
    jobs.sort(key=lambda job: (-job.gpus, -job.workers, job.namespace, job.name, job.kind))
    if proposed := sorted(f"{job.namespace}/{job.name}" for job in jobs if not (job.command or job.skipped)):
        plan = replace(
            plan, hints=[*plan.hints, f'for {listed(proposed)}, put {PREFIX}enabled: "true" in the manifest']
        )
    return plan, OptIn(sum(job.workers for job in jobs), sum(job.gpus for job in jobs), jobs)


def _opt_in(cluster: Cluster, settings: Settings) -> list[Workload]:
    catalog, found = Catalog(settings.kinds), []
    for workload in cluster.workloads.values():
        kind = catalog.kind(workload.resource.group, workload.resource.kind)
        if kind and (not settings.namespaces or workload.namespace in settings.namespaces):
            options = options_of(workload, settings)
            undecided = not options.opted_in and options.enabled is None
            if undecided and elastic_parts(kind, workload, kind.children(workload, cluster), options):
                found.append(workload)
    for workload in found:
        cluster.add(annotated(workload, {"enabled": "true"}))
    jobs = find_jobs(cluster, settings)[0]
    own = {job.key.workload for job in jobs if not (job.skip and job.skip.code in _NOT_ITS_OWN)}
    for workload in found:
        if workload.key not in own:
            cluster.add(workload)
    return [workload for workload in found if workload.key in own]


def _assumed(workload: Workload, parts: list[JobPlan], kubectl_flags: Sequence[str]) -> AssumedJob:
    resource, command = workload.resource, None
    skipped = all(job.action == "skip" for job in parts)
    if not workload.proposed and not skipped:
        # With its group, since two kinds are called Job. No word begins with the job's own text, so none is a flag.
        name = f"{resource.plural}.{resource.group}/{workload.name}"
        words = ["annotate", name, f"--namespace={workload.namespace}", f"{PREFIX}enabled=true"]
        command = shlex.join(["kubectl", *kubectl_flags, *words])
    workers = sum(job.target - job.current for job in parts)
    gpus = sum(job.gpus.target - job.gpus.current for job in parts)
    return AssumedJob(resource.kind, workload.namespace, workload.name, workers, gpus, command, skipped)
