"""Leaves alone the jobs that an unreadable object could bear on, so that planning can go on for the others."""

from collections.abc import Iterable, Iterator

from autoscaler.cluster import NOT_SAVED, Cluster
from autoscaler.model.job import Job
from autoscaler.model.kube.kueue import KUEUE_GROUP
from autoscaler.model.kube.meta import UnreadableObject
from autoscaler.model.kube.pod import Pod
from autoscaler.model.kube.storage import PersistentVolumeClaim
from autoscaler.model.pause import CLUSTER_NAMESPACE
from autoscaler.model.reasons import Reason, Refusal
from autoscaler.planning.capacity import Capacity
from autoscaler.workloads.other_controllers import HPA, KUEUE_WORKLOAD

_GUARDS = {
    KUEUE_WORKLOAD.kind: "Kueue sets its size",
    HPA.kind: "an HPA sets its size",
    "Namespace": "it is paused",
    "PodDisruptionBudget": "a budget covers its pods",
}


def unreadable(job: Job, capacity: Capacity) -> Iterator[Refusal]:
    if message := _why(capacity.cluster, job):
        yield Refusal(Reason("unread", message))


def _why(cluster: Cluster, job: Job) -> str | None:
    for _, obj in sorted(cluster.unreadable.items()):
        if obj.namespace in ("", job.key.namespace) and _bears_on(cluster, obj, job):
            return f"{obj} cannot be read, and could change what a resize does"
    for kind, question in _GUARDS.items() if cluster.unread else ():
        # Few files hold these kinds, and a file is never acted on.
        if (cause := cluster.unread.get(kind, NOT_SAVED)) != NOT_SAVED and _may_guard(cluster, kind, job):
            return f"{cause}, so there is no telling whether {question}"
    return None


def _may_guard(cluster: Cluster, kind: str, job: Job) -> bool:
    if kind == HPA.kind:
        return job.key.group != "batch"  # A Job has no scale subresource.
    return kind != KUEUE_WORKLOAD.kind or _has_kueue_label(cluster, job)


def _bears_on(cluster: Cluster, obj: UnreadableObject, job: Job) -> bool:
    """`obj` is in the job's namespace, or in none."""

    def among(names: Iterable[str]) -> bool:
        return any(obj.name in ("", name) for name in names)

    templates = (*job.templates, *job.fixed_due)
    specs = [template.spec for template in templates]
    claims = [v.persistent_volume_claim.claim_name for s in specs for v in s.volumes if v.persistent_volume_claim]
    match obj.kind:
        case "Pod":
            # It may be one of the job's own, which would then look missing.
            if any(f"{owner}-".startswith(f"{job.key.name}-") for owner in obj.related):
                return True  # What a controller makes, such as a ReplicaSet, is named after the job.
            return any(t.metadata.labels and t.metadata.labels.items() <= obj.labels.items() for t in templates)
        case "Node":
            return among(pod.node for pod in _pods(job))
        case "Namespace":
            return among([job.key.namespace, CLUSTER_NAMESPACE])
        case "ResourceQuota" | "LimitRange" | "PodDisruptionBudget":
            return True
        case "PriorityClass":
            # One that names no class gets the default, which this may be.
            return among(spec.priority_class_name or obj.name for spec in specs)
        case "RuntimeClass":
            return among(spec.runtime_class_name for spec in specs if spec.runtime_class_name)
        case "PersistentVolumeClaim":
            own = job.own_claims
            prefixes = tuple(f"{volume}-{own.name}-" for volume in own.volumes) if own else ()
            return among(claims) or obj.name.startswith(prefixes)
        case "StorageClass" | "CSIDriver" | "CSINode" | "CSIStorageCapacity" | "VolumeAttachment":
            return any(volume.ephemeral for spec in specs for volume in spec.volumes)
        case "PersistentVolume":
            found = (cluster.all(PersistentVolumeClaim).get((job.key.namespace, name)) for name in claims)
            return bool(job.own_claims) or among(claim.spec.volume_name for claim in found if claim)
        case "HorizontalPodAutoscaler" if not obj.related:
            return job.key.group != "batch"  # A Job has no scale subresource.
        case "Workload" if obj.group == KUEUE_GROUP and not obj.related:
            return _has_kueue_label(cluster, job)
    return job.key.name in obj.related or ((obj.group, obj.kind) == (job.key.group, job.key.kind) and not obj.name)


def _has_kueue_label(cluster: Cluster, job: Job) -> bool:
    """Without its Workloads, this tells whether Kueue manages a job: it labels the pods of those that it admits."""
    workload = cluster.workloads.get(job.key.workload)
    labelled = [workload.body["metadata"].get("labels", {})] if workload else []
    labelled += [t.metadata.labels for t in (*job.templates, *job.fixed_due)] + [pod.labels for pod in _pods(job)]
    return any(key.startswith(f"{KUEUE_GROUP}/") for labels in labelled for key in labels)


def _pods(job: Job) -> Iterator[Pod]:
    yield from job.fixed_pods
    for replica in job.replicas:
        yield from replica.pods
