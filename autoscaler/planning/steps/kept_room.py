"""Room that is kept for a growth which a later plan makes.

A job may wait for terminating pods, for the end of its cooldown, or for the nodes that would mix it to fill. Its room
must stay usable whichever nodes the scheduler picks for the others.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence

from autoscaler.fit.fit import Fit
from autoscaler.model.reasons import Code, Reason, listed
from autoscaler.model.times import format_time
from autoscaler.planning.growth_order import GrowthOrder, GrowthQueue, in_growth_order
from autoscaler.planning.job_state import JobState
from autoscaler.planning.owners import protected_until
from autoscaler.planning.reclaim.constraints import Constraints
from autoscaler.planning.reclaim.reclaimer import Reclaimer
from autoscaler.planning.refusals.mixed_nodes import mixes_until_filled
from autoscaler.planning.replicas import room_of
from autoscaler.planning.state import KeptRoom, PlanState
from autoscaler.planning.worst_case import room_for, slots_lost

_SOON = 10  # In restart costs.
_ROOM_IS_COMING = Reason("terminating-pods", "it waits for room that terminating pods are freeing")


def keep_coming_room(state: PlanState) -> None:
    """Keep room for the steps that have it only once the terminating pods have gone."""
    steps = {planned: planned.next_size() for planned in in_growth_order(state.growing())}
    short = {planned: size for planned, size in steps.items() if size and any(planned.misfit(size))}
    with state.after_terminations(), state.capacity.undo.trial():
        for planned, size in short.items():
            pod_sets = planned.step_to(size)
            if planned.grow(size):
                state.kept[planned] = KeptRoom(pod_sets, _being_freed_for(planned))


def wait_for_room(state: PlanState, planned: JobState, size: int) -> None:
    """Its growth beyond `size` is for a later plan, and keeps its room."""
    pod_sets, replicas = planned.pod_sets_between(size, planned.target), planned.postpone(size)
    state.kept[planned] = KeptRoom(pod_sets, _being_freed_for(planned), replicas)
    planned.reasons.stop_growth(_ROOM_IS_COMING)
    state.await_room(replicas)


def await_terminations(state: PlanState) -> None:
    """A job takes nothing from others while its room is coming, for the last plan may have shrunk one for it.

    Only as many wait as the room is enough for, or one pod that never ends would stop all sharing.
    """
    with state.after_terminations(), state.capacity.undo.trial():
        for planned in in_growth_order(state.growing()):
            if planned.take_step():
                planned.reasons.stop_growth(_ROOM_IS_COMING)
    _keep_room_together(state)


def _keep_room_together(state: PlanState) -> None:
    """Pods end one by one. If others grew into the first of the room, a job's step would need a second shrink."""
    grown, short = _planned_growth(state), []
    for planned in in_growth_order(state.growing()):
        with state.capacity.undo.trial():
            if not _takes_growth(grown, planned):
                short.append(planned)
    with state.after_terminations():
        for planned in short:
            before = planned.target
            if _takes_growth(grown, planned):
                wait_for_room(state, planned, before)


def _being_freed_for(planned: JobState) -> Reason:
    return Reason("terminating-pods", f"being freed for {planned}")


def may_grow_soon(planned: JobState) -> bool:
    """Only a cooldown stops it, and that ends before others could repay the restart of giving its share back."""
    job, settings = planned.job, planned.capacity.settings
    soon = planned.capacity.now + _SOON * min(job.restart_cost, settings.restart_cost)
    if not planned.cooling or job.cooldown_ends > min(soon, protected_until(job, settings, for_guarantee=False)):
        return False
    wants = job.minimum <= job.size == planned.target < job.maximum
    return wants and [reason.code for reason in planned.growth_stops()] == ["cooldown"]


def leave_room_for_cooldowns(state: PlanState, cooling: list[JobState], order: GrowthOrder) -> None:
    """These jobs have been grown only to find their share. That is undone, and the others leave it free."""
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


