"""Whether the scheduler could leave GPUs without CPU or memory, and whose pods would do so."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from autoscaler.fit.fit import Fit
from autoscaler.fit.node_index import Positions
from autoscaler.fit.node_state import NodeState
from autoscaler.model.job import JobKey
from autoscaler.model.kube.pods.spec import DEFAULT_SCHEDULER
from autoscaler.model.plan import JobPlan
from autoscaler.model.quantity import CPU, MEMORY, gpus, is_gpu
from autoscaler.planning.job_state import JobState
from autoscaler.planning.result import PlanResult

_MOST_JOBS, _MOST_NODES = 24, 500
"""A wave for each of more jobs takes too long, and so does a forecast for more nodes."""


class GpusAtRisk(NamedTuple):
    """The GPU jobs that grow or lack a node, those with least CPU for a GPU first, and the nodes with room for them."""

    jobs: list[tuple[JobState, Fit]]
    nodes: Positions
    stopped: set[JobKey]
    """Those of the jobs that would grow further if a node had room."""


def gpus_at_risk(result: PlanResult, node_state: NodeState, binding: Collection[JobKey]) -> GpusAtRisk | None:
    """None if the order of growths cannot matter, or cannot be forecast. `binding` have new workers on their way."""
    stopped = {job.key for job in result.plan.jobs if _lacks_room(job) and gpus(job.requests)}
    if not stopped or node_state.devices:
        return None
    jobs = [
        planned
        for planned in result.state.jobs
        if (planned.target > planned.job.size or planned.job.key in stopped or planned.job.key in binding)
        and gpus(planned.requests)
    ]
    if len(jobs) > _MOST_JOBS or len({frozenset(planned.requests.items()) for planned in jobs}) < 2:
        return None
    if not all(map(_goes_by_scores, jobs)):
        return None
    jobs.sort(key=lambda planned: (planned.requests.get(CPU, 0) / gpus(planned.requests), planned.tie_break))
    fits = [Fit(node_state, planned.pod_sets[0].fit.pod, growth=True) for planned in jobs]
    feasible = [fit.feasible() for fit in fits]
    nodes = np.unique(np.concatenate(feasible))
    if len(nodes) > _MOST_NODES or not any(map(_may_strand, fits, feasible)):
        return None
    return GpusAtRisk(list(zip(jobs, fits, strict=True)), nodes, stopped)


def _lacks_room(job: JobPlan) -> bool:
    """A job that grows is not in cooldown itself: what is left is kept for one that is."""
    return job.reason == "no-node-fits" or (job.reason, job.action) == ("cooldown", "grow")


def _goes_by_scores(planned: JobState) -> bool:
    """Whether its pods are all alike, and nothing but room and kube-scheduler's scores says where they go."""
    fit = planned.pod_sets[0].fit
    default = fit.pod.shape.spec.scheduler_name in (DEFAULT_SCHEDULER, "")
    alike = len(planned.pod_sets) == 1 and gpus(fit.needs.amounts) > 0
    return default and alike and not (fit.rules or planned.job.own_claims)


def _may_strand(fit: Fit, nodes: Positions) -> bool:
    """Whether such pods would use up the CPU or memory of one of these nodes before its GPUs."""
    free, needs = fit.node_state.free_array, fit.needs.amounts
    pods = sum(free[name][nodes] for name in filter(is_gpu, needs)) / gpus(needs)
    return any((free[name][nodes] < pods * needs[name]).any() for name in needs.keys() & {CPU, MEMORY})
