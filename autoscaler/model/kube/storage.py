"""Claims, volumes and their classes, as far as they decide where a pod may run."""

from msgspec import field

from autoscaler.model.kube.meta import Fields, ObjectMeta
from autoscaler.model.kube.selectors import NodeSelector


class ClaimAnnotations(Fields, frozen=True):
    bind_completed: str | None = field(default=None, name="pv.kubernetes.io/bind-completed")


class ClaimMeta(Fields, frozen=True):
    name: str = ""
    namespace: str = ""
    annotations: ClaimAnnotations = ClaimAnnotations()
    deletion_timestamp: str | None = None


class ClaimSpec(Fields, frozen=True):
    access_modes: tuple[str, ...] = ()
    volume_name: str = ""
    storage_class_name: str | None = None


class ClaimStatus(Fields, frozen=True):
    phase: str = ""


class PersistentVolumeClaim(Fields, frozen=True):
    kind: str = ""
    metadata: ClaimMeta = ClaimMeta()
    spec: ClaimSpec = ClaimSpec()
    status: ClaimStatus = ClaimStatus()


class VolumeNodeAffinity(Fields, frozen=True):
    required: NodeSelector | None = None


class PersistentVolumeSpec(Fields, frozen=True):
    node_affinity: VolumeNodeAffinity | None = None


class PersistentVolume(Fields, frozen=True):
    kind: str = ""
    metadata: ObjectMeta = field(default_factory=ObjectMeta)
    spec: PersistentVolumeSpec = PersistentVolumeSpec()
