"""How a pod's requests add up, and which of them its template does not state."""

from collections.abc import Iterator

from msgspec.structs import replace

from autoscaler.cluster import Cluster
from autoscaler.explain.result import Cost, CostSource
from autoscaler.model.kube.admission import LimitRange
from autoscaler.model.kube.pods.pod import Pod
from autoscaler.model.kube.pods.requests import pod_requests, with_defaults
from autoscaler.model.kube.pods.spec import Container, PodSpec
from autoscaler.model.quantity import Resources, format_resources, parse_list, resource_order, to_units


def cost(cluster: Cluster, pod: Pod, written: PodSpec) -> list[Cost]:
    """`pod` is as admitted, and `written` is its template."""
    terms: list[Cost] = []
    before: Resources = {}
    for source, name, after, note in _running_totals(cluster, pod, with_defaults(written)):
        names = sorted(before.keys() | after.keys(), key=resource_order)
        added = {n: amount for n in names if (amount := after.get(n, 0) - before.get(n, 0))}
        if added or source in ("container", "sidecar"):
            terms.append(Cost(source, name, added, note))
        before = after
    return terms


def _running_totals(cluster: Cluster, pod: Pod, written: PodSpec) -> Iterator[tuple[CostSource, str, Resources, str]]:
    """The pod is built up piece by piece and priced each time, so that the scheduler's sum is not written twice."""
    spec, built = pod.shape.spec, PodSpec()
    for container in (*spec.containers, *(c for c in spec.init_containers if c.is_sidecar)):
        built = replace(built, containers=(*built.containers, container))
        source: CostSource = "container" if container in spec.containers else "sidecar"
        yield source, container.name, pod_requests(built), _origin(cluster, pod.namespace, container, written)

    steady = pod_requests(built)
    built = PodSpec(containers=spec.containers, init_containers=spec.init_containers)
    peaks = [
        container.name
        for i, container in enumerate(spec.init_containers)
        for up_to in [tuple(c for c in spec.init_containers[: i + 1] if c.is_sidecar or c is container)]
        if any(amount > steady.get(name, 0) for name, amount in pod_requests(PodSpec(init_containers=up_to)).items())
    ]
    yield "init-peak", ", ".join(peaks), pod_requests(built), "what starting up needs beyond running"
    built = replace(built, resources=spec.resources)
    yield "pod-level", "", pod_requests(built), "spec.resources, beyond the containers' own"
    runtime = spec.runtime_class_name
    yield "overhead", "", pod.shape.requests, f"from RuntimeClass {runtime}" if runtime else "as on a running worker"
    yield "claims", ", ".join(claim.name for claim in spec.resource_claims), pod.requests, "devices from DRA"


def _origin(cluster: Cluster, namespace: str, container: Container, written: PodSpec) -> str:
    own = next((c for c in written.containers + written.init_containers if c.name == container.name), None)
    if own is None:
        return "not in the template: a running worker has it"
    stated = parse_list(own.resources.requests, "requests")
    origins: dict[str, dict[str, int]] = {}
    for name, amount in parse_list(container.resources.requests, "requests").items():
        if stated.get(name) != amount:
            default = None if name in stated else _limit_range(cluster, namespace, name, amount)
            origin = f"from LimitRange {default}" if default else "as on a running worker"
            origins.setdefault(origin, {})[name] = amount
    return "; ".join(f"{format_resources(to_units(amounts))} {origin}" for origin, amounts in origins.items())


def _limit_range(cluster: Cluster, namespace: str, resource: str, amount: int) -> str | None:
    """The one that gives a container this default."""
    for (where, name), limits in sorted(cluster.all(LimitRange).items()):
        for item in limits.spec.limits if where == namespace else ():
            defaults = item.min | item.max | item.default | item.default_request
            if item.type == "Container" and parse_list(defaults, "limits").get(resource) == amount:
                return name
    return None
