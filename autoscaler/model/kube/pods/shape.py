"""What pods with equal specs share, worked out once for all of them."""

from typing import NamedTuple
from weakref import WeakValueDictionary

import msgspec

from autoscaler.model.kube.pods.requests import pod_requests, with_defaults
from autoscaler.model.kube.pods.spec import PodAffinityTerm, PodSpec, TopologySpreadConstraint
from autoscaler.model.kube.selectors import LabelSelector

ANY_IP = "0.0.0.0"
MOST_RULES, MOST_BROAD_RULES = 100, 4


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
