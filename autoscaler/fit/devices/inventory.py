"""The devices of a cluster: those that a class or a request selects, and the resource under which each counts."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from itertools import accumulate, pairwise, product
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from autoscaler.cluster import Cluster
from autoscaler.fit.devices.expression import Content, cached_result, contents, expression
from autoscaler.fit.node_index import Mask, Positions
from autoscaler.model.kube.dra import (
    IMPLICIT_RESOURCE,
    Device,
    DeviceAttribute,
    DeviceClass,
    DeviceSelector,
    DeviceTaintRule,
    ResourceSlice,
)
from autoscaler.model.kube.known_fields import not_modelled
from autoscaler.model.kube.pod_spec import Taint, Toleration
from autoscaler.model.quantity import Resources

DeviceId = tuple[str, str, str]
"""Driver, pool and name."""

_BUDGET = 10_000_000
"""For the requests and selectors of one namespace, or of one class, in the unit of `Expression.cost`."""
_UNKNOWN_TYPE = DeviceAttribute()
_LOOK = 10
"""The cost of gathering what a selector reads of one device."""


class CannotJudgeError(Exception):
    """Why there is no telling which devices a claim would get."""


class SelectedDevices(NamedTuple):
    """The devices that some selectors pick."""

    devices: Mask
    failing: dict[int, str]
    """The nodes on which a selector fails, with the error. That ends the scheduler's attempt for the whole pod."""


