"""NodeResourcesFit: a pod slot, and each resource that the pod requests above zero."""

import numpy as np
from numpy.typing import NDArray

from autoscaler.fit.node_index import At, Mask
from autoscaler.fit.node_state import HUGE, NodeState
from autoscaler.model.kube.pods.pod import Pod
from autoscaler.model.quantity import PODS


class Needs:
    """A pod's requests, beside the free amounts that they are compared with."""

    def __init__(self, node_state: NodeState, pod: Pod) -> None:
        self._label, needs = node_state.label, node_state.needs(pod)
        self.amounts = {resource: min(amount, HUGE + 1) for resource, amount in needs.items()} | {PODS: 1}
        for resource in self.amounts:
            node_state.count(resource)
        self._free = [(node_state.free_array[resource], amount) for resource, amount in self.amounts.items()]

    def passes(self, at: At) -> Mask:
        (free, amount), *others = self._free
        mask: Mask = free[at] >= amount
        for free, amount in others:
            mask &= free[at] >= amount
        return mask

    def room(self, at: At) -> NDArray[np.int64]:
        """How many such pods each node has room for."""
        room: NDArray[np.int64] = np.minimum.reduce([free[at] // amount for free, amount in self._free])
        return np.maximum(room, 0)

    def reason(self, resource: str) -> str:
        return "Too many pods" if resource == PODS else f"Insufficient {self._label(resource)}"

    def tally(self, at: At) -> dict[str, int]:
        """Like the scheduler, this counts a node once for each resource that it lacks."""
        lacking: dict[str, Mask] = {}
        for resource, (free, amount) in zip(self.amounts, self._free, strict=True):
            reason = self.reason(resource)
            lacking[reason] = free[at] < amount if reason not in lacking else lacking[reason] | (free[at] < amount)
        return {reason: int(np.count_nonzero(mask)) for reason, mask in lacking.items()}
