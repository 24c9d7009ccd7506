"""The pods that a Volcano PodGroup waits to start, while none of them exists."""

from collections import Counter

from autoscaler.cluster import Cluster
from autoscaler.model.kube.pods.groups import VolcanoPodGroup
from autoscaler.model.kube.pods.spec import Container, PodSpec, PodTemplate, ResourceRequirements, Toleration
from autoscaler.model.kube.workload import WorkloadKey
from autoscaler.model.quantity import CPU, PODS, parse_list, to_units
from autoscaler.workloads import Catalog
from autoscaler.workloads.kind import MOST_PODS
from autoscaler.workloads.part import Part


def gang_templates(cluster: Cluster, catalog: Catalog, group: VolcanoPodGroup) -> list[tuple[PodTemplate, int]]:
    """Each template, and how many of its pods make up `minMember`. Empty if they are not about to be made."""
    for owner in group.metadata.owner_references:
        # Two kinds are called Job. Only Volcano's has a PodGroup before it has pods.
        for api_group in (r.group for r in catalog.resources if r.kind == owner.kind and r.group != "batch"):
            workload = cluster.workloads.get(WorkloadKey(api_group, owner.kind, group.metadata.namespace, owner.name))
            if workload and (kind := catalog.kind(api_group, owner.kind)):
                parts = kind.parts(workload, kind.children(workload, cluster), None)
                return _of_parts([part for part in parts if part.running], group)
    # Once it is enqueued its totals have done their work, and its pods will speak for themselves.
    return _of_totals(group) if group.status.phase == "Pending" else []


def _of_parts(parts: list[Part], group: VolcanoPodGroup) -> list[tuple[PodTemplate, int]]:
    """Each task's own minimum first, and then the rest in their order."""
    tasks = [(f.template.metadata.name, f.template, f.expected) for part in parts for f in part.fixed if f.template]
    tasks += [(part.name, part.templates[0], part.size * len(part.templates)) for part in parts]
    minima = {name.lower(): count for name, count in group.spec.min_task_member.items()}
    if sum(minima.values()) > group.spec.min_member:  # Volcano then goes by minMember alone.
        minima = {}
    counts, left = Counter[int](), group.spec.min_member
    for own_minimum in (True, False):
        for i, (name, _, size) in enumerate(tasks):
            more = max(0, min(left, size - counts[i], minima.get(name.lower(), 0) if own_minimum else size))
            counts[i], left = counts[i] + more, left - more
    return [] if left else [(tasks[i][1], count) for i, count in counts.items() if count]


def _of_totals(group: VolcanoPodGroup) -> list[tuple[PodTemplate, int]]:
    """Volcano enqueues by `minResources` alone. They are split evenly, among pods that may run on any node."""
    members, totals = group.spec.min_member, to_units(parse_list(group.spec.min_resources, ""))
    if not 0 < members <= MOST_PODS:
        return []
    # The totals also come under the names that a ResourceQuota gives them.
    names = [name for name in totals if name != PODS and not name.startswith(("requests.", "limits.", "count/"))]
    each = {name: f"{-(-totals[name] // members)}{'m' * (name == CPU)}" for name in names}
    spec = PodSpec(
        containers=(Container(resources=ResourceRequirements(requests={**each})),),
        tolerations=(Toleration(operator="Exists"),),
        priority_class_name=group.spec.priority_class_name,
    )
    return [(PodTemplate(spec=spec), members)] if each else []
