"""How many pods are sure to get their devices on one node, whichever devices the scheduler picks for each."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from operator import or_
from typing import NamedTuple

from autoscaler.fit.node_index import UNLIMITED

_MOST_PODS = 128
_STEPS, _FEW_STEPS, _STEPS_IN_ALL = 20_000, 300, 50_000
"""For one count, for one past the budget, and the budget of one kind of pod. Not times, so that a plan repeats."""


class Alternative(NamedTuple):
    """One way to meet a request on one node."""

    devices: int
    wanted: int
    constraints: tuple[int, ...] = ()
    """Indexes into `NodeRequests.groups`."""


class NodeRequests:
    """What one pod asks of one node's devices. Nodes with the same devices share one."""

    def __init__(self, requests: Sequence[Sequence[Alternative]], groups: Sequence[Sequence[int]]) -> None:
        self.requests, self.groups = requests, groups
        """For each `matchAttribute`, the sets of devices that agree."""
        self.devices = reduce(or_, (one.devices for request in requests for one in request), 0)
        self.most = sum(max((one.wanted for one in request), default=0) for request in requests)
        self.sets = {one.devices for request in requests for one in request}.union(*groups)
        self.interchangeable = len(requests) == len(requests[0]) == 1 and not groups if requests else True
        """Any of its devices will do for any other."""


Planned = tuple[tuple[NodeRequests, int], ...]
"""Pods on a node whose devices have yet to be picked, and how many of each."""


class _TooManyStepsError(Exception):
    """A search has used up its steps."""


class Allocator:
    """The search for one kind of pod, and the steps that it has left."""

    def __init__(self) -> None:
        self._left, self._steps = _STEPS_IN_ALL, 0
        self._alike: list[int] = []
        self._counts: dict[NodeRequests, dict[int, int]] = {}

    def sure(self, own: NodeRequests, free: int, planned: Planned = ()) -> int:
        """How many more pods get their devices, at the least."""
        if not own.requests:
            return UNLIMITED
        others = [(other, count) for other, count in planned if other is not own and other.devices & own.devices]
        if any(other.devices & ~own.devices for other, _ in others):  # The rest may drive those onto our devices.
            others = [(other, count) for other, count in planned if other is not own and other.devices]
        placed = sum(count for other, count in planned if other is own)
        states: set[int] = {free}
        with suppress(_TooManyStepsError):
            self._start([own, *(other for other, _ in others)])
            for other, count in others:
                for _ in range(count):
                    # Where it finds none, it might have come first and taken any.
                    states = {a for s in states for a in set(self._outcomes(other, s)) or [s & ~other.devices]}
            known = self._counts.setdefault(own, {})
            return max(min(self._count(own, state, known) for state in states) - placed, 0)
        # Each device that another pod takes costs at most one of ours.
        taken = sum(other.most * count for other, count in others)
        alone = _direct_count(own, free)
        return max((int(self.pick(own, free) != free) if alone is None else alone) - taken - placed, 0)

    def pick(self, own: NodeRequests, free: int) -> int:
        """What is free after one of the allocations that the scheduler may make, if there is one."""
        self._start([own])
        with suppress(_TooManyStepsError):
            return next(self._outcomes(own, free), free)
        return free

    def _start(self, involved: list[NodeRequests]) -> None:
        """Begins a search. Devices that no request can tell apart are taken in one order, which keeps outcomes few."""
        self._steps = _STEPS if self._left > 0 else _FEW_STEPS
        self._alike = [reduce(or_, (requests.devices for requests in involved))]
        for devices in sorted(set().union(*(requests.sets for requests in involved))):
            self._alike = [part for some in self._alike for part in (some & devices, some & ~devices) if part]

    def _count(self, own: NodeRequests, free: int, known: dict[int, int], depth: int = 0) -> int:
        if depth > _MOST_PODS:
            return 0
        if free not in known:
            count = _direct_count(own, free)
            if count is None:
                count = min(
                    (1 + self._count(own, after, known, depth + 1) for after in set(self._outcomes(own, free))),
                    default=0,
                )
            known[free] = count
        return known[free]

    def _outcomes(
        self, own: NodeRequests, free: int, i: int = 0, agreed: dict[int, int] | None = None
    ) -> Iterator[int]:
        """What may be free after one pod. As in the scheduler, an alternative is tried only if those before it fail."""
        if i == len(own.requests):
            yield free
            return
        for one in own.requests[i]:
            found = False
            for devices, chosen in self._agreeing(own, one.devices & free, one.constraints, agreed or {}):
                for taken in self._subsets([some & devices for some in self._alike if some & devices], one.wanted):
                    for after in self._outcomes(own, free & ~taken, i + 1, chosen):
                        found = True
                        yield after
            if found:
                return

    def _agreeing(
        self, own: NodeRequests, devices: int, constraints: tuple[int, ...], agreed: dict[int, int]
    ) -> Iterator[tuple[int, dict[int, int]]]:
        self._step()
        if not constraints:
            yield devices, agreed
            return
        first = constraints[0]
        for group in [agreed[first]] if first in agreed else own.groups[first]:
            if devices & group:
                yield from self._agreeing(own, devices & group, constraints[1:], agreed | {first: group})

    def _subsets(self, alike: list[int], wanted: int) -> Iterator[int]:
        self._step()
        if not wanted:
            yield 0
            return
        left = sum(some.bit_count() for some in alike)
        for i, some in enumerate(alike):
            if left < wanted:
                return
            left -= some.bit_count()
            taken = 0
            for count in range(1, min(some.bit_count(), wanted) + 1):
                rest = some & ~taken
                taken |= rest & -rest
                if left >= wanted - count:
                    yield from (taken | more for more in self._subsets(alike[i + 1 :], wanted - count))

    def _step(self) -> None:
        self._steps -= 1
        self._left -= 1
        if self._steps < 0:
            raise _TooManyStepsError


def _direct_count(own: NodeRequests, free: int) -> int | None:
    """The count with no search, for independent requests with no alternatives, as nearly all are. Otherwise None."""
    counts, devices, constraints = [], 0, set[int]()
    for request in own.requests:
        if not request:
            return 0
        one = request[0]
        if len(request) > 1 or len(one.constraints) > 1 or one.devices & devices or constraints & set(one.constraints):
            return None
        devices |= one.devices
        constraints.update(one.constraints)
        groups = own.groups[one.constraints[0]] if one.constraints else [one.devices]
        counts.append(sum((one.devices & group & free).bit_count() // one.wanted for group in groups))
    return min(counts)
