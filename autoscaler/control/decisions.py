"""What the controller says: one record for each decision, and none for what it has said already."""

import logging
from collections.abc import Iterable

from autoscaler.model.job import JobKey
from autoscaler.model.plan import JobPlan, Plan

decisions = logging.getLogger("autoscaler.decisions")
"""Each record has a `decision`, which is a JobPlan, and `applied`."""

plan_warnings = logging.getLogger("autoscaler.plan_warnings")

_AFTERMATH = ("workers-pending", "cooldown")
"""Every resize is followed by these, so they are no news."""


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


def explained(job: JobPlan) -> str:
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
    decisions.info("%s %s", what, explained(job), extra={"decision": job, "applied": applied})
