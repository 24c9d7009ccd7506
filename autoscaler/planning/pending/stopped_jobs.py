"""Which paused, held or unsafe jobs would have given way to a pending pod."""

from collections.abc import Sequence
from functools import cached_property

from autoscaler.model.reasons import listed
from autoscaler.planning.capacity import PodSet
from autoscaler.planning.job_state import JobState
from autoscaler.planning.quotas import Request
from autoscaler.planning.reclaim.constraints import Constraints
from autoscaler.planning.reclaim.reclaimer import Reclaimer
from autoscaler.planning.state import PlanState

_STATES = {"paused": "paused", "held": "held", "unsafe": "unsafe to resize"}


class StoppedJobs:
    """The jobs that could shrink, were they not paused, held or unsafe to resize."""

    def __init__(self, state: PlanState) -> None:
        self._state = state
        self._jobs = [
            planned
            for planned in state.all_jobs
            if (job := planned.job).skip and job.skip.code in _STATES and job.sizes
            if job.minimum < job.size == len(job.replicas)
        ]

    def in_the_way(self, pod_sets: Sequence[PodSet], constraints: Constraints) -> list[JobState]:
        capacity = self._state.capacity
        if not self._jobs or self._reclaimer.budget_spent:
            return []
        with capacity.undo.trial():
            gave = self._reclaimer.make_room(Request(pod_sets), constraints)
            helped = gave and not capacity.over_quota(pod_sets) and capacity.place(pod_sets) is not None
        return [planned for planned in gave if helped and planned.job.skip]

    @cached_property
    def _reclaimer(self) -> Reclaimer:
        return Reclaimer(self._state.capacity, [*self._state.jobs, *self._jobs])


def waits_on(jobs: Sequence[JobState]) -> str:
    causes = dict.fromkeys(planned.job.skip for planned in jobs if planned.job.skip)
    states = " or ".join(sorted({_STATES[cause.code] for cause in causes}))
    names, verb = listed([str(planned) for planned in jobs]), "is" if len(jobs) == 1 else "are"
    return f"{names} could give way, but {verb} {states} ({next(iter(causes)).message})"