class Inventory:
    """Every device of every whole pool, node by node, and then those that are on no one node."""

    def __init__(self, cluster: Cluster) -> None:
        self.nodes = [cluster.nodes[name] for name in sorted(cluster.nodes)]
        self.position = {node.name: i for i, node in enumerate(self.nodes)}
        self.classes = {name: found for (_, name), found in cluster.all(DeviceClass).items()}
        self.incomplete: dict[int, str] = {}
        self.invalid: dict[int, str] = {}
        """The nodes of such pools, each with the cause. Their devices are left out."""
        self.place: dict[DeviceId, tuple[int, int]] = {}
        """The node and the bit of each device that has a node."""
        self._rules: dict[DeviceId, list[Taint]] = {}
        """The taints of DeviceTaintRules, by their selectors."""
        for rule in cluster.all(DeviceTaintRule).values():
            if (selector := rule.spec.device_selector) is not None:
                self._rules.setdefault((selector.driver, selector.pool, selector.device), []).append(rule.spec.taint)
        self._unknown: dict[int, str] = {}
        """By `id`, the devices of slices that have a field which is not known, each with the cause."""
        by_node = self._by_node(cluster.all(ResourceSlice).values())
        self.devices = [device for some in by_node for device in some]
        self._starts = [0, *accumulate(map(len, by_node[:-1]))]
        self.node_of: Positions = np.repeat(np.arange(len(by_node)), [len(some) for some in by_node])
        self.local: Mask = self.node_of < len(self.nodes)
        self.exclusive = self._where(
            not (d.consumes_counters or d.allow_multiple_allocations or d.binding_conditions) for _, d in self.devices
        )
        """Those that are simply free or taken."""
        self._tainted = [i for i, (_, device) in enumerate(self.devices) if device.taints]
        self._contents: dict[frozenset[str] | None, tuple[list[Content], Positions]] = {}
        self._spent, self._charged = Counter[str](), set[object]()
        self._of_class: dict[str, SelectedDevices | str] = {}
        self._groups: dict[str, list[tuple[int, ...]]] = {}

    def bits(self, devices: Mask) -> list[int]:
        """The same devices, as a set for each node."""
        digits = (devices.astype(np.uint8) + ord("0")).tobytes()
        return [int(digits[start:end][::-1] or b"0", 2) for start, end in pairwise(self._starts)]

    def of_class(self, name: str) -> SelectedDevices:
        if name not in self.classes:
            raise CannotJudgeError(f"DeviceClass {name} does not exist")
        if found_field := self.classes[name].spec.unknown_field:
            raise CannotJudgeError(not_modelled(f"DeviceClass {name}", found_field))
        if name not in self._of_class:
            every = SelectedDevices(np.ones(len(self.devices), dtype=np.bool_), {})
            try:
                self._of_class[name] = self.narrow(every, self.classes[name].spec.selectors, f"DeviceClass {name}")
            except CannotJudgeError as error:
                self._of_class[name] = str(error)
        if isinstance(found := self._of_class[name], str):
            raise CannotJudgeError(found)
        return found

    def narrow(self, selected: SelectedDevices, selectors: Iterable[DeviceSelector], owner: str) -> SelectedDevices:
        """The devices that also pass these selectors, each of which sees only what passed those before it.

        `owner` is charged for the work.
        """
        devices, failing = selected.devices, dict(selected.failing)
        for text in (selector.cel.expression for selector in selectors):
            if not devices.any():
                break
            parsed = expression(text)
            self.spend(owner, parsed.reads, _LOOK * len(self.devices))
            distinct, number_of = self._distinct(parsed.reads)
            numbers = np.flatnonzero(np.bincount(number_of[devices])).tolist()
            self.spend(owner, (text, *numbers), parsed.cost * len(numbers))
            passes, errors = np.zeros(len(distinct), dtype=np.bool_), {}
            for number in numbers:
                result = cached_result(text, distinct[number])
                if isinstance(result, str):
                    errors[number] = f"a CEL selector fails on a device ({result[:200]})"
                passes[number] = result is True
            for i in np.flatnonzero(devices & np.isin(number_of, list(errors))).tolist() if errors else ():
                if not self.local[i]:
                    raise CannotJudgeError(errors[number_of[i]])
                failing.setdefault(int(self.node_of[i]), errors[number_of[i]])
            devices = devices & passes[number_of]
        return SelectedDevices(devices, failing)

    def check_known(self, devices: Mask) -> None:
        for i in np.flatnonzero(devices).tolist() if self._unknown else ():
            if cause := self._unknown.get(id(self.devices[i][1])):
                raise CannotJudgeError(cause)

    def tolerated(self, tolerations: tuple[Toleration, ...]) -> Mask:
        mask = np.ones(len(self.devices), dtype=np.bool_)
        for i in self._tainted:
            taints = (taint for taint in self.devices[i][1].taints if taint.effect in ("NoSchedule", "NoExecute"))
            mask[i] = all(any(toleration.tolerates(taint) for toleration in tolerations) for taint in taints)
        return mask

    def groups(self, attribute: str, owner: str) -> list[tuple[int, ...]]:
        """For each node, the sets of devices that agree on an attribute."""
        self.spend(owner, attribute, _LOOK * len(self.devices))
        if attribute not in self._groups:
            domain, _, name = attribute.partition("/")
            by_node = []
            for start, end in pairwise(self._starts):
                groups: dict[DeviceAttribute, int] = {}
                for i, (driver, device) in enumerate(self.devices[start:end]):
                    if value := device.attributes.get(attribute) or (driver == domain and device.attributes.get(name)):
                        if value == _UNKNOWN_TYPE:
                            raise CannotJudgeError(f"the attribute {attribute} is of a type that is not known")
                        groups[value] = groups.get(value, 0) | 1 << i
                by_node.append(tuple(groups.values()))
            self._groups[attribute] = by_node
        return self._groups[attribute]

    def spend(self, owner: str, work: object, cost: int) -> None:
        """Charges work to a budget, once. It costs the same when cached, so that no result depends on another owner."""
        if (owner, work) not in self._charged:
            if self._spent[owner] + cost > _BUDGET:
                raise CannotJudgeError(f"the requests and selectors of {owner} would take too long to evaluate")
            self._spent[owner] += cost
            self._charged.add((owner, work))

    def _distinct(self, reads: frozenset[str] | None) -> tuple[list[Content], Positions]:
        if reads not in self._contents:
            numbers: dict[Content, int] = {}
            number_of = [numbers.setdefault(content, len(numbers)) for content in contents(self.devices, reads)]
            self._contents[reads] = list(numbers), np.array(number_of, dtype=np.intp)
        return self._contents[reads]

    def _where(self, flags: Iterable[bool]) -> Mask:
        return np.fromiter(flags, dtype=np.bool_, count=len(self.devices))

    def _with_rule_taints(self, driver: str, pool: str, device: Device) -> Device:
        selectors = product((driver, ""), (pool, ""), (device.name, ""))
        taints = tuple(taint for selector in selectors for taint in self._rules.get(selector, ()))
        return replace(device, taints=device.taints + taints) if taints else device

    def _by_node(self, slices: Iterable[ResourceSlice]) -> list[list[tuple[str, Device]]]:
        pools: dict[tuple[str, str], list[ResourceSlice]] = {}
        for found in sorted(slices, key=lambda found: found.metadata.name):
            pools.setdefault((found.spec.driver, found.spec.pool.name), []).append(found)
        by_node: list[list[tuple[str, Device]]] = [[] for _ in range(len(self.nodes) + 1)]
        for (driver, pool), members in pools.items():
            generation = max(member.spec.pool.generation for member in members)
            specs = [member.spec for member in members if member.spec.pool.generation == generation]
            listed = [(device.node_name or spec.node_name, device) for spec in specs for device in spec.devices]
            if self._rules:
                listed = [(name, self._with_rule_taints(driver, pool, device)) for name, device in listed]
            if path := next((spec.unknown_field for spec in specs if spec.unknown_field), ""):
                cause = not_modelled(f"a ResourceSlice of pool {pool}", path)
                self._unknown |= {id(device): cause for _, device in listed}
            repeats = len({device.name for _, device in listed}) < len(listed)
            if repeats or len(specs) != specs[0].pool.resource_slice_count:
                cause = f"pool {pool} of {driver} " + ("lists a device twice" if repeats else "is incomplete")
                names = {spec.node_name for spec in specs}
                nodes = [self.position[name] for name in names if name in self.position]
                broken = self.invalid if repeats else self.incomplete
                broken |= dict.fromkeys(range(len(self.nodes)) if "" in names else nodes, cause)
                continue
            for name, device in listed:
                if not name:
                    by_node[-1].append((driver, device))
                elif (node := self.position.get(name)) is not None:
                    self.place[driver, pool, device.name] = node, 1 << len(by_node[node])
                    by_node[node].append((driver, device))
        return by_node


class ResourceNames:
    """The resource that each device counts under: its class's `extendedResourceName`, or else DRIVER/TYPE."""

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
    """Requests, less a class's implicit resource, which no node lists. Its devices count as those of a claim do."""
    return {name: amount for name, amount in requests.items() if not name.startswith(IMPLICIT_RESOURCE)}


def _created(inventory: Inventory, name: str) -> str:
    return inventory.classes[name].metadata.creation_timestamp or ""


def _own_name(driver: str, device: Device) -> str:
    kind = device.attributes.get("type") or device.attributes.get(f"{driver}/type")
    return f"{driver}/{(kind and kind.string) or 'device'}"
