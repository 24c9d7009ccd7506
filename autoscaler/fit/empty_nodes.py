"""How many pods of one shape the nodes would hold if nothing else ran on them."""

from collections import Counter
from operator import floordiv

import numpy as np

from autoscaler.fit.eligible import Eligible, eligible
from autoscaler.fit.node_state import HUGE, NodeState
from autoscaler.model.kube.pods.pod import Pod
from autoscaler.model.quantity import PODS


class _Sizes:
    """Each distinct row of some nodes' allocatable amounts, and how many nodes have it."""

    def __init__(self, node_state: NodeState, at: Eligible, names: tuple[str, ...]) -> None:
        nodes = at.nodes.tolist()
        counts = Counter(zip(*(map(node_state.allocatable[name].__getitem__, nodes) for name in names), strict=True))
        self._commonest = counts.most_common(1)
        rows = np.array([[min(amount, HUGE) for amount in row] for row in counts], dtype=np.int64)
        self._rows, self._nodes = rows.reshape(-1, len(names)), np.array(list(counts.values()), dtype=np.int64)
        self._room: dict[tuple[int, ...], int] = {}

    def room(self, amounts: tuple[int, ...], enough: int) -> int:
        for row, nodes in self._commonest:
            if min(map(floordiv, row, amounts)) * nodes >= enough:
                return enough
        if amounts not in self._room:
            each = (self._rows // [min(amount, HUGE) for amount in amounts]).min(axis=1)
            self._room[amounts] = int(np.minimum(each, 2**31) @ self._nodes)
        return self._room[amounts]


def room_if_empty(node_state: NodeState, pod: Pod, enough: int = HUGE) -> int:
    """On the nodes that it is eligible for, by their allocatable alone. Counting may stop at `enough`."""
    if not pod.requests.keys() <= node_state.allocatable.keys():
        return 0
    known = node_state.shared(_known)
    if (key := (eligible(node_state, pod, growth=True), (PODS, *pod.requests))) not in known:
        known[key] = _Sizes(node_state, *key)
    return known[key].room((1, *pod.requests.values()), enough)


def _known(node_state: NodeState) -> dict[tuple[Eligible, tuple[str, ...]], _Sizes]:
    return {}
