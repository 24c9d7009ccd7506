"""What the controller knows and the cluster does not show. This is its only way to steer a plan."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from autoscaler.model.job import JobKey
from autoscaler.model.kube.pod import PodKey
from autoscaler.model.reasons import Reason


class JobLimits(NamedTuple):
    """What the controller imposes on one job, each with its reason."""

    no_growth: Reason | None = None
    frozen: Reason | None = None
    """The job is skipped."""
    max_size: tuple[int, Reason] | None = None

    def __or__(self, other: "JobLimits") -> "JobLimits":
        """Where both set a limit, this one's stands."""
        return JobLimits._make(ours or theirs for ours, theirs in zip(self, other, strict=True))


class Limits(NamedTuple):
    """The limits for one plan."""

    jobs: Mapping[JobKey, JobLimits] = {}
    ignored_pods: Collection[PodKey] = ()
    """Pending pods that have had room for long, and did not bind. No job shrinks for them."""


NO_LIMITS = Limits()
