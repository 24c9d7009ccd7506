"""Room that is kept for a job's later growth stays usable, whichever nodes the scheduler picks for the others."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence

from autoscaler.fit.fit import Fit
from autoscaler.model.reasons import Reason
from autoscaler.planning.growth_order import GrowthOrder, in_growth_order
from autoscaler.planning.job_state import JobState
from autoscaler.planning.replicas import room_of
from autoscaler.planning.reserve.worst_case import room_for, slots_lost
from autoscaler.planning.state import KeptRoom, PlanState, being_freed_for


def keep_coming_room(state: PlanState) -> None:
    """For the steps that have room only once the terminating pods have gone."""
    steps = {planned: planned.next_size() for planned in in_growth_order(state.growing())}
    short = {planned: size for planned, size in steps.items() if size and any(planned.misfit(size))}
    with state.after_terminations(), state.capacity.undo.trial():
        for planned, size in short.items():
            pod_sets = planned.step_to(size)
            if planned.grow(size):
                state.kept[planned] = KeptRoom(pod_sets, being_freed_for(planned))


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
