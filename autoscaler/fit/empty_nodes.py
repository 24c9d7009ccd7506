"""How many such pods a cluster could hold at the very most."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from autoscaler.fit.eligible import Eligible, eligible
from autoscaler.fit.node_state import HUGE, NodeState
from autoscaler.model.kube.pods.pod import Pod
from autoscaler.model.quantity import PODS

_Shapes = tuple[NDArray[np.int64], NDArray[np.int64]]
"""Each distinct row of allocatable amounts, and how many nodes have it."""


def room_if_empty(node_state: NodeState, pod: Pod) -> int:
    """On the nodes that it is eligible for, by their allocatable alone."""
    if pod.requests.keys() - node_state.allocatable.keys():
        return 0
    names, known = (PODS, *pod.requests), node_state.shared(_known)
    if (key := (eligible(node_state, pod, growth=True), names)) not in known:
        known[key] = _shapes(node_state, *key), {}
    (rows, nodes), room = known[key]
    if (amounts := (1, *[min(amount, HUGE) for amount in pod.requests.values()])) not in room:
        room[amounts] = int(np.minimum((rows // amounts).min(axis=1), 2**31) @ nodes)
    return room[amounts]


def _shapes(node_state: NodeState, at: Eligible, names: tuple[str, ...]) -> _Shapes:
    nodes = at.nodes.tolist()
    counts = Counter(zip(*(map(node_state.allocatable[name].__getitem__, nodes) for name in names), strict=True))
    rows = np.array([[min(amount, HUGE) for amount in row] for row in counts], dtype=np.int64)
    return rows.reshape(-1, len(names)), np.array(list(counts.values()), dtype=np.int64)


def _known(node_state: NodeState) -> dict[tuple[Eligible, tuple[str, ...]], tuple[_Shapes, dict[tuple[int, ...], int]]]:
    """By nodes and resources: the nodes' shapes, and their room for each list of amounts."""
    return {}
