"""Each node's value of a label, and the values that a job's workers have."""

import dataclasses
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from autoscaler.fit.eligible import NodeSubset
from autoscaler.fit.node_index import Positions
from autoscaler.fit.node_state import NodeState
from autoscaler.model.job import Job
from autoscaler.model.kube.node import GPU_MODEL_LABELS
from autoscaler.model.kube.pod import Pod
from autoscaler.model.quantity import devices
from autoscaler.model.spelling import similar
from autoscaler.planning.capacity import Capacity

NVIDIA_PRODUCT = "nvidia.com/gpu.product"
_NVIDIA_DRIVER = "gpu.nvidia.com"


class NodeLabel:
    """One label's values, numbered from 1, and the number of each node. A node that lacks the label has 0."""

    def __init__(self, node_state: NodeState, key: str) -> None:
        self.key = key
        self.values: list[str | None] = [None]
        self.number_of: Positions = np.zeros(len(node_state.index), dtype=np.intp)
        self._subsets: dict[frozenset[int], NodeSubset] = {}
        labelled = node_state.index.by_label(key)
        by_devices = _products(node_state) if key == NVIDIA_PRODUCT else {}
        for value in sorted({*labelled, *by_devices}):
            self.number_of[labelled.get(value, []) + by_devices.get(value, [])] = len(self.values)
            self.values.append(value)

    def nodes_with(self, numbers: frozenset[int]) -> NodeSubset:
        if numbers not in self._subsets:
            mask = np.isin(self.number_of, list(numbers))
            self._subsets[numbers] = NodeSubset(mask, f"didn't agree with its workers on {self.key}")
        return self._subsets[numbers]


def node_label(node_state: NodeState, key: str) -> NodeLabel:
    known = node_state.shared(_known)
    if key not in known:
        known[key] = NodeLabel(node_state, key)
    return known[key]


def kept_together(capacity: Capacity) -> list[str]:
    """The keys of `keep_together`, less any label of GPU models that tells of no node beyond those before it."""
    keys, told = [], np.zeros(len(capacity.node_state.index), dtype=np.bool_)
    for key in capacity.settings.keep_together:
        if key in GPU_MODEL_LABELS:
            labelled = node_label(capacity.node_state, key).number_of > 0
            if not (labelled & ~told).any():
                continue
            told |= labelled
        keys.append(key)
    return keys


def no_node_has(node_state: NodeState, key: str) -> str:
    keys = sorted({known for node in node_state.index.nodes for known in node.labels})
    near = [known for known in keys if known.lower().endswith(key.lower())] or similar(key, keys, 1, 0.75)
    return "no node has that label" + (f"; did you mean {near[0]}?" if near else "")


def _known(node_state: NodeState) -> dict[str, NodeLabel]:
    return {}


def _products(node_state: NodeState) -> dict[str, list[int]]:
    """The nodes that lack the label, by what their DRA devices say, written as the label would be."""
    if not node_state.devices:
        return {}
    inventory, names = node_state.devices.devices.inventory, dict[int, set[str]]()
    for (driver, device), node in zip(inventory.devices, inventory.node_of.tolist(), strict=True):
        product = device.attributes.get("productName") or device.attributes.get(f"{_NVIDIA_DRIVER}/productName")
        if driver == _NVIDIA_DRIVER and product and product.string and node < len(inventory.nodes):
            names.setdefault(node, set()).add(product.string)
    found: dict[str, list[int]] = {}
    for node, products in names.items():
        if NVIDIA_PRODUCT not in inventory.nodes[node].labels:
            found.setdefault("+".join(sorted(products)).replace(" ", "-"), []).append(node)
    return found


class WorkerLabel(NamedTuple):
    """A label, and the numbers of its values on the nodes of one job's workers. Empty until one has a node."""

    label: NodeLabel
    own: frozenset[int]

    def applies_to(self, pod: Pod) -> bool:
        """A pod that uses no GPU runs as fast beside any model."""
        return self.label.key not in GPU_MODEL_LABELS or devices(pod.requests) > 0


def worker_label(node_state: NodeState, job: Job, key: str) -> WorkerLabel:
    position, blank = node_state.index.position, WorkerLabel(node_label(node_state, key), frozenset())
    nodes = [position[p.node] for p in job.workers if p.node in position and blank.applies_to(p)]
    # A master trains with its workers, and a launcher, which has no GPU, does not.
    nodes = nodes or [position[pod.node] for pod in job.fixed_pods if pod.node in position and devices(pod.requests)]
    return blank._replace(own=frozenset(blank.label.number_of[nodes].tolist()))


def pinned(job: Job, capacity: Capacity) -> Job:
    """The job as its next restart would start it. Only a label in which the nodes differ is added."""
    if not job.restarts or job.stopped or job.skip:
        return job
    nodes, selector = capacity.cluster.nodes, {}
    for key in capacity.shared(kept_together):
        label, own = worker_label(capacity.node_state, job, key)
        training = (*job.workers, *(pod for pod in job.fixed_pods if devices(pod.requests)))
        values = {nodes[pod.node].labels.get(key) for pod in training if pod.node in nodes}
        if len(own) == len(values) == 1 and len(label.values) > 2 and (value := values.pop()) is not None:
            selector[key] = value
    (template,) = job.templates
    selector = {key: value for key, value in selector.items() if key not in template.spec.node_selector}
    if selector:
        spec = replace(template.spec, node_selector={**template.spec.node_selector, **selector})
        job = dataclasses.replace(job, templates=(replace(template, spec=spec),))
    return job if selector == job.status.node_selector else job.with_status(replace(job.status, node_selector=selector))
