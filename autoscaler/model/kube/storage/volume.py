"""Volumes that exist: where they can be reached, which claims they suit, and where they are attached."""

from msgspec import field

from autoscaler.model.kube.meta import Fields, Labels, ObjectMeta
from autoscaler.model.kube.selectors import NodeSelector
from autoscaler.model.quantity import ResourceList, parse_list

EBS_DRIVER, GCE_DRIVER = "ebs.csi.aws.com", "pd.csi.storage.gke.io"
AZURE_DRIVER, CINDER_DRIVER = "disk.csi.azure.com", "cinder.csi.openstack.org"


class VolumeNodeAffinity(Fields, frozen=True):
    """The nodes from which a volume can be reached."""

    required: NodeSelector | None = None


class ClaimReference(Fields, frozen=True):
    """The claim that a volume is kept for."""

    namespace: str = ""
    name: str = ""
    uid: str = ""


class CsiSource(Fields, frozen=True):
    """A volume's driver, and its identity there."""

    driver: str = ""
    volume_handle: str = ""


class InTreeSource(Fields, frozen=True):
    """A disk of a type that predates CSI, and that a CSI driver now serves."""


class PersistentVolumeSpec(Fields, frozen=True):
    """What a volume offers, to whom, and on which nodes."""

    node_affinity: VolumeNodeAffinity | None = None
    capacity: ResourceList = {}
    access_modes: tuple[str, ...] = ()
    storage_class_name: str = ""
    volume_mode: str = "Filesystem"
    volume_attributes_class_name: str = ""
    claim_ref: ClaimReference | None = None
    csi: CsiSource | None = None
    aws_elastic_block_store: InTreeSource | None = None
    gce_persistent_disk: InTreeSource | None = None
    azure_disk: InTreeSource | None = None
    cinder: InTreeSource | None = None

    def __post_init__(self) -> None:
        parse_list(self.capacity, "capacity")


class VolumeMeta(Fields, frozen=True):
    """A volume's name and labels, and whether it is being deleted."""

    name: str = ""
    namespace: str = ""
    labels: Labels = {}
    deletion_timestamp: str | None = None


class VolumeStatus(Fields, frozen=True):
    """A volume's phase. One that is written by hand has none, and would be Available."""

    phase: str = "Available"


class PersistentVolume(Fields, frozen=True):
    """A volume, with the labels and affinity that tie it to nodes."""

    kind: str = ""
    metadata: VolumeMeta = field(default_factory=VolumeMeta)
    spec: PersistentVolumeSpec = field(default_factory=PersistentVolumeSpec)
    status: VolumeStatus = VolumeStatus()

    @property
    def attachment(self) -> tuple[str, str] | None:
        """The driver and handle under which it counts against a node's limit."""
        spec = self.spec
        if spec.csi:
            return spec.csi.driver, spec.csi.volume_handle
        in_tree = (
            (spec.aws_elastic_block_store, EBS_DRIVER),
            (spec.gce_persistent_disk, GCE_DRIVER),
            (spec.azure_disk, AZURE_DRIVER),
            (spec.cinder, CINDER_DRIVER),
        )
        return next(((driver, self.metadata.name) for source, driver in in_tree if source), None)


class AttachmentSource(Fields, frozen=True):
    """The volume that is attached."""

    persistent_volume_name: str = ""


class VolumeAttachmentSpec(Fields, frozen=True):
    """A volume and a node."""

    node_name: str = ""
    source: AttachmentSource = AttachmentSource()


class VolumeAttachment(Fields, frozen=True):
    """A volume that is attached to a node, which it stays for a while after its last pod has gone."""

    kind: str = ""
    metadata: ObjectMeta = field(default_factory=ObjectMeta)
    spec: VolumeAttachmentSpec = VolumeAttachmentSpec()
