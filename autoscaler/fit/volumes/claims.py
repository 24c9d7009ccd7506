"""A pod's claims, sorted by what the scheduler will do about each."""

from typing import NamedTuple

from msgspec.structs import replace

from autoscaler.fit.admission.claim_quota import volume_over_quota
from autoscaler.fit.admission.limit_range import claim_out_of_range
from autoscaler.fit.node_state import NodeState
from autoscaler.fit.volumes.existing import StorageClasses, UnclaimedVolumes, in_affinity, suits
from autoscaler.model.kube.pod import Pod
from autoscaler.model.kube.pod_spec import ClaimVolumeSource, EphemeralVolumeSource, Volume
from autoscaler.model.kube.shape import shape_of
from autoscaler.model.kube.storage import (
    ClaimTemplate,
    CSIDriver,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
)
from autoscaler.model.reasons import Reason


class UnboundClaim(NamedTuple):
    """A claim that has no volume yet."""

    claim: ClaimTemplate
    storage_class: StorageClass
    name: str
    """Empty if every such pod gets a claim of its own."""

    @property
    def selected_node(self) -> str:
        return self.claim.metadata.annotations.selected_node


class PodClaims:
    """The volumes that a pod has, and those that it has yet to get."""

    def __init__(self, node_state: NodeState, pod: Pod) -> None:
        self._node_state, self._cluster, self._pod = node_state, node_state.cluster, pod
        self._claims, self._classes = self._cluster.all(PersistentVolumeClaim), node_state.shared(StorageClasses)
        self.bound: list[PersistentVolume] = []
        self.unbound: list[UnboundClaim] = []
        self._new: list[ClaimTemplate] = []
        reasons = [self._named(name) for name in dict.fromkeys(pod.shape.claims)]
        reasons += [self._own(volume, template) for volume, template in pod.shape.claim_templates]
        if self._new and not pod.node:
            reasons.append(claim_out_of_range(self._cluster, pod.namespace, self._new))
            if pod.exists:  # Planning charges the quota for pods that do not.
                reasons.append(volume_over_quota(node_state, pod.namespace, self._new))
        self.blocked = min(filter(None, reasons), key=lambda reason: reason.code == "cannot-judge", default=None)
        """Why they keep it off every node, or else why we cannot tell."""

    def _named(self, name: str) -> Reason | None:
        if claim := self._claims.get((self._pod.namespace, name)):
            return self._existing(claim)
        if "PersistentVolumeClaim" not in self._cluster.unread:
            return Reason("volume", f"PersistentVolumeClaim {name} does not exist")
        # A pod that waits may be waiting for just this, and then no shrink would help it.
        if self._pod.exists and not self._pod.node and not self._mounted(name):
            return Reason("cannot-judge", f"it may be waiting for PersistentVolumeClaim {name}, which was not read")
        return None

    def _mounted(self, name: str) -> bool:
        users = self._cluster.with_claims.values()
        return any(pod.namespace == self._pod.namespace and name in pod.shape.claims for pod in users)

    def _own(self, volume: str, template: ClaimTemplate | None) -> Reason | None:
        pod = self._pod
        if template is None:
            return Reason("cannot-judge", "the claim template of its ephemeral volume is not in the snapshot")
        if pod.exists:
            name = f"{pod.name}-{volume}"
            if claim := self._claims.get((pod.namespace, name)):
                owners = claim.metadata.owner_references
                if not any((owner.kind, owner.name) == ("Pod", pod.name) for owner in owners):
                    return Reason("volume", f"PersistentVolumeClaim {name} was not created for this pod")
                return self._existing(claim)
            if "PersistentVolumeClaim" in self._cluster.unread:
                return Reason("cannot-judge", f"it may be waiting for PersistentVolumeClaim {name}, which was not read")
        self._new.append(template)
        subject = f"the claim for its volume {volume}"
        if template.spec.volume_name:
            return Reason("cannot-judge", f"{subject} names PersistentVolume {template.spec.volume_name}")
        return self._unbound(template, subject)

    def _existing(self, claim: PersistentVolumeClaim) -> Reason | None:
        subject, name = f"PersistentVolumeClaim {claim.metadata.name}", claim.spec.volume_name
        volume = self._cluster.all(PersistentVolume).get(("", name))
        if volume and claim.bound:
            self.bound.append(volume)
        if claim.status.phase == "Lost":
            return Reason("volume", f"{subject} has lost its volume")
        if claim.metadata.deletion_timestamp:
            return Reason("volume", f"{subject} is being deleted")
        if not claim.bound:
            return Reason("volume", f"{subject} is not bound") if name else self._unbound(claim, subject)
        if volume or "PersistentVolume" in self._cluster.unread:
            return None
        return Reason("volume", f"{subject} is bound to PersistentVolume {name}, which does not exist")

    def _unbound(self, claim: ClaimTemplate, subject: str) -> Reason | None:
        exists, unread = isinstance(claim, PersistentVolumeClaim), self._cluster.unread
        class_name, storage_class = self._classes.name_for(claim), self._classes.of(claim)
        if storage_class is None:
            # The API server gives a claim the default class, so one that exists and has none gets none.
            if "StorageClass" in unread and (class_name or (claim.class_name is None and not exists)):
                return self._not_read(subject, "StorageClass")
            if class_name:
                return Reason("volume", f"{subject} needs StorageClass {class_name}, which does not exist")
            storage_class = StorageClass()
        if exists and not storage_class.waits_for_pod:
            return Reason("volume", f"{subject} is not bound")

        if volume := self._node_state.shared(UnclaimedVolumes).reserved(self._pod.namespace, claim, class_name):
            self.bound.append(volume)
            return None
        self.unbound.append(UnboundClaim(claim, storage_class, claim.metadata.name if exists else ""))
        driver = self._cluster.all(CSIDriver).get(("", storage_class.driver))
        if driver and driver.spec.storage_capacity and "CSIStorageCapacity" in unread:
            return self._not_read(subject, "CSIStorageCapacity")
        if not storage_class.driver and "PersistentVolume" in unread:
            return self._not_read(subject, "PersistentVolume")
        if storage_class.driver and claim.spec.selector:
            return Reason("cannot-judge", f"{subject} has a selector, which most provisioners refuse")
        return None if storage_class.waits_for_pod else self._immediate(claim, storage_class, subject)

    def _immediate(self, claim: ClaimTemplate, storage_class: StorageClass, subject: str) -> Reason | None:
        """Why a claim that gets its volume with no regard for its pod may be of no use to it."""
        node_state, name = self._node_state, storage_class.metadata.name
        volumes = [v for v in node_state.shared(UnclaimedVolumes).available.get(name, ()) if suits(v, claim.spec)]
        if not (volumes or storage_class.driver):
            whose = f"StorageClass {name} makes none" if name else "it has no StorageClass"
            return Reason("volume", f"no PersistentVolume suits {subject}, and {whose}")
        if any(len(in_affinity(node_state, volume)) < len(node_state.index) for volume in volumes) or (
            storage_class.driver and self._classes.domains(storage_class.driver) is None
        ):
            return Reason(
                "cannot-judge",
                f"{subject} is bound before its pod has a node, and which nodes will reach it is not known; "
                "use a StorageClass with volumeBindingMode: WaitForFirstConsumer",
            )
        return None

    def _not_read(self, subject: str, kind: str) -> Reason:
        cause = self._cluster.unread[kind]
        return Reason("cannot-judge", f"{subject} is not bound yet, and no {kind} could be read ({cause})")


