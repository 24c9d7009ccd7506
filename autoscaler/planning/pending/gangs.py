"""Pods that a scheduler binds only together."""

from collections import Counter
from functools import cached_property

from autoscaler.cluster import Cluster
from autoscaler.model.job import JobKey
from autoscaler.model.kube.meta import Key
from autoscaler.model.kube.pods.groups import KaiPodGroup, PodGroup, VolcanoPodGroup
from autoscaler.model.kube.pods.pod import Pod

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

    def without_pods(self) -> list[VolcanoPodGroup]:
        """Volcano's controller, and Kubeflow's, make a gang's pods only once the scheduler has enqueued it."""
        groups = self._cluster.all(VolcanoPodGroup)
        waiting = {key: group for key, group in groups.items() if group.status.phase in ("", "Pending", "Inqueue")}
        for namespace in {namespace for namespace, _ in waiting}:
            for pod in self._cluster.pods.get(namespace, {}).values():
                waiting.pop((namespace, gang_of(pod)), None)
        return [waiting[key] for key in sorted(waiting)]

    @cached_property
    def _owned(self) -> dict[Key, PodGroup]:
        owned = (
            (owner, group) for _, group in sorted(self._groups.items()) for owner in group.metadata.owner_references
        )
        return {(group.metadata.namespace, owner.name): group for owner, group in owned}
