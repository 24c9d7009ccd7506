"""The resource under which each device counts in requests, load and the ceiling."""

from contextlib import suppress

import numpy as np

from autoscaler.fit.devices.inventory import CannotJudgeError, Inventory
from autoscaler.fit.node_index import Mask
from autoscaler.model.kube.dra import IMPLICIT_RESOURCE
from autoscaler.model.kube.dra.slices import Device
from autoscaler.model.quantity import Resources


class ResourceNames:
    """A device has its class's `extendedResourceName`, or else DRIVER/TYPE, such as `gpu.nvidia.com/mig`."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        oldest_first = sorted(sorted(inventory.classes, reverse=True), key=lambda name: _created(inventory, name))
        self.extended = {
            resource: name for name in oldest_first if (resource := inventory.classes[name].spec.extended_resource_name)
        }
        """The class that serves each extended resource: the newest that names it."""
        self.served = {IMPLICIT_RESOURCE + name: name for name in sorted(inventory.classes)} | self.extended
        """The class behind every resource that a container can ask for."""
        names = np.array([_own_name(*device) for device in inventory.devices], dtype=object)
        for resource, name in sorted(self.extended.items()):
            try:
                names[inventory.of_class(name).devices] = resource
            except CannotJudgeError:
                continue  # A pod that asks for it is told why.
        self._devices: dict[str, Mask] = {name: names == name for name in sorted(set(names[inventory.local]))}
        self.on_node: list[dict[str, int]] = [{} for _ in inventory.nodes]
        """The devices that each node has of each resource."""
        self.counted = inventory.bits(inventory.exclusive)
        """Those that are allocatable. Where a device plugin serves the same resource, its amount stands."""
        for name, devices in self._devices.items():
            for node, bits in enumerate(inventory.bits(devices)):
                if bits:
                    self.on_node[node][name] = bits
                    if inventory.nodes[node].allocatable.get(name):
                        self.counted[node] &= ~bits

    @property
    def resources(self) -> list[str]:
        return list(self._devices)

    def class_of(self, resource: str) -> str | None:
        """The class that serves a resource, or else the one with the most of its devices and no others."""
        if resource in self.served or resource not in self._devices:
            return self.served.get(resource)
        counts = {}
        for name in sorted(self._inventory.classes):
            with suppress(CannotJudgeError):
                devices = self._inventory.of_class(name).devices
                if devices.any() and not (devices & ~self._devices[resource]).any():
                    counts[name] = int(devices.sum())
        return max(counts, key=counts.__getitem__, default=None)

    def commonest(self, devices: Mask) -> str | None:
        counts = {name: count for name, named in self._devices.items() if (count := int((devices & named).sum()))}
        return max(counts, key=counts.__getitem__, default=None)


def without_implicit(requests: Resources) -> Resources:
    """No node lists a class's implicit resource. Its devices count as those of a claim do."""
    return {name: amount for name, amount in requests.items() if not name.startswith(IMPLICIT_RESOURCE)}


def _created(inventory: Inventory, name: str) -> str:
    return inventory.classes[name].metadata.creation_timestamp or ""


def _own_name(driver: str, device: Device) -> str:
    kind = device.attributes.get("type") or device.attributes.get(f"{driver}/type")
    return f"{driver}/{(kind and kind.string) or 'device'}"
