"""The `fair` policy: every job gets the same share of the way from its minimum to its maximum."""

import math
from collections import Counter
from functools import cached_property

from autoscaler.fit.empty_nodes import room_if_empty
from autoscaler.model.job import Job
from autoscaler.planning.policies.policy import Policy


class Fair(Policy):
    """Scores a job by its fulfillment."""

    @staticmethod
    def replan_times(job: Job) -> list[float]:
        return [job.settled_at, job.established_at]

    def next_size(self, size: int) -> int:
        return self.job.size_above(size) or self.job.maximum

    def score(self, size: int) -> float:
        return (size - self.job.minimum) / self._span if self._span else 1.0

    def min_useful_size(self, size: int) -> int | None:
        return self.job.size_above(max(size, math.ceil(size * (1 + self.capacity.settings.min_gain)) - 1))

    def min_donor_score(self, new_size: int) -> float:
        return self.score(new_size)

    def recently_resized(self, size: int) -> bool:
        return size == self.job.size and self.capacity.now < self.job.settled_at

    @cached_property
    def _span(self) -> int:
        """A maximum counts only as far as the job's nodes could hold it if they were empty."""
        job, node_state = self.job, self.capacity.node_state
        kinds = {id(pod): pod for pod in self.pods}
        most = min(room_if_empty(node_state, kinds[i]) // n for i, n in Counter(map(id, self.pods)).items())
        # At least one step, so that a job at its minimum is never taken for a fulfilled one.
        return max(job.size_at_most(max(most, job.size)) or 0, self.next_size(job.minimum)) - job.minimum
