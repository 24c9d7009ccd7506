"""Before jobs grow, each reserve takes what is free, and jobs shrink to restore one that has run low."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from autoscaler.model.kube.pod import Pod
from autoscaler.model.quantity import format_resources
from autoscaler.model.reasons import Reason
from autoscaler.model.times import format_time
from autoscaler.planning.capacity import PodSet
from autoscaler.planning.growth_order import in_growth_order
from autoscaler.planning.job_state import JobState
from autoscaler.planning.owners import raised_minimum
from autoscaler.planning.quotas import RoomRequest
from autoscaler.planning.reclaim.constraints import Constraints, TeamRule
from autoscaler.planning.reclaim.reclaimer import Reclaimer
from autoscaler.planning.replicas import room_of
from autoscaler.planning.reserves import ReservedRoom
from autoscaler.planning.state import PlanState

_OPENING = 1800
"""Seconds from the start of its hours in which pods that were there already do not count as using a reserve."""


def keep_reserves(state: PlanState) -> None:
    state.replan_times += (time for room in state.capacity.reserves.all for time in room.period)
    if not (rooms := _fewest_nodes_first(state)):
        return
    # A minimum is a need, and may use a reserve as a pending pod may.
    below = (j for j in state.jobs if j.target < j.job.minimum and j.may_grow and not raised_minimum(j.job))
    for planned in in_growth_order(below):
        planned.grow(planned.job.minimum)
    wanted = _wanted(state)
    for room in rooms:
        _take_free_room(state, room, wanted)
    with state.after_terminations():
        restorer, without_shrinks = _Restorer(state, wanted), _room_without_shrinks(state, rooms)
        for room in rooms:
            free_now = room.kept
            _take_free_room(state, room, wanted)
            room.awaits_terminations = room.kept > free_now and any(node in room.nodes for _, node in state.leaving)
            room.freed_by = _shrinking_on_its_nodes(state, room) if without_shrinks[room] < room.kept else []
            room.free_before = room.kept
            if room.lacking and (room.kept <= room.lacking or restorer.was_never_whole(room)):
                restorer.restore(room)


def move_reserves(state: PlanState) -> bool:
    """To the room that growth has left, as the next plan would. Call it in a trial. Returns whether all of it moved."""
    rooms = _fewest_nodes_first(state)
    before = {room: room.nodes.copy() for room in rooms}
    for room, nodes in before.items():
        for node, count in nodes.items():
            room.keep(node, -count)
    wanted = _wanted(state)
    for room in rooms:
        _take_free_room(state, room, wanted)
    return all(room.kept >= before[room].total() for room in rooms) and any(r.nodes != before[r] for r in rooms)


def _fewest_nodes_first(state: PlanState) -> list[ReservedRoom]:
    """Or another could take the only room that one can use."""
    return sorted(state.capacity.reserves.active, key=lambda room: len(room.fit.eligible.nodes))


def _wanted(state: PlanState) -> NDArray[np.float64]:
    """For each node, how much growth needs it. A job that has few nodes to choose from counts for more.

    So does one that grows earlier, or a reserve could take the room that another job has just given up for it.
    """
    wanted, jobs = np.zeros(len(state.capacity.node_state.index)), in_growth_order(state.growing())
    fits = {(id(f.eligible), *f.needs.amounts.items()): f for planned in jobs for f, _ in planned.pod_sets}
    for place, nodes in enumerate(filter(len, (fit.feasible() for fit in fits.values()))):
        wanted[nodes] += 0.5**place / len(nodes)
    return wanted


def _take_free_room(state: PlanState, room: ReservedRoom, wanted: NDArray[np.float64]) -> None:
    """Under the ceiling too, or a pod that used the room would have a job shrink for load."""
    capacity, fit = state.capacity, room.fit
    over = capacity.ceiling.excess(fit.pod.requests, room.lacking)
    left = room.lacking + min((-amount // fit.pod.requests[name] for name, amount in over.items()), default=0)
    nodes = fit.feasible() if left > 0 else fit.eligible.nodes[:0]
    nodes = nodes[np.lexsort((capacity.node_state.packing_score[nodes], wanted[nodes]))][:left]
    for node, slots in zip(nodes.tolist(), fit.needs.room(nodes).tolist(), strict=True):
        if count := min(slots, left):
            room.keep(node, count)
            left -= count


def _room_without_shrinks(state: PlanState, rooms: Sequence[ReservedRoom]) -> Counter[ReservedRoom]:
    """How many pods of each would have room if the workers that the plan has removed so far stayed."""
    node_state, free = state.capacity.node_state, Counter[ReservedRoom]()
    with state.capacity.reserves.counting([]):
        for planned in state.jobs:
            for pod, node in room_of(planned.removed):
                node_state.add(pod, node)
        for room in rooms:
            # Its own nodes first, so that it takes no room that another has.
            nodes = room.fit.feasible()
            nodes = nodes[np.argsort(~np.isin(nodes, list(room.nodes)), kind="stable")][: room.reserve.count]
            for node, slots in zip(nodes.tolist(), room.fit.needs.room(nodes).tolist(), strict=True):
                if count := min(slots, room.reserve.count - free[room]):
                    node_state.add(room.fit.pod, node, count)
                    free[room] += count
    return free


def _shrinking_on_its_nodes(state: PlanState, room: ReservedRoom) -> list[str]:
    return [str(planned) for planned in state.jobs if any(node in room.nodes for _, node in room_of(planned.removed))]


class _Restorer:
    """The jobs that could give way to a reserve, and what is on each node."""

    def __init__(self, state: PlanState, wanted: NDArray[np.float64]) -> None:
        self._state, self._capacity, self._wanted = state, state.capacity, wanted
        self._reclaimers: dict[int, Reclaimer] = {}
        """By the highest priority among their donors."""

    def was_never_whole(self, room: ReservedRoom) -> bool:
        """Whether it would lack room even if the pods that came to use it left, as when its hours begin."""
        capacity, needs, slots = self._capacity, room.fit.needs.amounts, 0
        node_state, opening = capacity.node_state, capacity.now < room.period.start + _OPENING
        start = format_time(room.period.start) if opening else ""
        others = [other for other in capacity.reserves.active if other is not room and room.shares_nodes_with(other)]
        for node in room.fit.eligible.nodes.tolist():
            workers = self._workers.get(node, ())
            staying = [pod for planned, index, pod in workers if index < planned.target]
            staying += [other.fit.pod for other in others for _ in range(other.nodes[node])]
            staying += [pod for pod in self._other_pods.get(node, ()) if pod.created < start] if opening else []
            free = {
                n: node_state.allocatable[n][node] - sum(node_state.takes(p, node, n) for p in staying) for n in needs
            }
            slots += max(min(free[name] // amount for name, amount in needs.items()), 0)
            if slots >= room.reserve.count:
                return False
        return True

    def restore(self, room: ReservedRoom) -> None:
        """All of it at once, so that one restart serves several pods."""
        count, shape = room.reserve.count, format_resources(room.reserve.requests)
        cause = Reason("reserved", f"gives way to {room}, which has room for {room.kept} of {count} (each {shape})")
        shrunk, gave = {planned for planned in self._state.jobs if planned.shrunk}, dict[JobState, None]()
        with self._capacity.undo.trial() as trial:
            while room.lacking and (more := self._shrink_for_one(room)):
                gave |= dict.fromkeys(more)
            if gave and self._state.unplaced:
                with self._capacity.reserves.counting([]):
                    room.taken_by = sorted({name for (fit, _), name in self._state.unplaced if fit.has_room()})
            if room.taken_by:
                return
            trial.keep()
        for planned in gave:
            room.restored_by.append(str(planned))
            earlier = planned.reasons.cause if planned in shrunk else None
            planned.reasons.cause = (
                Reason(earlier.code, f"{earlier.message}, and {cause.message}") if earlier else cause
            )

    def _shrink_for_one(self, room: ReservedRoom) -> list[JobState]:
        """And for as many more as cost no more. Returns the jobs that shrank."""
        capacity, fit = self._capacity, room.fit
        if (priority := fit.pod.shape.priority) not in self._reclaimers:
            self._reclaimers[priority] = Reclaimer(capacity, [j for j in self._state.jobs if j.priority <= priority])
        reclaimer = self._reclaimers[priority]
        for rule, pods in self._team_rules(room):
            constraints = Constraints(math.inf, team_rule=rule)
            with capacity.undo.trial() as trial:
                request = RoomRequest([PodSet(fit, 1)], fit.pod.requests)
                gave = [] if reclaimer.budget_spent else reclaimer.make_room(request, constraints)
                if gave and len(fit.feasible()) and not capacity.ceiling.excess(fit.pod.requests):
                    reclaimer.extend_to_identical(gave, PodSet(fit, pods), constraints)
                    _take_free_room(self._state, room, self._wanted)
                    trial.keep()
                    return gave
        return []

    def _team_rules(self, room: ReservedRoom) -> Iterator[tuple[TeamRule | None, int]]:
        """Who gives, and for how many pods. What a team holds beyond its limit is that team's to give back."""
        if not (teams := self._capacity.teams):
            yield None, room.lacking
            return
        lacking, requests = room.lacking, room.fit.pod.requests
        for team in teams.by_name.values():
            over = (
                (team.use[name] - most) / requests[name] for name, most in team.share.limit.items() if name in requests
            )
            if (pods := math.ceil(max(over, default=0))) > 0:
                yield TeamRule(team, 0, other_teams=False), min(pods, room.lacking)
                lacking -= pods
        if lacking > 0:
            yield TeamRule.for_nobody(teams), lacking

    @cached_property
    def _workers(self) -> dict[int, list[tuple[JobState, int, Pod]]]:
        """By node, each with its job and the index of its replica."""
        found: dict[int, list[tuple[JobState, int, Pod]]] = {}
        for planned in self._state.all_jobs:
            for index, replica in enumerate(planned.replicas if planned.job.opted_in else ()):
                for pod, node in replica.room:
                    found.setdefault(node, []).append((planned, index, pod))
        return found

    @cached_property
    def _other_pods(self) -> dict[int, list[Pod]]:
        """By node, those that are not leaving."""
        position, found = self._capacity.node_state.index.position, dict[int, list[Pod]]()
        known = {pod.key for j in self._state.all_jobs if j.job.opted_in for pod in j.job.workers}
        known.update(pod.key for pod, _ in self._state.leaving)
        for pod in (pod for some in self._capacity.cluster.pods.values() for pod in some.values()):
            if pod.node in position and pod.key not in known:
                found.setdefault(position[pod.node], []).append(pod)
        return found
