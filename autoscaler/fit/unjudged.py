"""Why a pod's fit cannot be judged: it needs something that the nodes do not show, or that is not modelled."""

from collections.abc import Sequence

from autoscaler.cluster import NOT_SAVED, Cluster
from autoscaler.fit.node_index import NodeIndex
from autoscaler.fit.node_state import NodeState
from autoscaler.model.job import Job
from autoscaler.model.kube.known_fields import not_modelled
from autoscaler.model.kube.pods.groups import NativePodGroup
from autoscaler.model.kube.pods.pod import Pod
from autoscaler.model.kube.pods.spec import DEFAULT_SCHEDULER
from autoscaler.model.quantity import is_extended
from autoscaler.model.reasons import Reason


def of_pod(node_state: NodeState, pod: Pod) -> Reason | None:
    if pod.gpu_share:
        name = "gpu-fraction" if pod.gpu_share.gpu_fraction else "gpu-memory"
        return Reason("cannot-judge", f"it asks for part of a GPU by the annotation {name}, which is not modelled")
    for resource in pod.requests:
        if resource not in node_state.listed and is_extended(resource):
            if resource in node_state.shared(_requested):
                return _counted_elsewhere(pod, resource, "no node lists, though running pods have it")
            if pod.shape.spec.scheduler_name not in (DEFAULT_SCHEDULER, ""):
                return _counted_elsewhere(pod, resource, "no node lists")
    return None


def of_group(cluster: Cluster, pod: Pod, *, growth: bool) -> Reason | None:
    """A PodGroup can tie its pods to one topology domain."""
    if not (reference := pod.shape.spec.scheduling_group):
        return None
    name = f"its PodGroup {reference.pod_group_name}"
    if group := cluster.all(NativePodGroup).get((pod.namespace, reference.pod_group_name)):
        found = group.spec.unknown_field
        return Reason("cannot-judge", not_modelled(name, found)) if found else None
    cause = cluster.unread.get("PodGroup", NOT_SAVED)
    if growth or cause != NOT_SAVED:
        missing = "was not found" if cause == NOT_SAVED else f"was not read ({cause})"
        return Reason("cannot-judge", f"{name} {missing}, and may keep its pods to some nodes")
    return None


def of_workers(node_state: NodeState, job: Job) -> Reason | None:
    """What a job's own pods show, which its template may not."""
    for pod in job.memo.call(_beyond_allocatable, node_state.index, job.workers):
        if pod.gpu_share:
            return of_pod(node_state, pod)
        for resource in pod.requests:
            if is_extended(resource) and not node_state.lists(pod.node, resource):
                return _counted_elsewhere(pod, resource, f"its worker on {pod.node} has and that node does not list")
    return None


def _beyond_allocatable(index: NodeIndex, pods: Sequence[Pod]) -> list[Pod]:
    """Those that have something which their node's kubelet does not list."""
    listed = {pod.node: index.nodes[index.position[pod.node]].allocatable for pod in pods if pod.node in index.position}
    return [pod for pod in pods if pod.gpu_share or (pod.node in listed and pod.requests.keys() - listed[pod.node])]


def _counted_elsewhere(pod: Pod, resource: str, evidence: str) -> Reason:
    scheduler = pod.shape.spec.scheduler_name
    counter = "a DRA driver or a scheduler extender" if scheduler in (DEFAULT_SCHEDULER, "") else f"{scheduler} or DRA"
    return Reason("cannot-judge", f"it asks for {resource}, which {evidence}; {counter} may keep count of it")


def _requested(node_state: NodeState) -> set[str]:
    return set[str]().union(*node_state.cluster.requested.values())
