"""The nodes of one plan, numbered in name order so that a filter can judge many at once."""

from collections.abc import Container, Iterable, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from autoscaler.model.kube.meta import Labels
from autoscaler.model.kube.node import Node
from autoscaler.model.kube.selectors import NodeSelector, NodeSelectorTerm

Mask = NDArray[np.bool_]
Positions = NDArray[np.intp]
"""Node numbers, ascending."""
At = Positions | slice
"""Indexes an array that has one entry for each node."""
Counts = NDArray[np.int64]
"""A number of pods or of volumes, for each of some nodes or domains."""
UNLIMITED = 2**31
"""More pods than any cluster holds, and few enough for sums to be exact as floats."""


class NodeIndex:
    """The nodes, with what does not change about them during a plan. Plans share it until a node changes."""

    def __init__(self, nodes: Iterable[Node], room_unknown: Container[str] = ()) -> None:
        self.room_unknown = room_unknown
        """The names of the nodes that have a pod which cannot be read."""
        self.nodes = sorted(nodes, key=lambda node: node.name)
        self.position = {node.name: i for i, node in enumerate(self.nodes)}
        self.everywhere: Positions = np.arange(len(self.nodes))
        self.usable = [node.usable for node in self.nodes]
        self.resources = frozenset[str]().union(*(node.allocatable for node in self.nodes))
        self.allocatable = {name: [node.allocatable.get(name, 0) for node in self.nodes] for name in self.resources}
        """By each resource that some node lists."""
        failing = [i for i, node in enumerate(self.nodes) if node.leaving or node.faults or node.refused]
        self.failing: Positions = np.array(failing, dtype=np.intp)
        """The nodes that may fail a pod which is sent there."""
        self._postings: dict[str, dict[str, list[int]]] = {}

        # Thousands of nodes have only a few sets of taints between them, so each set is judged once.
        classes: dict[object, int] = {}
        self.class_samples: list[Node] = []
        """One node for each combination of taints and state."""
        members = []
        for node in self.nodes:
            number = classes.setdefault(
                (node.taints, node.cordoned, node.ready, node.state, node.name in room_unknown), len(classes)
            )
            if number == len(self.class_samples):
                self.class_samples.append(node)
            members.append(number)
        self.class_of: Positions = np.array(members, dtype=np.intp)

    def __len__(self) -> int:
        return len(self.nodes)

    @cached_property
    def gpu_models(self) -> list[str]:
        return [node.gpu_model for node in self.nodes]

    def by_label(self, key: str) -> dict[str, list[int]]:
        """The nodes that have each value of a label."""
        if key not in self._postings:
            postings = self._postings[key] = {}
            for i, node in enumerate(self.nodes):
                if key in node.labels:
                    postings.setdefault(node.labels[key], []).append(i)
        return self._postings[key]

    def matching(self, selector: Labels, affinity: NodeSelector | None) -> Positions:
        """The nodes that match a `nodeSelector` and a required node affinity. Names and labels are looked up."""
        if not selector and affinity is None:
            return self.everywhere
        pools = [self.by_label(key).get(value, []) for key, value in selector.items()]
        labelled: Sequence[int] = min(pools, key=len, default=range(len(self)))
        if affinity is not None:
            found = set[int]()
            for term in affinity.node_selector_terms:
                narrowest = self._narrowest(term)
                tried = labelled if narrowest is None else min(labelled, narrowest, key=len)
                found.update(i for i in tried if term.matches(self.nodes[i].name, self.nodes[i].labels))
            labelled = sorted(found)
        return np.array([i for i in labelled if selector.items() <= self.nodes[i].labels.items()], dtype=np.intp)

    def _narrowest(self, term: NodeSelectorTerm) -> list[int] | None:
        """Nodes that include every match of the term, or None if it has nothing to look up."""
        for field in term.match_fields:
            if field.operator == "In":
                return [self.position[name] for name in field.values if name in self.position]
        lookups = [
            [self.by_label(r.key).get(value, []) for value in r.values]
            for r in term.match_expressions
            if r.operator == "In"
        ]
        if not lookups:
            return None
        return [i for posting in min(lookups, key=lambda postings: sum(map(len, postings))) for i in posting]
