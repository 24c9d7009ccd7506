"""VolumeBinding and VolumeZone: a pod's claims must be bound, and their volumes in reach of the node."""

import msgspec
import numpy as np

from autoscaler.cluster import Cluster
from autoscaler.fit.check import Check
from autoscaler.fit.filters import node_affinity
from autoscaler.fit.node_index import Mask, NodeIndex
from autoscaler.fit.node_state import NodeState
from autoscaler.model.kube.meta import Labels
from autoscaler.model.kube.pod import Pod
from autoscaler.model.kube.selectors import NodeSelector, NodeSelectorTerm
from autoscaler.model.kube.storage import PersistentVolume, PersistentVolumeClaim
from autoscaler.model.reasons import Reason

REASON_AFFINITY = "didn't match PersistentVolume's node affinity"
REASON_ZONE = "had no available volume zone"

# Each label, and the one that a node may have in its place.
_ZONE_LABELS = {
    f"{prefix}/{name}": f"topology.kubernetes.io/{name}"
    for prefix in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for name in ("zone", "region")
}


def blocked(cluster: Cluster, pod: Pod) -> Reason | None:
    """Why the pod's volumes keep it off every node, or why we cannot tell."""
    for name in pod.shape.claims:
        if reason := _unusable(cluster, pod.namespace, name):
            return reason
        # A pod that waits may be waiting for just this, and then no shrink would help it.
        if pod.exists and "PersistentVolumeClaim" in cluster.unread and not _mounted(cluster, pod.namespace, name):
            return Reason("cannot-judge", f"it may be waiting for PersistentVolumeClaim {name}, which was not read")
    for volume in pod.shape.spec.volumes:
        if volume.ephemeral:
            return Reason("cannot-judge", "it has an ephemeral volume, whose provisioning is not modelled")
        if volume.gce_persistent_disk or volume.aws_elastic_block_store or volume.iscsi or volume.rbd:
            return Reason("cannot-judge", "it mounts a disk without a claim, which is not modelled")
    return None


def _mounted(cluster: Cluster, namespace: str, name: str) -> bool:
    return any(pod.namespace == namespace and name in pod.shape.claims for pod in cluster.with_claims.values())


def _unusable(cluster: Cluster, namespace: str, name: str) -> Reason | None:
    claim = cluster.all(PersistentVolumeClaim).get((namespace, name))
    subject = f"PersistentVolumeClaim {name}"
    if claim is None:
        return None if "PersistentVolumeClaim" in cluster.unread else Reason("volume", f"{subject} does not exist")
    volume = claim.spec.volume_name
    if claim.status.phase == "Lost":
        return Reason("volume", f"{subject} has lost its volume")
    if claim.metadata.deletion_timestamp:
        return Reason("volume", f"{subject} is being deleted")
    # The phase is set after the annotation that the scheduler reads, and a file written by hand may have only that.
    if volume and (claim.metadata.annotations.bind_completed is not None or claim.status.phase == "Bound"):
        if ("", volume) in cluster.all(PersistentVolume) or "PersistentVolume" in cluster.unread:
            return None
        return Reason("volume", f"{subject} is bound to PersistentVolume {volume}, which does not exist")
    if volume or not claim.spec.storage_class_name:
        return Reason("volume", f"{subject} is not bound")
    return Reason("cannot-judge", f"{subject} is not bound yet, and its provisioning is not modelled")


def checks(node_state: NodeState, pod: Pod) -> list[Check]:
    found = []
    for name in pod.shape.claims:
        claim = node_state.cluster.all(PersistentVolumeClaim).get((pod.namespace, name))
        volume = node_state.cluster.all(PersistentVolume).get(("", claim.spec.volume_name)) if claim else None
        if volume:
            found += _reach(node_state, volume)
    return found


def _reach(node_state: NodeState, volume: PersistentVolume) -> list[Check]:
    required = volume.spec.node_affinity.required if volume.spec.node_affinity else None
    zones = {key: value for key, value in volume.metadata.labels.items() if key in _ZONE_LABELS}
    known, key = node_state.shared(_known), msgspec.msgpack.encode((required, zones))
    if key not in known:
        masks = {REASON_AFFINITY: _affinity(node_state.index, required), REASON_ZONE: _zones(node_state.index, zones)}
        known[key] = [Check(reason, mask.__getitem__) for reason, mask in masks.items() if not mask.all()]
    return known[key]


def _known(node_state: NodeState) -> dict[bytes, list[Check]]:
    return {}


def _affinity(index: NodeIndex, required: NodeSelector | None) -> Mask:
    """The scheduler gives this match no node name, so `matchFields` always pass."""
    if required is None or any(t.match_fields and not t.match_expressions for t in required.node_selector_terms):
        return np.ones(len(index), dtype=np.bool_)
    by_labels = NodeSelector(tuple(NodeSelectorTerm(term.match_expressions) for term in required.node_selector_terms))
    mask = np.zeros(len(index), dtype=np.bool_)
    mask[node_affinity.matching(index, {}, by_labels)] = True
    return mask


def _zones(index: NodeIndex, zones: Labels) -> Mask:
    if not zones:
        return np.ones(len(index), dtype=np.bool_)
    allowed = {key: value.split("__") for key, value in zones.items()}

    def reaches(labels: Labels) -> bool:
        return labels.keys().isdisjoint(_ZONE_LABELS) or all(
            labels.get(key, labels.get(_ZONE_LABELS[key])) in values for key, values in allowed.items()
        )

    return np.array([reaches(node.labels) for node in index.nodes], dtype=np.bool_)
