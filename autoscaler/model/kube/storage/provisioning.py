"""Storage classes, and what CSI drivers report: where a volume can be made, and how many a node takes."""

from msgspec import field

from autoscaler.model.kube.meta import Fields, Int32, ObjectMeta
from autoscaler.model.kube.selectors import LabelSelector
from autoscaler.model.kube.storage.volume import AZURE_DRIVER, CINDER_DRIVER, EBS_DRIVER, GCE_DRIVER
from autoscaler.model.quantity import Quantity, thousandths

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


class ClassMeta(Fields, frozen=True):
    """A class's name and age, and whether it is a default."""

    name: str = ""
    namespace: str = ""
    annotations: ClassAnnotations = ClassAnnotations()
    creation_timestamp: str | None = None


class TopologyRequirement(Fields, frozen=True):
    """A node label, and the values that it may have."""

    key: str = ""
    values: tuple[str, ...] = ()


class TopologyTerm(Fields, frozen=True):
    """Requirements, all of which a node must meet."""

    match_label_expressions: tuple[TopologyRequirement, ...] = ()


class StorageClass(Fields, frozen=True):
    """Who makes the volumes of a class, when and where."""

    kind: str = ""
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


class CSIDriver(Fields, frozen=True):
    """A driver's settings."""

    kind: str = ""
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


class CSINode(Fields, frozen=True):
    """The drivers of the node of the same name."""

    kind: str = ""
    metadata: ObjectMeta = field(default_factory=ObjectMeta)
    spec: CSINodeSpec = CSINodeSpec()


class CSIStorageCapacity(Fields, frozen=True):
    """How much storage of one class is left for some nodes."""

    kind: str = ""
    metadata: ObjectMeta = field(default_factory=ObjectMeta)
    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: Quantity | None = None
    maximum_volume_size: Quantity | None = None

    def __post_init__(self) -> None:
        for amount in (self.capacity, self.maximum_volume_size):
            thousandths(amount or 0)
