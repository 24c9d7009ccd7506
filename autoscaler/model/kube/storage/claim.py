"""Claims, and the templates from which each pod gets its own."""

from msgspec import field

from autoscaler.model.kube.meta import Fields
from autoscaler.model.kube.selectors import LabelSelector
from autoscaler.model.quantity import ResourceList, parse_list

STORAGE = "storage"


class ClaimAnnotations(Fields, frozen=True):
    """The annotations that show how far a claim's binding has come, and the old way to name its class."""

    bind_completed: str | None = field(default=None, name="pv.kubernetes.io/bind-completed")
    selected_node: str = field(default="", name="volume.kubernetes.io/selected-node")
    storage_class: str | None = field(default=None, name="volume.beta.kubernetes.io/storage-class")


class ClaimOwner(Fields, frozen=True):
    """An object with which a claim is deleted."""

    kind: str = ""
    name: str = ""


class ClaimMeta(Fields, frozen=True):
    """A claim's name and owners, and whether it is bound or being deleted."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    annotations: ClaimAnnotations = ClaimAnnotations()
    owner_references: tuple[ClaimOwner, ...] = ()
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
