"""The StorageClasses and the volumes that exist: which nodes each reaches, and which claims a volume could serve."""

from functools import cached_property

import msgspec
import numpy as np

from autoscaler.fit.node_index import UNLIMITED, Counts, Mask, NodeIndex, Positions
from autoscaler.fit.node_state import NodeState
from autoscaler.model.kube.meta import Key, Labels
from autoscaler.model.kube.selectors import NodeSelector, NodeSelectorTerm
from autoscaler.model.kube.storage import (
    STORAGE,
    ClaimSpec,
    ClaimTemplate,
    CSINode,
    NodeDriver,
    PersistentVolume,
    StorageClass,
)
from autoscaler.model.quantity import thousandths

# Each label, and the one that a node may have in its place.
_ZONE_LABELS = {
    f"{prefix}/{name}": f"topology.kubernetes.io/{name}"
    for prefix in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for name in ("zone", "region")
}


class StorageClasses:
    """The default class, the nodes that each class allows, and what each driver says of each node."""

    def __init__(self, node_state: NodeState) -> None:
        self._index, self._cluster = node_state.index, node_state.cluster
        self._classes = self._cluster.all(StorageClass)
        defaults = [found.metadata for _, found in sorted(self._classes.items()) if found.is_default]
        # A class that is not in the cluster yet has no time, and will be the newest.
        self._default = max(defaults, key=lambda meta: meta.creation_timestamp or "~").name if defaults else ""
        self._allowed: dict[str, Mask] = {}
        self._domains: dict[str, Positions | None] = {}

    def name_for(self, claim: ClaimTemplate) -> str:
        return self._default if claim.class_name is None else claim.class_name

    def of(self, claim: ClaimTemplate) -> StorageClass | None:
        return self._classes.get(("", self.name_for(claim)))

    def allowed(self, storage_class: StorageClass) -> Mask:
        """The nodes for which it makes volumes."""
        name, terms = storage_class.metadata.name, storage_class.allowed_topologies
        if name not in self._allowed:
            mask = np.full(len(self._index), not terms)
            for term in terms:
                matches = [
                    {node for value in wanted.values for node in self._index.by_label(wanted.key).get(value, ())}
                    for wanted in term.match_label_expressions
                ]
                mask[list(set.intersection(*matches)) if matches else []] = True
            self._allowed[name] = mask & bool(storage_class.driver)
        return self._allowed[name]

    def domains(self, driver: str) -> Positions | None:
        """A number for each node, shared by those that reach the same new volumes. None if no node has the driver."""
        if driver not in self._domains:
            keys = sorted(
                {key for found in self._drivers.get(driver, {}).values() for key in found.topology_keys or ()}
            )
            numbers: dict[object, int] = {}
            values = (tuple(map(node.labels.get, keys)) for node in self._index.nodes)
            domains = np.array([numbers.setdefault(value, len(numbers)) for value in values], dtype=np.intp)
            self._domains[driver] = domains if driver in self._drivers else None
        return self._domains[driver]

    def nodes_with(self, driver: str) -> Mask:
        mask = np.zeros(len(self._index), dtype=np.bool_)
        mask[list(self._drivers.get(driver, ()))] = True
        return mask

    @cached_property
    def attach_limits(self) -> dict[str, Counts]:
        """By node, for the drivers that have a limit on any."""
        limits: dict[str, Counts] = {}
        for driver, by_node in self._drivers.items():
            for node, found in by_node.items():
                if found.allocatable and found.allocatable.count is not None:
                    if driver not in limits:
                        limits[driver] = np.full(len(self._index), UNLIMITED, dtype=np.int64)
                    limits[driver][node] = found.allocatable.count
        return limits

    @cached_property
    def _drivers(self) -> dict[str, dict[int, NodeDriver]]:
        drivers: dict[str, dict[int, NodeDriver]] = {}
        for (_, name), csi_node in self._cluster.all(CSINode).items():
            if name in self._index.position:
                for driver in csi_node.spec.drivers or ():
                    drivers.setdefault(driver.name, {})[self._index.position[name]] = driver
        return drivers


class UnclaimedVolumes:
    """The volumes that a claim could yet be bound to, smallest first."""

    def __init__(self, node_state: NodeState) -> None:
        self.available: dict[str, list[PersistentVolume]] = {}
        """By class."""
        self.kept_for: dict[Key, list[PersistentVolume]] = {}
        for volume in node_state.cluster.all(PersistentVolume).values():
            if volume.metadata.deletion_timestamp:
                continue
            if reference := volume.spec.claim_ref:
                self.kept_for.setdefault((reference.namespace, reference.name), []).append(volume)
            elif volume.status.phase == "Available":
                self.available.setdefault(volume.spec.storage_class_name, []).append(volume)
        for volumes in self.available.values():
            volumes.sort(key=lambda volume: (size_of(volume), volume.metadata.name))

    def reserved(self, namespace: str, claim: ClaimTemplate, class_name: str) -> PersistentVolume | None:
        """A volume whose claimRef names the claim, which wins over any other."""
        for volume in self.kept_for.get((namespace, claim.metadata.name), ()):
            reference, spec = volume.spec.claim_ref, volume.spec
            named = reference and reference.uid in ("", claim.metadata.uid)
            if named and spec.storage_class_name == class_name and _holds(volume, claim.spec):
                return volume
        return None


def size_of(volume: PersistentVolume) -> int:
    return thousandths(volume.spec.capacity.get(STORAGE, 0))


def suits(volume: PersistentVolume, claim: ClaimSpec) -> bool:
    """Whether an available volume of the claim's class could be bound to it."""
    return (
        _holds(volume, claim)
        and set(claim.access_modes) <= set(volume.spec.access_modes)
        and (claim.selector is None or claim.selector.matches(volume.metadata.labels))
    )


def _holds(volume: PersistentVolume, claim: ClaimSpec) -> bool:
    spec = volume.spec
    same = (spec.volume_mode, spec.volume_attributes_class_name) == (
        claim.volume_mode,
        claim.volume_attributes_class_name,
    )
    return same and size_of(volume) >= claim.size


def in_affinity(node_state: NodeState, volume: PersistentVolume) -> Positions:
    """The nodes that match a volume's affinity. Volumes with one affinity get the same array."""
    required = volume.spec.node_affinity.required if volume.spec.node_affinity else None
    return node_state.shared(_matching, required, key=msgspec.msgpack.encode(required))


def _matching(node_state: NodeState, required: NodeSelector | None) -> Positions:
    """The nodes that match a volume's selector. The scheduler gives it no node name, so `matchFields` always pass."""
    if required is None or any(t.match_fields and not t.match_expressions for t in required.node_selector_terms):
        return node_state.index.everywhere
    by_labels = NodeSelector(tuple(NodeSelectorTerm(term.match_expressions) for term in required.node_selector_terms))
    return node_state.index.matching({}, by_labels)


def zone_labels(volume: PersistentVolume) -> Labels:
    return {key: value for key, value in volume.metadata.labels.items() if key in _ZONE_LABELS}


def in_zones(index: NodeIndex, zones: Labels) -> Mask:
    if not zones:
        return np.ones(len(index), dtype=np.bool_)
    allowed = {key: value.split("__") for key, value in zones.items()}

    def reaches(labels: Labels) -> bool:
        return labels.keys().isdisjoint(_ZONE_LABELS) or all(
            labels.get(key, labels.get(_ZONE_LABELS[key])) in values for key, values in allowed.items()
        )

    return np.array([reaches(node.labels) for node in index.nodes], dtype=np.bool_)
