"""The sizes that the first plan of some waves gave to jobs which compete for GPUs.

Each later plan packs the nodes afresh, and its sizes may be far from the last one's. An order of growths that was found
for one plan would be of no use for the next, so the first plan's sizes stand while the same jobs share the same
room.
"""

import math
from collections.abc import Collection, Sequence
from fractions import Fraction

import numpy as np

from autoscaler.control.waves.gpus_at_risk import GpusAtRisk
from autoscaler.fit.node_state import NodeState
from autoscaler.model.job import JobKey
from autoscaler.model.quantity import CPU, MEMORY, gpus, is_gpu
from autoscaler.planning.job_state import JobState
from autoscaler.planning.result import PlanResult

MOST_UNEVEN = Fraction(3, 2)
"""The factor by which a job's size may differ from its share, where that strands fewer GPUs."""


class Shares:
    """The jobs that share the free GPUs, the size of each that lacks room, and what those sizes rest on."""

    def __init__(self) -> None:
        self.sizes: dict[JobKey, int] = {}
        self.jobs: set[JobKey] = set()
        self._premises: object = None

    def follow(self, result: PlanResult, at_risk: GpusAtRisk, node_state: NodeState) -> None:
        """`node_state` is the cluster without the plan."""
        jobs = [planned for planned, _ in at_risk.jobs]
        keys, stopped, peers = {planned.job.key for planned in jobs}, at_risk.stopped, are_peers(jobs)
        alone = peers and not _room_is_kept(result, self.jobs)
        if not (alone and keys <= self.jobs and self._premises == _premises(self.jobs, result, node_state)):
            self.sizes, self.jobs = {}, set()
            if peers and not _room_is_kept(result, ()) and _only_nodes_limit(result, at_risk):
                self.sizes = {planned.job.key: planned.target for planned in jobs if planned.job.key in stopped}
                self.jobs, self._premises = keys, _premises(keys, result, node_state)
        for planned in jobs:
            job, size = planned.job, self.sizes.pop(planned.job.key, 0)
            free_to_grow = (job.key in stopped or planned.target == job.maximum) and not planned.limits.refused_growth
            if size and job.key in result.state.limits.had_turn and job.size >= job.minimum:
                self.sizes[job.key] = job.size
            elif size and free_to_grow:
                self.sizes[job.key] = size


def are_peers(jobs: Sequence[JobState]) -> bool:
    return len({(planned.priority, planned.team) for planned in jobs}) == 1


def _premises(keys: Collection[JobKey], result: PlanResult, node_state: NodeState) -> object:
    """What these jobs ask for, and what they hold or could have on GPU nodes. Their own growth changes neither."""
    jobs, had_turn = [p for p in result.state.jobs if p.job.key in keys], result.state.limits.had_turn
    names = list(filter(is_gpu, node_state.total))
    nodes = np.flatnonzero(sum(np.array(node_state.allocatable[name]) > 0 for name in names))
    room = [
        int(node_state.free_array[name][nodes].sum()) + sum(p.requests.get(name, 0) * p.job.assigned for p in jobs)
        for name in (CPU, MEMORY, *names)
    ]
    asks = [(p.job.key, p.job.created, p.job.sizes, p.requests, p.cooling and p.job.key not in had_turn) for p in jobs]
    return asks, room, gpus(node_state.total)


def _room_is_kept(result: PlanResult, own: Collection[JobKey]) -> bool:
    """For a reserve, or for pending GPU pods other than the new workers of these jobs."""
    pending = (pods.row for pods in result.pending if pods.key not in own)
    return bool(result.state.capacity.reserves.active) or any(gpus(row.requests) and row.placements for row in pending)


def _only_nodes_limit(result: PlanResult, at_risk: GpusAtRisk) -> bool:
    """The forecast gives these jobs all free room. If they may not have it, the first could take the others' part."""
    capacity, jobs = result.state.capacity, [planned for planned, _ in at_risk.jobs]
    keys = {planned.job.key for planned in jobs}
    if any(job.reason not in ("no-node-fits", "at-max") for job in result.plan.jobs if job.key in keys):
        return False
    idle = gpus({name: int(free[at_risk.nodes].sum()) for name, free in capacity.node_state.free_array.items()})
    extra = min(idle, int(sum(planned.gpus * planned.target for planned in jobs) * (MOST_UNEVEN - 1)))
    sizes = ((p, p.job.size_at_most(p.target + math.ceil(extra / p.gpus)) or 0) for p in jobs)
    return all(planned.may_step(size) for planned, size in sizes if size > planned.target)
