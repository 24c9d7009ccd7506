"""The nodes that a pod could use if they were empty. This never changes during a plan, so like pods share it."""

from collections import Counter
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from operator import floordiv

import msgspec
import numpy as np

from autoscaler.fit.node_index import UNLIMITED, At, Mask, NodeIndex, Positions
from autoscaler.fit.node_state import HUGE, NodeState
from autoscaler.model.kube.node import Node
from autoscaler.model.kube.pod import Pod
from autoscaler.model.kube.pod_spec import Taint, Toleration
from autoscaler.model.quantity import PODS

_REASON_AFFINITY = "didn't match Pod's node affinity/selector"
_encode = msgspec.msgpack.Encoder().encode
CORDON = Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")


@dataclass(frozen=True, eq=False)
class NodeSubset:
    """The nodes to which a setting keeps some pods, and what a refusal says of the others."""

    mask: Mask
    reason: str


class Eligible:
    """The nodes that match a pod's selectors and whose taints it tolerates."""

    def __init__(self, node_state: NodeState, pod: Pod, growth: bool) -> None:
        self._index = index = node_state.index
        self.matching = index.matching(pod.shape.spec.node_selector, pod.shape.node_affinity)
        classes = index.class_of[self.matching]
        self._refusals = {
            number: refusal
            for number in set(classes.tolist())
            if (refusal := _refusal(index, index.class_samples[number], pod, growth))
        }
        self.nodes: Positions = self.matching
        if self._refusals:
            self.nodes = self.matching[~np.isin(classes, list(self._refusals))]
        self._left_out = Counter[str]()
        self._narrowed: dict[NodeSubset, Eligible] = {}
        self._cover()

    def within(self, subset: NodeSubset) -> "Eligible":
        """Those of its nodes that are also in the subset."""
        if subset not in self._narrowed:
            other = self._narrowed[subset] = copy(self)
            other.nodes, other._narrowed = self.nodes[subset.mask[self.nodes]], {}
            other._left_out = self._left_out + Counter({subset.reason: len(self.nodes) - len(other.nodes)})
            other._cover()
        return self._narrowed[subset]

    @property
    def ruled_out(self) -> Counter[str]:
        """How many of the other nodes fell to each reason."""
        return self._refused + self._left_out if self._left_out else self._refused

    def _cover(self) -> None:
        index = self._index
        self.at: At = self.nodes
        """Covers `nodes`. Where they are many it is every node, since a slice is faster than a gather."""
        self.mask: Mask | None = None
        """Which of `at` are eligible, unless all are."""
        if 3 * len(self.nodes) > len(index):
            self.at = slice(None)
            if len(self.nodes) < len(index):
                self.mask = np.zeros(len(index), dtype=np.bool_)
                self.mask[self.nodes] = True

    @cached_property
    def _refused(self) -> Counter[str]:
        counts = Counter({_REASON_AFFINITY: len(self._index) - len(self.matching)})
        if self._refusals:
            for number, count in Counter(self._index.class_of[self.matching].tolist()).items():
                if number in self._refusals:
                    counts[self._refusals[number]] += count
        return +counts


def taint_refusal(node: Node, tolerations: tuple[Toleration, ...], *, growth: bool) -> str | None:
    """Why a node's taints or state refuse a pod. Growth keeps to usable nodes, whatever it tolerates."""
    if node.cordoned and (growth or not tolerated(CORDON, tolerations)):
        return "unschedulable (cordoned)"
    for taint in node.taints:
        if not tolerated(taint, tolerations):
            return f"untolerated taint {{{taint.key}: {taint.value}}}"
    # The scheduler reads no conditions: it waits for the node controller's taint, which is on its way.
    if not node.ready and (growth or not node.taints):
        return "not ready"
    if growth and not node.usable:
        return node.state.replace("-", " ")
    return None


def tolerated(taint: Taint, tolerations: tuple[Toleration, ...]) -> bool:
    return any(toleration.tolerates(taint) for toleration in tolerations)


def _refusal(index: NodeIndex, node: Node, pod: Pod, growth: bool) -> str | None:
    unknown = "holding a pod that cannot be read" if node.name in index.room_unknown else None
    return taint_refusal(node, pod.shape.spec.tolerations, growth=growth) or unknown


def eligible(node_state: NodeState, pod: Pod, growth: bool) -> Eligible:
    spec = pod.shape.spec
    key = _encode((spec.node_selector, pod.shape.node_affinity, spec.tolerations, growth))
    return node_state.shared(Eligible, pod, growth, key=key)


class _Sizes:
    """Each distinct row of some nodes' allocatable amounts, and how many nodes have it."""

    def __init__(self, node_state: NodeState, at: Eligible, names: tuple[str, ...]) -> None:
        nodes = at.nodes.tolist()
        counts = Counter(zip(*(map(node_state.allocatable[name].__getitem__, nodes) for name in names), strict=True))
        self._commonest = counts.most_common(1)
        rows = np.array([[min(amount, HUGE) for amount in row] for row in counts], dtype=np.int64)
        self._rows, self._nodes = rows.reshape(-1, len(names)), np.array(list(counts.values()), dtype=np.int64)
        self._room: dict[tuple[int, ...], int] = {}

    def room(self, amounts: tuple[int, ...], enough: int) -> int:
        for row, nodes in self._commonest:
            if min(map(floordiv, row, amounts)) * nodes >= enough:
                return enough
        if amounts not in self._room:
            each = (self._rows // [min(amount, HUGE) for amount in amounts]).min(axis=1)
            self._room[amounts] = int(np.minimum(each, UNLIMITED) @ self._nodes)
        return self._room[amounts]


def room_if_empty(node_state: NodeState, pod: Pod, enough: int = HUGE) -> int:
    """How many such pods its eligible nodes would hold if they were empty. Counting may stop at `enough`."""
    if not pod.requests.keys() <= node_state.allocatable.keys():
        return 0
    sizes = node_state.shared(_Sizes, eligible(node_state, pod, growth=True), (PODS, *pod.requests))
    return sizes.room((1, *pod.requests.values()), enough)
