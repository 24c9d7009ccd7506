"""The nodes of one plan, numbered in name order so that a filter can judge many at once."""

from collections.abc import Container, Iterable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from autoscaler.model.kube.node import Node

Mask = NDArray[np.bool_]
Positions = NDArray[np.intp]
"""Node numbers, ascending."""
At = Positions | slice
"""Indexes an array that has one entry for each node."""


class NodeIndex:
    """What never changes during a plan. Plans share it until a node changes."""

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
