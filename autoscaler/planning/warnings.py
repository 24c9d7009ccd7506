"""What a plan warns of: about the cluster, and about each job."""

from collections.abc import Callable, Iterable, Iterator

from autoscaler.cluster import Cluster
from autoscaler.fit.node_state import NodeState
from autoscaler.lifecycle.holds import next_hold_at
from autoscaler.model.kube.dra import DEVICE_KINDS
from autoscaler.model.kube.objects import FIELDS
from autoscaler.model.kube.pod import Pod
from autoscaler.model.kube.shape import Shape
from autoscaler.model.reasons import listed
from autoscaler.model.times import format_duration, format_time
from autoscaler.planning.job_state import JobState
from autoscaler.planning.refusals.mixed_nodes import missing_label_warnings, mixed_models_warning
from autoscaler.planning.refusals.room import asks_for_shared_gpus
from autoscaler.planning.reserves import reserve_warnings
from autoscaler.planning.state import PlanState
from autoscaler.workloads.options import HOLD_UNTIL


def cluster_warnings(state: PlanState) -> list[str]:
    capacity, cluster = state.capacity, state.capacity.cluster
    unread = unread_warning(cluster, [admitted.pod for planned in state.jobs for admitted in planned.admitted])
    return [
        *cluster.warnings,
        *_unreadable_warnings(cluster),
        *filter(None, [unread]),
        *reserve_warnings(capacity.reserves),
        *missing_label_warnings(capacity),
        *_node_warnings(capacity.node_state),
    ]


def job_warnings(planned: JobState) -> list[str]:
    job, kueue = planned.job, planned.capacity.kueue
    found = [*job.warnings, *_hold_cut_short(planned), *(w for admitted in planned.admitted for w in admitted.warnings)]
    if not job.skip:
        found += [kueue.warning] if job.kueue and kueue and kueue.warning else []
        found += [
            f"it is kept at {planned.floor} or more: {refusal.reason.message}"
            for refusal in planned.refusals
            if job.minimum < planned.floor and not refusal.sizes.start and refusal.reason.code != "not-planned"
        ]
        if asks_for_shared_gpus(planned):
            found.append("it asks for shared GPUs, so more workers may not mean more cards")
        found += _leaving_nodes(planned)
    return list(dict.fromkeys([*found, *mixed_models_warning(planned)]))


def _hold_cut_short(planned: JobState) -> Iterator[str]:
    job, now, max_hold = planned.job, planned.capacity.now, planned.capacity.settings.max_hold
    hold = job.status.hold
    if job.hold_until is None or job.hold_until <= now or (job.skip and job.skip.code != "held"):
        return
    limit = f"max_hold is {format_duration(max_hold)}"
    if hold is None or not max_hold:
        yield f"{HOLD_UNTIL} is ignored: {limit}"
    elif now < hold.until < job.hold_until:
        yield f"{HOLD_UNTIL} asks for {format_time(job.hold_until)}, and is cut short: {limit}"
    elif hold.until <= now:
        again = format_time(next_hold_at(hold))
        yield f"{HOLD_UNTIL} is ignored: {limit}, and it is used up. A new value counts from {again}"


def _leaving_nodes(planned: JobState) -> Iterator[str]:
    node_state = planned.capacity.node_state
    if len(node_state.index.failing):
        nodes = node_state.cluster.nodes
        used = {pod.node for pod in planned.job.workers}
        if leaving := sorted(name for name in used if name in nodes and nodes[name].leaving):
            yield f"it is about to lose its workers on {listed(leaving)}: {leaving[0]} {nodes[leaving[0]].cause}"


def _selects_namespaces(shape: Shape) -> bool:
    selectors = (term.namespace_selector for term in shape.affinity + shape.anti_affinity)
    return any(selector and selector.label_keys() for selector in selectors)


# What each kind decides, and the pods for which it can.
_KINDS: dict[str, tuple[str, Callable[[Shape], object]]] = {
    "ResourceQuota": ("quotas", lambda shape: True),
    "LimitRange": ("limit ranges", lambda shape: True),
    "PriorityClass": ("priorities", lambda shape: shape.spec.priority_class_name),
    "RuntimeClass": ("runtime classes", lambda shape: shape.spec.runtime_class_name),
    "PersistentVolumeClaim": ("volumes", lambda shape: shape.claims or shape.claim_templates),
    "PersistentVolume": ("volumes", lambda shape: shape.claims or shape.claim_templates),
    **dict.fromkeys(DEVICE_KINDS, ("devices", lambda shape: shape.spec.resource_claims)),
    "CSIDriver": ("storage capacity", lambda shape: shape.claim_templates),
    "CSINode": ("attach limits", lambda shape: shape.claim_templates),
    "VolumeAttachment": ("attach limits", lambda shape: shape.claim_templates),
    "Namespace": ("namespace selectors", _selects_namespaces),
}
_PLURALS = {resource.kind: resource.plural for resource in FIELDS}


def unread_warning(cluster: Cluster, pods: Iterable[Pod]) -> str | None:
    """One sentence on the unread kinds that could matter to these pods."""
    shapes = {pod.shape for pod in pods}
    kinds = [kind for kind, (_, matters) in _KINDS.items() if kind in cluster.unread and any(map(matters, shapes))]
    if not kinds:
        return None
    *others, last = dict.fromkeys(_KINDS[kind][0] for kind in kinds)
    subject = f"{', '.join(others)} and {last}" if others else last
    causes = "; ".join(dict.fromkeys(cluster.unread[kind] for kind in kinds))
    plurals = ",".join(_PLURALS[kind] for kind in kinds)
    return (
        f"{subject} went unchecked ({causes}): to check them, plan from a login that may list {plurals}, "
        "or from its `autoscale snapshot`"
    )


def _unreadable_warnings(cluster: Cluster) -> Iterator[str]:
    for _, obj in sorted(cluster.unreadable.items()):
        node = f"No room on node {obj.node} is counted on, and any" if obj.node else "Any"
        yield f"{obj} cannot be read: {obj.problem.rstrip('.')}. {node} job that it bears on is left alone."


def _node_warnings(node_state: NodeState) -> Iterator[str]:
    """Of the nodes that somebody must attend to. Those that are virtual, or being removed, are routine."""
    for node in map(node_state.index.nodes.__getitem__, node_state.index.failing.tolist()):
        if node.state in ("refusing-pods", "unhealthy"):
            yield f"node {node.name} {node.cause}, so its room is not counted; cordon it until it is repaired"
