"""Why no amount of room would get a pod bound, or why its fit cannot be judged."""

from collections.abc import Sequence

from autoscaler.cluster import NOT_SAVED, Cluster
from autoscaler.fit.admission.claim_quota import devices_over_quota
from autoscaler.fit.devices.pods import unread_kind
from autoscaler.fit.filters.node import Needs
from autoscaler.fit.filters.volume_binding import binding_checks, possible_domains
from autoscaler.fit.filters.volume_limits import opened_by_detaching
from autoscaler.fit.node_index import NodeIndex, Positions
from autoscaler.fit.node_state import NodeState
from autoscaler.fit.volumes.claims import claims_of
from autoscaler.model.job import Job
from autoscaler.model.kube.known_fields import not_modelled
from autoscaler.model.kube.pod import Pod
from autoscaler.model.kube.pod_groups import NativePodGroup
from autoscaler.model.kube.pod_spec import DEFAULT_SCHEDULER
from autoscaler.model.kube.shape import MOST_BROAD_RULES, MOST_RULES
from autoscaler.model.quantity import is_extended
from autoscaler.model.reasons import Reason


def blocked(node_state: NodeState, pod: Pod, nodes: Positions, *, growth: bool) -> Reason | None:
    """The first such reason, for a pod that is eligible for these nodes. `growth` is for one that we would add."""
    return (
        _of_spec(pod)
        or _of_devices(node_state, pod, nodes)
        or _of_volumes(node_state, pod, nodes, growth=growth)
        or _of_resources(node_state, pod)
        or _of_group(node_state.cluster, pod, growth=growth)
    )


def _of_spec(pod: Pod) -> Reason | None:
    spec = pod.shape.spec
    if spec.scheduling_gates:
        return Reason("gated", f"it waits on scheduling gate {spec.scheduling_gates[0].name}")
    if spec.unknown_field:
        return Reason("cannot-judge", not_modelled("it", spec.unknown_field))
    if pod.shape.too_many_rules:
        limit = f"{MOST_RULES} in all, and {MOST_BROAD_RULES} that name no label value"
        return Reason("cannot-judge", f"it has more affinity and spread rules than are judged ({limit})")
    return None


def _of_devices(node_state: NodeState, pod: Pod, nodes: Positions) -> Reason | None:
    cluster, free = node_state.cluster, node_state.devices
    if free is None:
        if not pod.shape.spec.resource_claims:
            return None
        kind = unread_kind(cluster)
        cause = f"no {kind} was read ({cluster.unread[kind]})" if kind else "no ResourceSlice publishes any"
        return Reason("cannot-judge", f"it asks for devices through resourceClaims (DRA), and {cause}")
    _, wants, _, cause = free.devices.of(pod)
    if wants and wants.failing and not cause:
        cause = next((wants.failing[node] for node in nodes.tolist() if node in wants.failing), "")
    if cause:
        return Reason("cannot-judge", f"its devices (DRA) cannot be judged: {cause}")
    return devices_over_quota(cluster, free.devices, pod) if pod.exists and wants else None


def _of_volumes(node_state: NodeState, pod: Pod, nodes: Positions, *, growth: bool) -> Reason | None:
    if not pod.shape.has_volumes:
        return None
    claims = claims_of(node_state, pod)
    if claims.blocked:
        return claims.blocked
    if pod.shape.inline_disks:
        return Reason("cannot-judge", "it mounts a disk without a claim, which is not modelled")
    if growth:
        return None
    if len(possible_domains(node_state, claims.unbound)) > 1:
        return Reason("cannot-judge", "its volume is made before it has a node, and may be out of that node's reach")
    opened = opened_by_detaching(node_state, pod)
    if opened is not None:
        # A shrink that has just freed this room must not be followed by another.
        waits = opened[nodes] & Needs(node_state, pod).passes(nodes)
        for check in binding_checks(node_state, pod):
            waits &= check.passes(nodes)
        if waits.any():
            name = node_state.index.nodes[nodes[waits][0]].name
            return Reason("cannot-judge", f"it fits node {name} once volumes that no pod mounts are detached from it")
    return None


def _of_resources(node_state: NodeState, pod: Pod) -> Reason | None:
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


def _of_group(cluster: Cluster, pod: Pod, *, growth: bool) -> Reason | None:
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


def blocked_by_workers(node_state: NodeState, job: Job) -> Reason | None:
    """Why a job cannot be judged by what its own pods show, which its template may not."""
    for pod in job.memo.call(_beyond_allocatable, node_state.index, job.workers):
        if pod.gpu_share:
            return _of_resources(node_state, pod)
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
