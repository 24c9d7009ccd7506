"""Everything that the steps of one plan share."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

from autoscaler.fit.admission.template import admit_replica
from autoscaler.model.job import Job, JobKey
from autoscaler.model.plan_context import PlanContext
from autoscaler.model.reasons import Reason, Refusal
from autoscaler.planning.capacity import Capacity, PodSet
from autoscaler.planning.job_state import JobState
from autoscaler.planning.policies.policy import Policy
from autoscaler.planning.refusals.checks import GROWTH_CHECKS, STANDING
from autoscaler.planning.replicas import PlannedReplica, PodOnNode, room_of
from autoscaler.planning.teams import Team
from autoscaler.planning.worst_case import OpenNodes


class KeptRoom(NamedTuple):
    """The pods by which a job will grow in a later plan."""

    pod_sets: Sequence[PodSet]
    reason: Reason
    """Its message ends a sentence such as "the room is ..."."""
    replicas: Sequence[PlannedReplica] = ()
    """Those of them that the nodes go on counting."""


class PlanState:
    """Every job's target so far, the capacity that is left, and the room that is about to be freed."""

    def __init__(self, capacity: Capacity, jobs: Sequence[Job], context: PlanContext) -> None:
        self.capacity, self.context = capacity, context
        self.all_jobs = [self._state_of(job) for job in sorted(jobs, key=attrgetter("key"))]
        self.jobs = [planned for planned in self.all_jobs if not planned.job.skip]
        """Those that may be resized."""
        peers: dict[object, list[Policy]] = {}
        for planned in self.jobs:
            peers.setdefault((planned.priority, planned.team), []).append(planned.policy)
        for policies in peers.values():
            policies[0].compare(policies)
        self.awaited: set[int] = set()
        """Nodes on which room is reserved that is not free yet."""
        self.unplaced: list[tuple[PodSet, str]] = []
        """The Pending pods that get no room, each with a name. The scheduler gives them any that comes free."""
        self.replan_times = list(capacity.ending.values())
        """When something that a step went by runs out."""
        self.kept: dict[JobState, KeptRoom] = {}

        position = capacity.node_state.index.position
        going = {key: capacity.cluster.terminating[key] for key in capacity.ending}
        going |= {pod.key: pod for planned in self.jobs for pod in planned.job.surplus}
        self.leaving = [(going[key], position[going[key].node]) for key in sorted(going) if going[key].node in position]
        """Pods that are terminating and not stuck, or about to be."""
        self._uncertain: list[PodOnNode] = []
        capacity.node_state.shared(OpenNodes).follow(self.all_jobs, self.leaving)

    def of(self, key: JobKey) -> JobState | None:
        return next((planned for planned in self.all_jobs if planned.job.key == key), None)

    def growing(self) -> list[JobState]:
        """The jobs that have their minimum and may take more."""
        return [planned for planned in self.jobs if planned.may_grow and planned.target >= planned.job.minimum]

    @property
    def is_full(self) -> bool:
        """A quick test: by the cluster's totals, no job has room for one more worker. False says nothing."""
        capacity = self.capacity
        # Claims may share a device. A job's obstacles go by its team's use, so they must be found before workers move.
        if capacity.node_state.devices or capacity.teams:
            return False
        return all(capacity.ceiling.excess(planned.requests) for planned in self.jobs)

    def await_room(self, replicas: Iterable[PlannedReplica]) -> None:
        self.awaited.update(node for _, node in room_of(replicas))

    @property
    def room_is_coming(self) -> bool:
        return bool(self.leaving or self._uncertain)

    @contextmanager
    def after_terminations(self) -> Iterator[None]:
        """The nodes once the pods that are leaving have gone: what to look at before shrinking anything more."""
        self._count_leaving(-1)
        self._release_uncertain_room()
        yield
        self._count_leaving(+1)
        self.keep_uncertain_room()

    def keep_uncertain_room(self) -> None:
        """Put back the room that shrinks are only guessed to free, so that growth cannot count on it."""
        self._release_uncertain_room()
        self._uncertain = [holding for planned in self.jobs for holding in planned.uncertain_room()]
        for pod, node in self._uncertain:
            self.capacity.node_state.add(pod, node)

    def finalize(self) -> None:
        """A pod that is leaving still counts in the report, unless its room has been promised to another."""
        self._release_uncertain_room()
        for pod, node in self.leaving:
            if node in self.awaited:
                self.capacity.node_state.add(pod, node, -1)

    def close(self) -> None:
        """Free it now. Its parts refer to each other, and the garbage collector would take four times as long."""
        for part in (*self.all_jobs, self.capacity.node_state):
            vars(part).clear()

    def _state_of(self, observed: Job) -> JobState:
        job = observed
        # Its owner can write the size that it was submitted with, so that cannot be what a guarantee depends on.
        if job.ruled_sizes and job.minimum > job.ruled_sizes[0] and self._another_team_is_owed(job):
            warning = f"its enforced rule lets it go below {job.minimum}, since another team lacks its guarantee"
            job = replace(job, sizes=job.ruled_sizes, warnings=(*job.warnings, warning))
        planned = JobState(job, self.capacity, [] if job.skip else self._refusals(job), GROWTH_CHECKS)
        planned.observed = observed
        return planned

    def _another_team_is_owed(self, job: Job) -> bool:
        if not (teams := self.capacity.teams) or job.size <= job.ruled_sizes[0]:
            return False
        requests, own = admit_replica(self.capacity.cluster, job)[0].pod.requests, teams.of_job[job.key]
        return own.score(requests) >= 0 and any(team.score(requests) < 0 for team in self.capacity.shared(_wanting))

    def _refusals(self, job: Job) -> list[Refusal]:
        standing = [refusal for find in STANDING for refusal in find(job, self.capacity)]
        if self.context.applied and job.unconfirmed:
            standing.append(Refusal(job.unconfirmed))
        return [*standing, *self.context.refusals(job)]

    def _release_uncertain_room(self) -> None:
        while self._uncertain:
            self.capacity.node_state.add(*self._uncertain.pop(), -1)

    def _count_leaving(self, sign: int) -> None:
        for pod, node in self.leaving:
            self.capacity.node_state.add(pod, node, sign)
            self.capacity.quotas.charge(pod, sign)
            self.capacity.volcano.charge(pod, sign)


def _wanting(capacity: Capacity) -> set[Team]:
    """The teams that have a use for more room."""
    assert capacity.teams
    jobs = (job for job in capacity.jobs if not job.skip and job.assigned < job.maximum)
    return {
        *(capacity.teams.of_job[job.key] for job in jobs),
        *map(capacity.teams.of_pod, capacity.cluster.waiting.values()),
    }
