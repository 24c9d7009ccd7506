"""Jobs come down to their maximum, and the cluster to its ceiling."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from operator import itemgetter

from msgspec.structs import replace

from autoscaler.fit.node_state import NodeState
from autoscaler.model.reasons import Reason
from autoscaler.planning.evidence.verdicts import past_peak
from autoscaler.planning.pending.queue import PendingQueue
from autoscaler.planning.reclaim.constraints import Constraints
from autoscaler.planning.reclaim.reclaimer import Reclaimer
from autoscaler.planning.state import PlanState


def come_down_to_maximum(state: PlanState) -> None:
    """Or to less, where a growth is undone or a smaller size is faster."""
    for planned in state.jobs:
        job, rollback = planned.job, planned.verdicts.rollback
        caps = [planned.limits.max_size, (rollback.size, rollback.reason) if rollback else None]
        if not (rollback or planned.cooling or planned.has_pending):
            caps.append(past_peak(job))
        most, cause = min([*filter(None, caps), (job.maximum, None)], key=itemgetter(0))
        if planned.target > (most := job.size_at_most(most) or job.minimum):
            planned.resize(most)
            planned.reasons.shrink(cause or Reason("above-max", f"it is above its maximum of {most}"))


def come_down_to_ceiling(state: PlanState, pending: PendingQueue) -> None:
    """The room that this frees may let a pending pod in, which adds to the load again."""
    while state.capacity.ceiling.excess() and _lower_load(state):
        pending.serve()
    pending.give_up()


def _lower_load(state: PlanState) -> bool:
    """Returns whether any job shrank."""
    ceiling = state.capacity.ceiling
    with state.after_terminations(), _after_resizes(state.capacity.node_state):
        over = {name: ceiling.describe(name) for name in ceiling.excess()}
        reclaimer = Reclaimer(state.capacity, state.jobs)
        gave = reclaimer.reduce_excess(Constraints(math.inf), ceiling.excess, lambda j: bool(over.keys() & j.requests))
        for planned in gave:
            name = next(name for name in over if name in planned.requests)
            planned.reasons.shrink(Reason("max-load", f"{name} is at {over[name]}"))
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
