"""What the scheduler charges for a pod (component-helpers' `PodRequests`), and the defaults that come first."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from autoscaler.model.kube.pods.spec import Container, PodSpec, ResourceRequirements
from autoscaler.model.quantity import CPU, MEMORY, ResourceList, Resources, parse_list, to_units

Thousandths = dict[str, int]
WHOLE_POD = "/"
"""Among the resized containers, the pod's own `resources`. No container can have this name."""


def total(*parts: Mapping[str, int]) -> dict[str, int]:
    summed: dict[str, int] = {}
    for part in parts:
        for name, amount in part.items():
            summed[name] = summed.get(name, 0) + amount
    return summed


def largest(*parts: Mapping[str, int]) -> dict[str, int]:
    peak: dict[str, int] = {}
    for part in parts:
        for name, amount in part.items():
            peak[name] = max(peak.get(name, 0), amount)
    return peak


def is_pod_level(resource: str) -> bool:
    """Whether `spec.resources` can set this resource."""
    return resource in (CPU, MEMORY) or resource.startswith("hugepages-")


def container_total(spec: PodSpec, side: str = "requests", resized: Mapping[str, Thousandths] = {}) -> Thousandths:
    """The larger of the steady state and the start-up peak. `resized` stands in for running containers' own figures."""

    def amounts(field: str, containers: Iterable[Container]) -> Iterable[Thousandths]:
        for i, container in enumerate(containers):
            own = parse_list(getattr(container.resources, side), f"{field}[{i}].resources.{side}")
            yield resized.get(container.name, own)

    sidecars: Thousandths = {}
    peak: Thousandths = {}
    for container, amount in zip(spec.init_containers, amounts("initContainers", spec.init_containers), strict=True):
        if container.is_sidecar:
            sidecars = total(sidecars, amount)
        else:
            peak = largest(peak, total(sidecars, amount))
    return largest(peak, total(sidecars, *amounts("containers", spec.containers)))


def pod_total(spec: PodSpec, side: str = "requests", resized: Mapping[str, Thousandths] = {}) -> Thousandths:
    """The containers' total, or the pod's own figure, plus overhead. No limit stays no limit."""
    amounts = container_total(spec, side, resized)
    if spec.resources:
        pod_level = resized.get(WHOLE_POD) or parse_list(getattr(spec.resources, side), f"resources.{side}")
        amounts |= {name: amount for name, amount in pod_level.items() if is_pod_level(name)}
    overhead = parse_list(spec.overhead, "overhead")
    return total(amounts, overhead if side == "requests" else {n: a for n, a in overhead.items() if amounts.get(n)})


def pod_requests(spec: PodSpec, resized: Mapping[str, Thousandths] = {}) -> Resources:
    """The resources that a defaulted spec requests above zero."""
    return {name: amount for name, amount in sorted(to_units(pod_total(spec, resized=resized)).items()) if amount}


def with_defaults(spec: PodSpec) -> PodSpec:
    """The API server's `SetDefaults_Pod`, which a template has not been through. It changes nothing in a real pod."""

    def defaulted(container: Container) -> Container:
        requests, limits = container.resources.requests, container.resources.limits
        if not limits.keys() <= requests.keys():
            container = replace(container, resources=ResourceRequirements(limits | requests, limits))
        if spec.host_network:
            ports = tuple(replace(port, host_port=port.host_port or port.container_port) for port in container.ports)
            container = replace(container, ports=ports)
        return container

    limited = container_total(spec, "limits")  # First, so that a bad limit is reported as a limit.
    spec = replace(
        spec,
        containers=tuple(map(defaulted, spec.containers)),
        init_containers=tuple(map(defaulted, spec.init_containers)),
        preemption_policy="Never" if spec.preemption_policy == "Never" else "",
    )
    if spec.resources is None or not (spec.resources.limits or spec.resources.requests):
        return spec
    requests, limits = spec.resources.requests, spec.resources.limits
    parse_list(limits, "resources.limits")
    hugepages: ResourceList = {
        name: f"{amount}m" for name, amount in limited.items() if name.startswith("hugepages-") and name not in requests
    }
    limits = hugepages | limits
    if limits:
        requested: ResourceList = {n: f"{amount}m" for n, amount in container_total(spec).items() if n in (CPU, MEMORY)}
        requests = limits | requested | requests
    return replace(spec, resources=ResourceRequirements(requests, limits))
