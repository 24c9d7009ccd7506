"""A Kueue Workload: the pods that a job asks quota for, and what it has been given."""

from msgspec import field

from autoscaler.model.kube.meta import Fields, Int32
from autoscaler.model.kube.pods.pod import Owner
from autoscaler.model.kube.pods.shape import shape_of
from autoscaler.model.kube.pods.spec import PodTemplate, Present
from autoscaler.model.quantity import ResourceList, parse_list
from autoscaler.model.times import parse_time


class SliceAnnotations(Fields, frozen=True):
    """The Workload that this one replaces, as NAMESPACE/NAME. Kueue makes one for each growth of an elastic job."""

    replaces: str = field(default="", name="kueue.x-k8s.io/workload-slice-replacement-for")


class KueueWorkloadMeta(Fields, frozen=True):
    """A Workload's name, age and owners."""

    name: str = ""
    namespace: str = ""
    creation_timestamp: str | None = None
    owner_references: tuple[Owner, ...] = ()
    annotations: SliceAnnotations = SliceAnnotations()

    def __post_init__(self) -> None:
        if self.creation_timestamp:
            parse_time(self.creation_timestamp)


class TopologyRequest(Fields, frozen=True):
    """The rules by which Kueue must keep some pods together."""

    required: str = ""
    pod_set_slice_required_topology: str = ""
    podset_slice_required_topology_constraints: tuple[Present, ...] = ()


class WorkloadPodSet(Fields, frozen=True):
    """A number of pods from one template."""

    name: str = "main"
    count: Int32 = 1
    min_count: Int32 | None = None
    """Kueue may admit as few as these."""
    template: PodTemplate = field(default_factory=PodTemplate)
    topology_request: TopologyRequest = TopologyRequest()

    def __post_init__(self) -> None:
        if min(self.count, self.min_count or 0) < 0:
            raise ValueError("its count is negative")
        shape_of(self.template.spec)


class KueueWorkloadSpec(Fields, frozen=True):
    """What a Workload asks for, and of which LocalQueue."""

    queue_name: str = ""
    pod_sets: tuple[WorkloadPodSet, ...] = ()
    priority: Int32 = 0
    active: bool = True


class PodSetAssignment(Fields, frozen=True):
    """The flavors and quota that a pod set was admitted with. A shrink does not change it."""

    name: str = "main"
    flavors: dict[str, str] = {}
    resource_usage: ResourceList = {}
    count: Int32 | None = None

    def __post_init__(self) -> None:
        parse_list(self.resource_usage, "resourceUsage")


class WorkloadAdmission(Fields, frozen=True):
    """The ClusterQueue whose quota a Workload holds."""

    cluster_queue: str = ""
    pod_set_assignments: tuple[PodSetAssignment, ...] = ()


class PodSetRequest(Fields, frozen=True):
    """What a queued pod set would be charged in all, after Kueue's exclusions and transformations."""

    name: str = "main"
    resources: ResourceList = {}

    def __post_init__(self) -> None:
        parse_list(self.resources, "resources")


class ReclaimablePods(Fields, frozen=True):
    """Pods that have finished, and need no quota."""

    name: str = "main"
    count: Int32 = 0


class WorkloadCondition(Fields, frozen=True):
    """One of a Workload's conditions, without its message, which Kueue rewrites at each attempt."""

    type: str = ""
    status: str = ""
    reason: str = ""
    last_transition_time: str = ""

    def __post_init__(self) -> None:
        if self.last_transition_time:
            parse_time(self.last_transition_time)


class KueueWorkloadStatus(Fields, frozen=True):
    """What Kueue has decided."""

    conditions: tuple[WorkloadCondition, ...] = ()
    admission: WorkloadAdmission | None = None
    resource_requests: tuple[PodSetRequest, ...] = ()
    reclaimable_pods: tuple[ReclaimablePods, ...] = ()


class KueueWorkload(Fields, frozen=True):
    """Kueue's unit of admission."""

    metadata: KueueWorkloadMeta = KueueWorkloadMeta()
    spec: KueueWorkloadSpec = KueueWorkloadSpec()
    status: KueueWorkloadStatus = KueueWorkloadStatus()

    def condition(self, kind: str, status: str = "True") -> WorkloadCondition | None:
        return next((c for c in self.status.conditions if (c.type, c.status) == (kind, status)), None)
