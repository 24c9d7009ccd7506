"""The sizes that the first plan of some waves gave to jobs which compete for GPUs.

Each later plan packs the nodes afresh, and its sizes may be far from the last one's. An order of growths that was found
for one plan would be of no use for the next, so the first plan's sizes stand while the jobs share the same room.
"""

import math
from collections.abc import Collection, Sequence

from autoscaler.control.waves.gpus_at_risk import GpusAtRisk, lacks_room
from autoscaler.fit.node_state import NodeState
from autoscaler.model.job import JobKey
from autoscaler.model.quantity import gpus
from autoscaler.planning.job_state import JobState
from autoscaler.planning.result import PlanResult


class Shares:
    """The jobs that share the free GPUs, how many those are with their own, and the size of each that lacks room."""

    def __init__(self) -> None:
        self.sizes: dict[JobKey, int] = {}
        self.jobs: set[JobKey] = set()
        self._gpus = 0

    def follow(self, result: PlanResult, at_risk: GpusAtRisk, node_state: NodeState) -> None:
        """`node_state` is the cluster without the plan."""
        jobs = [planned for planned, _ in at_risk.jobs]
        keys, stopped = {p.job.key for p in jobs}, {job.key for job in result.plan.jobs if lacks_room(job)}
        if not (keys <= self.jobs and self._gpus == _gpus_of(self.jobs, result, node_state) and are_peers(jobs)):
            self.sizes, self.jobs = {}, set()
            if are_peers(jobs) and _only_nodes_limit(result, at_risk):
                self.sizes = {planned.job.key: planned.target for planned in jobs if planned.job.key in stopped}
                self.jobs, self._gpus = keys, _gpus_of(keys, result, node_state)
        for planned in jobs:
            job, size = planned.job, self.sizes.pop(planned.job.key, 0)
            if size and job.key in result.state.limits.had_turn and job.size >= job.minimum:
                self.sizes[job.key] = job.size
            elif size and size in job.sizes and job.key in stopped and not planned.limits.refused_growth:
                self.sizes[job.key] = size


def are_peers(jobs: Sequence[JobState]) -> bool:
    return len({(planned.priority, planned.team) for planned in jobs}) == 1


def _gpus_of(keys: Collection[JobKey], result: PlanResult, node_state: NodeState) -> int:
    """Those that are free, and those that these jobs have on nodes. Their growth does not change the sum."""
    held = sum(planned.gpus * planned.job.assigned for planned in result.state.jobs if planned.job.key in keys)
    return gpus(node_state.total) - gpus(node_state.used) + held


def _only_nodes_limit(result: PlanResult, at_risk: GpusAtRisk) -> bool:
    """The forecast gives these jobs all free room. If they may not have it, the first could take the others' part."""
    capacity, jobs = result.state.capacity, [planned for planned, _ in at_risk.jobs]
    if capacity.reserves.active or any(gpus(p.row.requests) and p.row.placements for p in result.pending):
        return False
    keys = {planned.job.key for planned in jobs}
    if any(job.reason not in ("no-node-fits", "at-max") for job in result.plan.jobs if job.key in keys):
        return False
    idle = gpus({name: int(free[at_risk.nodes].sum()) for name, free in capacity.node_state.free_array.items()})
    extra = min(idle, int(sum(planned.gpus * planned.target for planned in jobs) * capacity.settings.min_gain / 2))
    sizes = ((p, p.job.size_at_most(p.target + math.ceil(extra / p.gpus)) or 0) for p in jobs)
    return all(planned.may_step(size) for planned, size in sizes if size > planned.target)
