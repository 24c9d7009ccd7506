"""A shortcut for a full cluster: once one pod has fitted nowhere, no pod that asks for more need be tried."""

from operator import ge

import numpy as np

from autoscaler.fit.eligible import Eligible
from autoscaler.fit.node_state import NodeState

Amounts = tuple[int, ...]
_KEPT = 16


class NoRoom:
    """What is known of the pods that have the same eligible nodes, request the same resources, and have no rules."""

    def __init__(self, node_state: NodeState, eligible: Eligible) -> None:
        self._node_state, self._nodes = node_state, eligible.at if eligible.mask is None else eligible.nodes
        self._releases = self._moves = -1
        self._too_much: list[Amounts] = []
        self._lacking: dict[tuple[str, int], int] = {}

    def covers(self, amounts: Amounts) -> bool:
        """Whether a pod that asks for no more of anything has fitted nowhere, and no room has come free since."""
        if self._releases != self._node_state.releases:
            return False
        return any(all(map(ge, amounts, known)) for known in self._too_much)

    def add(self, amounts: Amounts) -> None:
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


def no_room(node_state: NodeState, eligible: Eligible, resources: tuple[str, ...]) -> NoRoom:
    known = node_state.shared(_known)
    if (key := (eligible, resources)) not in known:
        known[key] = NoRoom(node_state, eligible)
    return known[key]


def _known(node_state: NodeState) -> dict[object, NoRoom]:
    return {}
