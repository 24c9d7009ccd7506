"""Pods that a scheduler binds only together, and those that a Volcano PodGroup waits to start."""

from collections import Counter
from functools import cached_property

from autoscaler.cluster import Cluster
from autoscaler.model.job import JobKey
from autoscaler.model.kube.meta import Key, WorkloadKey
from autoscaler.model.kube.pod import Pod
from autoscaler.model.kube.pod_groups import KaiPodGroup, PodGroup, VolcanoPodGroup
from autoscaler.model.kube.pod_spec import Container, PodSpec, PodTemplate, ResourceRequirements, Toleration
from autoscaler.model.quantity import CPU, PODS, parse_list, to_units
from autoscaler.workloads.catalog import Catalog
from autoscaler.workloads.kind import MOST_PODS
from autoscaler.workloads.part import Part

_LABELS = ("scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io", "pod-group.scheduling.sigs.k8s.io/name")


def gang_of(pod: Pod) -> str:
    """Empty for a pod that is in none."""
    if own := pod.shape.spec.scheduling_group or pod.shape.spec.workload_ref:
        return own.pod_group_name or "/".join(filter(None, (own.name, own.pod_group, own.pod_group_replica_key)))
    return pod.group or next((pod.labels[label] for label in _LABELS if label in pod.labels), "")


class Gangs:
    """The cluster's PodGroups, and how many pods of each gang have a node."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._groups: dict[Key, PodGroup] = {
            key: group for kind in (PodGroup, KaiPodGroup, VolcanoPodGroup) for key, group in cluster.all(kind).items()
        }
        self._bound: dict[str, Counter[str]] = {}

    def group(self, pod: Pod, job: JobKey | None = None) -> PodGroup | None:
        """A pod that does not exist yet will be in the group that its job owns."""
        return self._groups.get((pod.namespace, gang_of(pod))) or (self.owned_by(job) if job else None)

    def owned_by(self, job: JobKey) -> PodGroup | None:
        return self._owned.get(job[:2])

    def lacks(self, group: PodGroup) -> int:
        """How many more pods must bind at once."""
        namespace = group.metadata.namespace
        if namespace not in self._bound:
            pods = self._cluster.pods.get(namespace, {}).values()
            self._bound[namespace] = Counter(gang_of(pod) for pod in pods if pod.node and not pod.terminating)
        return max(group.spec.min_member - self._bound[namespace][group.metadata.name], 0)

    def without_pods(self) -> dict[Key, VolcanoPodGroup]:
        """Volcano's controller, and Kubeflow's, make a gang's pods only once the scheduler has enqueued it."""
        groups = self._cluster.all(VolcanoPodGroup)
        waiting = {key: group for key, group in groups.items() if group.status.phase in ("", "Pending", "Inqueue")}
        for namespace in {namespace for namespace, _ in waiting}:
            for pod in self._cluster.pods.get(namespace, {}).values():
                waiting.pop((namespace, gang_of(pod)), None)
        return {key: waiting[key] for key in sorted(waiting)}

    @cached_property
    def _owned(self) -> dict[Key, PodGroup]:
        owned = (
            (owner, group) for _, group in sorted(self._groups.items()) for owner in group.metadata.owner_references
        )
        return {(group.metadata.namespace, owner.name): group for owner, group in owned}


def gang_templates(cluster: Cluster, catalog: Catalog, group: VolcanoPodGroup) -> list[tuple[PodTemplate, int]]:
    """Each template, and how many of its pods make up `minMember`. Empty if they are not about to be made."""
    for owner in group.metadata.owner_references:
        # Two kinds are called Job. Only Volcano's has a PodGroup before it has pods.
        for api_group in (r.group for r in catalog.resources if r.kind == owner.kind and r.group != "batch"):
            workload = cluster.workloads.get(WorkloadKey(api_group, owner.kind, group.metadata.namespace, owner.name))
            if workload and (kind := catalog.kind(api_group, owner.kind)):
                parts = kind.parts_in(cluster, workload, None)
                return _of_parts([part for part in parts if part.running], group)
    # Once it is enqueued its totals have done their work, and its pods will speak for themselves.
    return _of_totals(group) if group.status.phase == "Pending" else []


def _of_parts(parts: list[Part], group: VolcanoPodGroup) -> list[tuple[PodTemplate, int]]:
    """Each task's own minimum first, and then the rest in their order."""
    tasks = [(f.template.metadata.name, f.template, f.expected) for part in parts for f in part.fixed if f.template]
    tasks += [(part.name, part.templates[0], part.size * len(part.templates)) for part in parts]
    minima = {name.lower(): count for name, count in group.spec.min_task_member.items()}
    if sum(minima.values()) > group.spec.min_member:  # Volcano then goes by minMember alone.
        minima = {}
    counts, left = Counter[int](), group.spec.min_member
    for own_minimum in (True, False):
        for i, (name, _, size) in enumerate(tasks):
            more = max(0, min(left, size - counts[i], minima.get(name.lower(), 0) if own_minimum else size))
            counts[i], left = counts[i] + more, left - more
    return [] if left else [(tasks[i][1], count) for i, count in counts.items() if count]


def _of_totals(group: VolcanoPodGroup) -> list[tuple[PodTemplate, int]]:
    """Volcano enqueues by `minResources` alone. They are split evenly, among pods that may run on any node."""
    members, totals = group.spec.min_member, to_units(parse_list(group.spec.min_resources, ""))
    if not 0 < members <= MOST_PODS:
        return []
    # The totals also come under the names that a ResourceQuota gives them.
    names = [name for name in totals if name != PODS and not name.startswith(("requests.", "limits.", "count/"))]
    each = {name: f"{-(-totals[name] // members)}{'m' * (name == CPU)}" for name in names}
    spec = PodSpec(
        containers=(Container(resources=ResourceRequirements(requests={**each})),),
        tolerations=(Toleration(operator="Exists"),),
        priority_class_name=group.spec.priority_class_name,
    )
    return [(PodTemplate(spec=spec), members)] if each else []
