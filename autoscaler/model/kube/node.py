"""Nodes: the fields that are read, and the value that is kept."""

import msgspec
from msgspec import field

from autoscaler.model.kube.meta import Fields, Labels, ObjectMeta
from autoscaler.model.kube.podspec import Taint
from autoscaler.model.quantity import ResourceList, Resources, parse_list, to_units


class Node(msgspec.Struct, frozen=True, gc=False):
    """A node as the cluster keeps it: its labels, room, taints and state."""

    name: str
    labels: Labels
    allocatable: Resources
    taints: tuple[Taint, ...] = ()
    """Only those that refuse pods."""
    cordoned: bool = False
    ready: bool = True

    @property
    def usable(self) -> bool:
        return self.ready and not self.cordoned


class NodeSpec(Fields, frozen=True):
    """A node's taints, and whether it is cordoned."""

    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeCondition(Fields, frozen=True):
    """One of a node's conditions, such as Ready."""

    type: str = ""
    status: str = ""


class NodeStatus(Fields, frozen=True):
    """A node's resources and conditions."""

    allocatable: ResourceList = {}
    capacity: ResourceList = {}
    conditions: tuple[NodeCondition, ...] = ()


class NodeObject(Fields, frozen=True):
    """A node as the API server sends it."""

    kind: str = ""
    metadata: ObjectMeta = field(default_factory=ObjectMeta)
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = field(default_factory=NodeStatus)

    def decode(self) -> Node:
        status = self.status
        # The API server defaults allocatable to capacity, which matters for a node written by hand.
        amounts = parse_list(status.allocatable, "status.allocatable") or parse_list(status.capacity, "status.capacity")
        return Node(
            name=self.metadata.name,
            labels=self.metadata.labels,
            allocatable=to_units(amounts),
            taints=tuple(t for t in self.spec.taints if t.effect in ("NoSchedule", "NoExecute")),
            cordoned=self.spec.unschedulable,
            ready=all(c.status == "True" for c in status.conditions if c.type == "Ready"),
        )
