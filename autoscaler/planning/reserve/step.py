"""Before jobs grow, each reserve takes what is free, and jobs shrink to restore one that has run low."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from autoscaler.model.kube.pods.pod import Pod
from autoscaler.model.quantity import format_resources
from autoscaler.model.reasons import Reason
from autoscaler.model.times import format_time
from autoscaler.planning.capacity import PodSet
from autoscaler.planning.job_state import JobState
from autoscaler.planning.quotas import Request
from autoscaler.planning.reclaim.constraints import Constraints
from autoscaler.planning.reclaim.reclaimer import Reclaimer
from autoscaler.planning.reserve.room import ReservedRoom
from autoscaler.planning.state import PlanState

_OPENING = 1800
"""Seconds from the start of its hours in which pods that were there already do not count as using a reserve."""


def keep_reserves(state: PlanState) -> None:
    capacity = state.capacity
    capacity.replan_times += (time for room in capacity.reserves.all for time in room.period if math.isfinite(time))
    # Those with the fewest nodes first, or another could take the only room that they can use.
    rooms = sorted(capacity.reserves.active, key=lambda room: len(room.fit.eligible.nodes))
    if not rooms:
        return
    # A minimum is a need, and may use a reserve as a pending pod may.
    for planned in sorted(
        (j for j in state.jobs if j.target < j.job.minimum and j.may_grow), key=JobState.growth_order
    ):
        planned.grow(planned.job.minimum)
    wanted = _wanted(state)
    for room in rooms:
        _take_free_room(state, room, wanted)
    with state.after_terminations():
        reclaimer, without_shrinks = None, _room_without_shrinks(state, rooms)
        for room in rooms:
            free_now = room.kept
            _take_free_room(state, room, wanted)
            room.awaits_terminations = room.kept > free_now and any(node in room.nodes for _, node in state.leaving)
            room.freed_by = _shrinking_on_its_nodes(state, room) if without_shrinks[room] < room.kept else []
            room.free_before = room.kept
            if room.lacking and (room.kept <= room.lacking or _was_never_whole(state, room)):
                reclaimer = reclaimer or Reclaimer(capacity, state.jobs)
                _restore(state, room, reclaimer, wanted)


def _wanted(state: PlanState) -> NDArray[np.float64]:
    """For each node, how much growth needs it. A job that has few nodes to choose from counts for more."""
    wanted = np.zeros(len(state.capacity.node_state.index))
    fits = {(id(f.eligible), *f.needs.amounts.items()): f for planned in state.growing() for f, _ in planned.pod_sets}
    for fit in fits.values():
        if len(nodes := fit.feasible()):
            wanted[nodes] += 1 / len(nodes)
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
            for pod, node in _removed(planned):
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
    return [str(planned) for planned in state.jobs if any(node in room.nodes for _, node in _removed(planned))]


def _removed(planned: JobState) -> list[tuple[Pod, int]]:
    return [held for replica in planned.replicas[planned.target :] for held in replica.held] if planned.shrunk else []


def _was_never_whole(state: PlanState, room: ReservedRoom) -> bool:
    """Whether it would lack room even if the pods that came to use it left, as when its hours begin."""
    capacity, fit = state.capacity, room.fit
    node_state, nodes = capacity.node_state, fit.eligible.nodes
    staying = [held for j in state.all_jobs if j.job.opted_in for r in j.replicas[: j.target] for held in r.held]
    for other in capacity.reserves.active:
        staying += [(other.fit.pod, node) for node in other.nodes.elements() if other is not room]
    if capacity.now < room.period.start + _OPENING:
        staying += _there_before(state, format_time(room.period.start))
    slots = np.full(len(nodes), np.inf)
    for name, amount in fit.needs.amounts.items():
        free = list(node_state.allocatable[name])
        for pod, node in staying:
            free[node] -= node_state.takes(pod, node, name)
        slots = np.minimum(slots, np.array([max(free[node], 0) // amount for node in nodes.tolist()], dtype=np.float64))
    return bool(slots.sum() < room.reserve.count)


def _there_before(state: PlanState, start: str) -> list[tuple[Pod, int]]:
    position = state.capacity.node_state.index.position
    workers = {pod.key for j in state.all_jobs if j.job.opted_in for pod in j.job.workers}
    workers.update(pod.key for pod, _ in state.leaving)
    pods = (pod for some in state.capacity.cluster.pods.values() for pod in some.values())
    return [(p, position[p.node]) for p in pods if p.node in position and p.created < start and p.key not in workers]


def _restore(state: PlanState, room: ReservedRoom, reclaimer: Reclaimer, wanted: NDArray[np.float64]) -> None:
    """All of it at once, so that one restart serves several pods."""
    capacity, fit, constraints = state.capacity, room.fit, Constraints(math.inf)
    count, shape = room.reserve.count, format_resources(room.reserve.requests)
    cause = Reason("reserved", f"gives way to {room}, which has room for {room.kept} of {count} (each {shape})")
    shrunk = {planned for planned in state.jobs if planned.shrunk}
    while room.lacking and not reclaimer.budget_spent:
        with capacity.undo.trial() as trial:
            gave = reclaimer.make_room(Request([PodSet(fit, 1)], fit.pod.requests), constraints)
            if not gave or not len(fit.feasible()) or capacity.ceiling.excess(fit.pod.requests):
                return
            reclaimer.extend_to_identical(gave, PodSet(fit, room.lacking), constraints)
            trial.keep()
        _take_free_room(state, room, wanted)
        for planned in gave:
            if str(planned) not in room.restored_by:
                room.restored_by.append(str(planned))
                earlier = planned.reasons.cause if planned in shrunk else None
                planned.reasons.shrink(
                    Reason(earlier.code, f"{earlier.message}, and {cause.message}") if earlier else cause
                )
