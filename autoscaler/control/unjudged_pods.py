"""Tells a pod that no job shrinks for it, as we cannot judge it or may not resize them. Each pod is told once."""

import logging
from collections import Counter
from collections.abc import Iterable

from autoscaler.control.backend import Backend
from autoscaler.model.kube.pods.pod import PodKey
from autoscaler.planning.result import PlanResult
from autoscaler.sources.kube.events import PastWarning

log = logging.getLogger(__name__)

_CANNOT_JUDGE, _JOBS_PAUSED = "CannotJudge", "JobsPaused"
_EACH_ROUND = 50
"""So that a burst of such pods keeps no resize waiting."""


class UnjudgedPods:
    """The pods that wait unjudged while jobs are above their minimums, and those that have been told."""

    def __init__(self, backend: Backend) -> None:
        self.by_namespace = Counter[str]()
        self.behind = False
        """Whether some have yet to be told."""
        self._backend = backend
        self._told: set[tuple[PodKey, str]] = set()

    def recall(self, past: Iterable[PastWarning]) -> None:
        self._told |= {(w.key, w.uid) for w in past if w.reason in (_CANNOT_JUDGE, _JOBS_PAUSED)}

    def planned(self, result: PlanResult, *, dry_run: bool) -> None:
        ignored = result.state.limits.ignored_pods  # They have had an Event of their own.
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
            log.warning("Pod %s %s: %s", key, state, message)
            if not dry_run:
                self._backend.event(pod, _JOBS_PAUSED if key in held else _CANNOT_JUDGE, message, warning=True)
