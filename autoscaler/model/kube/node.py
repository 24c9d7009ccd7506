"""Nodes: the fields that are read, and the value that is kept."""

from typing import Literal

import msgspec
from msgspec import field

from autoscaler.model.kube.disruption import DO_NOT_DISRUPT
from autoscaler.model.kube.meta import Fields, Labels, ObjectMeta
from autoscaler.model.kube.pod import Pod
from autoscaler.model.kube.pod_spec import Taint
from autoscaler.model.quantity import ResourceList, Resources, parse_list, to_units

NodeStateName = Literal[
    "ready", "cordoned", "not-ready", "deleting", "marked-for-removal", "virtual", "unhealthy", "refusing-pods"
]

GPU_MODEL_LABELS = (
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
    "cloud.google.com/gke-accelerator",
    "eks.amazonaws.com/instance-gpu-name",
    "k8s.amazonaws.com/accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "karpenter.azure.com/sku-gpu-name",
)
_REMOVAL_TAINTS = (
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupted",
    "karpenter.sh/disruption",
    "aws-node-termination-handler/spot-itn",
    "aws-node-termination-handler/asg-lifecycle-termination",
    "aws-node-termination-handler/scheduled-maintenance",
    "cloud.google.com/impending-node-termination",
    "node.cloudprovider.kubernetes.io/shutdown",
    "node.kubernetes.io/out-of-service",
)
# A pod that lands on such a node is not in danger yet.
_CANDIDATE_TAINTS = ("DeletionCandidateOfClusterAutoscaler", "aws-node-termination-handler/rebalance-recommendation")
_VIRTUAL_LABELS = (("type", "virtual-kubelet"), ("eks.amazonaws.com/compute-type", "fargate"))


class NodeCondition(Fields, frozen=True):
    """One of a node's conditions, such as Ready."""

    type: str = ""
    status: str = ""


class Node(msgspec.Struct, frozen=True, gc=False):
    """A node as the cluster keeps it: its labels, room, taints and state."""

    name: str
    labels: Labels
    allocatable: Resources
    taints: tuple[Taint, ...] = ()
    """Only those that refuse pods."""
    cordoned: bool = False
    ready: bool = True
    deleted: str = ""
    """Its deletionTimestamp."""
    removal: tuple[Taint, ...] = ()
    """The taints, of any effect, by which a node autoscaler or a cloud says that it will go."""
    virtual: bool = False
    faults: tuple[NodeCondition, ...] = ()
    """The conditions by which a health check says that it is broken, though it may be Ready."""
    refused: tuple[Pod, ...] = ()
    """The pods that its kubelet has kept refusing. Filled in for one plan."""
    provider_id: str = ""
    created: str = ""
    scale_down_disabled: bool = False
    """An annotation tells Cluster Autoscaler to keep it."""
    do_not_disrupt: bool = False
    """An annotation tells Karpenter to keep it."""
    declared_features: tuple[str, ...] = ()
    """What its kubelet says that it supports."""

    @property
    def usable(self) -> bool:
        return self.state == "ready"

    @property
    def gpu_model(self) -> str:
        """Empty if no label names one."""
        return next(filter(None, map(self.labels.get, GPU_MODEL_LABELS)), "")

    @property
    def leaving(self) -> bool:
        return bool(self.deleted or (self.removal and any(taint.key in _REMOVAL_TAINTS for taint in self.removal)))

    @property
    def state(self) -> NodeStateName:
        if self.cordoned or not self.ready:
            return "cordoned" if self.cordoned else "not-ready"
        if self.deleted or self.refused:
            return "deleting" if self.deleted else "refusing-pods"
        if self.faults or self.removal:
            return "unhealthy" if self.faults else "marked-for-removal"
        return "virtual" if self.virtual else "ready"

    @property
    def cause(self) -> str:
        """Why it is no capacity, beside a cordon or readiness. It follows the node's name in a sentence."""
        if self.deleted:
            return "is being deleted"
        if self.refused:
            reasons = ", ".join(sorted({pod.refusal for pod in self.refused}))
            return f"has a kubelet that refused {len(self.refused)} pods lately ({reasons})"
        if self.faults:
            return f"has the condition {self.faults[0].type}={self.faults[0].status}"
        if self.removal:
            return f"is marked for removal ({self.removal[0].key})"
        return "is virtual" if self.virtual else ""


class NodeAnnotations(Fields, frozen=True):
    """The annotations that keep a node autoscaler from removing a node."""

    scale_down_disabled: str = field(default="", name="cluster-autoscaler.kubernetes.io/scale-down-disabled")
    do_not_disrupt: str = field(default="", name=DO_NOT_DISRUPT)


class NodeMeta(ObjectMeta, frozen=True):
    """A node's name, labels and annotations, when it was made, and when its deletion was asked for."""

    annotations: NodeAnnotations | None = None
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None


class NodeSpec(Fields, frozen=True):
    """A node's taints, whether it is cordoned, and its cloud's name for it."""

    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()
    provider_id: str = field(default="", name="providerID")


class NodeStatus(Fields, frozen=True):
    """A node's resources, conditions and features."""

    allocatable: ResourceList = {}
    capacity: ResourceList = {}
    conditions: tuple[NodeCondition, ...] = ()
    declared_features: tuple[str, ...] = ()


class NodeObject(Fields, frozen=True):
    """A node as the API server sends it."""

    kind: str = ""
    metadata: NodeMeta = field(default_factory=NodeMeta)
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = field(default_factory=NodeStatus)

    def decode(self) -> Node:
        status, annotations = self.status, self.metadata.annotations or NodeAnnotations()
        # The API server defaults allocatable to capacity, which matters for a node written by hand.
        amounts = parse_list(status.allocatable, "status.allocatable") or parse_list(status.capacity, "status.capacity")
        return Node(
            name=self.metadata.name,
            labels=self.metadata.labels,
            allocatable=to_units(amounts),
            taints=tuple(t for t in self.spec.taints if t.effect in ("NoSchedule", "NoExecute")),
            cordoned=self.spec.unschedulable,
            ready=all(c.status == "True" for c in status.conditions if c.type == "Ready"),
            deleted=self.metadata.deletion_timestamp or "",
            removal=tuple(t for t in self.spec.taints if t.key in _REMOVAL_TAINTS or t.key in _CANDIDATE_TAINTS),
            virtual=any(self.metadata.labels.get(key) == value for key, value in _VIRTUAL_LABELS)
            or any(t.key.startswith("virtual-kubelet.io/") and t.effect == "NoSchedule" for t in self.spec.taints),
            faults=tuple(filter(_is_fault, status.conditions)),
            provider_id=self.spec.provider_id,
            created=self.metadata.creation_timestamp or "",
            scale_down_disabled=annotations.scale_down_disabled == "true",
            do_not_disrupt=annotations.do_not_disrupt == "true",
            declared_features=status.declared_features,
        )


def _is_fault(condition: NodeCondition) -> bool:
    if condition.status == "True":
        return condition.type.endswith("Unhealthy")
    return condition.status == "False" and condition.type.endswith(("Healthy", "AcceleratedHardwareReady"))
