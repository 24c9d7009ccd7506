"""Step 5: when nothing more fits, workers move from better-off jobs to worse-off ones."""

import heapq

from autoscaler.model.reasons import Reason
from autoscaler.planning.job_state import JobState
from autoscaler.planning.reclaim.constraints import Constraints
from autoscaler.planning.reclaim.reclaimer import Reclaimer
from autoscaler.planning.state import PlanState
from autoscaler.planning.steps.growth import ROOM_IS_COMING, grow, take

_ROUNDS = 5  # A move can open the way for another. Further rounds all but never find one.


def rebalance(state: PlanState) -> None:
    if state.room_is_coming:
        _wait_for_room(state)
    if _let_go(state):
        state.hold_uncertain_room()
        grow(state)
    effort = 0
    for _ in range(_ROUNDS):
        reclaimer = Reclaimer(state, [planned for planned in state.jobs if not planned.cooling], effort)
        if not _move_workers(state, reclaimer):
            return
        effort = reclaimer.effort
        _let_go(state)
        state.hold_uncertain_room()
        grow(state)


def _let_go(state: PlanState) -> bool:
    """Jobs give up the workers that they are better off without. Returns whether any did."""
    any_did = False
    for planned in state.jobs:
        if planned.waits or (planned.cooling and not planned.shrunk):
            continue
        if (size := state.policy.best_up_to(planned.job, planned.target)) < planned.target:
            if planned.shrunk and planned.cause:
                message = f"{planned.cause.message}, and is no faster with {planned.target} than with {size}"
                planned.cause = Reason(planned.cause.code, message)
            else:
                planned.cause = Reason("peak", f"it is faster with {size} than with {planned.job.size}")
            planned.resize(size)
            any_did = True
    return any_did


def _wait_for_room(state: PlanState) -> None:
    """The last plan may have shrunk a job for this one already.

    Only as many wait as the room is enough for, or one pod that never ends would stop all sharing.
    """
    with state.after_terminations(), state.capacity.undo.trial():
        for planned in sorted(state.growing(), key=state.growth_order):
            size = state.policy.next_size(planned.job, planned.target)
            if isinstance(size, int) and planned.grow(size):
                planned.hold = ROOM_IS_COMING
    _keep_room_together(state)


def _keep_room_together(state: PlanState) -> None:
    """Pods end one by one. If others grew into the first of the room, a job's step would need a second shrink."""
    grown = Reclaimer(state, [planned for planned in state.jobs if planned.target > planned.job.size])

    def takes_growth(planned: JobState) -> bool:
        size = state.policy.next_size(planned.job, planned.target)
        if grown.budget_spent or not isinstance(size, int):
            return False
        constraints = Constraints(
            planned.priority,
            state.policy.min_donor_score(planned.job, planned.target, size),
            False,
            planned,
            evenly=True,
        )
        return take(grown, planned, size, constraints, "rebalance")

    short = []
    for planned in sorted(state.growing(), key=state.growth_order):
        with state.capacity.undo.trial():
            if not takes_growth(planned):
                short.append(planned)
    with state.after_terminations():
        for planned in short:
            before = planned.target
            if takes_growth(planned):
                planned.hold = ROOM_IS_COMING
                state.await_room(planned.postpone(before))


def _move_workers(state: PlanState, reclaimer: Reclaimer) -> bool:
    jobs, moved = state.growing(), False
    targets = {planned: planned.target for planned in state.jobs}
    heap = sorted((state.growth_order(planned), i) for i, planned in enumerate(jobs))
    while heap and not reclaimer.budget_spent:
        i = heapq.heappop(heap)[1]
        if jobs[i].may_grow and _receive(state, reclaimer, jobs[i], targets):
            targets[jobs[i]] = jobs[i].target
            moved = True
            heapq.heappush(heap, (state.growth_order(jobs[i]), i))
    return moved


def _receive(state: PlanState, reclaimer: Reclaimer, planned: JobState, targets: dict[JobState, int]) -> bool:
    """A gain that is worth restarting jobs for; failing that, any gain that restarts no more of them.

    `targets` are as they were before this move.
    """
    policy, job = state.policy, planned.job

    def accept(gave: list[JobState]) -> bool:
        if not policy.accepts((moved.job, targets[moved], moved.target) for moved in (planned, *gave)):
            return False
        targets.update((donor, donor.target) for donor in gave)
        return True

    step = policy.next_size(job, planned.target)
    if not isinstance(step, int):
        return False
    if reclaimer.effort and planned.grow(step):  # Into what an earlier move left over.
        return True
    for size, restarts in ((policy.min_useful_size(job, planned.target), True), (step, False)):
        if size is not None:
            constraints = Constraints(
                planned.priority, policy.min_donor_score(job, planned.target, size), restarts, planned, evenly=True
            )
            if take(reclaimer, planned, size, constraints, "rebalance", accept):
                return True
    return False
