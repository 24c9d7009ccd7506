"""Who runs on each node, for its card. A plan does not hold this, since only the page needs a pass over every pod."""

from collections import Counter, defaultdict
from typing import NamedTuple

from autoscaler.cluster import Cluster
from autoscaler.fit.devices.view import with_devices
from autoscaler.model.kube.pods.pod import Pod
from autoscaler.model.quantity import gpus
from autoscaler.model.settings import Settings
from autoscaler.workloads import find_jobs

_MODEL_LABELS = ("nvidia.com/gpu.product", "amd.com/gpu.product-name", "cloud.google.com/gke-accelerator")


class Occupants(NamedTuple):
    """One node's GPU model, and what runs there before the plan: elastic jobs, and whatever else holds a GPU."""

    model: str
    pods: Counter[str]
    gpus: Counter[str]


def occupants(cluster: Cluster, settings: Settings) -> dict[str, Occupants]:
    cluster, jobs = with_devices(cluster, find_jobs(cluster, settings)[0])
    job_of = {
        pod.key: str(job.key)
        for job in jobs
        for pods in (job.fixed_pods, *(replica.pods for replica in job.replicas))
        for pod in pods
    }
    pods: dict[str, Counter[str]] = defaultdict(Counter)
    held: dict[str, Counter[str]] = defaultdict(Counter)
    for namespace in cluster.pods.values():
        for pod in namespace.values():
            if pod.node and ((count := gpus(pod.requests)) or pod.key in job_of):
                name = job_of.get(pod.key) or _owner(pod)
                pods[pod.node][name] += 1
                held[pod.node][name] += count
    return {
        name: Occupants(next(filter(None, map(node.labels.get, _MODEL_LABELS)), ""), pods[name], held[name])
        for name, node in cluster.nodes.items()
    }


def _owner(pod: Pod) -> str:
    if pod.owner is None:
        return f"{pod.namespace}/{pod.name}"
    # A ReplicaSet is named after its Deployment.
    return f"{pod.namespace}/{pod.owner.name.rsplit('-', 1)[0] if pod.owner.kind == 'ReplicaSet' else pod.owner.name}"
