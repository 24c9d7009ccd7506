"""A job is not grown if it will end before the restart is repaid."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator

from autoscaler.model.reasons import Reason
from autoscaler.model.times import format_duration
from autoscaler.planning.job_state import JobState, StepCheck
from autoscaler.planning.policies.curve import expected_speed

_MARGIN = 2
"""The time saved must be this many restarts, since both the speeds and the cost are estimates."""


def ending(planned: JobState) -> Reason | StepCheck | None:
    job = planned.job
    ends = job.ends_in(planned.capacity.now)
    if ends is None or not job.minimum <= job.size < job.maximum:
        return None
    left, cause = ends
    speed = expected_speed(job.throughput, job.size)

    def repays(size: int) -> bool:
        return left * (1 - speed / max(expected_speed(job.throughput, size), 1e-300)) > _MARGIN * job.restart_cost

    # Speed rises all the way to the fastest size, unless the curve has a dip.
    points = [job.size_at_most(size) or job.size for size, _ in job.throughput] + [job.maximum]
    fastest = max((size for size in points if size > job.size), key=lambda size: expected_speed(job.throughput, size))
    soon = f"it ends in {format_duration(left)}, by {cause}: too soon for"
    cost = f"to repay a restart of {format_duration(job.restart_cost)}"
    if not repays(fastest):
        # Where no size is faster, its end is not the cause, and the policy has the say.
        no_faster = left > 0 and expected_speed(job.throughput, fastest) <= speed
        return (
            None if no_faster and left > _MARGIN * job.restart_cost else Reason("small-gain", f"{soon} a growth {cost}")
        )
    larger = job.sizes[bisect_right(job.sizes, job.size) : bisect_right(job.sizes, fastest)]
    if not (first := bisect_left(larger, True, key=repays)):
        return None
    least = planned.least_growth = larger[first]
    reason = Reason("small-gain", f"{soon} a growth to less than {least} {cost}")

    def check(size: int) -> Iterator[Reason]:
        if size < least or (planned.target < size == least and any(planned.misfit(size))):
            yield reason

    return check
