"""Pending pods get their room before any job grows."""

from autoscaler.model.reasons import Reason
from autoscaler.planning.capacity import PodSet
from autoscaler.planning.growth_order import in_growth_order
from autoscaler.planning.job_state import JobState
from autoscaler.planning.kueue.serving import serve_queued
from autoscaler.planning.pending.demand import Demand, of_replicas
from autoscaler.planning.pending.gather import gather
from autoscaler.planning.pending.reservations import Placed, Reservations
from autoscaler.planning.pending.stopped_jobs import StoppedJobs
from autoscaler.planning.quotas import RoomRequest
from autoscaler.planning.reclaim.constraints import Constraints
from autoscaler.planning.reclaim.reclaimer import Reclaimer
from autoscaler.planning.restarts import limit_restarts
from autoscaler.planning.state import PlanState


class PendingQueue:
    """The pending pods that still lack room, in the order to serve them."""

    def __init__(self, state: PlanState) -> None:
        self._state = state
        self._reservations = Reservations(state)
        self.results = self._reservations.results
        self._demands, self._nominated = gather(state)
        limit_restarts(state, [*self._demands, *self._nominated])
        self._jobs = in_growth_order(planned for planned in state.jobs if planned.has_pending)

    @property
    def has_waiting_pods(self) -> bool:
        """Whether some that could bind have no room so far."""
        return any(demand.pod_sets and demand.keeps_room for demand in self._demands)

    def reserve_free_room(self) -> None:
        """The scheduler binds what fits now without waiting for us, whatever else is in the queue."""
        for demand in self._nominated:
            self._reservations.nominate(demand)
        for demand in self._demands:
            self._reservations.reserve(demand)

    def make_room(self) -> None:
        """Shrink jobs for the pods that are left, and withdraw the optional workers that have no room."""
        state, reservations = self._state, self._reservations
        for planned in self._jobs:
            reserve_optional_workers(planned, reservations)

        reservations.room_is_future = True
        self.serve()
        with state.after_terminations():
            withdrawn = [planned for planned in self._jobs if withdraw_unplaceable(planned, reservations)]
        if withdrawn:
            self.serve()
        serve_queued(state, reservations)

    def serve(self) -> None:
        """Serve what is left, from room that is about to be freed, and by shrinking jobs."""
        state, reservations = self._state, self._reservations
        self._demands = [demand for demand in self._demands if demand.pod_sets]
        if not self._demands:
            return
        for planned in state.jobs:
            if planned.shrunk:
                reservations.note_shrink(planned)
        with state.after_terminations():
            reclaimer = Reclaimer(state.capacity, state.jobs)
            for demand in self._demands:
                reservations.reserve(demand)
                while demand.pod_sets and self._take(demand, reclaimer):
                    pass
            # A shrink for a later one may have left room over.
            for demand in self._demands:
                if demand.pod_sets:
                    reservations.reserve(demand)

    def give_up(self) -> None:
        """What has no room by now is unplaceable."""
        with self._state.after_terminations():
            stopped, left = StoppedJobs(self._state), [demand for demand in self._demands if demand.pod_sets]
            with self._state.capacity.undo.trial():
                could_take = (demand for demand in left if demand.may_take and not demand.refusal)
                jobs = {demand: stopped.in_the_way(demand.least, self._constraints(demand)) for demand in could_take}
            for demand in left:
                self._reservations.give_up(demand, self._reservations.refusal(demand), jobs.get(demand, ()))
                waiting = (pods for pods in demand.pod_sets if pods.fit.pod.exists and pods.fit.keeps_room)
                self._state.unplaced += ((pods, str(demand.key)) for pods in waiting)

    def _constraints(self, demand: Demand) -> Constraints:
        return Constraints.for_need(demand.priority, self._reservations.team_of(demand), demand.requests)

    def _take(self, demand: Demand, reclaimer: Reclaimer) -> bool:
        if demand.refusal or not demand.may_take:
            return False
        capacity, constraints = self._state.capacity, self._constraints(demand)
        with capacity.undo.trial() as trial:
            gave = reclaimer.make_room(RoomRequest(demand.least), constraints)
            if not (demand.whole or capacity.over_quota(demand.pod_sets)):
                reclaimer.extend_to_identical(gave, demand.pod_sets[0], constraints)
            placed = self._reservations.place(demand) if gave else None
            if not placed or (demand.planned and self._falls_short(demand.planned, reclaimer)):
                return False
            trial.keep()
        self._reservations.record(demand, placed, gave)
        return True

    def _falls_short(self, planned: JobState, reclaimer: Reclaimer) -> bool:
        """Whether a job that was made smaller than its minimum could not get the rest of it when jobs grow."""
        minimum = planned.job.minimum
        if planned.target >= minimum or not planned.may_grow:
            return False
        with self._state.capacity.undo.trial():
            reclaimer.make_room(RoomRequest.to_grow(planned, minimum), Constraints.for_minimum(planned))
            return not planned.grow(minimum)


def reserve_optional_workers(planned: JobState, reservations: Reservations) -> None:
    for demand, placed in _place(planned, reservations):
        reservations.record(demand, placed)


def withdraw_unplaceable(planned: JobState, reservations: Reservations) -> bool:
    """Returns whether the job shrank."""
    reserve_optional_workers(planned, reservations)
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
        reserve_optional_workers(planned, reservations)
    for extra in extras:
        if extra.replicas[0].unplaced:
            reservations.give_up(extra, reasons[tuple(extra.pod_sets)])
    return shrinks


def _unplaced(planned: JobState) -> list[Demand]:
    replicas = planned.replicas[planned.needed : planned.target]
    return [of_replicas(planned, [replica], [], above_minimum=True) for replica in replicas if replica.unplaced]


def _place(planned: JobState, reservations: Reservations) -> list[tuple[Demand, Placed]]:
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
