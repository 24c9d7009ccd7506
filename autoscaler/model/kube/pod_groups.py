"""The objects by which batch schedulers hold a pod back: its gang, and its queue."""

from msgspec import field

from autoscaler.model.kube.known_fields import UNKNOWN_FIELD
from autoscaler.model.kube.meta import Fields, Int32, KeptObject, NamedMeta, ObjectMeta, Owner, Present
from autoscaler.model.quantity import ResourceList, parse_list


class PodGroupMeta(NamedMeta, frozen=True):
    """A PodGroup's name, and the object that keeps it up to date."""

    owner_references: tuple[Owner, ...] = ()


class PodGroupSpec(Fields, frozen=True):
    """How many of a gang's pods must start together, and in which queue."""

    min_member: Int32 = 0
    queue: str = ""
    min_task_member: dict[str, Int32] = {}
    min_resources: ResourceList = {}
    priority_class_name: str = ""

    def __post_init__(self) -> None:
        parse_list(self.min_resources, "minResources")


class PodGroupStatus(Fields, frozen=True):
    """A PodGroup's status. It has a phase or conditions once the scheduler has tried the gang."""

    conditions: tuple[Present, ...] = ()
    phase: str = ""


class PodGroup(KeptObject, frozen=True):
    """A gang of the scheduler-plugins project, which Koordinator uses too."""

    metadata: PodGroupMeta = PodGroupMeta()
    spec: PodGroupSpec = field(default_factory=PodGroupSpec)
    status: PodGroupStatus = PodGroupStatus()


class VolcanoPodGroup(PodGroup, frozen=True):
    """A gang of Volcano."""

    @property
    def queue(self) -> str:
        return self.spec.queue or "default"


class KaiPodGroup(PodGroup, frozen=True):
    """A gang of the KAI scheduler."""


class NativePodGroupSpec(Fields, frozen=True):
    """The first field, such as a topology constraint, by which a group may keep its pods off some nodes."""

    unknown_field: str = field(default="", name=UNKNOWN_FIELD)


class NativePodGroup(KeptObject, frozen=True):
    """A PodGroup of kube-scheduler itself, which a pod names in `schedulingGroup`."""

    metadata: ObjectMeta = field(default_factory=ObjectMeta)
    spec: NativePodGroupSpec = NativePodGroupSpec()


class QueueGuarantee(Fields, frozen=True):
    """What no other queue may use, even while this one is idle."""

    resource: ResourceList = {}

    def __post_init__(self) -> None:
        parse_list(self.resource, "resource")


class QueueSpec(Fields, frozen=True):
    """The most that a queue's pods may request together, what is kept for them, and the queue above it."""

    capability: ResourceList = {}
    guarantee: QueueGuarantee = field(default_factory=QueueGuarantee)
    parent: str = ""

    def __post_init__(self) -> None:
        parse_list(self.capability, "capability")


class QueueStatus(Fields, frozen=True):
    """Whether a queue takes pods, and what its pods hold."""

    state: str = "Open"
    allocated: ResourceList = {}

    def __post_init__(self) -> None:
        parse_list(self.allocated, "allocated")


class VolcanoQueue(KeptObject, frozen=True):
    """A Queue of Volcano."""

    metadata: ObjectMeta = field(default_factory=ObjectMeta)
    spec: QueueSpec = field(default_factory=QueueSpec)
    status: QueueStatus = field(default_factory=QueueStatus)