def leave_share_to_unmixed(state: PlanState) -> None:
    """A job can grow once others fill the nodes that would mix it. They leave it its share, or would soon shrink."""
    before = {planned: planned.target for planned in state.jobs if planned.target > planned.job.size}
    if not before or not (waiting := [j for j in state.growing() if j not in before and mixes_until_filled(j)]):
        return
    grown = _planned_growth(state)
    for planned in (queue := GrowthQueue(waiting)):
        with state.capacity.undo.trial() as trial:
            step = planned.next_size() if planned.target < planned.job.maximum else None
            took = step and (planned.grow(step, "mixed-nodes") or _takes_growth(grown, planned, "mixed-nodes"))
            if took and mixes_until_filled(planned):
                trial.keep()
                queue.again()
    for planned in (waiting := [planned for planned in waiting if planned.target > planned.job.size]):
        planned.resize(planned.job.size)
    for planned, target in before.items():
        if planned.target < target:
            names = listed([str(other) for other in waiting])
            message = f"the room that is left is the share of {names}, which waits for other nodes to fill"
            planned.reasons.stop_growth(Reason("mixed-nodes", message))


def _planned_growth(state: PlanState) -> Reclaimer:
    return Reclaimer(state.capacity, [planned for planned in state.jobs if planned.target > planned.job.size])


def _takes_growth(grown: Reclaimer, planned: JobState, despite: Code | None = None) -> bool:
    """Its next step, out of the growth that the plan has given others."""
    if (size := planned.next_size()) is None or grown.budget_spent:
        return False
    constraints = Constraints.for_share(planned, size, restarts=False)
    return grown.take(planned, size, constraints, "rebalance", despite=despite)


def drop_spoiling_growth(state: PlanState, least: Mapping[JobState, int], order: GrowthOrder) -> None:
    """A growth that could spoil kept room waits whole, so that the job restarts once. Each keeps its `least`."""
    grown = in_growth_order((planned for planned, size in least.items() if planned.target > size), order)
    if not (state.kept and grown):
        return
    pod_sets = [pod_set for room in state.kept.values() for pod_set in room.pod_sets]
    if len({_kind(fit) for fit, _ in pod_sets + [pod_set for planned in grown for pod_set in planned.pod_sets]}) == 1:
        return
    with state.after_terminations(), state.capacity.undo.trial():
        added = [r for planned in state.jobs for r in planned.added]
        for pod, node in room_of(added + [replica for room in state.kept.values() for replica in room.replicas]):
            state.capacity.node_state.add(pod, node, -1)
        alike: dict[Hashable, list[tuple[Fit, int, KeptRoom]]] = {}
        for room in state.kept.values():
            for fit, pods in room.pod_sets:
                alike.setdefault(_kind(fit), []).append((fit, pods, room))
        steps = {planned: planned.pod_sets_between(planned.job.size, planned.target) for planned in grown}
        kinds = {_kind(fit): fit for step in steps.values() for fit, _ in step}
        slots = [
            _KeptSlots(some[0][0], sum(n for _, n, _ in some), some[0][2].reason, kinds.values())
            for some in alike.values()
        ]
        spoiling, coming = dict[JobState, Reason](), Counter[Hashable]()
        for planned, step in steps.items():
            with_it = sum((Counter({_kind(fit): pods}) for fit, pods in step), coming)
            if spoiled := next((kept for kept in slots if not kept.survive([with_it[kind] for kind in kinds])), None):
                spoiling[planned] = spoiled.reason
            else:
                coming = with_it
    for planned, reason in spoiling.items():
        planned.resize(least[planned])
        planned.reasons.stop_growth(reason)


class _KeptSlots:
    """The slots that are kept for one kind of pod, and how many of them each kind of new worker can take."""

    def __init__(self, fit: Fit, kept: int, reason: Reason, workers: Iterable[Fit]) -> None:
        slots = fit.needs.room(nodes := fit.eligible.nodes)
        self._spare = max(int(slots.sum()) - kept, 0)
        self._lost = slots_lost(fit, [(worker, room_for(worker, nodes)) for worker in workers])
        self.reason = Reason(reason.code, f"a new worker could land in room that is {reason.message}")

    def survive(self, counts: Sequence[int]) -> bool:
        return self._lost(counts) <= self._spare


def _kind(fit: Fit) -> Hashable:
    return (fit.eligible, *fit.needs.amounts.items()) if fit.needs_only_room else fit
