"""Storage classes and their drivers, as the nodes of one plan see them."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from autoscaler.fit.node_index import Mask, Positions
from autoscaler.fit.node_state import NodeState
from autoscaler.model.kube.storage import ClaimTemplate, CSINode, NodeDriver, StorageClass

UNLIMITED = 2**31


class Classes:
    """The default class, the nodes that each class allows, and what each driver says of each node."""

    def __init__(self, node_state: NodeState) -> None:
        self._index, self._cluster = node_state.index, node_state.cluster
        self._classes = self._cluster.all(StorageClass)
        defaults = [found.metadata for _, found in sorted(self._classes.items()) if found.is_default]
        # A class that is not in the cluster yet has no time, and will be the newest.
        self._default = max(defaults, key=lambda meta: meta.creation_timestamp or "~").name if defaults else ""
        self._allowed: dict[str, Mask] = {}
        self._domains: dict[str, Positions | None] = {}

    def name_for(self, claim: ClaimTemplate) -> str:
        return self._default if claim.class_name is None else claim.class_name

    def of(self, claim: ClaimTemplate) -> StorageClass | None:
        return self._classes.get(("", self.name_for(claim)))

    def allowed(self, storage_class: StorageClass) -> Mask:
        """The nodes for which it makes volumes."""
        name, terms = storage_class.metadata.name, storage_class.allowed_topologies
        if name not in self._allowed:
            mask = np.full(len(self._index), not terms)
            for term in terms:
                matches = [
                    {node for value in wanted.values for node in self._index.by_label(wanted.key).get(value, ())}
                    for wanted in term.match_label_expressions
                ]
                mask[list(set.intersection(*matches)) if matches else []] = True
            self._allowed[name] = mask & bool(storage_class.driver)
        return self._allowed[name]

    def domains(self, driver: str) -> Positions | None:
        """A number for each node, shared by those that reach the same new volumes. None if no node has the driver."""
        if driver not in self._domains:
            keys = sorted(
                {key for found in self._drivers.get(driver, {}).values() for key in found.topology_keys or ()}
            )
            numbers: dict[object, int] = {}
            values = (tuple(map(node.labels.get, keys)) for node in self._index.nodes)
            domains = np.array([numbers.setdefault(value, len(numbers)) for value in values], dtype=np.intp)
            self._domains[driver] = domains if driver in self._drivers else None
        return self._domains[driver]

    def nodes_with(self, driver: str) -> Mask:
        mask = np.zeros(len(self._index), dtype=np.bool_)
        mask[list(self._drivers.get(driver, ()))] = True
        return mask

    @cached_property
    def attach_limits(self) -> dict[str, NDArray[np.int64]]:
        """By node, for the drivers that have a limit on any."""
        limits: dict[str, NDArray[np.int64]] = {}
        for driver, by_node in self._drivers.items():
            for node, found in by_node.items():
                if found.allocatable and found.allocatable.count is not None:
                    if driver not in limits:
                        limits[driver] = np.full(len(self._index), UNLIMITED, dtype=np.int64)
                    limits[driver][node] = found.allocatable.count
        return limits

    @cached_property
    def _drivers(self) -> dict[str, dict[int, NodeDriver]]:
        drivers: dict[str, dict[int, NodeDriver]] = {}
        for (_, name), csi_node in self._cluster.all(CSINode).items():
            if name in self._index.position:
                for driver in csi_node.spec.drivers or ():
                    drivers.setdefault(driver.name, {})[self._index.position[name]] = driver
        return drivers
