"""How spare room is shared among jobs of one priority. Bounds, fit, quota and the ceiling hold under any policy."""

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import Protocol

from autoscaler.model.job import Job
from autoscaler.model.reasons import Reason

Move = tuple[Job, int, int]
"""A job, the size that the plan has for it so far, and a new one."""


class Policy(Protocol):
    def next_size(self, job: Job, size: int) -> int | Reason:
        """The allowed size that a job below its maximum should try next, or why it should stay."""

    def score(self, job: Job, size: int) -> float:
        """How well off the job is. The lowest grows first and gives way last. It never falls as `size` rises."""

    def recently_resized(self, job: Job, size: int) -> bool:
        """Whether to spare the job a restart: it grows last, and workers move only to mend a gross difference."""

    def min_useful_size(self, job: Job, size: int) -> int | None:
        """The least size for which it is worth restarting other jobs."""

    def min_donor_score(self, job: Job, size: int, new_size: int) -> float:
        """The standing that a donor must be left with for this growth. It must rule out the move back."""

    def accepts(self, moves: Iterable[Move]) -> bool:
        """The last word on a growth and the shrinks that were found for it."""

    def best_up_to(self, job: Job, size: int) -> int:
        """The size that a job should have if there is room for `size`."""


class Fair:
    """Evens out fulfillment."""

    def __init__(self, min_gain: Fraction, now: float) -> None:
        self._min_gain, self._now = min_gain, now

    def next_size(self, job: Job, size: int) -> int | Reason:
        return job.size_above(size) or job.maximum

    def score(self, job: Job, size: int) -> float:
        return job.fulfillment(size)

    def recently_resized(self, job: Job, size: int) -> bool:
        return size == job.size and self._now < job.settled_at

    def min_useful_size(self, job: Job, size: int) -> int | None:
        return job.size_above(max(size, math.ceil(size * (1 + self._min_gain)) - 1))

    def min_donor_score(self, job: Job, size: int, new_size: int) -> float:
        return job.fulfillment(new_size)

    def accepts(self, moves: Iterable[Move]) -> bool:
        return True

    def best_up_to(self, job: Job, size: int) -> int:
        return size
