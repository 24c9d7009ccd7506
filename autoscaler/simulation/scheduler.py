"""Where kube-scheduler puts pods by its default scores, LeastAllocated and BalancedAllocation. It spreads them."""

import numpy as np

from autoscaler.fit.fit import Fit
from autoscaler.fit.node_state import NodeState
from autoscaler.model.kube.pods.pod import Pod
from autoscaler.model.quantity import CPU, MEMORY


def schedule(node_state: NodeState, pod: Pod, count: int = 1) -> list[str]:
    """Places up to so many pods like this one, each on the best node for it then. Returns the nodes' names."""
    fit, names = Fit(node_state, pod, growth=False), list[str]()
    for name in (CPU, MEMORY):
        node_state.count(name)
    allocatable = node_state.shared(_allocatable)
    while len(names) < count and not fit.blocked and len(nodes := fit.feasible()):
        cpu, memory = (
            (node_state.free_array[name][nodes] - pod.requests.get(name, 0)) / allocatable[name][nodes]
            for name in (CPU, MEMORY)
        )
        best = int(nodes[np.argmax((cpu + memory) / 2 - abs(cpu - memory) / 2)])
        node_state.add(pod, best)
        names.append(node_state.index.nodes[best].name)
    return names


def _allocatable(node_state: NodeState) -> dict[str, np.typing.NDArray[np.float64]]:
    return {name: np.maximum(np.array(node_state.allocatable[name], dtype=np.float64), 1) for name in (CPU, MEMORY)}
