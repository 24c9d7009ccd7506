"""`plan --assume-opted-in`: the plan if every GPU job opted in, with what each needs and would gain."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace as replace_fields
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from autoscaler import dryrun
from autoscaler.cluster import Cluster
from autoscaler.model.job import Job
from autoscaler.model.kube.meta import Workload, WorkloadKey
from autoscaler.model.plan import JobPlan, Plan
from autoscaler.model.reasons import listed
from autoscaler.model.settings import Settings
from autoscaler.workloads.assessment.assessment import assess, manifest_findings
from autoscaler.workloads.catalog import Catalog
from autoscaler.workloads.findings import FINDING_CODES, advice
from autoscaler.workloads.hints import could_be_copied, has_range, sign_of_service, uses_gpus, usual_maximum
from autoscaler.workloads.jobs import find_jobs
from autoscaler.workloads.kind import Kind
from autoscaler.workloads.options import PREFIX, JobOptions, annotated, options_of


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
    needs: list[str] = []
    """Each change that it needs besides opting in."""
    workers_after_fix: int | None = None
    gpus_after_fix: int | None = None
    """What it would gain if all had the changes that `check --fix` makes. Null if those would not be enough."""


class OptIn(msgspec.Struct, frozen=True):
    """What the workloads would gain together by opting in, and each of them."""

    workers: int
    gpus: int
    jobs: list[AssumedJob]
    """Those that gain most come first."""

    @property
    def commands(self) -> list[str]:
        return [job.command for job in self.jobs if job.command]


class _Candidate(NamedTuple):
    """A workload whose owner has not decided."""

    workload: Workload
    needs: list[str]
    after_fix: dict[str, str] | None
    """The annotations that `check --fix` would give it. None if that could not cure it."""


def plan_opted_in(
    cluster: Cluster, settings: Settings, now: float, kubectl_flags: Sequence[str] = ()
) -> tuple[Plan, OptIn]:
    """Changes `cluster`. `kubectl_flags` name the cluster, so that a pasted command cannot reach another."""
    candidates = _opt_in(cluster, settings)
    plan = dryrun.plan(cluster, settings, now)
    planned, fixed = _by_workload(plan), _by_workload(_after_fix(cluster, settings, now, candidates) or plan)
    jobs = [_assumed(each, planned[key], fixed[key], kubectl_flags) for key, each in candidates.items()]
    gains = {key: job for key, job in zip(candidates, jobs, strict=True) if job.needs}
    jobs.sort(key=lambda job: (-job.gpus, -job.workers, -(job.gpus_after_fix or 0), job.namespace, job.name, job.kind))
    plan = replace(plan, jobs=[_with_gain(job, gains.get(job.key.workload)) for job in plan.jobs])
    if proposed := sorted(f"{job.namespace}/{job.name}" for job in jobs if not (job.command or job.skipped)):
        plan = replace(
            plan, hints=[*plan.hints, f'for {listed(proposed)}, put {PREFIX}enabled: "true" in the manifest']
        )
    return plan, OptIn(sum(job.workers for job in jobs), sum(job.gpus for job in jobs), jobs)


def _by_workload(plan: Plan) -> dict[WorkloadKey, list[JobPlan]]:
    parts: dict[WorkloadKey, list[JobPlan]] = defaultdict(list)
    for job in plan.jobs:
        parts[job.key.workload].append(job)
    return parts


def _opt_in(cluster: Cluster, settings: Settings) -> dict[WorkloadKey, _Candidate]:
    catalog, found = Catalog(settings.kinds), {}
    for key, workload in cluster.workloads.items():
        kind = catalog.kind(workload.resource.group, workload.resource.kind)
        if kind and settings.manages(workload.namespace):
            options = options_of(workload, settings)
            undecided = not options.opted_in and options.enabled is None
            if undecided and (candidate := _candidate(kind, workload, cluster, options)):
                found[key] = candidate
    for candidate in found.values():
        cluster.add(annotated(candidate.workload, {"enabled": "true"}))
    # Another object decides the size of the rest, and most are services or the parts of a job.
    own = {
        job.key.workload
        for job in find_jobs(cluster, settings)[0]
        if (each := found.get(job.key.workload))
        if not (job.skip and job.skip.code in ("hpa", "owned")) or (each.needs and each.after_fix)
    }
    for key in found.keys() - own:
        cluster.add(found.pop(key).workload)
    return found


def _candidate(kind: Kind, workload: Workload, cluster: Cluster, options: JobOptions) -> _Candidate | None:
    parts = [part for part in kind.parts_in(cluster, workload, options.parts) if part.running]
    if not any(uses_gpus(part) or has_range(part) for part in parts) or sign_of_service(kind, workload, parts):
        return None
    findings = [each for part in parts for each in manifest_findings(kind, part, options, assess(kind, part, options))]
    unbounded = any(finding.code == "no-bounds" for finding in findings)
    if any(part.skip or (unbounded and could_be_copied(part)) for part in parts) or not all(f.edits for f in findings):
        return _Candidate(workload, advice(findings), None)
    bounds = {"max-replicas": str(usual_maximum(parts[0]))} if unbounded else {"enabled": "true"}
    return _Candidate(workload, advice(findings), bounds)


def _after_fix(
    cluster: Cluster, settings: Settings, now: float, candidates: dict[WorkloadKey, _Candidate]
) -> Plan | None:
    """A cluster keeps no commands, so the changes are not made: the skips that they would end are lifted."""
    if not (curable := {key: each for key, each in candidates.items() if each.needs and each.after_fix}):
        return None
    for each in curable.values():
        cluster.add(annotated(each.workload, each.after_fix or {}))
    jobs = [
        replace_fields(job, skip=None) if job.key.workload in curable and job.sizes and _is_cured(job) else job
        for job in find_jobs(cluster, settings)[0]
    ]
    plan = dryrun.plan_jobs(cluster, jobs, settings, now).plan
    for each in curable.values():
        cluster.add(annotated(each.workload, {"enabled": "true"}))
    return plan


def _is_cured(job: Job) -> bool:
    return job.skip is not None and job.skip.code in FINDING_CODES


def _gain(parts: list[JobPlan]) -> tuple[int, int]:
    return sum(job.target - job.current for job in parts), sum(job.gpus.target - job.gpus.current for job in parts)


def _assumed(candidate: _Candidate, parts: list[JobPlan], fixed: list[JobPlan], flags: Sequence[str]) -> AssumedJob:
    workload, command = candidate.workload, None
    resource, skipped = workload.resource, all(job.action == "skip" for job in parts)
    if not workload.proposed and not skipped:
        # With its group, since two kinds are called Job. No word begins with the job's own text, so none is a flag.
        name = f"{resource.plural}.{resource.group}/{workload.name}"
        words = ["annotate", name, f"--namespace={workload.namespace}", f"{PREFIX}enabled=true"]
        command = shlex.join(["kubectl", *flags, *words])
    after_fix = (None, None) if all(job.action == "skip" for job in fixed) else _gain(fixed)
    named = resource.kind, workload.namespace, workload.name
    return AssumedJob(*named, *_gain(parts), command, skipped, candidate.needs, *after_fix)


def _with_gain(job: JobPlan, assumed: AssumedJob | None) -> JobPlan:
    if assumed is None or assumed.workers_after_fix is None:
        return job
    workers, gpus = assumed.workers_after_fix, assumed.gpus_after_fix or 0
    gain = f"go from {job.current:,} to {job.current + workers:,} workers ({gpus:+,} GPU{'s' * (abs(gpus) != 1)})"
    return replace(job, message=f"with these changes it would {gain if workers else 'gain nothing now'}: {job.message}")
