"""What is on each node as the plan changes it. The cluster itself is never touched."""

from collections.abc import Callable
from itertools import compress
from typing import Any, Protocol, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from autoscaler.cluster import Cluster
from autoscaler.fit.devices.free import FreeDevices
from autoscaler.fit.devices.view import devices_of
from autoscaler.fit.node_health import with_refusals
from autoscaler.fit.node_index import NodeIndex
from autoscaler.fit.undo import UndoLog
from autoscaler.model.kube.pods.pod import Pod
from autoscaler.model.quantity import CPU, MEMORY, PODS, Resources, is_extended

HUGE = 2**62
"""Arrays hold amounts clamped to this, since a valid quantity can overflow 64 bits."""
_DEVICE = 2.0**40  # Outweighs any node's millicores.


class Tracker(Protocol):
    """A filter's own account of the pods on each node. It starts from the cluster's assigned pods."""

    def update(self, pod: Pod, node: int, count: int) -> None: ...


T = TypeVar("T")


class NodeState:
    """Allocatable, free and used amounts, by resource and node."""

    def __init__(self, cluster: Cluster, now: float | None = None) -> None:
        self.cluster = cluster
        nodes = with_refusals(cluster, cluster.planning_time() if now is None else now)
        self.index = index = NodeIndex(nodes, {obj.node for obj in cluster.unreadable.values()})
        self.undo = UndoLog()
        self.allocatable: dict[str, list[int]] = {}
        self.free: dict[str, list[int]] = {}
        """Exact, by resource and node. Negative where a node is overcommitted."""
        self.free_array: dict[str, NDArray[np.int64]] = {}
        self.total: dict[str, int] = {}
        self.used: dict[str, int] = {}
        """With `total`, the two sides of load: on usable nodes, each of which counts as full at most."""
        self.packing_score: NDArray[np.float64] = np.zeros(len(index))
        """Free devices, then free CPU. Taking the lowest that fits keeps whole nodes free."""
        self.moves: list[tuple[Pod, int, int]] = []
        """Every `add` so far, and every undoing of one."""
        self.releases = 0
        """How often room may have come free. Until it next does, a pod that lacks room goes on lacking it."""

        self._requested = [cluster.requested.get(node.name, {}) for node in index.nodes]
        self._usable = [node.usable for node in index.nodes]
        self._weights: dict[str, float] = {}
        self._shared: dict[object, Any] = {}
        self._trackers: list[Tracker] = []
        devices = devices_of(cluster)
        self.devices = FreeDevices(devices) if devices else None
        self.listed = set(devices.names.resources if devices else ()).union(*(n.allocatable for n in index.nodes))
        """The resources that some node has."""
        for resource in sorted(self.listed | {CPU, MEMORY, PODS}):
            self.count(resource)
        for node in range(len(index)):
            for resource, amount in self.devices.amounts(node) if self.devices else ():
                self._set_free(resource, node, amount)

    def lists(self, node: str, resource: str) -> bool:
        """Whether a node has a resource, from its kubelet or from DRA."""
        position = self.index.position[node]
        return resource in self.index.nodes[position].allocatable or bool(
            self.devices and resource in self.devices.devices.names.on_node[position]
        )

    def needs(self, pod: Pod) -> Resources:
        """What a node must have free for the pod."""
        return self.devices.needs(pod) if self.devices else pod.requests

    def takes(self, pod: Pod, node: int, resource: str) -> int:
        """How much a pod on this node takes of something that another needs."""
        if resource == PODS:
            return 1
        return self.devices.takes(pod, node, resource) if self.devices else pod.requests.get(resource, 0)

    def label(self, resource: str) -> str:
        """What messages call something that a pod needs."""
        wants = self.devices.devices.requests.get(resource) if self.devices else None
        return wants.label if wants else resource

    def count(self, resource: str) -> None:
        """Start to keep a resource's accounts. A node that does not list it has none."""
        if resource in self.free:
            return
        if self.devices and (wants := self.devices.devices.requests.get(resource)):
            # Room for one kind of claim. Its devices count for load under their own names.
            self.allocatable[resource], self.free[resource] = self.devices.follow(wants)
            self.free_array[resource] = np.array(self.free[resource], dtype=np.int64)
            return
        allocatable = self.allocatable[resource] = [node.allocatable.get(resource, 0) for node in self.index.nodes]
        if self.devices:
            allocatable[:] = [amount or self.devices.allocatable(resource, i) for i, amount in enumerate(allocatable)]
        free = self.free[resource] = [a - r.get(resource, 0) for a, r in zip(allocatable, self._requested, strict=True)]
        clamped = free if max(map(abs, free), default=0) < HUGE else [_clamp(amount) for amount in free]
        array = self.free_array[resource] = np.array(clamped, dtype=np.int64)
        self.total[resource] = sum(compress(allocatable, self._usable))
        idle = sum([amount for amount in compress(free, self._usable) if amount > 0])
        self.used[resource] = self.total[resource] - idle
        self._weights[resource] = 1.0 if resource == CPU else _DEVICE if is_extended(resource) else 0.0
        self.packing_score += np.maximum(array, 0) * self._weights[resource]

    def add(self, pod: Pod, node: int, count: int = 1) -> None:
        """Put `count` such pods on a node, whether they fit or not. A negative count takes them off."""
        self._move(pod, node, count)
        self.undo.record(self._move, pod, node, -count)

    def shared(self, make: Callable[["NodeState"], T]) -> T:
        """The one `make(layout)` of this plan, made on first use: a place for what a filter caches."""
        if make not in self._shared:
            self._shared[make] = make(self)
        return cast(T, self._shared[make])

    def track(self, tracker: Tracker) -> None:
        """Tell a tracker of every change so far, and of each one from now on."""
        for move in self.moves:
            tracker.update(*move)
        self._trackers.append(tracker)

    def _move(self, pod: Pod, node: int, count: int) -> None:
        for resource, amount in (*pod.requests.items(), (PODS, 1)):
            if resource not in self.free:
                self.count(resource)
            self._set_free(resource, node, self.free[resource][node] - count * amount)
        if self.devices:
            for resource, amount in self.devices.move(pod, node, count):
                self._set_free(resource, node, amount)
        self.moves.append((pod, node, count))
        self.releases += count < 0 or bool(self.devices)  # A claim that one pod allocates may serve others.
        for tracker in self._trackers:
            tracker.update(pod, node, count)

    def _set_free(self, resource: str, node: int, after: int) -> None:
        free = self.free[resource]
        before, free[node] = free[node], after
        self.free_array[resource][node] = after if -HUGE < after < HUGE else _clamp(after)
        if resource in self.used:
            taken = (before if before > 0 else 0) - (after if after > 0 else 0)
            if self._usable[node]:
                self.used[resource] += taken
            if weight := self._weights[resource]:
                self.packing_score[node] -= taken * weight


def _clamp(amount: int) -> int:
    return max(-HUGE, min(amount, HUGE))
