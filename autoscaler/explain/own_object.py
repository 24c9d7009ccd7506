"""What a job's own object tells with no plan: its history, and the part of `explain` that needs no nodes."""

import msgspec

from autoscaler.cluster import Cluster
from autoscaler.dryrun import initial_state
from autoscaler.explain.naming import find_workload, kind_of
from autoscaler.explain.result import Obstacle
from autoscaler.explain.subject import find_subject
from autoscaler.fit.admission.template import admit_replica
from autoscaler.model.errors import InputError
from autoscaler.model.history import History, PastResize
from autoscaler.model.job import JobKey
from autoscaler.model.kube.meta import Workload
from autoscaler.model.plan import Gpus
from autoscaler.model.quantity import gpus
from autoscaler.model.reasons import listed
from autoscaler.model.settings import Settings
from autoscaler.planning.refusals.checks import cooldown
from autoscaler.workloads.jobs import find_jobs
from autoscaler.workloads.recorded import read_history


class JobOutline(msgspec.Struct, frozen=True):
    """The fields of a plan's job that need no plan."""

    kind: str
    namespace: str
    name: str
    part: str
    min: int | None
    max: int | None
    current: int
    gpus: Gpus


class PartialExplanation(msgspec.Struct, frozen=True, kw_only=True):
    """`explain -o json`, for a user who may not read the whole cluster."""

    schema_version: int = 1
    partial: bool = True
    job: JobOutline
    bounds_from: str
    ready: int | None
    """Its Ready workers. Null if its pods may not be listed."""
    obstacles: list[Obstacle]
    history: list[PastResize]
    warnings: list[str]


def named_workload(cluster: Cluster, settings: Settings, typed: str) -> Workload:
    """`typed` is `[KIND/][NAMESPACE/]NAME[:PART]`. Raises InputError unless it names one workload."""
    return find_workload(cluster, settings, find_jobs(cluster, settings)[0], typed)


def job_history(cluster: Cluster, settings: Settings, typed: str) -> History:
    workload = named_workload(cluster, settings, typed)
    part, whole, kind = typed.partition(":")[2], _history(cluster, settings, workload, ""), kind_of(workload, settings)
    parts = {*whole.submitted_replicas, *(kind.listed_as(p) for p in kind.parts(workload, (), None))} - {""}
    if part and part.lower() not in map(str.lower, parts):
        advice = f"name {listed(sorted(parts))}, or none" if parts else "leave that out"
        raise InputError(f"{workload.name} has no resizable part named {part!r}; {advice}")
    return _history(cluster, settings, workload, part)


def resizes_of(cluster: Cluster, settings: Settings, key: JobKey) -> list[PastResize]:
    return _history(cluster, settings, cluster.workloads[key.workload], key.part).resizes


def explain_partly(
    cluster: Cluster, settings: Settings, now: float, typed: str, forbidden: str, *, with_pods: bool
) -> PartialExplanation:
    """For a user who may not list nodes and pods. `forbidden` is the message that said so."""
    job = find_subject(cluster, settings, find_jobs(cluster, settings)[0], typed).job
    (planned,) = initial_state(cluster, [job], settings, now).all_jobs
    job, refusals = planned.job, [*planned.refusals, cooldown(planned)]
    obstacles = [Obstacle(*job.skip)] if job.skip else [Obstacle(*refusal.reason) for refusal in refusals if refusal]
    if not job.skip and job.size >= job.maximum:
        obstacles.append(Obstacle("at-max", f"at its maximum of {job.maximum:,}"))
    ready = sum(bool(r.pods) and not r.due and all(pod.ready for pod in r.pods) for r in job.replicas)
    least, most = (job.minimum, job.maximum) if job.sizes else (None, None)
    held = job.size * sum(gpus(admitted.pod.requests) for admitted in admit_replica(cluster, job))
    unseen = (
        "no plan was made, so this does not show free room, quotas, pauses, other jobs or the controller's settings: "
        f"{forbidden} The chart's reader role has all that explain needs."
    )
    return PartialExplanation(
        job=JobOutline(
            job.key.kind, job.key.namespace, job.key.name, job.key.part, least, most, job.size, Gpus(held, held)
        ),
        bounds_from=job.bounds_from,
        ready=ready if with_pods else None,
        obstacles=obstacles,
        history=resizes_of(cluster, settings, job.key),
        warnings=[*job.warnings, unseen],
    )


def _history(cluster: Cluster, settings: Settings, workload: Workload, part: str) -> History:
    resized = cluster.workloads.get(kind_of(workload, settings).resized_object(workload), workload)
    return read_history(workload, resized.body["metadata"].get("annotations", {}), part)
