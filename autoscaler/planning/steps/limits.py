"""Steps 2 and 4: jobs come down to their maximum, and the cluster to its ceiling."""

import math

from autoscaler.model.reasons import Reason
from autoscaler.planning.pending.queue import PendingQueue
from autoscaler.planning.reclaim.constraints import Constraints
from autoscaler.planning.reclaim.reclaimer import Reclaimer
from autoscaler.planning.state import PlanState


def come_down_to_maximum(state: PlanState) -> None:
    for planned in state.jobs:
        most, cause = planned.limits.max_size or (planned.job.maximum, None)
        if planned.target > (most := planned.job.size_at_most(most) or planned.job.minimum):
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
    with state.after_terminations():
        over = {name: ceiling.describe(name) for name in ceiling.excess()}
        reclaimer = Reclaimer(state.capacity, state.jobs)
        gave = reclaimer.reduce_excess(Constraints(math.inf), ceiling.excess, lambda j: bool(over.keys() & j.requests))
        for planned in gave:
            name = next(name for name in over if name in planned.requests)
            planned.reasons.shrink(Reason("max-load", f"{name} is at {over[name]}"))
    return bool(gave)
