"""What one pod's unallocated claims ask of each node."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from autoscaler.fit.devices.allocator import Allocator, Alternative, NodeRequests, Planned
from autoscaler.fit.devices.inventory import CannotJudgeError, Inventory, ResourceNames
from autoscaler.fit.node_index import UNLIMITED
from autoscaler.model.kube.dra import IMPLICIT_RESOURCE, MOST_DEVICES, DeviceClaim, DeviceRequest, ExactDeviceRequest
from autoscaler.model.kube.known_fields import not_modelled

Extended = tuple[tuple[str, int], ...]
"""Extended resources that a class serves, each with a count."""

NOT_EXCLUSIVE = "shared counters, consumable capacity or binding conditions"
_MOST_ALTERNATIVES = 64
_NODE_COST = 40
"""Of working out what one request asks of one node, in the unit of `Expression.cost`."""


class _RequestColumn(NamedTuple):
    """One alternative of one request, on every node."""

    request: int
    constraints: tuple[int, ...]
    on_node: list[tuple[int, int] | None]
    """The devices that it may take and how many it wants. None where a device plugin serves it."""


class DeviceRequests:
    """The requests of all of a pod's claims, which the scheduler allocates together on one node.

    Room for such pods is an amount, `resource`, of which each needs `size`. It is the free devices that they select,
    less any that they are not sure to be able to use.
    """

    def __init__(
        self,
        resource: str,
        inventory: Inventory,
        names: ResourceNames,
        claims: Sequence[DeviceClaim],
        extended: Extended,
        owner: str,
    ) -> None:
        """Raises CannotJudgeError."""
        self.resource, self._inventory, self._names, self._owner = resource, inventory, names, owner
        self.failing = dict(inventory.invalid)
        """The nodes at which the scheduler gives up on the pod, each with the cause."""
        self.unjudged = set[int]()
        """The nodes on which it selects devices that are not simply free or taken."""
        self.amounts = Counter[str]()
        """What it counts for in load, beyond its containers' requests. Of alternatives, the first that any node has."""
        self.size = 0
        self._columns: list[_RequestColumn] = []
        self._groups: list[list[tuple[int, ...]]] = []
        self._requests = 0

        every = [one for claim in claims for request in claim.requests for one in request.alternatives]
        self.admin = any(one.admin_access for one in every)
        """It takes no device from others, and ignores their use."""
        if self.admin and (extended or not all(one.admin_access for one in every)):
            raise CannotJudgeError("only some of its requests have adminAccess")
        if len(every) > _MOST_ALTERNATIVES:
            raise CannotJudgeError(f"its claims have more than {_MOST_ALTERNATIVES} requests")
        inventory.spend(owner, (*claims, extended), len(every) * len(inventory.nodes) * _NODE_COST)
        for claim in claims:
            self._add_claim(claim)
        serving = {resource: names.class_of(resource) or "" for resource, _ in extended}
        for resource, count in extended:
            exactly = ExactDeviceRequest(device_class_name=serving[resource], count=count)
            # No device plugin serves an implicit name, and load counts its devices under their own, as a claim's.
            explicit = "" if resource.startswith(IMPLICIT_RESOURCE) else resource
            self._add_request(DeviceRequest(exactly=exactly), DeviceClaim(), explicit)
        classes = [one.device_class_name for one in every] + list(serving.values())
        self.label = f"{' and '.join(dict.fromkeys(classes))} devices"
        """What messages call `resource`."""
        if len(extended) == 1 and not every:
            self.label = extended[0][0]
        self.size = max(self.size, 1)
        self.on_node = self._on_nodes()
        self.allocator = Allocator()
        self._room: dict[tuple[NodeRequests, int, Planned], int] = {}

    def room(self, node: int, free: int, planned: Planned = ()) -> int:
        """The amount of `resource` on a node."""
        own = self.on_node[node]
        key = (own, own.devices, ()) if self.admin else (own, free & own.devices, planned)
        if key not in self._room:
            # The other pods' choices depend on devices that these requests do not select, too.
            if any(other.devices & ~own.devices and other.devices & own.devices for other, _ in key[2]):
                key = own, free, planned
            if key not in self._room:
                self._room[key] = self._measure(*key)
        return self._room[key]

    def _measure(self, own: NodeRequests, free: int, planned: Planned) -> int:
        pods = self.allocator.sure(own, free, planned)
        if pods and (self.admin or pods == UNLIMITED):
            return UNLIMITED * self.size
        taken = sum(other.most * count for other, count in planned if other.devices & own.devices)
        spare = (free & own.devices).bit_count() - taken - pods * self.size
        if not (pods or planned) and own.requests and all(own.requests):
            # Counted down from enough, since with `All` or alternatives a node may want other than `size`.
            lacks = (min(max(one.wanted - (one.devices & free).bit_count(), 0) for one in r) for r in own.requests)
            spare = self.size - sum(lacks)
        return pods * self.size + max(min(spare, self.size - 1), 0)

    def _add_claim(self, claim: DeviceClaim) -> None:
        if claim.unknown_field:
            raise CannotJudgeError(not_modelled("its claim", claim.unknown_field))
        if not all(constraint.match_attribute for constraint in claim.constraints):
            raise CannotJudgeError("it has a constraint other than matchAttribute")
        if sum(max((one.count for one in r.alternatives), default=0) for r in claim.requests) > MOST_DEVICES:
            raise CannotJudgeError(f"a claim asks for more than {MOST_DEVICES} devices")
        first = len(self._columns)
        for request in claim.requests:
            self._add_request(request, claim)
        self._groups += [self._inventory.groups(c.match_attribute, self._owner) for c in claim.constraints]
        if any(one.allocation_mode == "All" for request in claim.requests for one in request.alternatives):
            for node, cells in enumerate(zip(*(column.on_node for column in self._columns[first:]), strict=True)):
                if sum(cell[1] for cell in cells if cell) > MOST_DEVICES:
                    self.failing[node] = f"a claim would get more than {MOST_DEVICES} devices"

    def _add_request(self, request: DeviceRequest, claim: DeviceClaim, extended: str = "") -> None:
        inventory, counted, sizes = self._inventory, self._names.counted, []
        if not request.alternatives:
            raise CannotJudgeError(f"request {request.name} has neither exactly nor firstAvailable")
        for one in request.alternatives:
            if one.capacity is not None:
                raise CannotJudgeError("it asks for consumable capacity, which is not modelled")
            if one.allocation_mode not in ("ExactCount", "All") or one.count < 0:
                raise CannotJudgeError(f"request {request.name} has an allocationMode or count that is not known")
            devices, failing = inventory.narrow(inventory.of_class(one.device_class_name), one.selectors, self._owner)
            inventory.check_known(devices)
            if (devices & ~inventory.local).any():
                raise CannotJudgeError("it selects devices that several nodes can reach, which are not modelled")
            if devices.any() and not (devices & inventory.exclusive).any() and not extended:
                raise CannotJudgeError(f"it selects devices with {NOT_EXCLUSIVE}, which are not modelled")
            selected = inventory.bits(devices)
            usable = inventory.bits(devices & inventory.tolerated(one.tolerations))
            every = one.allocation_mode == "All"
            cells: list[tuple[int, int] | None] = [
                (some, picked.bit_count() if every else one.count or 1)
                for some, picked in zip(usable, selected, strict=True)
            ]
            for node, picked in enumerate(selected):
                if extended and inventory.nodes[node].allocatable.get(extended):
                    cells[node] = None
                elif picked & ~counted[node]:
                    self.unjudged.add(node)
            self.failing |= failing | (inventory.incomplete if every else {})
            paths = {request.name, f"{request.name}/{one.name}"}
            constraints = tuple(
                len(self._groups) + i
                for i, c in enumerate(claim.constraints)
                if not c.requests or paths & {*c.requests}
            )
            self._columns.append(_RequestColumn(self._requests, constraints, cells))
            size = max(map(int.bit_count, selected), default=0) if every else one.count or 1
            if name := self._names.commonest(devices):
                sizes.append((name, size))
        self._requests += 1
        self.size += sizes[0][1] if sizes else 1
        if sizes and not (extended or self.admin):
            self.amounts[sizes[0][0]] += sizes[0][1]

    def _on_nodes(self) -> list[NodeRequests]:
        shared: dict[object, NodeRequests] = {}
        found, width = [], len(self._columns)
        nowhere = NodeRequests([[]], [])
        for node, row in enumerate(zip(*(column.on_node for column in self._columns), *self._groups, strict=True)):
            if row not in shared:
                requests: dict[int, list[Alternative]] = {}
                for column in self._columns:
                    if (cell := column.on_node[node]) is not None:
                        alternatives = requests.setdefault(column.request, [])
                        if 0 < cell[1] <= cell[0].bit_count():
                            alternatives.append(Alternative(*cell, column.constraints))
                shared[row] = NodeRequests(list(requests.values()), row[width:])
            found.append(nowhere if node in self.unjudged else shared[row])
        return found
