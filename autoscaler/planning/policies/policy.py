"""What the planner asks of a policy. Bounds, fit, quota and the ceiling hold whatever it answers."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cache
from typing import ClassVar, Self

from autoscaler.model.job import Job
from autoscaler.model.kube.pod import Pod
from autoscaler.model.reasons import Reason
from autoscaler.planning.capacity import Capacity
from autoscaler.planning.policies import POLICIES


class Policy(ABC):
    """A policy's view of one job, for one plan. `pods` are those of one replica, as admitted."""

    uses_speed: ClassVar[bool] = False
    """Whether it assumes a speed for a job that has no curve."""

    charges_restarts: ClassVar[bool] = False
    """Whether its steps repay a restart already. If not, a job that was resized recently grows last, and workers move
    to or from it only for a large difference in score."""

    def __init__(self, job: Job, pods: Sequence[Pod], capacity: Capacity) -> None:
        self.job, self.pods, self.capacity = job, pods, capacity

    @classmethod  # noqa: B027
    def compare(cls, peers: Sequence[Self]) -> None:
        """Called before all else with the jobs of one priority and team, for a policy that ranks them."""

    @staticmethod
    @abstractmethod
    def replan_times(job: Job) -> Iterable[float]:
        """When its answers may change although the cluster has not."""

    @abstractmethod
    def next_size(self, size: int) -> int | Reason:
        """The allowed size that a job below its maximum should try next, or why it should stay."""

    @abstractmethod
    def score(self, size: int) -> float:
        """How well off the job is. The lowest grows first and gives way last. It never falls as `size` rises."""

    @abstractmethod
    def min_useful_size(self, size: int) -> int | None:
        """The least size above this one for which it is worth restarting other jobs."""

    @abstractmethod
    def min_donor_score(self, new_size: int) -> float:
        """The score that a donor must be left with for a growth to this size. It must rule out the move back."""

    def next_sizes(self, size: int, most: int, count: int) -> Iterable[int]:
        """`next_size`, up to `count` times over, as far as `most`. A policy may have a faster way."""
        for _ in range(count):
            if size >= most or not isinstance(step := self.next_size(size), int) or step > most:
                return
            yield (size := step)

    def scores(self, sizes: Sequence[int]) -> list[float]:
        return list(map(self.score, sizes))

    def donor_score(self, size: int, new_size: int) -> float:
        """Of shrinks that are otherwise alike, the highest is made. It never rises as `new_size` falls."""
        return self.score(size)

    def gain(self, size: int, new_size: int) -> float:
        """Workers move between jobs only if these add up to more than 0. By default the scores alone decide."""
        return 1

    def best_up_to(self, size: int) -> int:
        """The size that the job should have if there is room for `size`."""
        return size


@cache
def policy_named(name: str) -> type[Policy]:
    policy: type[Policy] = pkgutil.resolve_name(POLICIES[name])
    return policy
