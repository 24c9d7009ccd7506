"""Growth leaves each reserve its room. We cannot steer a pod, so that must hold wherever the scheduler puts them."""

from bisect import bisect_right
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager

from autoscaler.model.quantity import format_resources
from autoscaler.model.reasons import NO_LIMIT, Reason
from autoscaler.planning.capacity import Capacity
from autoscaler.planning.job_reasons import StepCheck
from autoscaler.planning.job_state import JobState
from autoscaler.planning.owners import raised_minimum
from autoscaler.planning.replicas import PodOnNode, room_of
from autoscaler.planning.reserves import ReservedRoom
from autoscaler.planning.worst_case import room_for, slots_lost

_STEER = "the scheduler could put a new worker there; a nodeSelector can keep the job off those nodes"


def reserved(planned: JobState) -> StepCheck | None:
    capacity, reserves = planned.capacity, planned.capacity.reserves
    if not reserves.active:
        return None
    limits = capacity.shared(_ReserveLimits)
    needed = 0 if raised_minimum(planned.job) else planned.job.minimum

    def check(size: int) -> Iterator[Reason]:
        # Once the steps are over, this only words the reason: a step that has no room anyway is not ours to explain.
        if size <= needed or (reserves.released and any(planned.misfit(size))):
            return
        if reserves.released and (rooms := limits.in_the_way(planned, size)):
            several = f"the room that is left is kept for {' and '.join(map(str, rooms))}"
            yield Reason("reserved", several if len(rooms) > 1 else _kept(rooms[0]))
            return
        if size > limits.sure_alone.get(planned, 0) and size > (sure := limits.sure_size(planned))[0]:
            yield Reason("reserved", f"{_kept(sure[1])}, and {_STEER}")

    return check


@contextmanager
def each_by_itself(capacity: Capacity, jobs: Sequence[JobState]) -> Iterator[None]:
    """While these jobs grow, each may have what would be sure if it grew alone. Waves keep them from adding up."""
    if not capacity.reserves.active:
        yield
        return
    limits = capacity.shared(_ReserveLimits)
    limits.sure_alone = {planned: limits.sure_size(planned)[0] for planned in jobs}
    yield
    limits.sure_alone = {}


def would_restart_again(planned: JobState) -> Reason | None:
    """Workers that miss a reserve leave its spare room for the next plan to count on again, with another restart.

    So a growth that only this risk cuts short must add more than the job has above its minimum. A second one cannot.
    """
    job, capacity = planned.job, planned.capacity
    if not (capacity.reserves.active and 0 < planned.target - job.size <= job.size - job.minimum and planned.may_grow):
        return None
    if planned.team and planned.team.score(planned.requests, job.size - planned.target + 1) <= 0:
        return None  # Its team's guarantee is worth the restarts.
    if [reason.code for reason in planned.obstacles()] != ["reserved"]:
        return None
    room = capacity.shared(_ReserveLimits).sure_size(planned)[1]
    return Reason("reserved", f"{_kept(room)}, and beyond {planned.target} workers {_STEER}")


def _kept(room: ReservedRoom) -> str:
    return f"{room} keeps room for {room.kept} (each {format_resources(room.reserve.requests)})"


class _ReserveLimits:
    """What the reserves allow each kind of worker. A reserve's answers stand until a pod comes or goes on its nodes."""

    def __init__(self, capacity: Capacity) -> None:
        self._capacity, self._moves = capacity, capacity.node_state.moves
        self._seen = len(self._moves)
        self._more: dict[ReservedRoom, dict[Hashable, int]] = {room: {} for room in capacity.reserves.active}
        self._on_node: dict[int, list[ReservedRoom]] = {}
        for room in self._more:
            for node in room.fit.eligible.nodes.tolist():
                self._on_node.setdefault(node, []).append(room)
        self.sure_alone: dict[JobState, int] = {}
        self._in_the_way: dict[Hashable, list[ReservedRoom]] = {}

    def sure_size(self, planned: JobState) -> tuple[int, ReservedRoom]:
        """The largest size at which every reserve is sure to keep what it has, and the one that sets it."""
        for node in {node for _, node, _ in self._moves[self._seen :]}:
            for room in self._on_node.get(node, ()):
                self._more[room].clear()
        # The workers that this plan has added are no more bound than the next, and nor is any that restarts.
        staying = 0 if planned.job.restarts else planned.job.size
        added: dict[ReservedRoom, list[PodOnNode]] = {}
        for pod, node in room_of(planned.replicas[staying : planned.target]):
            for room in self._on_node.get(node, ()):
                added.setdefault(room, []).append((pod, node))
        kind, limits = _kind(planned), {}
        for room, known in self._more.items():
            if not room.kept:
                limits[room] = NO_LIMIT
            elif room in added or kind is None:
                limits[room] = self._sure_replicas(planned, room, added.get(room, ()))
            else:
                limits[room] = known[kind] = known[kind] if kind in known else self._sure_replicas(planned, room, ())
        self._seen = len(self._moves)
        room = min(limits, key=limits.__getitem__)
        return staying + limits[room], room

    def in_the_way(self, planned: JobState, size: int) -> list[ReservedRoom]:
        """Once the steps are over: the reserves but for which the step would have room."""
        key = _kind(planned) or planned, size - planned.target
        if key not in self._in_the_way:
            rooms = [room for room in self._more if room.kept]
            if _has_room(planned, size, rooms) or not _has_room(planned, size, []):
                rooms = []
            self._in_the_way[key] = next(([r] for r in rooms if not _has_room(planned, size, [r])), rooms)
        return self._in_the_way[key]

    def _sure_replicas(self, planned: JobState, room: ReservedRoom, added: Sequence[PodOnNode]) -> int:
        reserves, node_state, nodes = self._capacity.reserves, self._capacity.node_state, room.fit.eligible.nodes
        beside = [other for other in reserves.active if other is not room and room.shares_nodes_with(other)]
        with self._capacity.undo.trial():
            for other in () if reserves.released else (room, *beside):
                other.move(-1)
            for pod, node in added:
                node_state.add(pod, node, -1)
            workers = [(fit, room_for(fit, nodes)) for fit, _ in planned.pod_sets]
            for other in beside:
                other.move(1)
            lost, slots = slots_lost(room.fit, workers), room.fit.needs.room(nodes)
        spare, each = max(int(slots.sum()) - room.kept, 0), [pods for _, pods in planned.pod_sets]
        return bisect_right(range(1, NO_LIMIT), spare, key=lambda n: lost([n * pods for pods in each]))


def _kind(planned: JobState) -> Hashable:
    """Equal for jobs whose workers fit the same room. None if that depends on more than amounts."""
    if all(fit.needs_only_room for fit, _ in planned.pod_sets):
        return tuple((fit.eligible, pods, *fit.needs.amounts.items()) for fit, pods in planned.pod_sets)
    return None


def _has_room(planned: JobState, size: int, rooms: list[ReservedRoom]) -> bool:
    capacity = planned.capacity
    with capacity.reserves.counting(rooms):
        return (
            not capacity.ceiling.excess(planned.requests, size - planned.target)
            and capacity.place(planned.step_to(size)) is not None
        )
