"""The room that is kept for each reserve. Pods of its shape are put on the nodes, so that no step can count on it."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from msgspec.structs import replace

from autoscaler.fit.admission.template import admit
from autoscaler.fit.eligible import room_if_empty
from autoscaler.fit.fit import Fit
from autoscaler.fit.node_state import NodeState
from autoscaler.model.kube.pod_spec import Container, PodSpec, PodTemplate, ResourceRequirements
from autoscaler.model.plan import ReservePlan
from autoscaler.model.quantity import CPU, ResourceList
from autoscaler.model.reasons import listed
from autoscaler.model.schedule import ALWAYS, parse_schedule
from autoscaler.model.settings import Reserve
from autoscaler.model.times import format_time


class ReservedRoom:
    """One reserve in one plan: its pod, its hours, and the nodes on which room is kept for it."""

    def __init__(self, number: int, reserve: Reserve, node_state: NodeState, now: float) -> None:
        self.reserve, self.name = reserve, reserve.name or str(number)
        self.period = parse_schedule(reserve.when).period(now) if reserve.when else ALWAYS
        self.active = self.period.start <= now
        requests: ResourceList = {name: f"{n}m" if name == CPU else str(n) for name, n in reserve.requests.items()}
        containers = (Container(resources=ResourceRequirements(requests)),)
        spec = PodSpec(containers=containers, node_selector=reserve.nodes, tolerations=reserve.tolerations)
        spec = replace(spec, priority_class_name=reserve.priority_class)
        pod, self.refusal, _ = admit(node_state.cluster, "", PodTemplate(spec=spec))
        self.fit = Fit(node_state, pod, growth=True)
        self.nodes = Counter[int]()
        """How many of its pods have room on each node."""
        self.free_before = 0
        """How many had room before any job shrank for it."""
        self.freed_by: list[str] = []
        """The jobs that shrink for something else, and without which it would have less room."""
        self.awaits_terminations = False
        self.restored_by: list[str] = []
        self.taken_by: list[str] = []
        """The Pending pods that would take its room if it were restored."""

    def __str__(self) -> str:
        return f"reserve {self.name}"

    @property
    def kept(self) -> int:
        return self.nodes.total()

    @property
    def lacking(self) -> int:
        return self.reserve.count - self.kept

    def keep(self, node: int, count: int) -> None:
        self.fit.node_state.add(self.fit.pod, node, count)
        self.nodes += Counter({node: count})
        self.fit.node_state.undo.record(self.nodes.__isub__, Counter({node: count}))

    def shares_nodes_with(self, other: "ReservedRoom") -> bool:
        """Whether the other keeps room on a node that this one's pods could use."""
        return not self._eligible.isdisjoint(other.nodes)

    @cached_property
    def _eligible(self) -> set[int]:
        return set(self.fit.eligible.nodes.tolist())

    def move(self, sign: int) -> None:
        for node, count in self.nodes.items():
            self.fit.node_state.add(self.fit.pod, node, sign * count)


class Reserves:
    """All reserves, and whether the nodes now count their pods."""

    def __init__(self, reserves: Sequence[Reserve], node_state: NodeState, now: float) -> None:
        self.all = [ReservedRoom(number, reserve, node_state, now) for number, reserve in enumerate(reserves, 1)]
        self.active = [room for room in self.all if room.active]
        self.released = False
        self._undo = node_state.undo

    def release(self) -> None:
        """After the last step, so that the plan shows this room as the free room that it is."""
        for room in self.active:
            room.move(-1)
        self.released = True

    @contextmanager
    def counting(self, rooms: Sequence[ReservedRoom]) -> Iterator[None]:
        """The nodes with the pods of just these reserves on them."""
        with self._undo.trial():
            for room in self.active:
                if (room in rooms) == self.released:
                    room.move(1 if self.released else -1)
            yield


def reserve_plan(room: ReservedRoom) -> ReservePlan:
    reserve, nodes = room.reserve, room.fit.node_state.index.nodes
    change = room.period.end if room.active else room.period.start
    changes_at = format_time(change) if math.isfinite(change) else None
    message = f"its hours begin at {changes_at}"
    if room.active:
        message = f"{_state(room)}; its hours end at {changes_at}" if changes_at else _state(room)
    return ReservePlan(
        name=room.name,
        count=reserve.count,
        requests=reserve.requests,
        nodes=reserve.nodes,
        when=reserve.when or None,
        active=room.active,
        changes_at=changes_at,
        before=room.free_before,
        after=room.kept,
        placements={nodes[node].name: count for node, count in sorted(room.nodes.items())},
        restored_by=sorted(room.restored_by),
        message=message,
    )


def reserved_by_node(reserves: Reserves) -> dict[int, Counter[str]]:
    amounts: dict[int, Counter[str]] = {}
    for room in reserves.active:
        for node, count in room.nodes.items():
            amounts.setdefault(node, Counter()).update({name: n * count for name, n in room.fit.pod.requests.items()})
    return amounts


def reserve_warnings(reserves: Reserves) -> Iterator[str]:
    """A wrong label, taint or resource would otherwise keep nothing free in silence."""
    for room in reserves.all:
        fit = room.fit
        if room.refusal:
            yield f"{room}: {room.refusal.message}"
        if (most := room_if_empty(fit.node_state, fit.pod)) < room.reserve.count:
            why = f": {fit.refusal('its pod')}" if not most else ""
            yield f"{room} is for {room.reserve.count}, and its nodes could hold {most} if they were empty{why}"


def _state(room: ReservedRoom) -> str:
    if not room.lacking:
        if room.restored_by:
            return f"{_shrink(room.restored_by)} to restore it"
        first = [_shrink(room.freed_by)] if room.freed_by else []
        first += ["terminating pods end"] if room.awaits_terminations else []
        return f"its room is free only once {' and '.join(first)}" if first else "its room is free"
    if room.kept > room.lacking and not room.restored_by:
        return f"it is restored once it has room for only {room.reserve.count // 2}"
    if room.taken_by:
        return f"it is not restored while {listed(room.taken_by)} would take the room"
    return "no job of its priority or lower can shrink enough to restore it"


def _shrink(jobs: list[str]) -> str:
    return f"{listed(sorted(jobs))} {'shrinks' if len(jobs) == 1 else 'shrink'}"
