"""Takes room for a demand, and keeps the record of it."""

from collections.abc import Sequence

from autoscaler.fit.eligible import room_if_empty
from autoscaler.model.job import JobKey
from autoscaler.model.reasons import Reason
from autoscaler.planning.capacity import PodSet
from autoscaler.planning.job_state import JobState
from autoscaler.planning.pending.demand import Demand
from autoscaler.planning.pending.results import PendingResult
from autoscaler.planning.pending.stopped_jobs import waits_on
from autoscaler.planning.replicas import room_of
from autoscaler.planning.state import PlanState
from autoscaler.planning.teams import Team

_FITS = Reason("fits", "there is room, and it is reserved")
_NOMINATED = Reason("nominated", "the scheduler has nominated a node, where its room is reserved")
_TERMINATING = Reason("terminating-pods", "pods that are terminating will free its room")
_HELPED = Reason("make-room", "")

Placed = list[list[int]]
"""For each pod set of a demand, the node of each pod that has got room."""


class Reservations:
    """What has been decided for each pending pod so far."""

    def __init__(self, state: PlanState) -> None:
        self._state, self._capacity = state, state.capacity
        self.results: list[PendingResult] = []
        self.room_is_future = False
        """Whether the room being handed out has yet to be freed."""
        self._freed_by: dict[int, dict[JobState, None]] = {}

    def team_of(self, demand: Demand) -> Team | None:
        if not (teams := self._capacity.teams):
            return None
        return teams.of_job[demand.key] if isinstance(demand.key, JobKey) else teams.of_pod(demand.pod_sets[0].fit.pod)

    def nominate(self, demand: Demand) -> None:
        pod = demand.pod_sets[0].fit.pod
        node = self._capacity.node_state.index.position[pod.nominated_node]
        self._capacity.node_state.add(pod, node)
        if team := self.team_of(demand):
            team.charge(pod.requests, 1)
        self._state.awaited.add(node)
        self.results.append(PendingResult(demand, demand.pod_sets[0], "fits", _NOMINATED, [node]))

    def reserve(self, demand: Demand) -> None:
        """The demand is left with the pods that found no room."""
        if placed := self.place(demand):
            self.record(demand, placed)

    def place(self, demand: Demand) -> Placed | None:
        """Changes only what a trial can undo."""
        capacity = self._capacity
        if not demand.keeps_room:
            return None
        if demand.whole:
            placed = None if capacity.over_quota(demand.pod_sets) else capacity.place(demand.pod_sets)
            if placed:
                capacity.charge(demand.pod_sets)
            return placed
        fit, pods = demand.pod_sets[0]
        if fit.pod.exists:
            nodes = [node for node, count in fit.place(pods) for _ in range(count)]
        else:
            nodes, one = [], demand.least
            while len(nodes) < pods and not capacity.over_quota(one) and (placed := capacity.place(one)):
                capacity.charge(one)
                nodes += placed[0]
        return [nodes] if nodes else None

    def note_shrink(self, planned: JobState) -> None:
        for _, node in room_of(planned.replicas[planned.target :]):
            self._freed_by.setdefault(node, {})[planned] = None

    def record(self, demand: Demand, placed: Placed, gave: Sequence[JobState] = ()) -> None:
        nodes_of = {fit: nodes for (fit, _), nodes in zip(demand.pod_sets, placed, strict=True)}
        future = self.room_is_future
        helpers = self._credit(demand, {node for nodes in placed for node in nodes}, gave) if future else []
        reason = _FITS if not future else _HELPED if helpers else _TERMINATING
        if demand.refusal:
            reason = Reason(demand.refusal.code, f"its room is reserved, but {demand.refusal.message}")
        team = self.team_of(demand)
        for fit, nodes in nodes_of.items():
            if team:
                team.charge(fit.pod.requests, len(nodes))
            pod_set = PodSet(fit, len(nodes))
            self.results.append(PendingResult(demand, pod_set, "helped" if future else "fits", reason, nodes, helpers))
        demand.pod_sets = [PodSet(fit, left) for fit, pods in demand.pod_sets if (left := pods - len(nodes_of[fit]))]

        unclaimed = {fit: iter(nodes) for fit, nodes in nodes_of.items()}
        for replica in demand.replicas:
            replica.held += tuple((fit.pod, next(unclaimed[fit])) for fit in replica.unplaced)
            replica.charged += tuple(fit.pod for fit in replica.unplaced if not fit.pod.exists)
            replica.unplaced = ()
            # The scheduler may know of a rule that we do not. Until it binds these, more would only pile up.
            if not future and any(pod.unschedulable and not pod.node for pod in replica.pods):
                _hold(demand, "the scheduler has found no node for its workers, though there seems to be room")

    def refusal(self, demand: Demand) -> Reason:
        if demand.doubt:
            return Reason("cannot-judge", demand.doubt.message)
        if reason := demand.refusal or self._capacity.over_quota(demand.least):
            return reason
        return Reason("no-node-fits", self._capacity.misfit(demand.least, "") or "its pods have no room together")

    def give_up(self, demand: Demand, reason: Reason, stopped: Sequence[JobState] = ()) -> None:
        """`stopped` are the paused, held or unsafe jobs that would have given way."""
        if demand.planned and (reason.code == "failing-node" or reason == demand.planned.unjudged):
            demand.planned.reasons.stop_growth(reason)
        _hold(demand, f"{'some workers' if demand.above_minimum else 'its minimum'} must wait: {reason.message}")
        if stopped:
            reason = Reason(reason.code, f"{reason.message}; {waits_on(stopped)}")
        elif demand.may_take and not demand.refusal:
            reason = Reason(reason.code, f"{reason.message}; no job can shrink enough to help{self._team_note(demand)}")
        keys = [planned.job.key for planned in stopped]
        self.results += [
            PendingResult(demand, pod_set, "unplaceable", reason, held_by=keys) for pod_set in demand.pod_sets
        ]

    def _team_note(self, demand: Demand) -> str:
        if not (teams := self._capacity.teams) or not (team := self.team_of(demand)):
            return ""
        # Teams are not to blame for pods that even empty nodes could not hold.
        if any(room_if_empty(fit.node_state, fit.pod) < count for fit, count in demand.least):
            return ""
        if team.excess(demand.requests):
            return f" in team {team.name}, which it would take past its limit"
        guaranteed = any(other.share.guaranteed for other in teams.by_name.values())
        return " and leave the other teams what they are guaranteed" * guaranteed

    def _credit(self, demand: Demand, nodes: set[int], gave: Sequence[JobState]) -> list[JobKey]:
        """The jobs whose room it gets: those that shrank for it, or else those that left some over on these nodes."""
        self._state.awaited |= nodes
        for planned in gave:
            self.note_shrink(planned)
            planned.reasons.give_way(demand.key, "make-room")
        helpers = gave or [planned for node in sorted(nodes) for planned in self._freed_by.get(node, ())]
        for planned in helpers:
            if planned.reasons.receivers and planned.priority <= demand.priority and demand.may_take:
                planned.reasons.give_way(demand.key, "make-room")
        return [planned.job.key for planned in helpers]


def _hold(demand: Demand, message: str) -> None:
    if demand.planned:
        demand.planned.reasons.stop_growth(Reason("workers-pending", message))
