"""How many such pods a cluster could hold at the very most."""

import numpy as np
from numpy.typing import NDArray

from autoscaler.fit.eligible import eligible
from autoscaler.fit.node_state import HUGE, NodeState
from autoscaler.model.kube.pod import Pod
from autoscaler.model.quantity import PODS


def room_if_empty(node_state: NodeState, pod: Pod) -> int:
    """On the nodes that it is eligible for, by their allocatable alone."""
    at, allocatable = eligible(node_state, pod, growth=True), node_state.shared(_allocatable)
    room = np.minimum(allocatable[PODS][at.at], 2**31)
    for name, amount in pod.requests.items():
        if name not in allocatable:
            return 0
        room = np.minimum(room, allocatable[name][at.at] // min(amount, HUGE))
    return int((room if at.mask is None else room[at.mask]).sum())


def _allocatable(node_state: NodeState) -> dict[str, NDArray[np.int64]]:
    return {
        name: np.array([min(amount, HUGE) for amount in amounts], dtype=np.int64)
        for name, amounts in node_state.allocatable.items()
    }
