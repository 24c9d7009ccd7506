"""Topology domains, and sets of pods counted by domain."""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from autoscaler.fit.node_index import At, Mask, NodeIndex, Positions
from autoscaler.fit.node_state import NodeState

T = TypeVar("T", bound=np.generic)

EACH_NODE = ""
"""In place of a topology key: every node is a domain, whatever its labels."""


class Topology:
    """The domains of one key. A node that lacks the key is alone in a domain numbered `size` or above."""

    def __init__(self, index: NodeIndex, key: str) -> None:
        self.key = key
        members = [[i] for i in range(len(index))] if key == EACH_NODE else list(index.by_label(key).values())
        self.size = len(members)
        domains = [-1] * len(index)
        for domain, nodes in enumerate(members):
            for node in nodes:
                domains[node] = domain
        self.domain_of: Positions = np.array(domains, dtype=np.intp)
        self.keyed: Mask = self.domain_of >= 0
        self.total = self.size + len(index) - int(self.keyed.sum())
        self.domain_of[~self.keyed] = np.arange(self.size, self.total)
        self.domains: list[int] = self.domain_of.tolist()
        """`domain_of` as a list, which is faster for one node at a time."""
        self._one_each = self.size == len(index)
        self._within: dict[Topology, bool] = {}

    def by_node(self, values: NDArray[T], at: At) -> NDArray[T]:
        """Each node's entry in an array that has one for each domain."""
        return values[at] if self._one_each else values.take(self.domain_of[at])

    def within(self, other: "Topology") -> bool:
        """Whether each domain lies inside one of the other's, as racks do in zones."""
        if other not in self._within:
            self._within[other] = nested(self.domain_of, other.domain_of)
        return self._within[other]


def nested(inner: Positions, outer: Positions) -> bool:
    """Given two domains for each of some nodes: whether those that share the first also share the second."""
    parent = np.empty(inner.max(initial=0) + 1, dtype=np.intp)
    parent[inner] = outer
    return bool((parent[inner] == outer).all())


def topology(node_state: NodeState, key: str) -> Topology:
    known = node_state.shared(_known)
    if key not in known:
        known[key] = Topology(node_state.index, key)
    return known[key]


def _known(node_state: NodeState) -> dict[str, Topology]:
    return {}


class PodsByNode:
    """How many of some set of pods each node has. Counts by domain are updated only when they are next read."""

    def __init__(self) -> None:
        self.on: dict[int, int] = {}
        """How many are on each node that has any."""
        self._changes: list[tuple[int, int]] | None = None
        self._presences: dict[Topology, Presence] = {}

    def add(self, node: int, count: int) -> None:
        if total := self.on.get(node, 0) + count:
            self.on[node] = total
        else:
            self.on.pop(node, None)
        if self._changes is not None:
            self._changes.append((node, count))

    def follow(self) -> list[tuple[int, int]]:
        """A list to which each later change is appended, as a node and a count."""
        if self._changes is None:
            self._changes = []
        return self._changes

    def presence(self, topology: Topology) -> "Presence":
        if topology not in self._presences:
            self._presences[topology] = Presence(self, topology)
        return self._presences[topology]


class Presence:
    """The domains that hold any of a group's pods. Pods on a node without the key are in none."""

    def __init__(self, group: PodsByNode, topology: Topology) -> None:
        self._topology = topology
        self._counts: dict[int, int] = {}
        self._vacant = np.ones(topology.total, dtype=np.bool_)
        self._changes = group.follow()
        self._seen = len(self._changes)
        for node, count in group.on.items():
            self._add(node, count)

    def vacant(self, at: At) -> Mask:
        self._catch_up()
        return self._topology.by_node(self._vacant, at)

    def anywhere(self) -> bool:
        self._catch_up()
        return bool(self._counts)

    def _catch_up(self) -> None:
        while self._seen < len(self._changes):
            self._add(*self._changes[self._seen])
            self._seen += 1

    def _add(self, node: int, count: int) -> None:
        domain = self._topology.domains[node]
        if domain < self._topology.size:
            if total := self._counts.pop(domain, 0) + count:
                self._counts[domain] = total
            self._vacant[domain] = not total
