"""What is on each node as the plan changes it, and how a trial is undone. The cluster itself is never touched."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import compress, repeat
from operator import sub
from typing import Any, Protocol, Self, TypeVar, TypeVarTuple

import numpy as np
from numpy.typing import NDArray

from autoscaler.cluster import Cluster
from autoscaler.fit.devices.free import FreeDevices
from autoscaler.fit.devices.pods import devices_of
from autoscaler.fit.node_health import with_refusals
from autoscaler.fit.node_index import NodeIndex
from autoscaler.model.kube.pod import Pod
from autoscaler.model.quantity import CPU, MEMORY, PODS, Resources, is_extended

Args = TypeVarTuple("Args")


class UndoLog:
    """How to undo each change of the trials that are open."""

    def __init__(self) -> None:
        self.steps: list[tuple[Callable[..., object], tuple[object, ...]]] = []
        self.depth = 0

    def record(self, undo: Callable[[*Args], object], *args: *Args) -> None:
        """`undo` must not record in its turn."""
        if self.depth:
            self.steps.append((undo, args))

    def trial(self) -> "Trial":
        """Undoes the block's changes unless it calls `keep`. Trials nest."""
        return Trial(self)


class Trial:
    """Where one trial began in the log, and whether its changes stay."""

    def __init__(self, log: UndoLog) -> None:
        self._log, self._start, self.kept = log, len(log.steps), False

    def keep(self) -> None:
        self.kept = True

    def __enter__(self) -> Self:
        self._log.depth += 1
        return self

    def __exit__(self, *_: object) -> None:
        log = self._log
        log.depth -= 1
        while not self.kept and len(log.steps) > self._start:
            undo, args = log.steps.pop()
            undo(*args)
        if not log.depth:
            log.steps.clear()


HUGE = 2**62
"""Arrays hold amounts clamped to this, since a valid quantity can overflow 64 bits."""
_DEVICE = 2**40  # Outweighs any node's millicores.
_NOTHING: Resources = {}
_ONE_POD = PODS, 1


class Tracker(Protocol):
    """A filter's own account of the pods on each node, which `NodeState.track` keeps up to date."""

    def update(self, pod: Pod, node: int, count: int) -> None: ...


T = TypeVar("T")


class NodeState:
    """Allocatable, free and used amounts, by resource and node."""

    def __init__(self, cluster: Cluster, now: float | None = None) -> None:
        self.cluster = cluster
        nodes = with_refusals(cluster, cluster.planning_time() if now is None else now)
        self.index = index = cluster.memo.call(NodeIndex, nodes, {obj.node for obj in cluster.unreadable.values()})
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
        self.packing_weights: dict[str, int] = {}
        self.moves: list[tuple[Pod, int, int]] = []
        """Every `add` so far, and every undoing of one."""
        self.releases = 0
        """How often room may have come free. Until it next does, a pod that lacks room goes on lacking it."""

        self._requested = list(map(cluster.requested.get, index.position, repeat(_NOTHING)))
        self._shared: dict[object, Any] = {}
        self._trackers: list[Tracker] = []
        devices = devices_of(cluster)
        self.devices = FreeDevices(devices) if devices else None
        self.listed = index.resources.union(devices.names.resources if devices else ())
        """The resources that some node has."""
        for resource in sorted(self.listed | {CPU, MEMORY, PODS}):
            self.count(resource)
        if self.devices:
            for node in range(len(index)):
                self._set_free(node, self.devices.amounts(node))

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
        allocatable = self.index.allocatable.get(resource) or [0] * len(self.index)
        if self.devices:
            allocatable = [amount or self.devices.allocatable(resource, i) for i, amount in enumerate(allocatable)]
        self.allocatable[resource] = allocatable
        requested = map(dict.get, self._requested, repeat(resource), repeat(0))
        free = self.free[resource] = list(map(sub, allocatable, requested))
        least, most = min(free, default=0), max(free, default=0)
        clamped = free if least > -HUGE and most < HUGE else [_clamp(amount) for amount in free]
        array = self.free_array[resource] = np.array(clamped, dtype=np.int64)
        self.total[resource] = sum(compress(allocatable, self.index.usable))
        idle = sum(compress(free if least >= 0 else [max(amount, 0) for amount in free], self.index.usable))
        self.used[resource] = self.total[resource] - idle
        self.packing_weights[resource] = 1 if resource == CPU else _DEVICE if is_extended(resource) else 0
        self.packing_score += np.maximum(array, 0) * float(self.packing_weights[resource])

    def add(self, pod: Pod, node: int, count: int = 1) -> None:
        """Put `count` such pods on a node, whether they fit or not. A negative count takes them off."""
        self._move(pod, node, count)
        self.undo.record(self._move, pod, node, -count)

    def shared(self, make: Callable[["NodeState", *Args], T], *args: *Args, key: Hashable = None) -> T:
        """The one `make(self, *args)` of this plan, made on first use. Calls share it if their arguments are equal.

        With a `key`, they share it if that is equal instead.
        """
        made: T | None = self._shared.get(name := (make, args if key is None else key))
        if made is None:
            made = self._shared[name] = make(self, *args)
        return made

    def with_nodes(self, pods: Iterable[Pod]) -> Iterator[tuple[Pod, int]]:
        """Those of the pods that are on a known node, each with that node."""
        position = self.index.position
        return ((pod, position[pod.node]) for pod in pods if pod.node in position)

    def track(self, tracker: Tracker) -> None:
        """Tell a tracker of every change so far, and of each one from now on."""
        for move in self.moves:
            tracker.update(*move)
        self._trackers.append(tracker)

    def _move(self, pod: Pod, node: int, count: int) -> None:
        self._take(node, (*pod.requests.items(), _ONE_POD), count)
        if self.devices:
            self._set_free(node, self.devices.move(pod, node, count))
        self.moves.append((pod, node, count))
        self.releases += count < 0 or bool(self.devices)  # A claim that one pod allocates may serve others.
        for tracker in self._trackers:
            tracker.update(pod, node, count)

    def _set_free(self, node: int, amounts: Iterable[tuple[str, int]]) -> None:
        self._take(node, ((resource, self.free[resource][node] - amount) for resource, amount in amounts), 1)

    def _take(self, node: int, amounts: Iterable[tuple[str, int]], count: int) -> None:
        used, usable, score = self.used, self.index.usable[node], 0
        for resource, amount in amounts:
            if resource not in self.free:
                self.count(resource)
            free = self.free[resource]
            before = free[node]
            after = free[node] = before - count * amount
            self.free_array[resource][node] = after if -HUGE < after < HUGE else _clamp(after)
            if resource in used:
                taken = (before if before > 0 else 0) - (after if after > 0 else 0)
                used[resource] += taken if usable else 0
                score += taken * self.packing_weights[resource]
        self.packing_score[node] -= float(score)


def _clamp(amount: int) -> int:
    return max(-HUGE, min(amount, HUGE))
