"""The planner: a pure function of the cluster, the settings and the time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from autoscaler.cluster import Cluster
from autoscaler.model.gc_pause import no_garbage_collection
from autoscaler.model.job import Job, JobKey, Reason
from autoscaler.model.plan import Plan
from autoscaler.model.settings import Settings
from autoscaler.planning.capacity import Room
from autoscaler.planning.pending.queue import Queue
from autoscaler.planning.policies.policy import Fair, Policy
from autoscaler.planning.policies.throughput import Throughput, turning_points
from autoscaler.planning.result import Outcome
from autoscaler.planning.state import Board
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
    return plan_board(cluster, jobs, settings, now, holds)[0]


@no_garbage_collection()
def plan_board(
    cluster: Cluster, jobs: Sequence[Job], settings: Settings, now: float, holds: Mapping[JobKey, Reason] = {}
) -> tuple[Plan, Board]:
    """With the layout as the plan leaves it."""
    room = Room(cluster, settings.max_load_desired)
    board = Board(room, jobs, _policy(settings, room, now), now, holds)
    outcome = Outcome(board, settings.max_load_desired)

    queue = Queue(board)
    queue.reserve_free_room()
    come_down_to_maximum(board)
    queue.serve()
    while come_down_to_ceiling(board):
        queue.serve_again()
    queue.close()
    reach_minimums(board)
    grow(board)
    rebalance(board)

    return outcome.plan(queue.lines), board


def replan_times(jobs: Iterable[Job], settings: Settings) -> Iterator[float]:
    """When the plan may change although the cluster has not. Some may be past."""
    for job in jobs:
        yield job.cooldown_ends
        yield from turning_points(job) if settings.policy == "throughput" else [job.settled_at]


def _policy(settings: Settings, room: Room, now: float) -> Policy:
    if settings.policy == "throughput":
        return Throughput(settings.min_gain, room.layout.capacity, now)
    return Fair(settings.min_gain, now)
