"""When nothing more fits, workers move from better-off jobs to worse-off ones."""

from autoscaler.model.reasons import Reason
from autoscaler.planning.growth_order import GrowthQueue
from autoscaler.planning.job_state import JobState
from autoscaler.planning.reclaim.constraints import Constraints, has_waited
from autoscaler.planning.reclaim.reclaimer import Reclaimer
from autoscaler.planning.refusals.restarts import loses_growth_in_the_gap
from autoscaler.planning.state import PlanState
from autoscaler.planning.steps.growth import fill_free_room
from autoscaler.planning.steps.kept_room import await_terminations
from autoscaler.planning.steps.stranding import move_strands

_ROUNDING = 1e-9
_ROUNDS = 5  # A move can open the way for another. Further rounds all but never find one.


def rebalance(state: PlanState) -> None:
    if state.room_is_coming:
        await_terminations(state)
    if _drop_useless_workers(state):
        state.keep_uncertain_room()
        fill_free_room(state)
    effort = 0
    for _ in range(_ROUNDS):
        donors = [
            planned for planned in state.jobs if not planned.cooldown_protects(for_guarantee=bool(state.capacity.teams))
        ]
        reclaimer = Reclaimer(state.capacity, donors, effort)
        before = {planned: planned.target for planned in state.jobs}
        with state.capacity.undo.trial() as trial:
            if not _move_workers(state, reclaimer) or _lost_to_pending_pods(state, before):
                return
            trial.keep()
        effort = reclaimer.effort
        _drop_useless_workers(state)
        state.keep_uncertain_room()
        fill_free_room(state)


def _lost_to_pending_pods(state: PlanState, before: dict[JobState, int]) -> bool:
    """Whether the Pending pods of other namespaces would take so much of the freed room that no job could grow."""
    donors = {
        planned.job.key.namespace for planned, size in before.items() if planned.target < min(size, planned.job.size)
    }
    if not donors or not (others := [pods for pods, _ in state.unplaced if pods.fit.pod.namespace not in donors]):
        return False
    with state.capacity.undo.trial():
        for planned in (grown := [planned for planned, size in before.items() if planned.target > size]):
            planned.resize(before[planned])
        for fit, pods in others:
            fit.place(pods)
        return not any((size := j.next_size()) and not any(j.misfit(size)) for j in grown)


def _drop_useless_workers(state: PlanState) -> bool:
    """Jobs give up the workers that they are better off without. Returns whether any did."""
    any_did = False
    for planned in state.jobs:
        if planned.has_pending or (planned.cooling and not planned.shrunk):
            continue
        if planned.floor <= (size := planned.policy.best_up_to(planned.target)) < planned.target:
            cause = Reason("peak", f"it is faster with {size} than with {planned.job.size}")
            if planned.shrunk and (earlier := planned.reasons.cause):
                message = f"{earlier.message}, and is no faster with {planned.target} than with {size}"
                cause = Reason(earlier.code, message)
            planned.reasons.cause = cause
            planned.resize(size)
            any_did = True
    return any_did


def _move_workers(state: PlanState, reclaimer: Reclaimer) -> bool:
    targets, moved = {planned: planned.target for planned in state.jobs}, False
    below = (p for p in state.jobs if not p.cooling and p.job.minimum <= p.target < p.job.maximum)
    for planned in (queue := GrowthQueue(below)):
        if reclaimer.budget_spent:
            break
        # Its refusals cost most to find, so they are looked at only if it could get room.
        may_get = (moved or reclaimer.donors.may_give_to(planned)) and planned.may_grow
        if may_get and _receive(state, reclaimer, planned, targets):
            targets[planned], moved = planned.target, True
            queue.again()
    return moved


def _receive(state: PlanState, reclaimer: Reclaimer, planned: JobState, targets: dict[JobState, int]) -> bool:
    """A gain that is worth restarting jobs for; failing that, any gain that restarts no more of them.

    A team's share is owed to it, however little one job gains by it. `targets` are as they were before this move.
    """

    def accept(gave: list[JobState]) -> bool:
        working = [donor for donor in gave if not donor.unhealthy]  # The others lose nothing.
        gain = sum(moved.policy.gain(targets[moved], moved.target) for moved in (planned, *working))
        owed = any(donor.team is not planned.team and donor.priority == planned.priority for donor in working)
        if not owed and (gain <= _ROUNDING or (gave == working and move_strands(planned, gave, targets))):
            return False
        if loses_growth_in_the_gap(planned, state):
            return False
        targets.update((donor, donor.target) for donor in gave)
        return True

    def takes(size: int | None, restarts: bool, only_other_teams: bool = False) -> bool:
        if size is None:
            return False
        constraints = Constraints.for_share(planned, size, restarts)
        if only_other_teams and constraints.team_rule:
            constraints = constraints._replace(team_rule=constraints.team_rule._replace(own_team=False))
        return reclaimer.take(planned, size, constraints, "rebalance", accept=accept)

    if (step := planned.next_size()) is None:
        return False
    if reclaimer.effort and planned.grow(step):  # Into what an earlier move left over.
        return True
    useful = planned.policy.min_useful_size(planned.target)
    useful = useful and max(useful, step)
    if takes(useful, True) or takes(step, False):
        return True
    # A dear restart is repaid only by a larger move, and must not keep a job from its share for good.
    if useful and planned.policy.charges_restarts and has_waited(planned):
        larger = (planned.job.size_at_most(useful * times) or useful for times in (2, 4))
        if any(takes(size, True) for size in dict.fromkeys(larger) if size > useful):
            return True
    return bool(planned.team) and useful != step and takes(step, True, only_other_teams=True)
