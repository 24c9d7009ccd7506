"""PodTopologySpread: the constraints with `whenUnsatisfiable: DoNotSchedule`."""

import numpy as np
from numpy.typing import NDArray

from autoscaler.fit.check import Check, EvenSpread
from autoscaler.fit.eligible import Eligible, eligible, tolerated
from autoscaler.fit.node_index import At, Mask, Positions
from autoscaler.fit.node_state import NodeState
from autoscaler.fit.topology import PodCounts, PodsByNode, Selection, nominees, own_values, requirements, topology
from autoscaler.model.kube.pod import Pod
from autoscaler.model.kube.pod_spec import TopologySpreadConstraint

REASON = "didn't match pod topology spread constraints"
REASON_UNLABELLED = f"{REASON} (missing required label)"


def spread_checks(node_state: NodeState, pod: Pod) -> list[Check]:
    found = []
    for constraint in pod.shape.spread:
        domains = topology(node_state, constraint.topology_key)
        if domains.total > domains.size:
            found.append(Check(REASON_UNLABELLED, domains.keyed.__getitem__))
        if constraint.label_selector is None:
            continue
        wanted = requirements(constraint.label_selector) + own_values(pod, constraint.match_label_keys)
        selection = Selection(frozenset([pod.namespace]), wanted, terminating=False)
        if wanted:  # Unlike in affinity, an empty selector counts no assigned pod.
            scope = _scope(node_state, pod, constraint)
            for group in node_state.shared(PodCounts).with_and_without_moving_pods(selection):
                found.append(_check(constraint, scope, _Counts(group, scope), selection, selection.matches(pod)))
        # The scheduler counts a nominated pod only while it judges that pod's node, which the pod may thus shut.
        shut = list({node for nominee, node in node_state.shared(nominees) if selection.matches(nominee)})
        # With one such node the checks above are exact, unless pods like this one can fill the rest of its domain.
        exact = wanted and len(shut) == 1 and (not selection.matches(pod) or domains.total == len(node_state.index))
        if shut and not exact:
            found.append(Check(REASON, np.isin(node_state.index.everywhere, shut, invert=True).__getitem__))
    return found


class _Scope:
    """The nodes whose pods a constraint counts, and their domains."""

    def __init__(self, node_state: NodeState, pod: Pod, own: Eligible, constraint: TopologySpreadConstraint) -> None:
        index = node_state.index
        nodes = index.everywhere if constraint.node_affinity_policy == "Ignore" else own.matching
        keep = np.logical_and.reduce([topology(node_state, c.topology_key).keyed[nodes] for c in pod.shape.spread])
        if constraint.node_taints_policy == "Honor":
            tolerations = pod.shape.spec.tolerations
            classes = [all(tolerated(taint, tolerations) for taint in node.taints) for node in index.class_samples]
            keep &= np.array(classes, dtype=np.bool_)[index.class_of[nodes]]
        self.topology = topology(node_state, constraint.topology_key)
        self.nodes: Positions = nodes if keep.all() else nodes[keep]
        self.domains: Positions = np.unique(self.topology.domain_of[self.nodes])
        self._everywhere = len(self.nodes) == len(index)

    def __contains__(self, node: int) -> bool:
        if self._everywhere:
            return True
        i = self.nodes.searchsorted(node)
        return bool(i < len(self.nodes) and self.nodes[i] == node)


def _scope(node_state: NodeState, pod: Pod, constraint: TopologySpreadConstraint) -> _Scope:
    own = eligible(node_state, pod, growth=True)
    keys = tuple(each.topology_key for each in pod.shape.spread)
    key = own, keys, constraint.topology_key, constraint.node_affinity_policy, constraint.node_taints_policy
    return node_state.shared(_Scope, pod, own, constraint, key=key)


class _Counts:
    """How many of a group's pods each domain has, on the nodes in scope."""

    def __init__(self, group: PodsByNode, scope: _Scope) -> None:
        self._scope = scope
        self._counts = np.zeros(scope.topology.total, dtype=np.int32)
        self._changes = group.follow()
        self._seen = len(self._changes)
        for node in group.on if len(group.on) < len(scope.nodes) else scope.nodes.tolist():
            self._add(node, group.on.get(node, 0))

    def __call__(self) -> NDArray[np.int32]:
        while self._seen < len(self._changes):
            self._add(*self._changes[self._seen])
            self._seen += 1
        return self._counts

    def _add(self, node: int, count: int) -> None:
        if node in self._scope:
            self._counts[self._scope.topology.domains[node]] += count


def _check(
    constraint: TopologySpreadConstraint, scope: _Scope, counts: _Counts, selection: Selection, counts_itself: bool
) -> Check:
    domains = scope.domains if len(scope.domains) >= max(constraint.min_domains, 1) else None
    skew = constraint.max_skew - counts_itself

    def passes(at: At) -> Mask:
        now = counts()
        lowest = 0 if domains is None else int(now[domains].min())
        return scope.topology.by_node(now <= lowest + skew, at)

    spread = EvenSpread(scope.topology, counts, constraint.max_skew, domains) if counts_itself else None
    return Check(REASON, passes, selection.matches, spread)
