"""A shortcut for placing pods: the nodes in order of fullness, so that the search can stop at the first that fits."""

from bisect import bisect_left, insort
from collections.abc import Iterator, Mapping

from autoscaler.fit.eligible import Eligible
from autoscaler.fit.node_state import HUGE, NodeState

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
