"""Which flavors Kueue would give a Workload, and what those do to its pods."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from itertools import islice, product

from msgspec.structs import replace

from autoscaler.model.kube.kueue import ResourceFlavorSpec, ResourceGroup
from autoscaler.model.kube.pods.shape import shape_of
from autoscaler.model.kube.pods.spec import PodSpec, PodTemplate
from autoscaler.model.quantity import PODS
from autoscaler.planning.kueue.queues import QueueState
from autoscaler.planning.kueue.requests import KueueRequest, usage_of
from autoscaler.planning.kueue.tree import FlavorResource

_MOST_CHOICES = 16


def suits(flavor: ResourceFlavorSpec, spec: PodSpec) -> bool:
    """Of a pod's rules about nodes, Kueue looks only at those on the flavor's own labels."""
    labels, tolerations = flavor.node_labels, spec.tolerations + flavor.tolerations
    taints = (taint for taint in flavor.node_taints if taint.effect in ("NoSchedule", "NoExecute"))
    affinity = shape_of(spec).node_affinity
    terms = [term.match_expressions for term in affinity.node_selector_terms] if affinity else []
    return (
        all(any(toleration.tolerates(taint) for toleration in tolerations) for taint in taints)
        and all(labels.get(key, value) == value for key, value in spec.node_selector.items())
        and any(all(rule.matches(labels) for rule in term if rule.key in labels) for term in terms or [()])
    )


def on_flavor(template: PodTemplate, flavor: ResourceFlavorSpec) -> PodTemplate:
    spec = template.spec
    tolerations = tuple(dict.fromkeys(spec.tolerations + flavor.tolerations))
    spec = replace(spec, node_selector=spec.node_selector | flavor.node_labels, tolerations=tolerations)
    return replace(template, spec=spec)


def unassignable(queue: QueueState, requests: Sequence[KueueRequest], ignored: Set[str]) -> str | None:
    """Why no amount of free quota would give these pods flavors.

    Kueue either refuses every resource that has no quota or, by its `quotaCheckStrategy`, none. The API does not say
    which, but it is none if Kueue asks quota for a resource that it has `ignored` in another Workload.
    """
    covered = {PODS, *(name for group in queue.spec.resource_groups for name in group.covered_resources)}
    for request in requests:
        if (missing := sorted(request.each.keys() - covered)) and ignored.isdisjoint(missing):
            return f"{queue} has no quota of {missing[0]}"
        if not all(_suitable(queue, group, request) for group in _groups(queue, request)):
            return f"no flavor of {queue} suits its node selector, affinity and tolerations"
    return None


def assign(queue: QueueState, requests: Sequence[KueueRequest]) -> list[KueueRequest] | None:
    """The requests with the flavors that Kueue would give them now. None if it would keep them waiting."""
    assigned, taken = [], Counter[FlavorResource]()
    for request in requests:
        flavors: dict[str, str] = {}
        for group in _groups(queue, request):
            options = (request._replace(flavors=_all_in(name, group)) for name in _suitable(queue, group, request))
            totals = ((o, {key: n + taken[key] for key, n in usage_of([o]).items()}) for o in options)
            fitting = [(option, total) for option, total in totals if not queue.shortfall(total)]
            if not fitting:
                return None
            if queue.spec.flavor_fungibility.when_can_borrow == "TryNextFlavor":
                fitting.sort(key=lambda found: queue.would_borrow(found[1]))
            flavors |= fitting[0][0].flavors
        assigned.append(request._replace(flavors=flavors))
        taken.update(usage_of(assigned[-1:]))
    return assigned


def choices(queue: QueueState, requests: Sequence[KueueRequest]) -> Iterator[list[KueueRequest]]:
    """Ways to give them flavors, whatever is free, in the queue's order of preference."""

    def chosen(request: KueueRequest, preferred: Mapping[int, str]) -> KueueRequest:
        flavors: dict[str, str] = {}
        for group in _groups(queue, request):
            names = _suitable(queue, group, request)
            flavors |= _all_in(preferred[id(group)] if preferred[id(group)] in names else names[0], group)
        return request._replace(flavors=flavors)

    suitable: dict[int, dict[str, None]] = {}
    for request in requests:
        for group in _groups(queue, request):
            suitable.setdefault(id(group), {}).update(dict.fromkeys(_suitable(queue, group, request)))
    for names in islice(product(*suitable.values()), _MOST_CHOICES):
        yield [chosen(request, dict(zip(suitable, names, strict=True))) for request in requests]


def _groups(queue: QueueState, request: KueueRequest) -> list[ResourceGroup]:
    return [group for group in queue.spec.resource_groups if request.each.keys() & group.covered_resources]


def _suitable(queue: QueueState, group: ResourceGroup, request: KueueRequest) -> list[str]:
    return [flavor.name for flavor in group.flavors if suits(queue.flavors[flavor.name], request.template.spec)]


def _all_in(flavor: str, group: ResourceGroup) -> dict[str, str]:
    return dict.fromkeys(group.covered_resources, flavor)
