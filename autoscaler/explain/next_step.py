"""Where the plan leaves a job: its next step, and all that stops it."""

from dataclasses import dataclass
from functools import cached_property

from autoscaler.explain.result import Obstacle, Speed
from autoscaler.explain.subject import Subject
from autoscaler.explain.suggestions.what_if import speedup, with_room
from autoscaler.model.reasons import Reason
from autoscaler.planning.job_state import JobState

_MOST_WORKERS = 5000
"""Idle room is counted no further, since a pod with affinity rules is placed one at a time."""


@dataclass(frozen=True)
class NextStep:
    """The job that is asked about, as the plan leaves it."""

    subject: Subject
    planned: JobState

    @property
    def blocked(self) -> bool:
        """Whether no amount of room would get a new pod bound, or we cannot tell."""
        return any(fit.blocked for fit, _ in self.planned.pod_sets)

    @cached_property
    def workers(self) -> int:
        return with_room(self.planned)

    @property
    def at_max(self) -> bool:
        return self.workers >= self.planned.job.maximum

    @cached_property
    def step(self) -> int:
        """How many workers its next size adds."""
        job, size = self.planned.job, self.workers
        if size < job.minimum:
            return job.minimum - size
        wanted = None if self.at_max else self.planned.policy.next_size(size)
        if not isinstance(wanted, int):
            wanted = job.size_above(size) or size + self.subject.options.step
        return wanted - size

    @cached_property
    def idle_room(self) -> int:
        """How many more workers the nodes could take: up to its maximum, or as many again if it is there."""
        planned, capacity = self.planned, self.planned.capacity
        most = planned.job.maximum - (0 if self.at_max else self.workers)
        most = min(most, _MOST_WORKERS)
        with capacity.undo.trial():
            return min(sum(n for _, n in fit.place(most * pods)) // pods for fit, pods in planned.pod_sets)

    def speed(self) -> Speed:
        job = self.planned.job
        size = None if job.skip else self.workers + self.step
        return Speed(
            assumed=not job.throughput,
            plan_gain=speedup(self.planned, job.size, self.planned.target),
            next_size=size,
            next_gain=speedup(self.planned, self.workers, size) if size else None,
        )

    def obstacles(self, first: Reason) -> list[Obstacle]:
        """The plan gives only the first that it met. Removing that one is no use while another stands."""
        planned, others = self.planned, list[Reason]()
        if not planned.job.skip:
            # Nothing can be said of room for a pod that cannot be judged, or while the job's own pods wait for it.
            unjudged = self.blocked or (planned.reasons.held and planned.reasons.held.code == "workers-pending")
            others += planned.holds() if unjudged else planned.obstacles(planned.target + self.step)
        # The plan's own words stand for its reason. Only the ceiling can be met more than once.
        said = (first.code, "at-max", "workers-pending")
        others = [r for r in others if r.code not in said or (r.code == "max-load" and not planned.shrunk)]
        return [Obstacle(*reason) for reason in dict.fromkeys([first, *others])]
