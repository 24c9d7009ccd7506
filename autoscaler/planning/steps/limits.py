"""Steps 1 and 3: jobs come down to their maximum, and the cluster to its ceiling."""

import math

from autoscaler.model.reasons import Reason
from autoscaler.planning.reclaim.constraints import Constraints
from autoscaler.planning.reclaim.reclaimer import Reclaimer
from autoscaler.planning.state import PlanState


def come_down_to_maximum(state: PlanState) -> None:
    for planned in state.jobs:
        if planned.target > planned.job.maximum:
            planned.resize(planned.job.maximum)
            planned.cause = Reason("above-max", f"it is above its maximum of {planned.job.maximum}")


def come_down_to_ceiling(state: PlanState) -> bool:
    """Returns whether any job shrank."""
    ceiling = state.capacity.ceiling
    if not ceiling.excess():
        return False
    with state.after_terminations():
        over = {name: ceiling.describe(name) for name in ceiling.excess()}
        reclaimer = Reclaimer(state, state.jobs)
        gave = reclaimer.reduce_excess(
            Constraints(math.inf), ceiling.excess, lambda planned: bool(over.keys() & planned.requests)
        )
        for planned in gave:
            name = next(name for name in over if name in planned.requests)
            planned.cause = Reason("max-load", f"{name} is at {over[name]}")
    return bool(gave)
