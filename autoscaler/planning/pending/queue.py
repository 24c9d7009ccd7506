"""Pending pods get their room before any job grows."""

from autoscaler.model.reasons import Reason
from autoscaler.planning.capacity import PodSet
from autoscaler.planning.growth_order import in_growth_order
from autoscaler.planning.job_state import JobState
from autoscaler.planning.kueue.serving import serve_queued
from autoscaler.planning.pending.gather import gather
from autoscaler.planning.pending.groups import PendingGroup, of_replicas
from autoscaler.planning.pending.reservations import Placed, ProtectedJobs, Reservations
from autoscaler.planning.quotas import RoomRequest
from autoscaler.planning.reclaim.constraints import Constraints
from autoscaler.planning.reclaim.reclaimer import Reclaimer
from autoscaler.planning.refusals.restarts import limit_restarts
from autoscaler.planning.state import PlanState


class PendingQueue:
    """The pending pods that still lack room, in the order to serve them."""

    def __init__(self, state: PlanState) -> None:
        self._state = state
        self._reservations = Reservations(state)
        self.results = self._reservations.results
        self._groups, self._nominated = gather(state)
        limit_restarts(state, [*self._groups, *self._nominated])
        self._jobs = in_growth_order(planned for planned in state.jobs if planned.has_pending)

    @property
    def has_waiting_pods(self) -> bool:
        """Whether some that could bind have no room so far."""
        return any(group.pod_sets and group.keeps_room for group in self._groups)

    def reserve_free_room(self) -> None:
        """The scheduler binds what fits now without waiting for us, whatever else is in the queue."""
        for group in self._nominated:
            self._reservations.nominate(group)
        for group in self._groups:
            self._reservations.reserve(group)

    def make_room(self) -> None:
        """Shrink jobs for the pods that are left, and withdraw the optional workers that have no room."""
        state, reservations = self._state, self._reservations
        for planned in self._jobs:
            _reserve_optional_workers(planned, reservations)

        reservations.room_is_future = True
        self.serve()
        with state.after_terminations():
            withdrawn = [planned for planned in self._jobs if _withdraw_unplaceable(planned, reservations)]
        if withdrawn:
            self.serve()
        serve_queued(state, reservations)

    def serve(self) -> None:
        """Serve what is left, from room that is about to be freed, and by shrinking jobs."""
        state, reservations = self._state, self._reservations
        self._groups = [group for group in self._groups if group.pod_sets]
        if not self._groups:
            return
        for planned in state.jobs:
            if planned.shrunk:
                reservations.note_shrink(planned)
        with state.after_terminations():
            reclaimer = Reclaimer(state.capacity, state.jobs)
            for group in self._groups:
                reservations.reserve(group)
                while group.pod_sets and self._take(group, reclaimer):
                    pass
            # A shrink for a later one may have left room over.
            for group in self._groups:
                if group.pod_sets:
                    reservations.reserve(group)

    def give_up(self) -> None:
        """What has no room by now is unplaceable."""
        with self._state.after_terminations():
            protected, left = ProtectedJobs(self._state), [group for group in self._groups if group.pod_sets]
            with self._state.capacity.undo.trial():
                could_take = (group for group in left if group.may_take and not group.refusal)
                jobs = {group: protected.in_the_way(group.least, self._constraints(group)) for group in could_take}
            for group in left:
                self._reservations.give_up(group, self._reservations.refusal(group), jobs.get(group, ()))
                waiting = (pods for pods in group.pod_sets if pods.fit.pod.exists and pods.fit.keeps_room)
                self._state.unplaced += ((pods, str(group.key)) for pods in waiting)

    def _constraints(self, group: PendingGroup) -> Constraints:
        return Constraints.for_need(group.priority, self._reservations.team_of(group), group.requests)

    def _take(self, group: PendingGroup, reclaimer: Reclaimer) -> bool:
        if group.refusal or not group.may_take:
            return False
        capacity, constraints = self._state.capacity, self._constraints(group)
        with capacity.undo.trial() as trial:
            gave = reclaimer.make_room(RoomRequest(group.least), constraints)
            if not (group.whole or capacity.over_quota(group.pod_sets)):
                reclaimer.extend_to_identical(gave, group.pod_sets[0], constraints)
            placed = self._reservations.place(group) if gave else None
            if not placed or (group.planned and self._falls_short(group.planned, reclaimer)):
                return False
            trial.keep()
        self._reservations.record(group, placed, gave)
        return True

    def _falls_short(self, planned: JobState, reclaimer: Reclaimer) -> bool:
        """Whether a job that was made smaller than its minimum could not get the rest of it when jobs grow."""
        minimum = planned.job.minimum
        if planned.target >= minimum or not planned.may_grow:
            return False
        with self._state.capacity.undo.trial():
            reclaimer.make_room(RoomRequest.to_grow(planned, minimum), Constraints.for_minimum(planned))
            return not planned.grow(minimum)


def _reserve_optional_workers(planned: JobState, reservations: Reservations) -> None:
    for group, placed in _place(planned, reservations):
        reservations.record(group, placed)


def _withdraw_unplaceable(planned: JobState, reservations: Reservations) -> bool:
    """Shrink a job by its workers above the minimum that have no room. Returns whether it shrank."""
    _reserve_optional_workers(planned, reservations)
    job, extras = planned.job, _unplaced(planned)
    reasons: dict[tuple[PodSet, ...], Reason] = {}
    for extra in extras:
        if tuple(extra.pod_sets) not in reasons:
            reasons[tuple(extra.pod_sets)] = reservations.refusal(extra)
    # A gate or a volume is somebody else's to resolve, and such a pod holds no room meanwhile.
    stuck = {extra.replicas[0]: reasons[tuple(extra.pod_sets)] for extra in extras if not extra.refusal}

    size = planned.at_most(planned.target - len(stuck))
    top = max((i + 1 for i, r in enumerate(planned.replicas[: planned.target]) if r not in stuck), default=0)
    if stuck and size < top:
        # Running workers stand above stuck ones. They go only if the stuck ones then get their room.
        with planned.capacity.undo.trial():
            planned.resize(size)
            if len(_place(planned, reservations)) < sum(replica in stuck for replica in planned.replicas[:size]):
                size = job.size_above(top - 1) or job.maximum
    shrinks = bool(stuck) and size < planned.target
    if shrinks:
        why = next(iter(stuck.values())).message
        planned.reasons.cause = Reason("withdrawn", f"{len(stuck)} of its workers cannot be placed: {why}")
        planned.resize(size)
        reservations.note_shrink(planned)
        _reserve_optional_workers(planned, reservations)
    for extra in extras:
        if extra.replicas[0].unplaced:
            reservations.give_up(extra, reasons[tuple(extra.pod_sets)])
    return shrinks


def _unplaced(planned: JobState) -> list[PendingGroup]:
    replicas = planned.replicas[planned.needed : planned.target]
    return [of_replicas(planned, [replica], [], above_minimum=True) for replica in replicas if replica.unplaced]


def _place(planned: JobState, reservations: Reservations) -> list[tuple[PendingGroup, Placed]]:
    """Those of its optional workers that have room, once its minimum has."""
    if any(replica.unplaced for replica in planned.replicas[: planned.needed]):
        return []
    done, failed = [], set()
    for extra in _unplaced(planned):
        if tuple(extra.pod_sets) not in failed:
            if placed := reservations.place(extra):
                done.append((extra, placed))
            else:
                failed.add(tuple(extra.pod_sets))
    return done
