"""Two shortcuts for large clusters: the pods that are known to fit nowhere, and the nodes in order of fullness."""

from bisect import bisect_left, insort
from collections.abc import Iterator, Mapping
from operator import ge

import numpy as np

from autoscaler.fit.eligible import Eligible
from autoscaler.fit.node_state import HUGE, NodeState

_KEPT = 16


class NoRoom:
    """What is known of the pods that have the same eligible nodes, request the same resources, and have no rules."""

    def __init__(self, node_state: NodeState, eligible: Eligible) -> None:
        self._node_state, self._nodes = node_state, eligible.at if eligible.mask is None else eligible.nodes
        self._releases = self._moves = -1
        self._too_much: list[tuple[int, ...]] = []
        self._lacking: dict[tuple[str, int], int] = {}

    def covers(self, amounts: tuple[int, ...]) -> bool:
        """Whether a pod that asks for no more of anything has fitted nowhere, and no room has come free since."""
        if self._releases != self._node_state.releases:
            return False
        return any(all(map(ge, amounts, known)) for known in self._too_much)

    def add(self, amounts: tuple[int, ...]) -> None:
        """A pod that asks for these fits nowhere."""
        earlier = self._too_much[:_KEPT] if self._releases == self._node_state.releases else []
        self._too_much = [amounts, *(known for known in earlier if not all(map(ge, known, amounts)))]
        self._releases = self._node_state.releases

    def lacking(self, resource: str, amount: int) -> int:
        """How many of the nodes have less than this free."""
        if self._moves != len(self._node_state.moves):
            self._moves, self._lacking = len(self._node_state.moves), {}
        if (key := (resource, amount)) not in self._lacking:
            self._lacking[key] = int(np.count_nonzero(self._node_state.free_array[resource][self._nodes] < amount))
        return self._lacking[key]


_MOST_MISSES = 32
_NODES = 2**24
"""An entry is a score times this, plus a node's number. Plain numbers compare several times faster than tuples."""


class PackingOrder:
    """The nodes by packing score and then by name, as of the last move that it has seen."""

    def __init__(self, node_state: NodeState) -> None:
        self._node_state = node_state
        self._sort()

    def fullest(self, eligible: Eligible, amounts: Mapping[str, int]) -> Iterator[tuple[int, int]]:
        """The first nodes that have room for these amounts, and for how many times as much. There may be more."""
        node_state, least, misses = self._node_state, 0, 0
        if self._seen != len(node_state.moves):
            self._catch_up()
        for name, amount in amounts.items():
            if amount > HUGE:
                return
            least += amount * node_state.packing_weights[name]
        order, columns = self._order, [(node_state.free[name], amount) for name, amount in amounts.items()]
        for i in range(bisect_left(order, least * _NODES), len(order)):
            node, room = order[i] % _NODES, HUGE
            for free, amount in columns:
                if (times := free[node] // amount) < room:
                    room = times
            if room > 0 and (eligible.mask is None or eligible.mask[node]):
                yield node, room
            elif (misses := misses + 1) > _MOST_MISSES:
                return

    def _sort(self) -> None:
        scores, self._seen = self._node_state.packing_score.tolist(), len(self._node_state.moves)
        self._entries = [int(score) * _NODES + node for node, score in enumerate(scores)]
        self._order = sorted(self._entries)

    def _catch_up(self) -> None:
        node_state, entries, order = self._node_state, self._entries, self._order
        if len(node_state.moves) - self._seen > len(order):
            self._sort()
        for _, node, _ in node_state.moves[self._seen :]:
            del order[bisect_left(order, entries[node])]
            entry = entries[node] = int(node_state.packing_score.item(node)) * _NODES + node
            insort(order, entry)
        self._seen = len(node_state.moves)
