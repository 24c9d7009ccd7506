"""Step 4: jobs grow into free room, one step at a time."""

import heapq
from collections.abc import Callable

from autoscaler.model.reasons import Code, Reason
from autoscaler.planning.job_state import JobState
from autoscaler.planning.reclaim.constraints import Constraints
from autoscaler.planning.reclaim.reclaimer import Reclaimer
from autoscaler.planning.state import PlanState

ROOM_IS_COMING = Reason("terminating-pods", "it waits for room that terminating pods are freeing")


def reach_minimums(state: PlanState) -> None:
    """A minimum is a need: others give way for it as they do for a waiting pod. It is met whole or not at all."""
    below = sorted((d for d in state.jobs if d.target < d.job.minimum and d.may_grow), key=state.growth_order)
    below = [planned for planned in below if not planned.grow(planned.job.minimum)]
    if not below:
        return
    coming = state.room_is_coming
    with state.after_terminations():
        reclaimer = Reclaimer(state, state.jobs)
        for planned in below:
            if not planned.grow(planned.job.minimum):
                take(
                    reclaimer,
                    planned,
                    planned.job.minimum,
                    Constraints(planned.priority, receiver=planned),
                    "make-room",
                )
                state.await_room(planned.replicas[planned.job.size : planned.target])
            elif coming:
                planned.hold = ROOM_IS_COMING
                state.await_room(planned.postpone(planned.job.size))


def grow(state: PlanState) -> None:
    jobs = state.growing()
    while jobs:
        heap = sorted((state.growth_order(planned), i) for i, planned in enumerate(jobs))
        grew = False
        while heap:
            i = heapq.heappop(heap)[1]
            planned = jobs[i]
            size = state.policy.next_size(planned.job, planned.target)
            if isinstance(size, int) and planned.grow(size):
                grew = True
                if size < planned.job.maximum:
                    heapq.heappush(heap, (state.growth_order(planned), i))
        # Free room only dwindles, but another job's pods can satisfy an affinity or even out a spread.
        jobs = [d for d in jobs if grew and d.may_grow and any(fit.rules for fit, _ in d.pod_sets)]


def take(
    reclaimer: Reclaimer,
    planned: JobState,
    size: int,
    constraints: Constraints,
    code: Code,
    accept: Callable[[list[JobState]], bool] = bool,
) -> bool:
    """Grow a job by shrinking others, if `accept` agrees to those that gave, or change nothing."""
    with planned.capacity.undo.trial() as trial:
        gave = reclaimer.make_room(planned.step_to(size), constraints, planned.load_to(size))
        if not gave or not planned.grow(size) or not accept(gave):
            return False
        trial.keep()
    for donor in gave:
        # A job whose growth is taken back has only passed on what others gave it.
        passed_on = donor.forget_donors() if donor.target <= donor.job.size else []
        for source in [donor, *passed_on]:
            if source.shrunk:
                source.give_way(str(planned), code)
                planned.donors[source] = None
    return True
