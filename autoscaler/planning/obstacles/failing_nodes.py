"""We set only the size, so a job must not grow while the scheduler could send a worker to a node that would fail it."""

from collections.abc import Iterator

from autoscaler.fit.fit import Fit
from autoscaler.model.reasons import Reason
from autoscaler.planning.job_state import JobState, StepCheck


def failing_node(planned: JobState) -> Reason | StepCheck | None:
    node_state = planned.capacity.node_state
    if not len(node_state.index.failing):
        return None
    fits = [Fit(node_state, fit.pod, growth=False) for fit, _ in planned.pod_sets]

    def check(size: int) -> Iterator[Reason]:
        return filter(None, (fit.failing_node() for fit in fits))

    # Such a node may be full now, and get room from a shrink later in the plan.
    return next(check(planned.target), check)
