"""What a Workload asks of its queue, and what it holds."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec

from autoscaler.cluster import Cluster
from autoscaler.fit.admission.template import admit
from autoscaler.model.job import JobKey
from autoscaler.model.kube.kueue import KUEUE_GROUP, KueueWorkload, TopologyRequest
from autoscaler.model.kube.pod_spec import PodTemplate
from autoscaler.model.quantity import PODS, Resources, parse_list, to_units
from autoscaler.planning.kueue.tree import FlavorResource, Usage

Flavors = Mapping[str, str]
"""For each resource of a pod set, its flavor."""
_TO_THE_BACK = ("PodsReadyTimeout", "AdmissionCheck")
"""The evictions after which a Workload is as new in its queue."""


class KueueRequest(NamedTuple):
    """One pod set, with what Kueue charges for each of its pods."""

    name: str
    pods: int
    template: PodTemplate
    each: Resources
    flavors: Flavors = {}
    """Empty until it is admitted."""
    needs_topology: bool = False


def unfinished_workloads(cluster: Cluster) -> list[KueueWorkload]:
    """Less any that an admitted one has replaced, and that Kueue is about to mark as finished."""
    found = []
    for key, stored in cluster.workloads.items():
        if key.group == KUEUE_GROUP and "spec" in stored.body:
            if "kueue" not in stored.memo:
                stored.memo["kueue"] = msgspec.convert(stored.body, KueueWorkload)
            found.append(stored.memo["kueue"])
    replaced = {workload.metadata.annotations.replaces for workload in found if workload.status.admission}
    return sorted((workload for workload in found if name_of(workload) not in replaced), key=queue_order)


def name_of(workload: KueueWorkload) -> str:
    return f"{workload.metadata.namespace}/{workload.metadata.name}"


def job_name(workload: KueueWorkload) -> str:
    """What its owner calls it."""
    owners = workload.metadata.owner_references
    return owners[0].name if len(owners) == 1 else workload.metadata.name


def queue_order(workload: KueueWorkload) -> tuple[int, str, str]:
    evicted = workload.condition("Evicted")
    requeued = evicted.last_transition_time if evicted and evicted.reason in _TO_THE_BACK else ""
    return -workload.spec.priority, requeued or workload.metadata.creation_timestamp or "~", name_of(workload)


def requests_of(cluster: Cluster, workload: KueueWorkload) -> Iterator[KueueRequest]:
    """What it holds or, while it is queued, the least that Kueue would admit it with."""
    status = workload.status
    assigned = {a.name: a for a in status.admission.pod_set_assignments} if status.admission else {}
    stated = {request.name: request.resources for request in status.resource_requests}
    finished = {pods.name: pods.count for pods in status.reclaimable_pods}
    for pod_set in workload.spec.pod_sets:
        name, pods = pod_set.name, max(0, pod_set.count - finished.get(pod_set.name, 0))
        if assignment := assigned.get(name):
            count = pod_set.count if assignment.count is None else assignment.count
            total, flavors, pods = assignment.resource_usage, assignment.flavors, min(pods, count)
        else:
            total, flavors, count, pods = stated.get(name, {}), {}, pods, min(pods, pod_set.min_count or pods)
        if total and count > 0:
            each = {resource: -(-n // count) for resource, n in to_units(parse_list(total, "")).items()}
        else:
            each = admit(cluster, workload.metadata.namespace, pod_set.template).pod.requests
        each = {resource: amount for resource, amount in each.items() if amount} | {PODS: 1}
        yield KueueRequest(name, pods, pod_set.template, each, flavors, pod_set.topology_request != TopologyRequest())


def of_workers(requests: Iterable[KueueRequest], key: JobKey) -> KueueRequest | None:
    """The pod set that a resize of this job changes."""
    found = [r for r in requests if (r.name == key.part.lower() if key.part else r.name != "head")]
    return found[0] if len(found) == 1 else None


def usage_of(requests: Sequence[KueueRequest]) -> Usage:
    usage = Counter[FlavorResource]()
    for request in requests:
        for resource, flavor in request.flavors.items():
            usage[FlavorResource(flavor, resource)] += request.each.get(resource, 0) * request.pods
    return +usage
