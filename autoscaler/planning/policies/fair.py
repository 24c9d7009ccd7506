"""The `fair` policy: every job gets the same share of the way from its minimum to its maximum."""

import math

from autoscaler.model.job import Job
from autoscaler.planning.policies.policy import Policy


class Fair(Policy):
    """Scores a job by its fulfillment."""

    @staticmethod
    def replan_times(job: Job) -> list[float]:
        return [job.settled_at]

    def next_size(self, size: int) -> int:
        return self.job.size_above(size) or self.job.maximum

    def score(self, size: int) -> float:
        return self.job.fulfillment(size)

    def min_useful_size(self, size: int) -> int | None:
        return self.job.size_above(max(size, math.ceil(size * (1 + self.capacity.settings.min_gain)) - 1))

    def min_donor_score(self, new_size: int) -> float:
        return self.score(new_size)

    def recently_resized(self, size: int) -> bool:
        return size == self.job.size and self.capacity.now < self.job.settled_at
