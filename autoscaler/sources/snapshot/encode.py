"""Turns what a `Cluster` keeps of an object back into a Kubernetes object, with only the fields that planning reads."""

from typing import Any

import msgspec
from msgspec.structs import replace

from autoscaler.model.kube.admission import PAUSED
from autoscaler.model.kube.disruption import DO_NOT_DISRUPT, SAFE_TO_EVICT
from autoscaler.model.kube.meta import ApiResource, Condition, Workload
from autoscaler.model.kube.node import Node, NodeAnnotations, NodeCondition, NodeMeta, NodeObject, NodeSpec, NodeStatus
from autoscaler.model.kube.objects import FIELDS, NODES, PODS, Object
from autoscaler.model.kube.pod import STUCK_AFTER, ContainerStatus, Pod, PodAnnotations, PodMeta, PodObject, PodStatus
from autoscaler.model.kube.pod_spec import GpuShare, ResourceRequirements
from autoscaler.model.kube.shape import WHOLE_POD, largest
from autoscaler.model.quantity import CPU, ResourceList, is_bytes, parse_list
from autoscaler.model.times import format_time

_RESOURCES = {fields: resource for resource, fields in FIELDS.items()}


def resource_of(obj: Object) -> ApiResource:
    if isinstance(obj, Workload):
        return obj.resource
    if isinstance(obj, Pod | Node):
        return PODS if isinstance(obj, Pod) else NODES
    return _RESOURCES[type(obj)]


def encode(obj: Object) -> dict[str, Any]:
    resource = resource_of(obj)
    kept: Any = obj
    if isinstance(obj, Workload):
        kept = obj.body
    elif isinstance(obj, Pod | Node):
        kept = _pod(obj) if isinstance(obj, Pod) else _node(obj)
    fields: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(kept, order="deterministic"))
    if isinstance(obj, Pod) and not fields["metadata"].get("annotations"):
        fields["metadata"].pop("annotations", None)
    head = {"apiVersion": resource.api_version, "kind": resource.kind}
    return head | {"metadata": {}} | fields | head


def _node(node: Node) -> NodeObject:
    annotations = NodeAnnotations("true" if node.scale_down_disabled else "", "true" if node.do_not_disrupt else "")
    taints = node.taints + tuple(t for t in node.removal if t not in node.taints)
    return NodeObject(
        metadata=NodeMeta(
            node.name,
            labels=node.labels,
            annotations=annotations if annotations != NodeAnnotations() else None,
            creation_timestamp=node.created or None,
            deletion_timestamp=node.deleted or None,
        ),
        spec=NodeSpec(node.cordoned, taints, node.provider_id),
        status=NodeStatus(
            allocatable={name: _quantity(name, amount) for name, amount in node.allocatable.items()},
            conditions=(NodeCondition("Ready", str(node.ready)), *node.faults),
            declared_features=node.declared_features,
        ),
    )


def _quantity(resource: str, amount: int) -> str:
    if resource == CPU:
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if is_bytes(resource) and amount:
        for suffix, size in (("Gi", 2**30), ("Mi", 2**20), ("Ki", 2**10)):
            if not amount % size:
                return f"{amount // size}{suffix}"
    return str(amount)


def _pod(pod: Pod) -> PodObject:
    spec, resized = pod.shape.spec, pod.resized or {}
    share = pod.gpu_share or GpuShare()
    conditions = []
    if pod.ready:
        conditions.append(Condition("Ready", "True", last_transition_time=pod.ready_since))
    elif pod.faults and pod.faults.unready:
        conditions.append(Condition("Ready", "False", last_transition_time=pod.faults.unready_since))
    if pod.seen_by_scheduler:
        reason, message = "Unschedulable" * pod.unschedulable, "held by its queue" * pod.queued
        conditions.append(
            Condition("PodScheduled", str(bool(pod.node) and not (reason or message)), reason, "", message)
        )
    # A container is charged less than its spec asks only while the node refuses the resize.
    asked = {c.name: c.resources for c in spec.containers + spec.init_containers} if resized else {}
    for name, charge in resized.items():
        own = spec.resources if name == WHOLE_POD else asked.get(name)
        if own and largest(charge, parse_list(own.requests, "")) != charge:
            conditions.append(Condition("PodResizePending", "True", "Infeasible"))
            break

    statuses = [ContainerStatus(restart_count=pod.restarts)] if pod.restarts else []
    init_statuses: list[ContainerStatus] = []
    if pod.faults and (worst := pod.faults.as_status()) != ContainerStatus():
        # The restarts of an init container do not count as the pod's.
        (init_statuses if worst.restart_count > pod.restarts else statuses).append(worst)
    pod_level = None
    for name, charge in sorted(resized.items()):
        requests: ResourceList = {resource: f"{amount}m" for resource, amount in charge.items()}
        if name == WHOLE_POD:
            pod_level = ResourceRequirements(requests)
        else:
            statuses.append(ContainerStatus(name, resources=ResourceRequirements(requests)))
    return PodObject(
        metadata=PodMeta(
            name=pod.name,
            namespace=pod.namespace,
            labels=pod.labels,
            annotations=PodAnnotations(
                share.gpu_fraction,
                share.gpu_memory,
                pod.deletion_cost,
                pod.completion_index,
                pod.group,
                ignored_until=pod.ignored_until,
                do_not_disrupt="true" if DO_NOT_DISRUPT in pod.marks else "",
                safe_to_evict="false" if SAFE_TO_EVICT in pod.marks else "",
                paused="true" if PAUSED in pod.marks else "",
            ),
            uid=pod.uid,
            owner_references=(pod.owner,) if pod.owner else (),
            creation_timestamp=pod.created or None,
            deletion_timestamp=format_time(pod.stuck_at - STUCK_AFTER) if pod.terminating else None,
            deletion_grace_period_seconds=pod.grace or None,
        ),
        spec=replace(spec, node_name=pod.node),
        status=PodStatus(
            phase=pod.phase,
            conditions=tuple(conditions),
            container_statuses=tuple(statuses),
            init_container_statuses=tuple(init_statuses),
            nominated_node_name=pod.nominated_node,
            reason=pod.refusal,
            resources=pod_level,
        ),
    )
