"""The fields of a PodSpec that decide what a pod costs and where it may run."""

import re
from typing import Any, Self

from msgspec import field, json
from msgspec.structs import force_setattr, replace

from autoscaler.model.kube.known_fields import UNKNOWN_FIELD, unknown_field
from autoscaler.model.kube.meta import Fields, Int32, Int64, Labels, ObjectMeta, Present
from autoscaler.model.kube.selectors import LabelSelector, NodeSelector
from autoscaler.model.kube.storage import ClaimTemplate
from autoscaler.model.quantity import ResourceList

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
DEFAULT_SCHEDULER = "default-scheduler"


class ResourceRequirements(Fields, frozen=True):
    """The requests and limits of a container or pod."""

    requests: ResourceList = {}
    limits: ResourceList = {}


class ContainerPort(Fields, frozen=True):
    """A container's port, and the node's port that it takes, if any."""

    container_port: Int32 = 0
    host_port: Int32 = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: str = "TCP"


class RestartRule(Fields, frozen=True):
    """What the kubelet does when a container exits with certain codes."""

    action: str = ""


class Container(Fields, frozen=True):
    """A container's resources, ports and restart rules."""

    name: str = ""
    resources: ResourceRequirements = field(default_factory=ResourceRequirements)
    ports: tuple[ContainerPort, ...] = ()
    restart_policy: str = ""
    restart_policy_rules: tuple[RestartRule, ...] = ()

    @property
    def is_sidecar(self) -> bool:
        """Of an init container: whether it runs for the pod's whole life."""
        return self.restart_policy == "Always"


class Taint(Fields, frozen=True):
    """A node's taint: pods that do not tolerate it stay away."""

    key: str = ""
    value: str = ""
    effect: str = ""


class Toleration(Fields, frozen=True):
    """The taints that a pod accepts."""

    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in ("Gt", "Lt"):
            if not (_INTEGER.fullmatch(taint.value) and _INTEGER.fullmatch(self.value)):
                return False
            return int(taint.value) > int(self.value) if self.operator == "Gt" else int(taint.value) < int(self.value)
        return self.operator == "Exists" or (self.operator in ("", "Equal") and self.value == taint.value)


class PodAffinityTerm(Fields, frozen=True):
    """The pods that a pod must be near or apart from, and the node label that defines near."""

    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class WeightedPodAffinityTerm(Fields, frozen=True):
    """A preferred term, less its weight."""

    pod_affinity_term: PodAffinityTerm = field(default_factory=PodAffinityTerm)


class PodAffinity(Fields, frozen=True):
    """The required and preferred terms of a pod's affinity or anti-affinity."""

    required: tuple[PodAffinityTerm, ...] = field(default=(), name=_REQUIRED)
    # Preferences never filter; a quota's CrossNamespacePodAffinity scope reads them.
    preferred: tuple[WeightedPodAffinityTerm, ...] = field(default=(), name=_PREFERRED)


class NodeAffinity(Fields, frozen=True):
    """The nodes that a pod requires."""

    required: NodeSelector | None = field(default=None, name=_REQUIRED)


class Affinity(Fields, frozen=True):
    """A pod's rules about nodes and other pods."""

    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class TopologySpreadConstraint(Fields, frozen=True):
    """How evenly some pods must be spread over the values of a node label."""

    max_skew: Int32 = 1
    topology_key: str = ""
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    min_domains: Int32 = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"
    match_label_keys: tuple[str, ...] = ()


class ClaimVolumeSource(Fields, frozen=True):
    """The name of the claim that a volume mounts."""

    claim_name: str = ""


class EphemeralVolumeSource(Fields, frozen=True):
    """The claim that is made for each pod."""

    volume_claim_template: ClaimTemplate | None = None


class Volume(Fields, frozen=True):
    """A pod's volume, if it is of a type that limits where the pod may run."""

    name: str = ""
    persistent_volume_claim: ClaimVolumeSource | None = None
    ephemeral: EphemeralVolumeSource | None = None
    gce_persistent_disk: Present | None = None
    aws_elastic_block_store: Present | None = None
    iscsi: Present | None = None
    rbd: Present | None = None

    def __post_init__(self) -> None:
        # The name of the service account token's is random, and would make every pod's spec unique.
        if not (self.persistent_volume_claim or self.ephemeral):
            force_setattr(self, "name", "")


class Named(Fields, frozen=True):
    """A list entry of which only the name matters."""

    name: str = ""


class GroupReference(Fields, frozen=True):
    """The gang that kube-scheduler itself holds a pod for: `workloadRef` in 1.35, and `schedulingGroup` since."""

    name: str = ""
    pod_group: str = ""
    pod_group_replica_key: str = ""
    pod_group_name: str = ""


class PodResourceClaim(Fields, frozen=True):
    """A ResourceClaim that a pod shares, or the template of one that is its own."""

    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class PodSpec(Fields, frozen=True):
    """What a pod requests, and its rules on where it may run."""

    node_name: str = ""
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: ResourceRequirements | None = None
    overhead: ResourceList = {}
    node_selector: Labels = {}
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[TopologySpreadConstraint, ...] = ()
    host_network: bool = False
    host_users: bool = True
    volumes: tuple[Volume, ...] = ()
    priority: Int32 | None = None
    priority_class_name: str = ""
    preemption_policy: str = ""
    """`Never`, or empty for the default, PreemptLowerPriority."""
    runtime_class_name: str = ""
    scheduler_name: str = DEFAULT_SCHEDULER
    scheduling_gates: tuple[Named, ...] = ()
    resource_claims: tuple[PodResourceClaim, ...] = ()
    active_deadline_seconds: Int64 | None = None
    workload_ref: GroupReference | None = None
    scheduling_group: GroupReference | None = None
    unknown_field: str = field(default="", name=UNKNOWN_FIELD)
    """Looked for only in templates, and in pods that have no node yet."""


class GpuShare(Fields, frozen=True):
    """The annotations by which a pod asks KAI or Run:ai for part of a GPU, with no request for one."""

    gpu_fraction: str = field(default="", name="gpu-fraction")
    gpu_memory: str = field(default="", name="gpu-memory")

    def share(self) -> "GpuShare | None":
        """Without any other annotations, or None if the pod asks for no share."""
        return GpuShare(self.gpu_fraction, self.gpu_memory) if self.gpu_fraction or self.gpu_memory else None


class TemplateMeta(ObjectMeta, frozen=True):
    """A pod template's labels, and the annotations that planning reads."""

    annotations: GpuShare = GpuShare()


class PodTemplate(Fields, frozen=True):
    """The labels and spec from which a controller makes pods."""

    metadata: TemplateMeta = field(default_factory=TemplateMeta)
    spec: PodSpec = field(default_factory=PodSpec)

    def noting_unknown_field(self, given: Any) -> Self:
        """`given` is the whole template that this one was converted from."""
        found = unknown_field("Pod", json.encode(given))
        return replace(self, spec=replace(self.spec, unknown_field=found)) if found else self
