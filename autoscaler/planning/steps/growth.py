"""Jobs grow into free room, one step at a time."""

from autoscaler.planning.growth_order import GrowthOrder, GrowthQueue, in_growth_order
from autoscaler.planning.job_state import JobState
from autoscaler.planning.reclaim.constraints import Constraints
from autoscaler.planning.reclaim.reclaimer import Reclaimer
from autoscaler.planning.refusals.reserved import each_by_itself, would_restart_again
from autoscaler.planning.state import PlanState
from autoscaler.planning.steps.batch import grow_in_batches
from autoscaler.planning.steps.kept_room import (
    drop_spoiling_growth,
    keep_coming_room,
    leave_room_for_cooldowns,
    may_grow_soon,
    wait_for_room,
)
from autoscaler.planning.steps.reserves import move_reserves
from autoscaler.planning.steps.stranding import fill_without_stranding


def grow(state: PlanState) -> None:
    _reach_minimums(state)
    if state.leaving and not state.is_full:
        keep_coming_room(state)
    fill_free_room(state)


def _reach_minimums(state: PlanState) -> None:
    """A minimum is a need: others give way for it as they do for a pending pod. It is met whole or not at all."""
    below = in_growth_order(j for j in state.jobs if j.target < j.job.minimum and j.may_grow)
    below = [planned for planned in below if not planned.grow(planned.job.minimum)]
    if not below:
        return
    coming = state.room_is_coming
    with state.after_terminations():
        reclaimer = Reclaimer(state.capacity, state.jobs)
        for planned in below:
            job = planned.job
            if not planned.grow(job.minimum):
                reclaimer.take(planned, job.minimum, Constraints.for_minimum(planned), "make-room")
                state.await_room(planned.added)
            elif coming:
                wait_for_room(state, planned, job.size)


def fill_free_room(state: PlanState) -> None:
    """Jobs whose cooldown is about to end get their share too, or the first one out of it would take all the room."""
    if state.is_full:
        return
    jobs = state.growing()
    before = {planned: planned.target for planned in jobs}
    cooling = [planned for planned in state.jobs if jobs and may_grow_soon(planned)]
    order = GrowthOrder(resized_last=not cooling)
    fill_without_stranding(jobs + cooling, lambda penalties: _fill(jobs + cooling, order._replace(penalties=penalties)))
    if state.capacity.reserves.active and (left := state.growing()):
        with state.capacity.undo.trial() as trial:
            if move_reserves(state):
                trial.keep()
                _fill(left, order)
    while cut_short := {j: why for j in jobs if before[j] == j.job.size and (why := would_restart_again(j))}:
        for planned, why in cut_short.items():
            planned.resize(planned.job.size)
            planned.reasons.stop_growth(why)
        _fill(state.growing(), order)
    if cooling := [planned for planned in cooling if planned.target > planned.job.size]:
        leave_room_for_cooldowns(state, cooling, order)
    drop_spoiling_growth(state, before, order)


def _fill(jobs: list[JobState], order: GrowthOrder) -> None:
    if jobs:
        with each_by_itself(jobs[0].capacity, jobs):
            grow_in_batches(jobs, order)
            _grow_step_by_step(jobs, order)


def _grow_step_by_step(jobs: list[JobState], order: GrowthOrder) -> None:
    """The job that is worst off takes a step, until none can."""
    jobs = [planned for planned in jobs if planned.target < planned.job.maximum]
    while jobs:
        grew = False
        for planned in (queue := GrowthQueue(jobs, order)):
            if planned.take_step():
                grew = True
                if planned.target < planned.job.maximum:
                    queue.again()
        # Free room only dwindles, but another job's pods can satisfy an affinity or even out a spread.
        jobs = [j for j in jobs if grew and j.may_grow and any(fit.rules for fit, _ in j.pod_sets)]
