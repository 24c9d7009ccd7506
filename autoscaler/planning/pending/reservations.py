"""Takes room for a group of pending pods and keeps the record of it, or says why there is none."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from autoscaler.fit.eligible import room_if_empty
from autoscaler.model.job import JobKey
from autoscaler.model.reasons import Reason, listed
from autoscaler.planning.capacity import PodSet
from autoscaler.planning.job_state import JobState
from autoscaler.planning.pending.groups import PendingGroup, PendingResult
from autoscaler.planning.quotas import RoomRequest
from autoscaler.planning.reclaim.constraints import Constraints
from autoscaler.planning.reclaim.reclaimer import Reclaimer
from autoscaler.planning.replicas import room_of
from autoscaler.planning.state import PlanState
from autoscaler.planning.teams import Team

_FITS = Reason("fits", "there is room, and it is reserved")
_NOMINATED = Reason("nominated", "the scheduler has nominated a node, where its room is reserved")
_TERMINATING = Reason("terminating-pods", "pods that are terminating will free its room")
_HELPED = Reason("make-room", "")

Placed = list[list[int]]
"""For each pod set of a group, the node of each pod that has got room."""


class Reservations:
    """What has been decided for each pending pod so far."""

    def __init__(self, state: PlanState) -> None:
        self._state, self._capacity = state, state.capacity
        self.results: list[PendingResult] = []
        self.room_is_future = False
        """Whether the room being handed out has yet to be freed."""
        self._freed_by: dict[int, dict[JobState, None]] = {}

    def team_of(self, group: PendingGroup) -> Team | None:
        if not (teams := self._capacity.teams):
            return None
        return teams.of_job[group.key] if isinstance(group.key, JobKey) else teams.of_pod(group.pod_sets[0].fit.pod)

    def nominate(self, group: PendingGroup) -> None:
        pod = group.pod_sets[0].fit.pod
        node = self._capacity.node_state.index.position[pod.nominated_node]
        self._capacity.node_state.add(pod, node)
        if team := self.team_of(group):
            team.charge(pod.requests, 1)
        self._state.awaited.add(node)
        self.results.append(PendingResult(group, group.pod_sets[0], "fits", _NOMINATED, [node]))

    def reserve(self, group: PendingGroup) -> None:
        """The group is left with the pods that found no room."""
        if placed := self.place(group):
            self.record(group, placed)

    def place(self, group: PendingGroup) -> Placed | None:
        """Changes only what a trial can undo."""
        capacity = self._capacity
        if not group.keeps_room:
            return None
        if group.whole:
            placed = None if capacity.over_quota(group.pod_sets) else capacity.place(group.pod_sets)
            if placed:
                capacity.charge(group.pod_sets)
            return placed
        fit, pods = group.pod_sets[0]
        if fit.pod.exists:
            nodes = [node for node, count in fit.place(pods) for _ in range(count)]
        else:
            nodes, one = [], group.least
            while len(nodes) < pods and not capacity.over_quota(one) and (placed := capacity.place(one)):
                capacity.charge(one)
                nodes += placed[0]
        return [nodes] if nodes else None

    def note_shrink(self, planned: JobState) -> None:
        for _, node in room_of(planned.replicas[planned.target :]):
            self._freed_by.setdefault(node, {})[planned] = None

    def record(self, group: PendingGroup, placed: Placed, gave: Sequence[JobState] = ()) -> None:
        """After `place`, once no trial can undo it. `gave` are the jobs that shrank for it."""
        nodes_of = {fit: nodes for (fit, _), nodes in zip(group.pod_sets, placed, strict=True)}
        future = self.room_is_future
        helpers = self._credit(group, {node for nodes in placed for node in nodes}, gave) if future else []
        reason = _FITS if not future else _HELPED if helpers else _TERMINATING
        if group.refusal:
            reason = Reason(group.refusal.code, f"its room is reserved, but {group.refusal.message}")
        team = self.team_of(group)
        for fit, nodes in nodes_of.items():
            if team:
                team.charge(fit.pod.requests, len(nodes))
            pod_set = PodSet(fit, len(nodes))
            self.results.append(PendingResult(group, pod_set, "helped" if future else "fits", reason, nodes, helpers))
        group.pod_sets = [PodSet(fit, left) for fit, pods in group.pod_sets if (left := pods - len(nodes_of[fit]))]

        unclaimed = {fit: iter(nodes) for fit, nodes in nodes_of.items()}
        for replica in group.replicas:
            replica.room += tuple((fit.pod, next(unclaimed[fit])) for fit in replica.unplaced)
            replica.charged += tuple(fit.pod for fit in replica.unplaced if not fit.pod.exists)
            replica.unplaced = ()
            # The scheduler may know of a rule that we do not. Until it binds these, more would only pile up.
            if not future and any(pod.unschedulable and not pod.node for pod in replica.pods):
                _workers_wait(group, "the scheduler has found no node for its workers, though there seems to be room")

    def refusal(self, group: PendingGroup) -> Reason:
        if group.blocker:
            return Reason("cannot-judge", group.blocker.message)
        if reason := group.refusal or self._capacity.over_quota(group.least):
            return reason
        return Reason("no-node-fits", self._capacity.misfit(group.least, "") or "its pods have no room together")

    def give_up(self, group: PendingGroup, reason: Reason, protected: Sequence[JobState] = ()) -> None:
        """`protected` are the paused, held or unsafe jobs that would have given way."""
        if group.planned and (reason.code == "failing-node" or reason == group.planned.unjudged):
            group.planned.reasons.stop_growth(reason)
        _workers_wait(group, f"{'some workers' if group.above_minimum else 'its minimum'} must wait: {reason.message}")
        if protected:
            reason = Reason(reason.code, f"{reason.message}; {waits_on(protected)}")
        elif group.may_take and not group.refusal:
            reason = Reason(reason.code, f"{reason.message}; no job can shrink enough to help{self._team_note(group)}")
        keys = [planned.job.key for planned in protected]
        self.results += [
            PendingResult(group, pod_set, "unplaceable", reason, held_by=keys) for pod_set in group.pod_sets
        ]

    def _team_note(self, group: PendingGroup) -> str:
        if not (teams := self._capacity.teams) or not (team := self.team_of(group)):
            return ""
        # Teams are not to blame for pods that even empty nodes could not hold.
        if any(room_if_empty(fit.node_state, fit.pod) < count for fit, count in group.least):
            return ""
        if team.excess(group.requests):
            return f" in team {team.name}, which it would take past its limit"
        guaranteed = any(other.share.guaranteed for other in teams.by_name.values())
        return " and leave the other teams what they are guaranteed" * guaranteed

    def _credit(self, group: PendingGroup, nodes: set[int], gave: Sequence[JobState]) -> list[JobKey]:
        """The jobs whose room it gets: those that shrank for it, or else those that left some over on these nodes."""
        self._state.awaited |= nodes
        for planned in gave:
            self.note_shrink(planned)
            planned.reasons.give_way(group.key, "make-room")
        helpers = gave or [planned for node in sorted(nodes) for planned in self._freed_by.get(node, ())]
        for planned in helpers:
            if planned.reasons.receivers and planned.priority <= group.priority and group.may_take:
                planned.reasons.give_way(group.key, "make-room")
        return [planned.job.key for planned in helpers]


def _workers_wait(group: PendingGroup, message: str) -> None:
    if group.planned:
        group.planned.reasons.stop_growth(Reason("workers-pending", message))


_PROTECTIONS = {
    "paused": "paused",
    "held": "held",
    "unsafe": "unsafe to resize",
    "disruption-budget": "kept by a budget",
} | dict.fromkeys(("no-node-fits", "quota", "admission"), "not sure to start again")


class ProtectedJobs:
    """The jobs that are above their minimum and may not shrink to it, as by a pause, a hold or a budget."""

    def __init__(self, state: PlanState) -> None:
        self._state = state
        self._jobs = {
            planned: planned.floor
            for planned in state.all_jobs
            if (job := planned.job).sizes and job.minimum < job.size == len(job.replicas) and _protected_by(planned)
        }

    def in_the_way(self, pod_sets: Sequence[PodSet], constraints: Constraints) -> list[JobState]:
        """Call it in a trial. It keeps the room, so that no two pods are promised the same."""
        capacity = self._state.capacity
        if not self._jobs:
            return []
        with self._without_floors(), capacity.undo.trial() as trial:
            gave = [] if self._reclaimer.budget_spent else self._reclaimer.make_room(RoomRequest(pod_sets), constraints)
            helped = gave and not capacity.over_quota(pod_sets) and capacity.place(pod_sets) is not None
            if helped:
                trial.keep()
        protected = [planned for planned in gave if helped and planned in self._jobs]
        for planned in protected:
            if not planned.job.skip and (reason := _protected_by(planned)):
                planned.reasons.stop_growth(reason)
        return protected

    @contextmanager
    def _without_floors(self) -> Iterator[None]:
        for planned in self._jobs:
            planned.floor = planned.job.minimum
        yield
        for planned, floor in self._jobs.items():
            planned.floor = floor

    @cached_property
    def _reclaimer(self) -> Reclaimer:
        return Reclaimer(self._state.capacity, list(dict.fromkeys([*self._state.jobs, *self._jobs])))


def waits_on(jobs: Sequence[JobState]) -> str:
    causes = dict.fromkeys(filter(None, map(_protected_by, jobs)))
    states = " or ".join(sorted({_PROTECTIONS[cause.code] for cause in causes}))
    names, verb = listed([str(planned) for planned in jobs]), "is" if len(jobs) == 1 else "are"
    return f"{names} could give way, but {verb} {states} ({next(iter(causes)).message})"


def _protected_by(planned: JobState) -> Reason | None:
    floors = (refusal.reason for refusal in planned.refusals if not refusal.sizes.start)
    reason = planned.job.skip or next(floors, None)
    return reason if reason and reason.code in _PROTECTIONS else None
