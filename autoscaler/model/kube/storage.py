"""Claims and volumes, as far as they decide where a pod may run."""

from msgspec import field

from autoscaler.model.kube.meta import Fields, ObjectMeta
from autoscaler.model.kube.selectors import NodeSelector


class ClaimAnnotations(Fields, frozen=True):
    """The annotation that shows a claim to be fully bound."""

    bind_completed: str | None = field(default=None, name="pv.kubernetes.io/bind-completed")


class ClaimMeta(Fields, frozen=True):
    """A claim's name, and whether it is bound or being deleted."""

    name: str = ""
    namespace: str = ""
    annotations: ClaimAnnotations = ClaimAnnotations()
    deletion_timestamp: str | None = None


class ClaimSpec(Fields, frozen=True):
    """A claim's access modes, volume and class."""

    access_modes: tuple[str, ...] = ()
    volume_name: str = ""
    storage_class_name: str | None = None


class ClaimStatus(Fields, frozen=True):
    """A claim's phase."""

    phase: str = ""


class PersistentVolumeClaim(Fields, frozen=True):
    """A claim that pods mount, and the volume that it is bound to."""

    kind: str = ""
    metadata: ClaimMeta = ClaimMeta()
    spec: ClaimSpec = ClaimSpec()
    status: ClaimStatus = ClaimStatus()


class VolumeNodeAffinity(Fields, frozen=True):
    """The nodes from which a volume can be reached."""

    required: NodeSelector | None = None


class PersistentVolumeSpec(Fields, frozen=True):
    """A volume's node affinity."""

    node_affinity: VolumeNodeAffinity | None = None


class PersistentVolume(Fields, frozen=True):
    """A volume, with the labels and affinity that tie it to nodes."""

    kind: str = ""
    metadata: ObjectMeta = field(default_factory=ObjectMeta)
    spec: PersistentVolumeSpec = PersistentVolumeSpec()
