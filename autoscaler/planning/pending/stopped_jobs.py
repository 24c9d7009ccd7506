"""Which jobs would have given way to a pending pod, were they not paused, held, unsafe or kept by a budget."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from autoscaler.model.reasons import Reason, listed
from autoscaler.planning.capacity import PodSet
from autoscaler.planning.job_state import JobState
from autoscaler.planning.quotas import RoomRequest
from autoscaler.planning.reclaim.constraints import Constraints
from autoscaler.planning.reclaim.reclaimer import Reclaimer
from autoscaler.planning.state import PlanState

_STATES = {
    "paused": "paused",
    "held": "held",
    "unsafe": "unsafe to resize",
    "disruption-budget": "kept by a budget",
} | dict.fromkeys(("no-node-fits", "quota", "admission"), "not sure to start again")


class StoppedJobs:
    """The jobs that are above their minimum, and may not shrink to it."""

    def __init__(self, state: PlanState) -> None:
        self._state = state
        self._jobs = {
            planned: planned.floor
            for planned in state.all_jobs
            if (job := planned.job).sizes and job.minimum < job.size == len(job.replicas) and _stopped_by(planned)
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
        stopped = [planned for planned in gave if helped and planned in self._jobs]
        for planned in stopped:
            if not planned.job.skip and (reason := _stopped_by(planned)):
                planned.reasons.stop_growth(reason)
        return stopped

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
    causes = dict.fromkeys(filter(None, map(_stopped_by, jobs)))
    states = " or ".join(sorted({_STATES[cause.code] for cause in causes}))
    names, verb = listed([str(planned) for planned in jobs]), "is" if len(jobs) == 1 else "are"
    return f"{names} could give way, but {verb} {states} ({next(iter(causes)).message})"


def _stopped_by(planned: JobState) -> Reason | None:
    floors = (refusal.reason for refusal in planned.refusals if not refusal.sizes.start)
    reason = planned.job.skip or next(floors, None)
    return reason if reason and reason.code in _STATES else None
