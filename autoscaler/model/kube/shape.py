"""What follows from a pod's spec: its defaults, what the scheduler charges for it, and the `Shape` that holds both."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple
from weakref import WeakValueDictionary

import msgspec
from msgspec.structs import replace

from autoscaler.model.kube.pod_spec import (
    Container,
    PodAffinityTerm,
    PodSpec,
    ResourceRequirements,
    TopologySpreadConstraint,
)
from autoscaler.model.kube.selectors import LabelSelector
from autoscaler.model.quantity import CPU, MEMORY, ResourceList, Resources, parse_list, to_units

Thousandths = dict[str, int]
WHOLE_POD = "/"
"""Among the resized containers, the pod's own `resources`. No container can have this name."""
ANY_IP = "0.0.0.0"
MOST_RULES, MOST_BROAD_RULES = 100, 4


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


class HostPort(NamedTuple):
    """A port that a pod takes on its node."""

    protocol: str
    port: int
    ip: str


class Shape:
    """A defaulted spec, less its node, and what follows from it. Made by `shape_of`, so equal specs are one object."""

    def __init__(self, spec: PodSpec) -> None:
        self.spec = spec = with_defaults(spec)
        self.requests = pod_requests(spec)
        self.priority = spec.priority or 0
        running = (*spec.containers, *(c for c in spec.init_containers if c.is_sidecar))
        self.host_ports = tuple(
            HostPort(port.protocol or "TCP", port.host_port, port.host_ip or ANY_IP)
            for container in running
            for port in container.ports
            if port.host_port > 0
        )
        self.claims = tuple(v.persistent_volume_claim.claim_name for v in spec.volumes if v.persistent_volume_claim)
        self.claim_templates = tuple((v.name, v.ephemeral.volume_claim_template) for v in spec.volumes if v.ephemeral)
        self.inline_disks = any(
            v.gce_persistent_disk or v.aws_elastic_block_store or v.iscsi or v.rbd for v in spec.volumes
        )
        self.has_volumes = bool(self.claims or self.claim_templates or self.inline_disks)

        # Of the rules below, only the required ones: the others never refuse a node.
        rules = spec.affinity
        self.node_affinity = rules.node_affinity.required if rules and rules.node_affinity else None
        self.affinity = rules.pod_affinity.required if rules and rules.pod_affinity else ()
        self.anti_affinity = rules.pod_anti_affinity.required if rules and rules.pod_anti_affinity else ()
        self.spread = tuple(c for c in spec.topology_spread_constraints if c.when_unsatisfiable == "DoNotSchedule")
        self.too_many_rules = self._too_many_rules()
        if self.too_many_rules:
            # Other pods keep out of all its domains, which covers whatever its terms select.
            keys = dict.fromkeys(term.topology_key for term in self.anti_affinity)
            self.anti_affinity = tuple(PodAffinityTerm(key, LabelSelector(), (), LabelSelector()) for key in keys)
            self.node_affinity, self.affinity, self.spread = None, (), ()

    def _too_many_rules(self) -> bool:
        """A rule with no label value to look up is tried on every pod or node, at a cost to every other job."""
        rules: tuple[PodAffinityTerm | TopologySpreadConstraint, ...] = (
            *self.affinity,
            *self.anti_affinity,
            *self.spread,
        )
        selectors = [rule.label_selector for rule in rules if rule.label_selector]
        terms = self.node_affinity.node_selector_terms if self.node_affinity else ()
        return (
            len(rules) > MOST_RULES
            or sum(not any(selector.anchors()) for selector in selectors) > MOST_BROAD_RULES
            or sum(1 + len(r.values) for selector in selectors for r in selector.match_expressions) > 10 * MOST_RULES
            or sum(len(term.match_expressions) for term in terms if not term.anchors()) > MOST_RULES
        )

    def selected_label_keys(self) -> set[str]:
        """The pod labels that this shape's rules read."""
        selectors = [t.label_selector for t in self.affinity + self.anti_affinity]
        selectors += [constraint.label_selector for constraint in self.spread]
        keys = {key for selector in selectors if selector for key in selector.label_keys()}
        keys.update(*(t.match_label_keys + t.mismatch_label_keys for t in self.affinity + self.anti_affinity))
        return keys.union(*(constraint.match_label_keys for constraint in self.spread))


_shapes: WeakValueDictionary[bytes, Shape] = WeakValueDictionary()
_encode = msgspec.json.Encoder().encode
_encode_sorted = msgspec.json.Encoder(order="deterministic").encode


def shape_of(spec: PodSpec) -> Shape:
    """Raises ValueError, naming the field from the spec down, for a bad quantity."""
    if spec.node_name:
        spec = msgspec.structs.replace(spec, node_name="")
    key = _encode(spec)
    shape = _shapes.get(key)
    if shape is None:
        shape = Shape(spec)
        # A spec is the same one with its defaults filled in, or its keys in another order.
        shape = _shapes[key] = _shapes.setdefault(_encode_sorted(shape.spec), shape)
    return shape
