"""Kueue's objects: queues, cohorts and flavors, and the Workloads that ask for their quota."""

from msgspec import field
from msgspec.structs import force_setattr

from autoscaler.model.kube.meta import CreatedMeta, Fields, Int32, KeptObject, Labels, ObjectMeta, Owner, Present
from autoscaler.model.kube.pod_spec import PodTemplate, Taint, Toleration
from autoscaler.model.kube.selectors import LabelSelector
from autoscaler.model.kube.shape import shape_of
from autoscaler.model.quantity import Quantity, ResourceList, parse_list
from autoscaler.model.times import parse_time

KUEUE_GROUP = "kueue.x-k8s.io"
QUEUE_KINDS = ("ClusterQueue", "LocalQueue", "ResourceFlavor", "Cohort")
"""The fields that planning reads are the same in all versions, but for a few of a queue or cohort."""


class FlavorResourceQuota(Fields, frozen=True):
    """The quota of one resource in one flavor. A limit that is absent is no limit."""

    name: str
    nominal_quota: Quantity
    borrowing_limit: Quantity | None = None
    lending_limit: Quantity | None = None

    def __post_init__(self) -> None:
        limits = {"borrowingLimit": self.borrowing_limit or 0, "lendingLimit": self.lending_limit or 0}
        parse_list({"nominalQuota": self.nominal_quota, **limits}, self.name)


class FlavorQuotas(Fields, frozen=True):
    """One flavor's quotas."""

    name: str
    resources: tuple[FlavorResourceQuota, ...] = ()


class ResourceGroup(Fields, frozen=True):
    """Resources that a pod gets from one flavor, and the flavors in the order in which Kueue tries them."""

    covered_resources: tuple[str, ...] = ()
    flavors: tuple[FlavorQuotas, ...] = ()


class QueuePreemption(Fields, frozen=True):
    """Which Workloads a queue's own may preempt: in the queue itself, and among those that borrow its quota."""

    within_cluster_queue: str = "Never"
    reclaim_within_cohort: str = "Never"


class FlavorFungibility(Fields, frozen=True):
    """Whether Kueue looks on for a flavor in which a Workload need not borrow, or need not preempt."""

    when_can_borrow: str = ""
    when_can_preempt: str = "TryNextFlavor"
    preference: str = ""


class AdmissionScope(Fields, frozen=True):
    """Whether a queue's Workloads are ordered by their LocalQueues' past use, before their priority."""

    admission_mode: str = "NoAdmissionFairSharing"


class AdmissionCheckRule(Fields, frozen=True):
    """An admission check, and the flavors that it applies to; all, if it names none."""

    name: str = ""
    on_flavors: tuple[str, ...] = ()


class AdmissionChecksStrategy(Fields, frozen=True):
    """What a Workload must pass, beside quota."""

    admission_checks: tuple[AdmissionCheckRule, ...] = ()


class ClusterQueueSpec(Fields, frozen=True):
    """A queue's quotas and rules."""

    resource_groups: tuple[ResourceGroup, ...] = ()
    cohort_name: str = ""
    queueing_strategy: str = "BestEffortFIFO"
    namespace_selector: LabelSelector | None = None
    """Without one, no namespace may use the queue."""
    flavor_fungibility: FlavorFungibility = FlavorFungibility()
    preemption: QueuePreemption = QueuePreemption()
    admission_checks_strategy: AdmissionChecksStrategy = AdmissionChecksStrategy()
    admission_scope: AdmissionScope = AdmissionScope()
    stop_policy: str = "None"
    cohort: str = ""
    admission_checks: tuple[str, ...] = ()
    """The last two are v1beta1's. They are moved to their successors."""

    def __post_init__(self) -> None:
        force_setattr(self, "cohort_name", self.cohort_name or self.cohort)
        force_setattr(self, "cohort", "")
        if rules := tuple(map(AdmissionCheckRule, self.admission_checks)):
            force_setattr(self, "admission_checks_strategy", AdmissionChecksStrategy(rules))
            force_setattr(self, "admission_checks", ())


class QueueCondition(Fields, frozen=True):
    """One entry of a queue's `status.conditions`."""

    type: str = ""
    status: str = ""
    reason: str = ""


class ReservedResource(Fields, frozen=True):
    """How much of one resource a queue's Workloads hold."""

    name: str
    total: Quantity = 0

    def __post_init__(self) -> None:
        parse_list({"total": self.total}, self.name)


class FlavorReservation(Fields, frozen=True):
    """What a queue's Workloads hold of one flavor."""

    name: str
    resources: tuple[ReservedResource, ...] = ()


class ClusterQueueStatus(Fields, frozen=True):
    """Whether a queue is active, and Kueue's own count of its use."""

    conditions: tuple[QueueCondition, ...] = ()
    flavors_reservation: tuple[FlavorReservation, ...] = ()
    reserving_workloads: Int32 | None = None
    fair_sharing: Present | None = None
    """Only where Kueue's config turns fair sharing on."""


class ClusterQueue(KeptObject, frozen=True):
    """A pool of quota."""

    metadata: ObjectMeta = field(default_factory=ObjectMeta)
    spec: ClusterQueueSpec = field(default_factory=ClusterQueueSpec)
    status: ClusterQueueStatus = ClusterQueueStatus()


class LocalQueueSpec(Fields, frozen=True):
    """Where a LocalQueue leads, and whether it is stopped."""

    cluster_queue: str = ""
    stop_policy: str = "None"


class LocalQueue(KeptObject, frozen=True):
    """A namespace's name for a ClusterQueue."""

    metadata: ObjectMeta = field(default_factory=ObjectMeta)
    spec: LocalQueueSpec = LocalQueueSpec()


class CohortSpec(Fields, frozen=True):
    """A cohort's parent, and the quotas that it adds to those of its members."""

    parent_name: str = ""
    resource_groups: tuple[ResourceGroup, ...] = ()
    parent: str = ""
    """v1alpha1's name for `parentName`."""

    def __post_init__(self) -> None:
        force_setattr(self, "parent_name", self.parent_name or self.parent)
        force_setattr(self, "parent", "")


class Cohort(KeptObject, frozen=True):
    """Queues that lend to each other. They need no such object to do so."""

    metadata: ObjectMeta = field(default_factory=ObjectMeta)
    spec: CohortSpec = CohortSpec()


class ResourceFlavorSpec(Fields, frozen=True):
    """A flavor's nodes, and the tolerations that its pods are given."""

    node_labels: Labels = {}
    node_taints: tuple[Taint, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    topology_name: str = ""


class ResourceFlavor(KeptObject, frozen=True):
    """A class of nodes that has quota of its own."""

    metadata: ObjectMeta = field(default_factory=ObjectMeta)
    spec: ResourceFlavorSpec = field(default_factory=ResourceFlavorSpec)


class SliceAnnotations(Fields, frozen=True):
    """The Workload that this one replaces, as NAMESPACE/NAME. Kueue makes one for each growth of an elastic job."""

    replaces: str = field(default="", name="kueue.x-k8s.io/workload-slice-replacement-for")


class KueueWorkloadMeta(CreatedMeta, frozen=True):
    """A Workload's name, age and owners."""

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
