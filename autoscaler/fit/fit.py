"""One pod against all nodes: prepared once, then asked again as the plan changes the nodes."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from autoscaler.fit.blocked import blocked
from autoscaler.fit.check import Check
from autoscaler.fit.eligible import CORDON, Eligible, NodeSubset, eligible, tolerated
from autoscaler.fit.filters.node import Needs, device_checks, feature_checks, port_checks
from autoscaler.fit.filters.pod_affinity import AntiAffinityTerms, affinity_checks, anti_affinity_checks
from autoscaler.fit.filters.topology_spread import spread_checks
from autoscaler.fit.filters.volume_binding import REASON_SPACE, binding_checks, with_partial_storage
from autoscaler.fit.filters.volume_limits import attach_limit_checks, single_pod_checks
from autoscaler.fit.guarantee.count import budget, guaranteed_count
from autoscaler.fit.guarantee.storage import read_write_once_limit, storage_limit
from autoscaler.fit.guarantee.worst_case import ARRAY_STEPS
from autoscaler.fit.node_health import would_fail
from autoscaler.fit.node_index import At, Mask, Positions
from autoscaler.fit.node_state import NodeState
from autoscaler.fit.shortcuts import NoRoom, PackingOrder
from autoscaler.model.kube.pod import Pod
from autoscaler.model.quantity import is_gpu
from autoscaler.model.reasons import Reason, listed

Filter = Callable[[NodeState, Pod], Iterable[Check]]

# In the scheduler's order, which decides the reason that a node is counted under.
_BEFORE_RESOURCES: tuple[Filter, ...] = (port_checks,)
_AFTER_RESOURCES: tuple[Filter, ...] = (
    single_pod_checks,
    attach_limit_checks,
    binding_checks,
    spread_checks,
    affinity_checks,
    anti_affinity_checks,
    device_checks,
    feature_checks,
)
_NO_NODES: Positions = np.arange(0)


class Fit:
    """One pod's checks, one for each rule that could refuse it a node."""

    def __init__(self, node_state: NodeState, pod: Pod, *, growth: bool) -> None:
        """`growth` is for a pod that we would add; otherwise it exists, or its controller is about to make it."""
        self.node_state, self.pod, self.growth = node_state, pod, growth
        self.eligible = eligible(node_state, pod, growth)
        self.blocked = blocked(node_state, pod, self.eligible.nodes, growth=growth)
        """Why no amount of room would get the pod bound, or why we cannot tell. Callers look at this first."""
        self.keeps_room = not self.blocked or self.blocked.code == "cannot-judge"
        """A pod that we cannot judge may be on its way to a node."""
        self.needs = Needs(node_state, pod)
        self._resources, self._amounts = tuple(self.needs.amounts), tuple(self.needs.amounts.values())
        self._early = [check for checks in _BEFORE_RESOURCES for check in checks(node_state, pod)]
        self._own = self._early + [check for checks in _AFTER_RESOURCES for check in checks(node_state, pod)]
        self._terms = node_state.shared(AntiAffinityTerms)
        if pod.shape.anti_affinity:
            self._terms.meet(pod)
        self._rules, self._terms_seen = self._own, 0
        if not (growth or self.blocked):
            self.blocked = self.failing_node(refusing_only=True) or self._risks_partial_storage()

    @property
    def rules(self) -> list[Check]:
        """The checks, beside resources, that can refuse an eligible node. Other pods' anti-affinity may add to them."""
        if self._terms_seen != len(self._terms.terms):
            self._rules, self._terms_seen = self._own + self._terms.checks(self.pod), len(self._terms.terms)
        return self._rules

    @property
    def needs_only_room(self) -> bool:
        """Whether no rule or volume bears on it, so that as many fit whichever nodes the scheduler picks."""
        return not (self.rules or self.pod.shape.has_volumes)

    def known_to_lack_room(self) -> bool:
        """Whether it asks for no less than a pod that has fitted nowhere. False says nothing."""
        return not self.rules and self._no_room.covers(self._amounts)

    def feasible(self) -> Positions:
        """The nodes that would take it now."""
        if self.known_to_lack_room():
            return _NO_NODES
        at, rules = self.eligible.at, self.rules
        mask = self.needs.passes(at)
        if self.eligible.mask is not None:
            mask &= self.eligible.mask
        for check in rules:
            mask &= check.passes(at)
        nodes = mask.nonzero()[0] if isinstance(at, slice) else at[mask]
        if not (rules or len(nodes)):
            self._no_room.add(self._amounts)
        return nodes

    @property
    def _no_room(self) -> NoRoom:
        return self.node_state.shared(NoRoom, self.eligible, key=(self.eligible, self._resources))

    def feasible_among(self, nodes: Positions) -> Positions:
        nodes = nodes[self.needs.passes(nodes)]
        return np.intersect1d(self.feasible(), nodes, assume_unique=True) if len(nodes) else nodes

    def failing_node(self, *, refusing_only: bool = False) -> Reason | None:
        """Whether the pod fits a node that would fail it. The scheduler may pick that one, whatever else is free."""
        index = self.node_state.index
        if not len(index.failing):
            return None
        fitting = (index.nodes[node] for node in self.feasible_among(index.failing).tolist())
        nodes = [node for node in fitting if (node.refused or not refusing_only) and would_fail(node, self.pod)]
        if not nodes:
            return None
        fix = f"cordon {listed([node.name for node in nodes])}"
        if tolerated(CORDON, self.pod.shape.spec.tolerations):
            fix += ", and narrow the pod's tolerations, which let it onto a cordoned node"
        return Reason("failing-node", f"a pod could be sent to {nodes[0].name}, which {nodes[0].cause}; {fix}")

    def _risks_partial_storage(self) -> Reason | None:
        if not self.pod.shape.has_volumes:
            return None
        nodes = with_partial_storage(self.node_state, self.pod, self.eligible.nodes)
        if not len(nodes := nodes[self.needs.passes(nodes)]):
            return None
        for check in self.rules:
            if check.reason != REASON_SPACE:
                nodes = nodes[check.passes(nodes)]
        if not len(nodes):
            return None
        name = self.node_state.index.nodes[nodes[0]].name
        return Reason("cannot-judge", f"it could be sent to {name}, which has the storage for only some of its volumes")

    def passes_rules(self, at: At, *, after_shrinking: bool = False) -> Mask:
        """Which nodes pass its rules. With `after_shrinking`, only those rules that no shrink could satisfy count."""
        mask = np.ones(len(self.node_state.index.everywhere[at]), dtype=np.bool_)
        for check in self.rules:
            if not (after_shrinking and check.resolved_by_removing):
                mask &= check.passes(at)
        return mask

    def resolved_by_removing(self, pod: Pod) -> bool:
        """Whether taking such a pod away could satisfy a rule."""
        return any(check.resolved_by_removing(pod) for check in self.rules if check.resolved_by_removing)

    def place(self, count: int) -> list[tuple[int, int]]:
        """Put up to `count` pods on nodes, each on the fullest node that fits. Returns nodes and counts."""
        node_state, placed = self.node_state, []
        for node, room in self._fullest() if count else ():
            node_state.add(self.pod, node, here := min(room, count))
            placed.append((node, here))
            if not (count := count - here):
                break
        while count and len(nodes := self.feasible()):
            scores = node_state.packing_score[nodes]
            # Without rules a node stays the best one until it is full, and no other changes. Devices may be shared.
            for _ in range(1 if self.rules or node_state.devices else len(nodes)):
                node, here = int(nodes[best := scores.argmin()]), 1
                if count > 1 and not self.rules:
                    here = min(count, *[node_state.free[name][node] // n for name, n in self.needs.amounts.items()])
                node_state.add(self.pod, node, here)
                placed.append((node, here))
                if not (count := count - here):
                    break
                scores[best] = np.inf
        return placed

    def has_room(self) -> bool:
        return any(self._fullest()) or bool(len(self.feasible()))

    def _fullest(self) -> Iterable[tuple[int, int]]:
        """Some of the fullest nodes that fit, with their room: a shortcut for a pod that most nodes would take."""
        if self.rules or self.node_state.devices or not isinstance(self.eligible.at, slice):
            return ()
        return self.node_state.shared(PackingOrder).fullest(self.eligible, self.needs.amounts)

    def tally(self) -> Mapping[str, int]:
        """How many nodes refuse the pod for each reason. A node counts under the first filter that it fails."""
        if self.rules or self.node_state.devices:
            return self.eligible.ruled_out + self.tally_of(self.eligible.nodes)
        known, counts = self._no_room, dict(self.eligible.ruled_out)
        for resource, amount in self.needs.amounts.items():
            if lacking := known.lacking(resource, amount):
                counts[self.needs.reason(resource)] = lacking
        return counts

    def tally_of(self, nodes: Positions) -> Counter[str]:
        """Like `tally`, for some of the eligible nodes."""
        counts = Counter[str]()

        def narrow(nodes: Positions, checks: list[Check]) -> Positions:
            for check in checks:
                passing = nodes[check.passes(nodes)]
                counts[check.reason] += len(nodes) - len(passing)
                nodes = passing
            return nodes

        nodes = narrow(nodes, self._early)
        counts.update(self.needs.tally(slice(None) if len(nodes) == len(self.node_state.index) else nodes))
        if late := self.rules[len(self._early) :]:
            narrow(nodes[self.needs.passes(nodes)], late)
        return +counts

    def refusal(self, what: str = "") -> str:
        """Why no node fits, such as `0/3 nodes fit one more: 3 Insufficient nvidia.com/gpu`."""
        gpu = next(filter(is_gpu, self._resources), "")
        usable, models = self.node_state.shared(_pool, self.eligible, gpu)
        nodes, others = usable.nodes, len(self.node_state.index) - len(usable.nodes)
        if not len(nodes):
            return f"0/{others} nodes fit {what}".rstrip() + _listing(usable.ruled_out)
        own = Counter(self.tally()) - usable.ruled_out if usable is self.eligible else self.tally_of(nodes)
        if models and self.node_state.free_array[gpu][nodes].max() <= 0:
            head = f"the {models} nodes are full, so 0/{len(nodes)} nodes"
        else:
            head = f"0/{len(nodes)} {models + ' ' if models else ''}nodes"
        rest = f"; it cannot use the other {others}{_listing(usable.ruled_out)}" if others else ""
        return f"{head} fit {what}".rstrip() + _listing(own) + rest

    def guaranteed(self, wanted: int, *, new_volumes: bool = True) -> tuple[int, Reason] | None:
        """How many more such pods are sure to run whichever nodes the scheduler picks, and why no more.

        None if all `wanted` are sure, or if every choice gives the count at which `place` stops.
        Without `new_volumes`, the limits that those set are left to the caller.
        """
        if self.needs_only_room:
            return None
        attached = read_write_once_limit(self.node_state, self.pod, self.rules)
        if attached and attached[0] < wanted:
            return attached  # At most one pod, which is as sure as it is feasible.
        if not len(self.feasible()):
            return None
        limits = [storage_limit(self.node_state, self.pod, self.rules, wanted) if new_volumes else None]
        if limit := guaranteed_count(self.node_state, self.pod, self.rules, wanted):
            message = f"no node is sure to fit one more: with {limit[1]}, it depends on which nodes the scheduler picks"
            limits.append((limit[0], Reason("no-node-fits", message)))
        if not any(limits):
            return None
        count, reason = min(filter(None, limits))
        if self.node_state.shared(budget).spend(count * ARRAY_STEPS):
            with self.node_state.undo.trial():
                self.place(count)
                if not len(self.feasible()):
                    return count, Reason("no-node-fits", self.refusal("one more"))
        return count, reason


def _pool(node_state: NodeState, nodes: Eligible, gpu: str) -> tuple[Eligible, str]:
    """Those of the nodes that have the GPU at all, and their GPU models in words, if each names one."""
    if not gpu:
        return nodes, ""
    has = np.array(node_state.allocatable[gpu], dtype=np.bool_)
    if 0 < np.count_nonzero(has[nodes.nodes]) < len(nodes.nodes):
        nodes = nodes.within(NodeSubset(has, f"had no {node_state.label(gpu)}"))
    models = {node_state.index.gpu_models[node] for node in nodes.nodes.tolist()}
    return nodes, listed(sorted(models)) if models and all(models) and has[nodes.nodes].all() else ""


def _listing(tally: Mapping[str, int]) -> str:
    reasons = sorted((-count, reason) for reason, count in tally.items())
    return f": {', '.join(f'{-count} {reason}' for count, reason in reasons)}" if reasons else ""
