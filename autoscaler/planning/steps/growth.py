"""Jobs grow into free room, one step at a time."""

from collections.abc import Callable

from autoscaler.model.reasons import Code, Reason, listed
from autoscaler.model.times import format_time
from autoscaler.planning.job_state import JobState
from autoscaler.planning.quotas import Request
from autoscaler.planning.reclaim.constraints import Constraints
from autoscaler.planning.reclaim.reclaimer import Reclaimer
from autoscaler.planning.state import PlanState
from autoscaler.planning.steps.batch import grow_in_batches
from autoscaler.planning.steps.growth_queue import GrowthQueue
from autoscaler.planning.steps.stranding import fill_without_stranding

Accept = Callable[[list[JobState]], bool]
ROOM_IS_COMING = Reason("terminating-pods", "it waits for room that terminating pods are freeing")


def grow(state: PlanState) -> None:
    _reach_minimums(state)
    fill_free_room(state)


def _reach_minimums(state: PlanState) -> None:
    """A minimum is a need: others give way for it as they do for a pending pod. It is met whole or not at all."""
    below = sorted((j for j in state.jobs if j.target < j.job.minimum and j.may_grow), key=JobState.growth_order)
    below = [planned for planned in below if not planned.grow(planned.job.minimum)]
    if not below:
        return
    coming = state.room_is_coming
    with state.after_terminations():
        reclaimer = Reclaimer(state.capacity, state.jobs)
        for planned in below:
            job = planned.job
            if not planned.grow(job.minimum):
                take(reclaimer, planned, job.minimum, Constraints.for_minimum(planned), "make-room")
                state.await_room(planned.replicas[job.size : planned.target])
            elif coming:
                planned.reasons.hold(ROOM_IS_COMING)
                state.await_room(planned.postpone(job.size))


def fill_free_room(state: PlanState) -> None:
    """Jobs whose cooldown is about to end take their turns too, or the first one out of it would take all the room."""
    if state.is_full:
        return
    jobs = state.growing()
    cooling = [planned for planned in state.jobs if jobs and planned.may_grow_soon]
    for planned in jobs + cooling if cooling else ():
        planned.goes_last = False
    fill_without_stranding(jobs + cooling, lambda: _take_turns(jobs + cooling))
    if cooling := [planned for planned in cooling if planned.target > planned.job.size]:
        _leave_room(state, cooling)
    for planned in state.jobs:
        planned.goes_last = True


def _leave_room(state: PlanState, cooling: list[JobState]) -> None:
    for planned in cooling:
        planned.resize(planned.job.size)
    until = format_time(max(planned.job.cooldown_ends for planned in cooling))
    names = listed([str(planned) for planned in cooling])
    kept = Reason("cooldown", f"the room that is left is the share of {names}, in cooldown until {until}")
    for planned in sorted(state.growing(), key=JobState.growth_order):
        # One step is too little for the others to take it back.
        settled = planned.target == planned.job.size and not planned.unsettled
        if settled and isinstance(size := planned.next_size(), int):
            planned.grow(size)
    for planned in state.growing():
        with state.capacity.undo.trial():
            fits = isinstance(size := planned.next_size(), int) and planned.grow(size)
        if fits:
            planned.reasons.hold(kept)


def _take_turns(jobs: list[JobState]) -> None:
    grow_in_batches(jobs)
    jobs = [planned for planned in jobs if planned.target < planned.job.maximum]
    while jobs:
        grew = False
        for planned in (queue := GrowthQueue(jobs)):
            size = planned.next_size()
            if isinstance(size, int) and planned.grow(size):
                grew = True
                if size < planned.job.maximum:
                    queue.again()
        # Free room only dwindles, but another job's pods can satisfy an affinity or even out a spread.
        jobs = [j for j in jobs if grew and j.may_grow and any(fit.rules for fit, _ in j.pod_sets)]


def take(
    reclaimer: Reclaimer, planned: JobState, size: int, constraints: Constraints, code: Code, accept: Accept = bool
) -> bool:
    """Grow a job by shrinking others, if `accept` agrees to those that gave, or change nothing."""
    if not reclaimer.may_find_donors(constraints):
        return False
    with planned.capacity.undo.trial() as trial:
        gave = reclaimer.make_room(Request.to_grow(planned, size), constraints)
        if not gave or not planned.grow(size) or not accept(gave):
            return False
        trial.keep()
    planned.credit(gave, code)
    return True
