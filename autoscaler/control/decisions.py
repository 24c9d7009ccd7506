"""What the controller says, in its log and in Events: each thing once."""

import logging
from collections import Counter
from collections.abc import Iterable

from autoscaler.control.backend import Backend, Resize
from autoscaler.model.job import Job, JobKey
from autoscaler.model.kube.pod import PodKey
from autoscaler.model.plan import JobPlan, Plan
from autoscaler.model.status import JobStatus
from autoscaler.planning.result import PlanResult

log = logging.getLogger(__name__)
decisions = logging.getLogger("autoscaler.decisions")
"""Each record has a `decision`, which is a JobPlan, and `applied`."""

plan_warnings = logging.getLogger("autoscaler.plan_warnings")

_AFTERMATH = ("workers-pending", "cooldown")
"""Every resize is followed by these, so they are no news."""
_BACK_OFF_EVENTS = {"taken-back": "GrowthTakenBack", "reverted": "ResizeReverted"}
_CANNOT_JUDGE, _JOBS_PAUSED = "CannotJudge", "JobsPaused"
_EACH_ROUND = 50
"""The most pods that are told in one round, so that a burst of them keeps no resize waiting."""


class DecisionLog:
    """What was last said of each job, and the warnings that stand."""

    def __init__(self) -> None:
        self._said: dict[JobKey, tuple[str, int, int, str]] = {}
        self._warned: set[str] = set()

    def planned(self, plan: Plan, *, dry_run: bool) -> None:
        """When applying, a resize is recorded as it is made, since a later plan may yet change one that waits."""
        said: dict[JobKey, tuple[str, int, int, str]] = {}
        for job in plan.jobs:
            if not dry_run and job.current != job.target:
                continue
            # Not the message, whose figures move with every pod in the cluster.
            said[job.key] = (job.action, job.current, job.target, job.reason)
            if self._said.get(job.key) == _resized_to(job.current) and job.reason in _AFTERMATH:
                said[job.key] = self._said[job.key]
            elif said[job.key] != self._said.get(job.key):
                _record(job, applied=False)
        self._said = said
        self._warn([*plan.warnings, *(f"{job.key}: {text}" for job in plan.jobs for text in job.warnings)])

    def resized(self, job: JobPlan) -> None:
        self._said[job.key] = _resized_to(job.target)
        _record(job, applied=True)

    def _warn(self, warnings: Iterable[str]) -> None:
        current = dict.fromkeys(warnings)
        for warning in current:
            if warning not in self._warned:
                plan_warnings.warning("%s", warning)
        self._warned = set(current)


def _explained(job: JobPlan) -> str:
    """The reason for a growth is what stopped it, which would read oddly as its cause."""
    gpus = f"; from {job.gpus.current} to {job.gpus.target} GPUs" if job.gpus.current != job.gpus.target else ""
    return f"({'limit: ' if job.target > job.current else ''}{job.reason}): {job.why}{gpus}"


def _resized_to(size: int) -> tuple[str, int, int, str]:
    return "", size, size, ""


def _record(job: JobPlan, *, applied: bool) -> None:
    if job.current == job.target:
        what = f"{job.action} {job.kind} {job.key} at {job.current}"
    else:
        what = f"{'' if applied else 'would '}{job.action} {job.kind} {job.key} from {job.current} to {job.target}"
    decisions.info("%s %s", what, _explained(job), extra={"decision": job, "applied": applied})


def tell_of_resize(backend: Backend, job: Job, resize: Resize) -> None:
    """Leaves an Event on a job, which is given as it was before the write."""
    plan = resize.plan
    sizes = f"from {plan.current} to {plan.target}"
    if job.stopped:
        backend.event(job.key, "StartedAgain", f"started again at {plan.target}", warning=False)
    if plan.target == plan.current:
        return
    if plan.action == "shrink" and plan.reason == "regressed":
        backend.event(job.key, "GrowthRolledBack", f"growth was rolled back, {sizes}: {plan.message}", warning=True)
    elif not tell_of_status(backend, job.key, job.status, resize.stored.status):
        reason = "ScaledUp" if plan.action == "grow" else "ScaledDown"
        backend.event(job.key, reason, f"resized {sizes} {_explained(plan)}", warning=False)


def tell_of_status(backend: Backend, key: JobKey, before: JobStatus, after: JobStatus) -> bool:
    """Leaves a Warning for each back-off or fault that has just begun. Returns whether there was one."""
    begun = (b for b in after.back_offs if b not in before.back_offs and b.cause in _BACK_OFF_EVENTS)
    warnings = [(_BACK_OFF_EVENTS[back_off.cause], back_off.message) for back_off in begun]
    if after.log and after.log.fault and not (before.log and before.log.fault):
        warnings.append(("ResizesStopped", after.log.fault))
    for reason, message in warnings:
        backend.event(key, reason, message, warning=True)
    return bool(warnings)


class UnjudgedPods:
    """The pods that wait unjudged while jobs are above their minimums, and those that have been told."""

    def __init__(self, backend: Backend) -> None:
        self.by_namespace = Counter[str]()
        self.behind = False
        """Whether some have yet to be told."""
        self._backend = backend
        self._told: set[tuple[PodKey, str]] = set()

    def planned(self, result: PlanResult, *, dry_run: bool) -> None:
        ignored = result.state.context.ignored_pods  # They have had an Event of their own.
        waiting = result.state.capacity.cluster.waiting
        self._told = {(key, uid) for key, uid in self._told if key in waiting and waiting[key].uid == uid}
        spare = any(planned.job.size > planned.job.minimum for planned in result.state.jobs)
        found = {
            pod.key: (pod, pods.row.message)
            for pods in result.pending
            if spare and pods.row.reason == "cannot-judge" and not pods.row.above_minimum
            for pod in pods.members
            # One that seems to have room may be about to bind.
            if pod.unschedulable or pods.row.status == "unplaceable"
        }
        self.by_namespace = Counter(key.namespace for key in found)
        held = {pod.key: (pod, pods.row.message) for pods in result.pending if pods.row.held_by for pod in pods.members}
        found |= held
        new = [
            key for key, (pod, _) in sorted(found.items()) if (key, pod.uid) not in self._told and key not in ignored
        ]
        self.behind = len(new) > _EACH_ROUND
        for key in new[:_EACH_ROUND]:
            pod, why = found[key]
            self._told.add((key, pod.uid))
            message = (
                f"elastic jobs are above their minimums, but none shrinks for this pod: {why}. "
                f"See `autoscale explain pod/{key}`."
            )
            state = "waits on paused, held or unsafe jobs" if key in held else "cannot be judged"
            reason = _JOBS_PAUSED if key in held else _CANNOT_JUDGE
            if dry_run or self._backend.event(pod, reason, message, warning=True):
                log.warning("Pod %s %s: %s", key, state, message)
