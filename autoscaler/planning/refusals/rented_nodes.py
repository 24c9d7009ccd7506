"""Borrowed workers never keep a node that a node autoscaler would otherwise release, and so stop paying for."""

from collections.abc import Iterator

from autoscaler.cluster import Cluster
from autoscaler.model.job import Job
from autoscaler.model.kube.node import Node
from autoscaler.model.kube.pod import PodKey
from autoscaler.model.reasons import Reason, Refusal, listed
from autoscaler.model.status import MOST_NODES
from autoscaler.model.times import format_duration
from autoscaler.planning.capacity import Capacity
from autoscaler.planning.job_reasons import StepCheck
from autoscaler.planning.job_state import JobState
from autoscaler.planning.refusals.budgets import disruption_budgets
from autoscaler.planning.worst_case import OpenNodes

LEFT_FOR = 1800
"""Seconds after which a node that its autoscaler has not released is taken to stay, as in a group at its minimum."""
_KARPENTER = ("karpenter.sh/nodepool", "karpenter.sh/provisioner-name")
_RESERVED = (("karpenter.sh/capacity-type", "reserved"), ("eks.amazonaws.com/capacityType", "CAPACITY_BLOCK"))
_RESERVATION = "cloud.google.com/reservation-name"
_NODE_PODS = ("DaemonSet", "Node")
"""The owners of pods that go with their node."""


def give_up_nodes(job: Job, capacity: Capacity) -> Iterator[Refusal]:
    if not (nodes := _not_yet_free(job, capacity)):
        return
    there = {number: pod.node for number, r in enumerate(job.replicas) for pod in r.pods if pod.node in nodes}
    if there:
        rank = job.replicas[max(there)].rank
        last = max(there) if job.picks_pods else max(n for n, r in enumerate(job.replicas) if r.rank == rank)
        message = (
            f"borrowed workers alone keep {listed(sorted(set(there.values())))}, which a node autoscaler would release"
        )
        yield Refusal.above(job.size - last - 1, Reason("rented-node", message))


def keep_off_nodes(planned: JobState) -> StepCheck | None:
    """We set only the size, so the job must not grow while the scheduler could send a worker there."""
    if not (nodes := _not_yet_free(planned.job, planned.capacity)):
        return None

    def check(size: int) -> Iterator[Reason]:
        if size > planned.job.minimum and (names := sorted(nodes.intersection(_open_to(planned)))):
            yield Reason(
                "rented-node",
                f"a new worker could land on {listed(names)}, which a node autoscaler would otherwise release. "
                f"A node is used if it is in fixed_nodes, or `watch` has seen it stay for {format_duration(LEFT_FOR)}",
            )

    return check


def seen_releasable(planned: JobState, *, stops_growth: bool) -> dict[str, float]:
    """For its status: since when each node has been releasable. Nodes are added only while they stop its growth."""
    nodes, now = planned.capacity.shared(_releasable), int(planned.capacity.now)
    known = {name: since for name, since in planned.job.status.releasable.items() if name in nodes}
    new = sorted(nodes.intersection(_open_to(planned)) - known.keys()) if stops_growth else []
    return known | dict.fromkeys(new[: MOST_NODES - len(known)], now)


def _not_yet_free(job: Job, capacity: Capacity) -> set[str]:
    nodes = capacity.shared(_releasable)
    free = {name for name, since in job.status.releasable.items() if capacity.now >= since + LEFT_FOR}
    return nodes - free if free else nodes


def _open_to(planned: JobState) -> Iterator[str]:
    node_state = planned.capacity.node_state
    for fit, _ in planned.pod_sets:
        yield from (node_state.index.nodes[node].name for node in node_state.shared(OpenNodes).to(fit).tolist())


def _releasable(capacity: Capacity) -> set[str]:
    """The rented nodes that hold nothing but their own pods, pods that are leaving, and borrowed workers."""
    cluster, fixed = capacity.cluster, capacity.settings.fixed_nodes
    autoscaled = _has_cluster_autoscaler(cluster)
    nodes = {
        name
        for name, node in cluster.nodes.items()
        if _is_rented(node, autoscaled) and not (fixed and fixed.matches(node.labels))
    }
    if nodes:
        going = {key for job in capacity.jobs for key in _would_give_up(job, capacity)}
        for pod in (pod for pods in cluster.pods.values() for pod in pods.values() if pod.node in nodes):
            if not (pod.terminating or (pod.owner and pod.owner.kind in _NODE_PODS) or pod.key in going):
                nodes.discard(pod.node)
    return nodes


def _would_give_up(job: Job, capacity: Capacity) -> Iterator[PodKey]:
    """The workers that are sure to go if it comes down to its submitted size."""
    pause, hold = capacity.pauses.of(job.key.namespace), job.status.hold
    yield from (pod.key for pod in job.surplus)
    if job.skip or (pause and not pause.growth_only) or (hold and capacity.now < hold.until):
        return
    floors = (refusal.sizes.stop for refusal in disruption_budgets(job, capacity) if not refusal.sizes.start)
    least = job.size_above(max(job.submitted, job.minimum, *floors) - 1) or job.size
    for replica in job.replicas[: max(job.size - least, 0)]:
        if job.picks_pods or replica.rank < job.replicas[job.size - least].rank:
            yield from (pod.key for pod in replica.pods)


def _is_rented(node: Node, cluster_autoscaler: bool) -> bool:
    labels = node.labels
    if _KARPENTER[0] in labels or _KARPENTER[1] in labels:
        kept = node.do_not_disrupt
    elif cluster_autoscaler and (node.provider_id or node.removal):
        kept = node.scale_down_disabled
    else:
        return False
    return not (kept or _RESERVATION in labels or any(labels.get(key) == value for key, value in _RESERVED))


def _has_cluster_autoscaler(cluster: Cluster) -> bool:
    """By its taints, or by its pod. Any tenant could make such a pod outside kube-system."""
    pods = cluster.pods.get("kube-system", {})
    return any("cluster-autoscaler" in name for name in pods) or any(
        taint.key.endswith("ClusterAutoscaler") for node in cluster.nodes.values() for taint in node.removal
    )
