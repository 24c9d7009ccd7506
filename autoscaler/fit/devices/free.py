"""The devices that are free on each node, as the plan changes them."""

from collections.abc import Iterator

from autoscaler.fit.devices.allocator import Allocator, Planned
from autoscaler.fit.devices.inventory import without_implicit
from autoscaler.fit.devices.pods import Devices
from autoscaler.fit.devices.requests import DeviceRequests
from autoscaler.model.kube.pod import Pod
from autoscaler.model.quantity import Resources


class FreeDevices:
    """Each node's unallocated devices, and the pods on it whose devices the scheduler has yet to pick."""

    def __init__(self, devices: Devices) -> None:
        self.devices, self._names = devices, devices.names
        self._free = list(devices.free)
        self._counts: list[dict[DeviceRequests, int]] = [{} for _ in self._free]
        self._planned: list[Planned] = [() for _ in self._free]
        self._followed: list[DeviceRequests] = []
        self._picked: dict[tuple[int, Planned], int] = {}
        self._most_taken: dict[tuple[DeviceRequests, DeviceRequests], int] = {}
        for wants, node in devices.unallocated:
            self._plan(wants, node, 1)

    def allocatable(self, resource: str, node: int) -> int:
        return (self._names.on_node[node].get(resource, 0) & self._names.counted[node]).bit_count()

    def follow(self, wants: DeviceRequests) -> tuple[list[int], list[int]]:
        """Start to keep the room for such pods. Returns it, by node, as if each were empty and as it is."""
        self._followed.append(wants)
        empty = [wants.room(node, counted) for node, counted in enumerate(self._names.counted)]
        return empty, [wants.room(node, free, self._planned[node]) for node, free in enumerate(self._free)]

    def move(self, pod: Pod, node: int, count: int) -> Iterator[tuple[str, int]]:
        """Put pods on a node or take them off, and yield the free amounts that follow."""
        held, wants, _, _ = self.devices.of(pod)
        if held:
            free = self._free[node]
            self._free[node] = free & ~held if count > 0 else free | (held & self._names.counted[node])
        if wants:
            self._plan(wants, node, count)
            # It may get another alternative here than the one that its requests count.
            plugin = self.devices.inventory.nodes[node].allocatable
            yield from ((n, 0) for n in wants.amounts if n not in self._names.on_node[node] and not plugin.get(n))
        if held or wants:
            yield from self.amounts(node)

    def amounts(self, node: int) -> Iterator[tuple[str, int]]:
        free, planned = self._free[node], self._planned[node]
        for wants in self._followed:
            yield wants.resource, wants.room(node, free, planned)
        if planned and (free, planned) not in self._picked:
            left = free
            for requests, count in sorted(planned, key=lambda item: item[0].devices.bit_count()):
                for _ in range(count):
                    left = Allocator().pick(requests, left)
            self._picked[free, planned] = left
        left = self._picked[free, planned] if planned else free
        plugin = self.devices.inventory.nodes[node].allocatable
        for name, devices in self._names.on_node[node].items():
            if not plugin.get(name):
                yield name, (devices & left).bit_count()

    def needs(self, pod: Pod) -> Resources:
        """Its requests, with the room for its claims in place of what they count for in load."""
        wants = self.devices.of(pod).wants
        return without_implicit(pod.shape.requests) | {wants.resource: wants.size} if wants else pod.requests

    def takes(self, pod: Pod, node: int, resource: str) -> int:
        """The most of the devices behind a resource of `needs` that a pod on this node takes from others."""
        if (victim := self.devices.requests.get(resource)) is None:
            return pod.requests.get(resource, 0)
        held, wants, _, _ = self.devices.of(pod)
        selected = 0 if victim.admin else victim.on_node[node].devices
        if wants and not wants.admin and (own := wants.on_node[node]).devices & selected:
            return (held & selected).bit_count() + (wants.size if wants is victim else own.most)
        return (held & selected).bit_count()

    def most_taken(self, pod: Pod, resource: str) -> int:
        """The same on any node, of a pod that has none yet. Each device that it takes may spoil another pod's room."""
        wants, victim = self.devices.of(pod).wants, self.devices.requests[resource]
        if wants is None or wants.admin or victim.admin:
            return 0
        if (wants, victim) not in self._most_taken:
            pairs = set(zip(wants.on_node, victim.on_node, strict=True))
            self._most_taken[wants, victim] = max(
                (
                    victim.size if own is other else own.most * (1 if other.interchangeable else victim.size)
                    for own, other in pairs
                    if own.devices & other.devices
                ),
                default=0,
            )
        return self._most_taken[wants, victim]

    def _plan(self, wants: DeviceRequests, node: int, count: int) -> None:
        if not wants.admin:
            counts = self._counts[node]
            counts[wants] = counts.get(wants, 0) + count
            order = sorted(counts, key=lambda one: one.resource) if len(counts) > 1 else counts
            self._planned[node] = tuple([(one.on_node[node], counts[one]) for one in order if counts[one] > 0])
