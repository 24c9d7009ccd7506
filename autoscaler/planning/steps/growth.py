"""Jobs grow into free room, one step at a time."""

from collections.abc import Callable

from autoscaler.model.reasons import Code, Reason, listed
from autoscaler.model.times import format_time
from autoscaler.planning.growth_order import GrowthOrder, GrowthQueue, in_growth_order
from autoscaler.planning.job_state import JobState
from autoscaler.planning.owners import protected_until
from autoscaler.planning.quotas import RoomRequest
from autoscaler.planning.reclaim.constraints import Constraints
from autoscaler.planning.reclaim.reclaimer import Reclaimer
from autoscaler.planning.refusals.reserved import would_creep
from autoscaler.planning.reserve.step import move_reserves
from autoscaler.planning.state import KeptRoom, PlanState
from autoscaler.planning.steps.batch import grow_in_batches
from autoscaler.planning.steps.kept_room import drop_spoiling_growth, keep_coming_room
from autoscaler.planning.steps.stranding import fill_without_stranding

_SOON = 10  # In restart costs.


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
                take(reclaimer, planned, job.minimum, Constraints.for_minimum(planned), "make-room")
                state.await_room(planned.added)
            elif coming:
                state.wait_for_room(planned, job.size)


def fill_free_room(state: PlanState) -> None:
    """Jobs whose cooldown is about to end get their share too, or the first one out of it would take all the room."""
    if state.is_full:
        return
    jobs = state.growing()
    before = {planned: planned.target for planned in jobs}
    cooling = [planned for planned in state.jobs if jobs and _may_grow_soon(planned)]
    order = GrowthOrder(resized_last=not cooling)
    fill_without_stranding(jobs + cooling, lambda penalties: _fill(jobs + cooling, order._replace(penalties=penalties)))
    if state.capacity.reserves.active and (left := state.growing()):
        with state.capacity.undo.trial() as trial:
            if move_reserves(state):
                trial.keep()
                _fill(left, order)
    while creeping := {j: why for j in jobs if before[j] == j.job.size and (why := would_creep(j))}:
        for planned, why in creeping.items():
            planned.resize(planned.job.size)
            planned.reasons.stop_growth(why)
        _fill(state.growing(), order)
    if cooling := [planned for planned in cooling if planned.target > planned.job.size]:
        _leave_room(state, cooling, order)
    drop_spoiling_growth(state, before, order)


def _may_grow_soon(planned: JobState) -> bool:
    """Only a cooldown stops it, and that ends before others could repay the restart of giving its share back."""
    job, settings = planned.job, planned.capacity.settings
    soon = planned.capacity.now + _SOON * min(job.restart_cost, settings.restart_cost)
    if not planned.cooling or job.cooldown_ends > min(soon, protected_until(job, settings, for_guarantee=False)):
        return False
    wants = job.minimum <= job.size == planned.target < job.maximum
    return wants and [reason.code for reason in planned.holds()] == ["cooldown"]


def _leave_room(state: PlanState, cooling: list[JobState], order: GrowthOrder) -> None:
    until = format_time(max(planned.job.cooldown_ends for planned in cooling))
    names = listed([str(planned) for planned in cooling])
    share = Reason("cooldown", f"the share of {names}, in cooldown until {until}")
    for planned in cooling:
        state.kept[planned] = KeptRoom(planned.pod_sets_between(planned.job.size, planned.target), share)
        planned.resize(planned.job.size)
    for planned in in_growth_order(state.growing(), order):
        # Allow one step: a rebalance will not undo so small a change.
        if planned.target == planned.job.size and not planned.unsettled:
            planned.take_step()
    for planned in state.growing():
        with state.capacity.undo.trial():
            fits = planned.take_step()
        if fits:
            planned.reasons.stop_growth(Reason("cooldown", f"the room that is left is {share.message}"))


def _fill(jobs: list[JobState], order: GrowthOrder) -> None:
    """The job that is worst off takes a step, until none can."""
    grow_in_batches(jobs, order)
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


def take(
    reclaimer: Reclaimer,
    planned: JobState,
    size: int,
    constraints: Constraints,
    code: Code,
    *,
    accept: Callable[[list[JobState]], bool] = bool,
    despite: Code | None = None,
) -> bool:
    """Grow a job by shrinking others, if `accept` agrees to those that gave, or change nothing."""
    if not reclaimer.may_find_donors(constraints):
        return False
    with planned.capacity.undo.trial() as trial:
        gave = reclaimer.make_room(RoomRequest.to_grow(planned, size), constraints)
        if not gave or not planned.grow(size, despite) or not accept(gave):
            return False
        trial.keep()
    _credit(planned, gave, code)
    return True


def _credit(receiver: JobState, gave: list[JobState], code: Code) -> None:
    """Record that these jobs shrank for its growth. One whose own growth was undone names those that gave to it."""
    for donor in gave:
        earlier: dict[JobState, None] = {}
        if donor.target <= donor.job.size:
            earlier, donor.donors = donor.donors, {}
        for source in () if donor.has_pending else earlier:  # Or else they may give way to its pending pods too.
            source.reasons.forget(donor.job.key)
        for source in (donor, *earlier):
            if source.shrunk:
                source.reasons.give_way(receiver.job.key, code)
                receiver.donors[source] = None
