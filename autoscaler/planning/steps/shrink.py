"""Jobs come down to their maximum, and the cluster to its ceiling."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from operator import itemgetter

from msgspec.structs import replace

from autoscaler.fit.node_state import NodeState
from autoscaler.model.job import Job
from autoscaler.model.reasons import Reason
from autoscaler.planning.pending.queue import PendingQueue
from autoscaler.planning.reclaim.constraints import Constraints, TeamRule
from autoscaler.planning.reclaim.reclaimer import Reclaimer
from autoscaler.planning.state import PlanState
from autoscaler.speed.curve import expected_speed, peak


def come_down_to_maximum(state: PlanState) -> None:
    """Or to less, where its size is refused or a smaller one is faster."""
    for planned in state.jobs:
        job = planned.job
        caps = [(r.sizes.start - 1, r.reason) for r in planned.refusals if r.sizes.start and job.size in r.sizes]
        if not (caps or planned.cooling or planned.has_pending):
            caps += _past_peak(job)
        most, cause = min([*caps, (job.maximum, None)], key=itemgetter(0))
        if planned.target > (most := planned.at_most(most)):
            planned.resize(most)
            planned.reasons.cause = cause or Reason("above-max", f"it is above its maximum of {job.maximum}")


def _past_peak(job: Job) -> Iterator[tuple[int, Reason]]:
    """A smaller size, if it was measured to be slower at its present one than it is expected to be there."""
    if job.observed_throughput and job.size > job.minimum:
        best = peak(job.throughput, job.sizes)
        if best < job.size and expected_speed(job.throughput, best) > expected_speed(job.throughput, job.size):
            verb = "was measured to be" if best in dict(job.observed_throughput) else "may be"
            yield best, Reason("peak", f"it {verb} faster with {best} than with {job.size}")


def come_down_to_ceiling(state: PlanState, pending: PendingQueue) -> None:
    """The room that this frees may let a pending pod in, which adds to the load again. No guarantee goes that way."""
    teams = state.capacity.teams
    rule = TeamRule.for_nobody(teams) if teams and pending.has_waiting_pods else None
    while state.capacity.ceiling.excess() and _lower_load(state, Constraints(math.inf, team_rule=rule)):
        pending.serve()
    pending.give_up()


def _lower_load(state: PlanState, constraints: Constraints) -> bool:
    """Returns whether any job shrank."""
    ceiling = state.capacity.ceiling
    with state.after_terminations(), _after_resizes(state.capacity.node_state):
        over = {name: ceiling.describe(name) for name in ceiling.excess()}
        reclaimer = Reclaimer(state.capacity, state.jobs)
        gave = reclaimer.reduce_excess(constraints, ceiling.excess, lambda j, _: bool(over.keys() & j.requests))
        for planned in gave:
            name = next(name for name in over if name in planned.requests)
            planned.reasons.cause = Reason("max-load", f"{name} is at {over[name]}")
    return bool(gave)


@contextmanager
def _after_resizes(node_state: NodeState) -> Iterator[None]:
    """A pod whose requests are being lowered is charged the old ones for a while. No job shrinks for that."""
    position, moves = node_state.index.position, []
    for pods in node_state.cluster.pods.values():
        for pod in pods.values():
            if pod.resized and not pod.terminating and pod.node in position:
                lowered = {name: min(amount, pod.shape.requests.get(name, 0)) for name, amount in pod.requests.items()}
                moves += [(pod, position[pod.node], -1), (replace(pod, requests=lowered), position[pod.node], 1)]
    for move in moves:
        node_state.add(*move)
    yield
    for pod, node, count in reversed(moves):
        node_state.add(pod, node, -count)
