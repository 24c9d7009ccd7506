"""Everything that the steps of one plan share."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from autoscaler.model.job import Job, JobKey
from autoscaler.model.reasons import Reason
from autoscaler.planning.capacity import Capacity
from autoscaler.planning.job_state import JobState
from autoscaler.planning.policies.policy import Policy
from autoscaler.planning.replicas import PlannedReplica, PodOnNode


class PlanState:
    def __init__(
        self, capacity: Capacity, jobs: Sequence[Job], policy: Policy, now: float, holds: Mapping[JobKey, Reason]
    ) -> None:
        self.capacity, self.policy = capacity, policy
        self.all_jobs = [
            JobState(job, capacity, holds.get(job.key), now) for job in sorted(jobs, key=lambda job: job.key)
        ]
        self.jobs = [planned for planned in self.all_jobs if not planned.job.skip]
        """Those that may be resized."""
        self.awaited: set[int] = set()
        """Nodes on which room is reserved that is not free yet."""

        position = capacity.node_state.index.position
        going = {key: pod for key, pod in capacity.cluster.terminating.items() if now < pod.stuck_at}
        going |= {pod.key: pod for planned in self.jobs for pod in planned.job.surplus}
        self.leaving = [(going[key], position[going[key].node]) for key in sorted(going) if going[key].node in position]
        """Pods that are terminating and not stuck, or about to be."""
        self._uncertain: list[PodOnNode] = []

    def growth_order(self, planned: JobState) -> tuple[object, ...]:
        job, size = planned.job, planned.target
        return (
            -planned.priority,
            self.policy.recently_resized(job, size),
            self.policy.score(job, size),
            *planned.tie_break,
        )

    def growing(self) -> list[JobState]:
        """The jobs that have their minimum and may take more."""
        return [planned for planned in self.jobs if planned.may_grow and planned.target >= planned.job.minimum]

    def await_room(self, replicas: Iterable[PlannedReplica]) -> None:
        self.awaited.update(node for replica in replicas for _, node in replica.held)

    @property
    def room_is_coming(self) -> bool:
        return bool(self.leaving or self._uncertain)

    @contextmanager
    def after_terminations(self) -> Iterator[None]:
        """The layout once the pods that are leaving have gone: what to look at before shrinking anything more."""
        self._count_leaving(-1)
        self._release_uncertain_room()
        yield
        self._count_leaving(+1)
        self.hold_uncertain_room()

    def hold_uncertain_room(self) -> None:
        """Put back the room that shrinks are only guessed to free, so that growth cannot count on it."""
        self._release_uncertain_room()
        self._uncertain = [holding for planned in self.jobs for holding in planned.uncertain_room()]
        for pod, node in self._uncertain:
            self.capacity.node_state.add(pod, node)

    def finalize(self) -> None:
        """The layout to report. A pod that is leaving still counts, unless its room has been promised to another."""
        self._release_uncertain_room()
        for pod, node in self.leaving:
            if node in self.awaited:
                self.capacity.node_state.add(pod, node, -1)

    def _release_uncertain_room(self) -> None:
        while self._uncertain:
            self.capacity.node_state.add(*self._uncertain.pop(), -1)

    def _count_leaving(self, sign: int) -> None:
        for pod, node in self.leaving:
            self.capacity.node_state.add(pod, node, sign)
            self.capacity.quotas.charge(pod, sign)
