"""What the controller knows and the cluster does not show. This is its only way to steer a plan."""

from bisect import bisect_right
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from autoscaler.model.job import Job, JobKey
from autoscaler.model.kube.pods.pod import PodKey
from autoscaler.model.reasons import Reason


class JobLimits(NamedTuple):
    """What the controller imposes on one job, each with its reason."""

    no_growth: Reason | None = None
    frozen: Reason | None = None
    """The job is skipped."""
    max_size: tuple[int, Reason] | None = None
    """It comes down to this size."""
    refused_shrink: tuple[int, Reason] | None = None
    refused_growth: tuple[int, Reason] | None = None
    """The API server is taken to refuse these two sizes, and any beyond them."""

    def __or__(self, other: "JobLimits") -> "JobLimits":
        """Where both set a limit, this one's stands."""
        return JobLimits._make(ours or theirs for ours, theirs in zip(self, other, strict=True))

    def applied_to(self, job: Job) -> Job:
        """The job with the limits that narrow what it is. The planner's steps read the others."""
        if job.skip or not (self.frozen or self.refused_shrink):
            return job
        if self.frozen or not self.refused_shrink:
            return replace(job, skip=self.frozen)
        refused, reason = self.refused_shrink
        sizes = job.sizes[bisect_right(job.sizes, refused) :]
        if not sizes or sizes[0] > job.size:
            return replace(job, skip=reason)
        return replace(job, sizes=sizes, warnings=(*job.warnings, f"it is kept above {refused}: {reason.message}"))


class Limits(NamedTuple):
    """The limits for one plan."""

    jobs: Mapping[JobKey, JobLimits] = {}
    ignored_pods: Collection[PodKey] = ()
    """Pending pods that have had room for long, and did not bind. They keep no room, and no job shrinks for them."""
    bind_timeout: float = 120
    """How long a pod keeps its room while no scheduler looks at it."""
    had_turn: Collection[JobKey] = ()
    """Jobs that were resized in waves which are not over. As in a cooldown, they give nothing up to even out shares."""

    def with_jobs(self, more: Mapping[JobKey, JobLimits]) -> "Limits":
        """Where both set a limit, that of `more` stands."""
        added = {key: limits | self.jobs.get(key, JobLimits()) for key, limits in more.items()}
        return self._replace(jobs={**self.jobs, **added})


NO_LIMITS = Limits()
