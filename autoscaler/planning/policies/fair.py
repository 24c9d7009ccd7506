"""The `fair` policy: every job gets the same share of the way from its minimum to its maximum."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property

from autoscaler.fit.eligible import room_if_empty
from autoscaler.model.job import Job
from autoscaler.planning.owners import first_minimum
from autoscaler.planning.policies.policy import Policy


class Fair(Policy):
    """Scores a job by its fulfillment."""

    @staticmethod
    def replan_times(job: Job) -> list[float]:
        return [job.settled_at, job.established_at]

    def next_size(self, size: int) -> int:
        return self.job.size_above(size) or self.job.maximum

    def score(self, size: int) -> float:
        return (size - self._base) / self._span if self._span else 1.0

    def next_sizes(self, size: int, most: int, count: int) -> Sequence[int]:
        sizes = self.job.sizes
        start = bisect_right(sizes, size)
        return sizes[start : len(sizes) if most >= self.job.maximum else bisect_right(sizes, most)][:count]

    def scores(self, sizes: Sequence[int]) -> list[float]:
        minimum, span = self._base, self._span
        return [(size - minimum) / span for size in sizes] if span else [1.0] * len(sizes)

    def min_useful_size(self, size: int) -> int | None:
        gain, whole = self.capacity.settings.min_gain.as_integer_ratio()
        return self.job.size_above(size + max(size * gain - 1, 0) // whole)

    def min_donor_score(self, new_size: int) -> float:
        return self.score(new_size)

    @cached_property
    def _base(self) -> int:
        return first_minimum(self.job)

    @cached_property
    def _span(self) -> int:
        """A maximum counts only as far as the job's nodes could hold it if they were empty."""
        job, node_state = self.job, self.capacity.node_state
        ids, most = [id(pod) for pod in self.pods], job.maximum
        for i, pod in dict(zip(ids, self.pods, strict=True)).items():
            most = min(most, room_if_empty(node_state, pod, most * ids.count(i)) // ids.count(i))
        # At least one step, so that a job at its minimum is never taken for a fulfilled one.
        return max(job.size_at_most(max(most, job.size)) or 0, self.next_size(job.minimum)) - self._base