def claims_of(node_state: NodeState, pod: Pod) -> PodClaims:
    key = pod.namespace, pod.shape, pod.name if pod.shape.claim_templates else pod.exists
    return node_state.shared(PodClaims, pod, key=key)


def with_claims(node_state: NodeState, pod: Pod, names: dict[str, str]) -> Pod:
    """The pod, mounting those of the claims in `names`, by volume, that exist or have a volume kept for them."""
    claims, kept_for = node_state.cluster.all(PersistentVolumeClaim), node_state.shared(UnclaimedVolumes).kept_for
    known = {
        v: name for v, name in names.items() if (pod.namespace, name) in claims or (pod.namespace, name) in kept_for
    }
    if not known:
        return pod

    def named(volume: Volume) -> Volume:
        name, template = known.get(volume.name), volume.ephemeral and volume.ephemeral.volume_claim_template
        if not (name and template):
            return volume
        if (pod.namespace, name) in claims:
            return Volume(volume.name, ClaimVolumeSource(name))
        template = replace(template, metadata=replace(template.metadata, name=name))
        return Volume(volume.name, ephemeral=EphemeralVolumeSource(template))

    return replace(pod, shape=shape_of(replace(pod.shape.spec, volumes=tuple(map(named, pod.shape.spec.volumes)))))


def unusable(node_state: NodeState, namespace: str, name: str) -> Reason | None:
    """Why a new pod cannot count on the claim of this name, beside what the scheduler would say."""
    cluster = node_state.cluster
    if cause := cluster.unread.get("PersistentVolumeClaim"):
        return Reason(
            "cannot-judge", f"a shrink may have left PersistentVolumeClaim {name}, and none was read ({cause})"
        )
    if (claim := cluster.all(PersistentVolumeClaim).get((namespace, name))) is None:
        return None
    if any(owner.kind == "Pod" for owner in claim.metadata.owner_references):
        return Reason("volume", f"PersistentVolumeClaim {name} is about to be deleted with its last pod")
    cause = cluster.unread.get("PersistentVolume")
    if cause and claim.bound and ("", claim.spec.volume_name) not in cluster.all(PersistentVolume):
        return Reason("cannot-judge", f"the volume of PersistentVolumeClaim {name} was not read ({cause})")
    return None
