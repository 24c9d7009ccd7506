"""Volumes that exist: which nodes reach one, and which claims an unbound one could serve."""

import msgspec
import numpy as np

from autoscaler.fit.filters import node_affinity
from autoscaler.fit.node_index import Mask, NodeIndex, Positions
from autoscaler.fit.node_state import NodeState
from autoscaler.model.kube.meta import Key, Labels
from autoscaler.model.kube.selectors import NodeSelector, NodeSelectorTerm
from autoscaler.model.kube.storage import STORAGE, ClaimSpec, ClaimTemplate, PersistentVolume
from autoscaler.model.quantity import thousandths

# Each label, and the one that a node may have in its place.
_ZONE_LABELS = {
    f"{prefix}/{name}": f"topology.kubernetes.io/{name}"
    for prefix in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for name in ("zone", "region")
}


class Unclaimed:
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
    """Of an available volume of the claim's class."""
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
    """Volumes with one affinity share the result."""
    required = volume.spec.node_affinity.required if volume.spec.node_affinity else None
    return node_state.shared(_matching, required, key=msgspec.msgpack.encode(required))


def _matching(node_state: NodeState, required: NodeSelector | None) -> Positions:
    """The scheduler gives this match no node name, so `matchFields` always pass."""
    if required is None or any(t.match_fields and not t.match_expressions for t in required.node_selector_terms):
        return node_state.index.everywhere
    by_labels = NodeSelector(tuple(NodeSelectorTerm(term.match_expressions) for term in required.node_selector_terms))
    return node_affinity.matching(node_state.index, {}, by_labels)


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
