"""The objects that admission applies to a new pod."""

from msgspec import field

from autoscaler.model.kube.meta import Fields, Int32, KeptObject, Labels, ObjectMeta
from autoscaler.model.kube.pod_spec import Toleration
from autoscaler.model.quantity import ResourceList, parse_list

PAUSED, PAUSE, CLUSTER_PAUSE = "autoscale/paused", "autoscale/pause", "autoscale/cluster-pause"


class NamespaceAnnotations(Fields, frozen=True):
    """The annotations of a Namespace that pause jobs."""

    paused: str = field(default="", name=PAUSED)
    pause: str = field(default="", name=PAUSE)
    cluster_pause: str = field(default="", name=CLUSTER_PAUSE)


class NamespaceMeta(ObjectMeta, frozen=True):
    """A Namespace's name, labels and pauses."""

    annotations: NamespaceAnnotations | None = None


class Namespace(KeptObject, frozen=True):
    """A namespace, with the labels that selectors match."""

    metadata: NamespaceMeta = field(default_factory=NamespaceMeta)


class PriorityClass(KeptObject, frozen=True):
    """A named priority, whether it is the default, and whether its pods preempt others."""

    metadata: ObjectMeta = field(default_factory=ObjectMeta)
    value: Int32 = 0
    global_default: bool = False
    preemption_policy: str = ""


class Overhead(Fields, frozen=True):
    """What a runtime adds to each pod's requests."""

    pod_fixed: ResourceList = {}

    def __post_init__(self) -> None:
        parse_list(self.pod_fixed, "podFixed")


class Scheduling(Fields, frozen=True):
    """The node selector and tolerations that a runtime adds to each pod."""

    node_selector: Labels = {}
    tolerations: tuple[Toleration, ...] = ()


class RuntimeClass(KeptObject, frozen=True):
    """What admission adds to the pods that name this runtime."""

    metadata: ObjectMeta = field(default_factory=ObjectMeta)
    overhead: Overhead | None = None
    scheduling: Scheduling | None = None


class LimitRangeItem(Fields, frozen=True):
    """The bounds and defaults for containers, pods or claims."""

    type: str = ""
    min: ResourceList = {}
    max: ResourceList = {}
    default: ResourceList = {}
    default_request: ResourceList = {}
    max_limit_request_ratio: ResourceList = {}

    def __post_init__(self) -> None:
        for attribute, name in zip(self.__struct_fields__[1:], self.__struct_encode_fields__[1:], strict=True):
            parse_list(getattr(self, attribute), name)


class LimitRangeSpec(Fields, frozen=True):
    """A LimitRange's entries."""

    limits: tuple[LimitRangeItem, ...] = ()


class LimitRange(KeptObject, frozen=True):
    """Bounds and default requests for the pods of one namespace."""

    metadata: ObjectMeta = field(default_factory=ObjectMeta)
    spec: LimitRangeSpec = LimitRangeSpec()


class ScopeRequirement(Fields, frozen=True):
    """One test of whether a quota counts a pod."""

    scope_name: str = ""
    operator: str = "Exists"
    values: tuple[str, ...] = ()


class ScopeSelector(Fields, frozen=True):
    """The tests that a pod must all pass for a quota to count it."""

    match_expressions: tuple[ScopeRequirement, ...] = ()


class ResourceQuotaSpec(Fields, frozen=True):
    """A quota's limits, and the pods that it counts."""

    hard: ResourceList = {}
    scopes: tuple[str, ...] = ()
    scope_selector: ScopeSelector = ScopeSelector()

    def __post_init__(self) -> None:
        parse_list(self.hard, "hard")

    @property
    def requirements(self) -> tuple[ScopeRequirement, ...]:
        """Its scopes, in whichever of the two fields they are written."""
        return *map(ScopeRequirement, self.scopes), *self.scope_selector.match_expressions


class ResourceQuotaStatus(Fields, frozen=True):
    """The limits that are enforced, and how much of each is used."""

    hard: ResourceList = {}
    used: ResourceList = {}

    def __post_init__(self) -> None:
        parse_list(self.hard, "hard")
        parse_list(self.used, "used")


class ResourceQuota(KeptObject, frozen=True):
    """Limits on what the pods of one namespace may request in all."""

    metadata: ObjectMeta = field(default_factory=ObjectMeta)
    spec: ResourceQuotaSpec = field(default_factory=ResourceQuotaSpec)
    status: ResourceQuotaStatus = field(default_factory=ResourceQuotaStatus)
