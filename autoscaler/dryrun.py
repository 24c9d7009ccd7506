"""The planner: a pure function of the cluster, the settings and the time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from autoscaler.cluster import Cluster
from autoscaler.model.gc_pause import no_garbage_collection
from autoscaler.model.job import Job, JobKey
from autoscaler.model.plan import Plan
from autoscaler.model.reasons import Reason
from autoscaler.model.settings import Settings
from autoscaler.planning.capacity import Capacity
from autoscaler.planning.pending.queue import PendingQueue
from autoscaler.planning.policies.policy import Fair, Policy
from autoscaler.planning.policies.throughput import Throughput, turning_points
from autoscaler.planning.result import Outcome
from autoscaler.planning.state import PlanState
from autoscaler.planning.steps.growth import grow, reach_minimums
from autoscaler.planning.steps.limits import come_down_to_ceiling, come_down_to_maximum
from autoscaler.planning.steps.rebalance import rebalance
from autoscaler.workloads import find_jobs


def plan(cluster: Cluster, settings: Settings, now: float, holds: Mapping[JobKey, Reason] = {}) -> Plan:
    """A job in `holds` does not grow, for the reason given."""
    jobs, hints = find_jobs(cluster, settings)
    return replace(plan_jobs(cluster, jobs, settings, now, holds), hints=hints)


def plan_jobs(
    cluster: Cluster, jobs: Sequence[Job], settings: Settings, now: float, holds: Mapping[JobKey, Reason] = {}
) -> Plan:
    return plan_state(cluster, jobs, settings, now, holds)[0]


@no_garbage_collection()
def plan_state(
    cluster: Cluster, jobs: Sequence[Job], settings: Settings, now: float, holds: Mapping[JobKey, Reason] = {}
) -> tuple[Plan, PlanState]:
    """With the layout as the plan leaves it."""
    capacity = Capacity(cluster, settings.max_load_desired)
    state = PlanState(capacity, jobs, _policy(settings, capacity, now), now, holds)
    outcome = Outcome(state, settings.max_load_desired)

    queue = PendingQueue(state)
    queue.reserve_free_room()
    come_down_to_maximum(state)
    queue.serve()
    while come_down_to_ceiling(state):
        queue.serve_again()
    queue.close()
    reach_minimums(state)
    grow(state)
    rebalance(state)

    return outcome.plan(queue.results), state


def replan_times(jobs: Iterable[Job], settings: Settings) -> Iterator[float]:
    """When the plan may change although the cluster has not. Some may be past."""
    for job in jobs:
        yield job.cooldown_ends
        yield from turning_points(job) if settings.policy == "throughput" else [job.settled_at]


def _policy(settings: Settings, capacity: Capacity, now: float) -> Policy:
    if settings.policy == "throughput":
        return Throughput(settings.min_gain, capacity.node_state.total, now)
    return Fair(settings.min_gain, now)
