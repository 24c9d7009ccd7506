"""Where the plan leaves a job: its next step, and all that stops it."""

from dataclasses import dataclass
from functools import cached_property

from autoscaler.explain.result import Obstacle, Speed
from autoscaler.explain.subject import Subject
from autoscaler.explain.suggestions.what_if import speedup, with_room
from autoscaler.model.reasons import Reason
from autoscaler.model.settings import Settings
from autoscaler.model.times import format_time
from autoscaler.planning.job_state import JobState
from autoscaler.planning.state import PlanState

_MOST_WORKERS = 5000
"""Idle room is counted no further, since a pod with affinity rules is placed one at a time."""


@dataclass(frozen=True)
class NextStep:
    subject: Subject
    settings: Settings
    state: PlanState
    planned: JobState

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
        wanted = None if self.at_max else self.state.policy.next_size(job, size)
        if not isinstance(wanted, int):
            wanted = job.size_above(size) or size + self.subject.options.step
        return wanted - size

    @cached_property
    def idle_room(self) -> int:
        """How many more workers the nodes could take: up to its maximum, or as many again if it is there."""
        planned, capacity = self.planned, self.state.capacity
        most = planned.job.maximum - (0 if self.at_max else self.workers)
        most = min(most, _MOST_WORKERS)
        with capacity.undo.trial():
            return min(sum(n for _, n in fit.place(most * pods)) // pods for fit, pods in planned.pod_sets)

    def speed(self) -> Speed:
        job = self.planned.job
        size = None if job.skip else self.workers + self.step
        return Speed(
            assumed=not job.throughput,
            plan_gain=speedup(job, job.size, self.planned.target),
            next_size=size,
            next_gain=speedup(job, self.workers, size) if size else None,
        )

    def obstacles(self, first: Reason) -> list[Obstacle]:
        """The plan gives only the first that it met. Removing that one is no use while another stands."""
        planned, capacity = self.planned, self.state.capacity
        reasons: list[Reason | None] = [first]
        if not planned.job.skip:
            reasons += [planned.hold, planned.blocked]
            if planned.cooling:
                reasons.append(
                    Reason("cooldown", f"it is in its cooldown until {format_time(planned.job.cooldown_ends)}")
                )
        if not (planned.job.skip or planned.blocked or planned.pending or self.at_max):
            parts = planned.step_to(planned.target + self.step)
            if refusal := capacity.misfit(parts, "one more"):
                reasons.append(Reason("no-node-fits", refusal))
            reasons.append(capacity.over_quota(parts))
            for name in capacity.ceiling.excess(planned.requests, self.step):
                if self._capped(name):
                    load = capacity.ceiling.describe(name, planned.requests[name] * self.step)
                    more = "one" if self.step == 1 else self.step
                    reasons.append(Reason("max-load", f"{more} more would bring {name} to {load}"))
        # The plan's own words stand for its reason. Only the ceiling can be met more than once.
        others = (r for r in reasons if r and (r.code != first.code or (r.code == "max-load" and not planned.shrunk)))
        return [Obstacle(*reason) for reason in dict.fromkeys([first, *others])]

    def _capped(self, resource: str) -> bool:
        """Load above 100% is only another way of saying that no node has room."""
        node_state = self.state.capacity.node_state
        return node_state.used[resource] + self.planned.requests[resource] * self.step <= node_state.total[resource]
