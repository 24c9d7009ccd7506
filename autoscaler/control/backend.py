"""What the reconciler needs of a cluster. One backend is the API server, and the other is the simulation."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from autoscaler.cluster import Cluster
from autoscaler.model.job import Job, JobKey
from autoscaler.model.kube.pod import Pod
from autoscaler.model.plan import JobPlan
from autoscaler.model.status import Stored


class Resize(NamedTuple):
    """A new size, and what is stored on the job in the same write."""

    plan: JobPlan
    stored: Stored


class Failure(NamedTuple):
    """A resize that has been given up."""

    plan: JobPlan
    message: str
    size_refused: bool
    """Validation or admission refused this size, and might take another."""


class Backend(Protocol):
    """A cluster, its clock, and the writes to it."""

    @property
    def cluster(self) -> Cluster: ...

    @property
    def resume_at(self) -> float:
        """After a write that may work if it is tried again, no resize is made before this time."""

    @property
    def retry_at(self) -> Mapping[JobKey, float]:
        """Likewise for each job that changed under a write. Its owner must not hold up the others."""

    def now(self) -> float: ...

    def jobs(self) -> Sequence[Job]:
        """A job that has not changed is the same object as the last time."""

    def uid(self, key: JobKey) -> str: ...

    def resize(self, wave: Sequence[Resize], now: float) -> Iterator[Resize | Failure]:
        """Yields each that was made or given up. It may stop early, and leave the rest to the next plan."""

    def store(self, key: JobKey, stored: Stored) -> bool:
        """Returns whether it was written. It may decline, as for a job that was written a moment ago."""

    def annotate_pod(self, pod: Pod, name: str, text: str) -> None:
        """Sets one of our annotations on a pod, or with no text removes it."""

    def event(self, about: JobKey | Pod, reason: str, message: str, *, warning: bool) -> bool:
        """Returns False for a pod that has been told this already."""
