"""The pod of one ordinal of a StatefulSet. A claim that a shrink left behind is mounted again, and pins its pod."""

from msgspec.structs import replace

from autoscaler.fit.node_state import NodeState
from autoscaler.fit.volumes.existing import Unclaimed
from autoscaler.model.kube.pods.pod import Pod
from autoscaler.model.kube.pods.shape import shape_of
from autoscaler.model.kube.pods.spec import ClaimVolumeSource, EphemeralVolumeSource, Volume
from autoscaler.model.kube.storage.claim import PersistentVolumeClaim
from autoscaler.model.kube.storage.volume import PersistentVolume
from autoscaler.model.reasons import Reason


def with_claims(node_state: NodeState, pod: Pod, names: dict[str, str]) -> Pod:
    """`names` has the claim of each volume. The pod itself, unless one of them exists or has a volume kept for it."""
    claims, kept_for = node_state.cluster.all(PersistentVolumeClaim), node_state.shared(Unclaimed).kept_for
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
