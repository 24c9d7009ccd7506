"""Whether one job's new pods could take room that other pods need, whichever nodes the scheduler picks.

A pod shape has so many slots on each node. One pod of another shape destroys a bounded number of them, so pods are
safe together when each shape has slots to spare for the worst that the others can do.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from autoscaler.fit.filters.volume_limits import attachments
from autoscaler.fit.fit import Fit
from autoscaler.fit.guarantee.count import room_on
from autoscaler.fit.guarantee.storage import limited_classes
from autoscaler.fit.node_state import NodeState
from autoscaler.model.kube.pod import Pod

_HOSTNAME = "kubernetes.io/hostname"


@dataclass(eq=False)
class AlikePods:
    """Pods that need the same and can use the same nodes."""

    fit: Fit
    room: NDArray[np.int64]
    """Slots on each node."""
    slots: int
    """Those that can be counted on."""
    ruled: bool
    """They have rules about other pods, or host ports."""
    by_domain: bool
    """Some of those rules reach beyond one node."""
    pods: list[Pod] = field(default_factory=list)
    """One from each job, for its labels."""
    wanted: int = 0
    """How many must find room: those that are coming, and those kept for a later wave."""
    coming: int = 0
    loss: float = 0
    """The most slots that the other groups' coming pods can take away."""
    reserve: bool = False
    """They stand for a reserve, which the planner has checked against each growth by itself."""

    def __post_init__(self) -> None:
        self.nodes = int.from_bytes(np.packbits(self.room > 0).tobytes())
        self.most = int(self.room.max(initial=0))
        self.needs = self.fit.needs.amounts | attachments(self.fit.node_state, self.fit.pod)
        self.storage = limited_classes(self.fit.node_state, self.fit.pod)

    def harm(self, count: int, victim: Self) -> float:
        """The most of the victim's slots that `count` of these pods can take away."""
        clash = self._clashes_with(victim) or victim._clashes_with(self)
        if self.storage & victim.storage or (clash and (self.by_domain or victim.by_domain)):
            return math.inf
        if not (shared := self.nodes & victim.nodes):
            return 0
        each = victim.most
        if not clash:
            each = min(each, max([-(-self._takes(name) // size) for name, size in victim.needs.items()]))
        # Each shared node adds at least one to the sum below, which is slow to work out.
        if count * each <= shared.bit_count():
            return count * each
        return min(count * each, int(np.minimum(victim.room, self.room * each).sum()))

    def _takes(self, resource: str) -> int:
        devices = self.fit.node_state.devices
        if devices and resource in devices.devices.requests:
            return devices.most_taken(self.fit.pod, resource)
        return self.needs.get(resource, 0)

    def _clashes_with(self, other: Self) -> bool:
        return self.ruled and any(map(self.fit.resolved_by_removing, other.pods))


class Contention:
    """The pods that compete for room in one wave, grouped by what they need."""

    def __init__(self, node_state: NodeState) -> None:
        self._node_state = node_state
        self._groups: dict[object, AlikePods] = {}

    def alike(self, pod: Pod, *, growth: bool, planned: Iterable[str] = ()) -> AlikePods:
        """`planned` names nodes on which the plan has found it room, which may not show in the node state yet."""
        fit, shape, index = Fit(self._node_state, pod, growth=growth), pod.shape, self._node_state.index
        keys = {term.topology_key for term in shape.anti_affinity} - {_HOSTNAME}
        keys |= {term.topology_key for term in shape.affinity} | {rule.topology_key for rule in shape.spread}
        ruled = bool(keys or shape.anti_affinity or shape.host_ports)

        nodes = fit.eligible.nodes
        room = np.zeros(len(index), dtype=np.int64)
        # A node that a spread refuses now may be the very one that a later pod needs.
        room[nodes] = room_on(self._node_state, pod, fit.rules, nodes) * fit.passes_rules(
            nodes, after_shrinking=bool(keys)
        )
        if not room.any():
            room[[index.position[name] for name in planned]] = 1
        if ruled and not keys and fit.resolved_by_removing(pod):
            room = np.minimum(room, 1)

        apart = ruled or attachments(self._node_state, pod) or limited_classes(self._node_state, pod)
        likeness = (
            (shape, pod.namespace, *sorted(pod.labels.items())) if apart else tuple(sorted(fit.needs.amounts.items()))
        )
        known = self._groups.get((likeness, room.tobytes()))
        if known is None:
            # Where the rules choose the domain, only the poorest one can be counted on.
            domains = (int(room[members].sum()) for key in keys for members in index.by_label(key).values())
            slots = min(filter(None, domains), default=int(room.sum()))
            known = AlikePods(fit, room, slots, ruled, bool(keys), [pod])
            known.loss = sum(other.harm(other.coming, known) for other in self._groups.values() if other.coming)
            self._groups[likeness, room.tobytes()] = known
        else:
            known.pods.append(pod)
            # Rules of the pods that are coming may select this job's labels, and none of the others'.
            ruling = (other for other in self._groups.values() if other.coming and other.ruled)
            known.loss += sum(
                o.harm(o.coming, known) for o in ruling if o is not known and o.fit.resolved_by_removing(pod)
            )
        return known

    def keep_free(self, pod: Pod, count: int) -> None:
        """Room for so many of a reserve's pods must be left. Call it before anything is expected."""
        fit, room = Fit(self._node_state, pod, growth=True), np.zeros(len(self._node_state.index), dtype=np.int64)
        room[fit.eligible.nodes] = fit.needs.room(fit.eligible.nodes)
        kept = AlikePods(fit, room, int(room.sum()), False, False, [pod], wanted=count, reserve=True)
        self._groups[kept] = kept

    def safe(self, new_pods: Sequence[tuple[AlikePods, int]]) -> bool:
        """Whether one job's pods can come now. Among themselves they are the planner's to judge."""
        for alike, count in new_pods:
            alone = not alike.coming and not alike.loss
            if not alone and alike.coming + count + alike.loss > alike.slots:
                return False
        for victim in self._groups.values():
            if victim.wanted and (victim.loss or not victim.reserve):
                harm = sum(alike.harm(count, victim) for alike, count in new_pods if alike is not victim)
                if harm and victim.wanted + victim.loss + harm > victim.slots:
                    return False
        return True

    def expect(self, alike: AlikePods, count: int) -> None:
        """Such pods are on their way to the scheduler."""
        alike.wanted += count
        alike.coming += count
        for victim in self._groups.values():
            if victim is not alike:
                victim.loss += alike.harm(count, victim)
