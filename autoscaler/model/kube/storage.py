"""Claims, volumes, storage classes, and what CSI drivers report."""

from msgspec import field

from autoscaler.model.kube.meta import CreatedMeta, Fields, Int32, KeptObject, NamedMeta, ObjectMeta, Owner, Present
from autoscaler.model.kube.selectors import LabelSelector, NodeSelector
from autoscaler.model.quantity import Quantity, ResourceList, parse_list, thousandths

STORAGE = "storage"


class ClaimAnnotations(Fields, frozen=True):
    """The annotations that show how far a claim's binding has come, and the old way to name its class."""

    bind_completed: str | None = field(default=None, name="pv.kubernetes.io/bind-completed")
    selected_node: str = field(default="", name="volume.kubernetes.io/selected-node")
    storage_class: str | None = field(default=None, name="volume.beta.kubernetes.io/storage-class")


class ClaimMeta(NamedMeta, frozen=True):
    """A claim's name and owners, and whether it is bound or being deleted."""

    uid: str = ""
    annotations: ClaimAnnotations = ClaimAnnotations()
    owner_references: tuple[Owner, ...] = ()
    deletion_timestamp: str | None = None


class ClaimResources(Fields, frozen=True):
    """The size that a claim asks for."""

    requests: ResourceList = {}

    def __post_init__(self) -> None:
        parse_list(self.requests, "requests")


class ClaimSpec(Fields, frozen=True):
    """What a claim asks of a volume, and the volume that it has."""

    access_modes: tuple[str, ...] = ()
    volume_name: str = ""
    storage_class_name: str | None = None
    resources: ClaimResources | None = None
    volume_mode: str = "Filesystem"
    volume_attributes_class_name: str = ""
    selector: LabelSelector | None = None

    @property
    def size(self) -> int:
        """In thousandths of a byte."""
        return parse_list(self.resources.requests, "").get(STORAGE, 0) if self.resources else 0


class ClaimStatus(Fields, frozen=True):
    """A claim's phase."""

    phase: str = ""


class ClaimTemplate(Fields, frozen=True):
    """A claim that is yet to be made. It has a name only where that of its pod is known."""

    metadata: ClaimMeta = ClaimMeta()
    spec: ClaimSpec = ClaimSpec()

    @property
    def class_name(self) -> str | None:
        """None asks for the default class, and an empty name for none."""
        annotated = self.metadata.annotations.storage_class
        return self.spec.storage_class_name if annotated is None else annotated


class PersistentVolumeClaim(ClaimTemplate, frozen=True):
    """A claim that pods mount, and the volume that it is bound to."""

    kind: str = ""
    status: ClaimStatus = ClaimStatus()

    @property
    def bound(self) -> bool:
        # The phase is set after the annotation that the scheduler reads, and a file written by hand may have only that.
        done = self.metadata.annotations.bind_completed is not None or self.status.phase == "Bound"
        return done and bool(self.spec.volume_name)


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
    aws_elastic_block_store: Present | None = None
    gce_persistent_disk: Present | None = None
    azure_disk: Present | None = None
    cinder: Present | None = None

    def __post_init__(self) -> None:
        parse_list(self.capacity, "capacity")


class VolumeMeta(ObjectMeta, frozen=True):
    """A volume's name and labels, and whether it is being deleted."""

    deletion_timestamp: str | None = None


class VolumeStatus(Fields, frozen=True):
    """A volume's phase. One that is written by hand has none, and would be Available."""

    phase: str = "Available"


class PersistentVolume(KeptObject, frozen=True):
    """A volume, with the labels and affinity that tie it to nodes."""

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


class VolumeAttachment(KeptObject, frozen=True):
    """A volume that is attached to a node, which it stays for a while after its last pod has gone."""

    metadata: ObjectMeta = field(default_factory=ObjectMeta)
    spec: VolumeAttachmentSpec = VolumeAttachmentSpec()


_MIGRATED = {
    "kubernetes.io/aws-ebs": EBS_DRIVER,
    "kubernetes.io/gce-pd": GCE_DRIVER,
    "kubernetes.io/azure-disk": AZURE_DRIVER,
    "kubernetes.io/cinder": CINDER_DRIVER,
}


class ClassAnnotations(Fields, frozen=True):
    """The two annotations that make a class the default."""

    default: str = field(default="", name="storageclass.kubernetes.io/is-default-class")
    beta_default: str = field(default="", name="storageclass.beta.kubernetes.io/is-default-class")


class ClassMeta(CreatedMeta, frozen=True):
    """A class's name and age, and whether it is a default."""

    annotations: ClassAnnotations = ClassAnnotations()


class TopologyRequirement(Fields, frozen=True):
    """A node label, and the values that it may have."""

    key: str = ""
    values: tuple[str, ...] = ()


class TopologyTerm(Fields, frozen=True):
    """Requirements, all of which a node must meet."""

    match_label_expressions: tuple[TopologyRequirement, ...] = ()


class StorageClass(KeptObject, frozen=True):
    """Who makes the volumes of a class, when and where."""

    metadata: ClassMeta = ClassMeta()
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[TopologyTerm, ...] = ()

    @property
    def is_default(self) -> bool:
        return "true" in (self.metadata.annotations.default, self.metadata.annotations.beta_default)

    @property
    def waits_for_pod(self) -> bool:
        return self.volume_binding_mode == "WaitForFirstConsumer"

    @property
    def driver(self) -> str:
        """Empty if its volumes have to be made by hand."""
        name = self.provisioner
        return "" if name == "kubernetes.io/no-provisioner" else _MIGRATED.get(name, name)


class CSIDriverSpec(Fields, frozen=True):
    """Whether the scheduler checks a driver's capacity."""

    storage_capacity: bool = False


class CSIDriver(KeptObject, frozen=True):
    """A driver's settings."""

    metadata: ObjectMeta = field(default_factory=ObjectMeta)
    spec: CSIDriverSpec = CSIDriverSpec()


class AttachLimit(Fields, frozen=True):
    """How many of a driver's volumes a node can have attached."""

    count: Int32 | None = None


class NodeDriver(Fields, frozen=True):
    """A driver on one node: the node labels that its volumes are tied to, and its limit."""

    name: str = ""
    topology_keys: tuple[str, ...] | None = None
    allocatable: AttachLimit | None = None


class CSINodeSpec(Fields, frozen=True):
    """A node's drivers."""

    drivers: tuple[NodeDriver, ...] | None = None


class CSINode(KeptObject, frozen=True):
    """The drivers of the node of the same name."""

    metadata: ObjectMeta = field(default_factory=ObjectMeta)
    spec: CSINodeSpec = CSINodeSpec()


class CSIStorageCapacity(KeptObject, frozen=True):
    """How much storage of one class is left for some nodes."""

    metadata: ObjectMeta = field(default_factory=ObjectMeta)
    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: Quantity | None = None
    maximum_volume_size: Quantity | None = None

    def __post_init__(self) -> None:
        for amount in (self.capacity, self.maximum_volume_size):
            thousandths(amount or 0)
