"""Growth leaves each reserve its room. We cannot steer a pod, so that must hold wherever the scheduler puts them."""

from bisect import bisect_right
from collections.abc import Iterator

import numpy as np

from autoscaler.fit.fit import Fit
from autoscaler.fit.guarantee.count import room_on
from autoscaler.model.quantity import format_resources
from autoscaler.model.reasons import Reason
from autoscaler.planning.job_state import JobState, StepCheck
from autoscaler.planning.reserve.room import ReservedRoom
from autoscaler.planning.reserve.worst_case import Amounts, most_lost, slots_in


def reserved(planned: JobState) -> StepCheck | None:
    capacity, reserves = planned.capacity, planned.capacity.reserves
    if not reserves.active:
        return None
    sure: dict[ReservedRoom, int] = {}

    def check(size: int) -> Iterator[Reason]:
        rooms = [room for room in reserves.active if room.kept]
        # Once the steps are over, this only words the reason: a step that has no room anyway is not ours to explain.
        if size <= planned.job.minimum or (reserves.released and any(planned.misfit(size))):
            return
        for room in rooms:
            kept = f"{room} keeps room for {room.kept} (each {format_resources(room.reserve.requests)})"
            if reserves.released and not _has_room(planned, size, [room]) and _has_room(planned, size, []):
                yield Reason("reserved", kept)
                return
            if size > sure.get(room, 0) or reserves.released:
                sure[room] = _sure_size(planned, room)
                capacity.undo.record(sure.clear)
            if size > sure[room]:
                steer = "the scheduler could put a new worker there; a nodeSelector can keep the job off those nodes"
                yield Reason("reserved", f"{kept}, and {steer}")
                return
        if reserves.released and not _has_room(planned, size, rooms) and _has_room(planned, size, []):
            yield Reason("reserved", f"the room that is left is kept for {' and '.join(map(str, rooms))}")

    return check


def _has_room(planned: JobState, size: int, rooms: list[ReservedRoom]) -> bool:
    capacity = planned.capacity
    with capacity.reserves.counting(rooms):
        return (
            not capacity.ceiling.excess(planned.requests, size - planned.target)
            and capacity.place(planned.step_to(size)) is not None
        )


def _sure_size(planned: JobState, room: ReservedRoom) -> int:
    """The largest size at which the reserve is sure to keep what it has."""
    job, reserves, node_state = planned.job, planned.capacity.reserves, planned.capacity.node_state
    needs, nodes = room.fit.needs.amounts, room.fit.eligible.nodes
    with reserves.counting([]):
        # The workers that this plan has added are no more bound than the next.
        for replica in planned.replicas[job.size : planned.target]:
            for pod, node in replica.held:
                node_state.add(pod, node, -1)
        workers = [(fit, pods, _room_for(fit)[nodes]) for fit, pods in planned.pod_sets]
        for other in reserves.active:
            if other is not room:
                other.move(1)
        free = {name: node_state.free_array[name][nodes] for name in needs}
    spare = max(int(slots_in(free, needs).sum()) - room.kept, 0)
    losses = [(most_lost(free, needs, {n: _takes(fit, n) for n in needs}, fits), pods) for fit, pods, fits in workers]
    added = range(1, job.maximum - job.size + 1)
    return job.size + bisect_right(added, spare, key=lambda n: sum(lost(n * pods) for lost, pods in losses))


def _room_for(fit: Fit) -> Amounts:
    nodes, room = fit.eligible.nodes, np.zeros(len(fit.node_state.index), dtype=np.int64)
    room[nodes] = room_on(fit.node_state, fit.pod, fit.rules, nodes) * fit.passes_rules(nodes, after_shrinking=True)
    return room


def _takes(fit: Fit, resource: str) -> int:
    devices = fit.node_state.devices
    if devices and resource in devices.devices.requests:
        return devices.most_taken(fit.pod, resource)
    return min(fit.needs.amounts.get(resource, 0), 2**62)
