"""How many pods with volumes are sure to run, by trying every order and every node. For when they have few choices.

The bounds that are worked out at any scale fall short where several rules meet, as on the last free nodes of a cluster.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from autoscaler.fit.check import Check, EvenSpread, SelfAffinity
from autoscaler.fit.eligible import eligible
from autoscaler.fit.filters import pod_affinity
from autoscaler.fit.filters.resources import Needs
from autoscaler.fit.filters.volume_binding import REASON_SPACE
from autoscaler.fit.guarantee.count import allowed_nodes
from autoscaler.fit.guarantee.worst_case import Budget
from autoscaler.fit.node_index import Mask, Positions
from autoscaler.fit.node_state import NodeState
from autoscaler.fit.topology.pod_counts import PodCounts, nominees
from autoscaler.fit.topology.selector import Selection
from autoscaler.fit.volumes.bindings import Bindings
from autoscaler.fit.volumes.claims import claims_of
from autoscaler.model.kube.pods.pod import Pod

_MOST_NODES = 16
_STEPS = 300
"""What judging one pod costs of the budget."""


class NewPod(NamedTuple):
    """A pod that a growth would add, and its checks."""

    pod: Pod
    rules: Sequence[Check]


def sure_by_trying(node_state: NodeState, pods: Iterable[NewPod], known: int, *, in_order: bool) -> int:
    """Of these pods, how many from the first on are sure. It gives up early, with the `known` count or one it proved.

    If they are made `in_order`, each has its node before the next exists.
    """
    node_state.shared(_budget).next_job()
    search = _PlacementSearch(node_state, in_order)
    if not search.find_others():
        return known
    for count, new in enumerate(pods, 1):
        if not search.include(new) or (count > known and not search.all_bind()):
            break
        known = max(count, known)
    return known


def _budget(node_state: NodeState) -> Budget:
    """Its own, so that it takes nothing from the searches that have no other bound to fall back on."""
    return Budget()


class _Alike:
    """New pods that are alike, and the nodes that the scheduler could ever pick for them."""

    def __init__(self, node_state: NodeState, new: NewPod, in_flux: Mask) -> None:
        self.pod, self.rules = new
        self.needs = Needs(node_state, self.pod)
        fixed = [rule for rule in self.rules if not (rule.constraint or rule.reason == REASON_SPACE)]
        nodes = allowed_nodes(node_state, self.pod, fixed)
        self.nodes = nodes[self.needs.passes(nodes) | in_flux[nodes]]
        self.in_flux = in_flux[self.nodes]
        self.counted = np.isin(self.nodes, eligible(node_state, self.pod, growth=True).nodes)
        self.unbound = claims_of(node_state, self.pod).unbound
        self.supplies = node_state.shared(Bindings).by_class(self.unbound)
        self.misleading = self._misleading(self.nodes[:_MOST_NODES])
        """Where it does harm to be sent after the capacity has run out, which the scheduler learns only later."""

    def _misleading(self, nodes: Positions) -> Mask:
        found = np.zeros(len(nodes), dtype=np.bool_)
        # With one claim it is only sent on, but meanwhile it counts for the spread and affinity of the others.
        if len(self.unbound) > 1 or any(isinstance(rule.constraint, EvenSpread | SelfAffinity) for rule in self.rules):
            for supply, claims in self.supplies.items():
                found |= supply.seems_to_hold(claims[0][1], nodes)
        return found

    def choices(self) -> tuple[list[int], bool] | None:
        """The nodes that the scheduler may pick now, and whether one is sure to fit. None if a pick could do harm."""
        nodes, has_room = self.nodes, self.needs.passes(self.nodes)
        passes, stored = has_room | self.in_flux, np.ones(len(nodes), dtype=np.bool_)
        for rule in self.rules:
            (stored if rule.reason == REASON_SPACE else passes)[~rule.passes(nodes)] = False
        if (passes & ~stored & self.misleading).any():
            return None
        return nodes[passes & stored].tolist(), bool((passes & stored & has_room & self.counted).any())


class _PlacementSearch:
    """The pods so far, and the placements from which all the rest of them were seen to bind."""

    def __init__(self, node_state: NodeState, in_order: bool) -> None:
        self._node_state, self._in_order, self._budget = node_state, in_order, node_state.shared(_budget)
        self._alike: dict[int, _Alike] = {}
        self._pods: list[_Alike] = []
        self._safe: set[tuple[tuple[int, int], ...]] = set()
        self._others: list[Pod] = []
        """Those that are on their way in or out, so that the scheduler may not see them where the plan does."""
        self._in_flux = np.zeros(len(node_state.index), dtype=np.bool_)

    def find_others(self) -> bool:
        """Returns whether the budget allowed it."""
        node_state, position = self._node_state, self._node_state.index.position
        if not self._budget.spend(_STEPS):
            return False
        moved = node_state.shared(PodCounts).moved(Selection(None, ()))
        others = [(pod, node) for pod, moves in moved for node in moves.on] + node_state.shared(nominees)
        others += [(pod, position[pod.node]) for pod in node_state.cluster.terminating.values() if pod.node in position]
        self._others = list({id(pod): pod for pod, _ in others}.values())
        self._in_flux[[node for _, node in others]] = True
        return self._budget.spend(len(others))

    def include(self, new: NewPod) -> bool:
        """Returns whether its node is the only choice that the scheduler has for it, and one among few."""
        if not self._budget.spend(_STEPS):
            return False
        if id(new.pod) not in self._alike:
            alike = self._alike[id(new.pod)] = _Alike(self._node_state, new, self._in_flux)
            if len(alike.nodes) > _MOST_NODES or self._has_other_choices(alike) or self._depends_on_others(alike):
                return False
        self._pods.append(self._alike[id(new.pod)])
        return True

    def all_bind(self) -> bool:
        self._safe.clear()
        return self._rest_bind((), self._pods)

    def _rest_bind(self, placed: tuple[tuple[int, int], ...], rest: list[_Alike]) -> bool:
        if placed in self._safe:
            return True
        goes_on = False
        for alike in dict.fromkeys(rest[:1] if self._in_order else rest):
            if not self._budget.spend(_STEPS) or (choices := alike.choices()) is None:
                return False
            nodes, fits = choices
            goes_on |= fits
            (left := rest.copy()).remove(alike)
            for node in nodes if left else ():
                with self._node_state.undo.trial():
                    self._node_state.add(alike.pod, node)
                    if not self._rest_bind(tuple(sorted((*placed, (id(alike), node)))), left):
                        return False
        self._safe.add(placed)
        return goes_on

    def _has_other_choices(self, alike: _Alike) -> bool:
        """Of where a volume is made, of a volume that other nodes could have had, or of devices."""
        if any(unbound.name or not unbound.storage_class.waits_for_pod for unbound in alike.unbound):
            return True
        nodes = np.concatenate([other.nodes for other in self._alike.values() if other.unbound] or [alike.nodes])
        return self._node_state.needs(alike.pod) != alike.pod.requests or any(
            supply.contested(tuple(request for _, request in claims), nodes)
            for supply, claims in alike.supplies.items()
        )

    def _depends_on_others(self, alike: _Alike) -> bool:
        """By more than the room that they take."""
        if not self._budget.spend(len(self._others) * len(alike.rules)):
            return True
        tests = [rule.resolved_by_removing for rule in alike.rules if rule.resolved_by_removing]
        if alike.pod.shape.affinity:
            tests.append(pod_affinity.wanted(self._node_state, alike.pod).matches)
        if any(supply.limited for supply in alike.supplies):
            tests.append(lambda other: other.shape.has_volumes and not other.node)
        return any(test(other) for test in tests for other in self._others)
