"""RayCluster. Each worker group is a job of its own, and a shrink names the pods that go."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from autoscaler.cluster import Cluster
from autoscaler.model.kinds import FixedPart, KindSpec
from autoscaler.model.kube.pod import Pod
from autoscaler.workloads import removal
from autoscaler.workloads.fields.paths import Body, Entry, Writes, count, get, items, steps
from autoscaler.workloads.findings import Finding
from autoscaler.workloads.kind import Kind
from autoscaler.workloads.other_controllers import resize_while_queued
from autoscaler.workloads.part import Part

_GROUP = "spec.workerGroupSpecs.*"
_TO_DELETE = f"{_GROUP}.scaleStrategy.workersToDelete"
# What names the replica of a pod with several hosts: KubeRay's own label, and that of GKE's TPU webhook.
_REPLICA_LABELS = ("ray.io/worker-group-replica-name", "replicaIndex")


class RayCluster(Kind):
    """A RayCluster's worker groups, and the `workersToDelete` of each."""

    reads = ("spec.enableInTreeAutoscaling", "spec.managedBy", _TO_DELETE)
    picks_pods = True
    independent_parts = True
    may_be_empty = True
    passive_owners = ("RayJob",)
    kueue = "elastic"
    unproven = Finding(
        "unproven",
        "a group's range bounds the cluster, and does not show that the work on it can lose or use a worker",
        "if it can, set autoscale/resize: in-place. Ray Train needs num_workers=(MIN, MAX) in its ScalingConfig, "
        "and max_failures=-1 in its FailureConfig",
    )

    def size(self, body: Body, entry: Entry) -> int:
        """The operator holds the number within the group's bounds."""
        size = max(super().size(body, entry), count(body, self.spec.min_replicas, entry) or 0)
        high = count(body, self.spec.max_replicas, entry)
        return size if high is None else min(size, high)

    def width(self, body: Body, entry: Entry) -> int:
        return super().width(body, entry) or 1

    def adjust(self, part: Part) -> None:
        part.launch = None
        with resize_while_queued(self, part):
            part.check_managed_by("spec.managedBy", "ray.io/kuberay-operator")
        if get(part.body, "spec.enableInTreeAutoscaling") is True:
            part.needs("ray-autoscaler", "Ray's own autoscaler sets its size", "turn off enableInTreeAutoscaling")

    def rank(self, part: Part, pods: list[Pod]) -> removal.Ranked:
        return self._rank(part, pods, items(part.body, _TO_DELETE, part.entry), part.size)

    def _rank(self, part: Part, pods: list[Pod], listed: Sequence[Any], size: int) -> removal.Ranked:
        named = set(map(str, listed))
        label = next((label for label in _REPLICA_LABELS if pods and label in pods[0].labels), "")
        kept = removal.in_groups([pod for pod in pods if pod.name not in named], len(part.templates), label)
        replicas, surplus = removal.by_preference(kept, size, partial(self.missing, part))
        return removal.Ranked(replicas, (*(pod for pod in pods if pod.name in named), *surplus))

    def writes(self, part: Part, target: int, removes: Sequence[str], cluster: Cluster) -> Writes:
        """Every pod that must go is named, or the operator would pick at random. Pods that have gone are struck out."""
        assert part.selector
        listed = items(part.body, _TO_DELETE, part.entry)
        pods = cluster.select(part.workload.namespace, part.selector)
        surplus = self._rank(part, self.live(part, pods), [*listed, *removes], target).surplus
        # The operator counts a terminating pod that is not named, and would delete another in its place.
        going = sorted(pod.name for pod in (*surplus, *(pod for pod in pods if pod.terminating)))
        writes = super().writes(part, target, removes, cluster)
        return writes if going == listed else writes | {steps(_TO_DELETE, part.entry): going}


RAY_CLUSTER = RayCluster(
    KindSpec(
        api_version="ray.io/v1",
        kind="RayCluster",
        plural="rayclusters",
        replicas=f"{_GROUP}.replicas",
        default_replicas=0,
        template=f"{_GROUP}.template",
        part_name=f"{_GROUP}.groupName",
        min_replicas=f"{_GROUP}.minReplicas",
        max_replicas=f"{_GROUP}.maxReplicas",
        pods_per_replica=f"{_GROUP}.numOfHosts",
        pod_labels={"ray.io/cluster": "{name}", "ray.io/group": "{part}", "ray.io/node-type": "worker"},
        fixed_parts=(
            FixedPart(
                template="spec.headGroupSpec.template",
                pod_labels={"ray.io/cluster": "{name}", "ray.io/node-type": "head"},
            ),
        ),
        suspended={"spec.suspend": (True,), f"{_GROUP}.suspend": (True,)},
    )
)
