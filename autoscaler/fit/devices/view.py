"""The cluster as a plan sees it, in which a pod's requests include the devices of its claims."""

from collections.abc import Sequence
from dataclasses import replace

from autoscaler.cluster import Cluster
from autoscaler.fit.devices.pods import Devices
from autoscaler.model.job import Job
from autoscaler.model.kube.dra import DEVICE_KINDS
from autoscaler.model.kube.dra.slices import ResourceSlice
from autoscaler.model.kube.pods.pod import Pod


class ClusterWithDevices(Cluster):
    """Another cluster's objects, and its devices. It has its own accounts of the pods, and shares all else."""

    def __init__(self, observed: Cluster) -> None:
        vars(self).update(vars(observed))
        self.devices = Devices(observed)
        self.replace_pods(map(self.devices.counted, self.devices.pods))


def with_devices(cluster: Cluster, jobs: Sequence[Job]) -> tuple[Cluster, Sequence[Job]]:
    """A cluster with no DRA is left as it is."""
    if isinstance(cluster, ClusterWithDevices) or not cluster.all(ResourceSlice) or unread_kind(cluster):
        return cluster, jobs
    view = ClusterWithDevices(cluster)

    def counted(pods: tuple[Pod, ...]) -> tuple[Pod, ...]:
        return tuple([view.pod(pod.namespace, pod.name) or pod for pod in pods])

    return view, [
        replace(
            job,
            replicas=tuple(replica._replace(pods=counted(replica.pods)) for replica in job.replicas),
            surplus=counted(job.surplus),
            fixed_pods=counted(job.fixed_pods),
        )
        for job in jobs
    ]


def devices_of(cluster: Cluster) -> Devices | None:
    return cluster.devices if isinstance(cluster, ClusterWithDevices) else None


def unread_kind(cluster: Cluster) -> str | None:
    return next((kind for kind in DEVICE_KINDS if kind in cluster.unread), None)
