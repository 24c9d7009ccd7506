"""The planner: a pure function of the cluster, the settings and the time."""

import math
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from autoscaler.cluster import Cluster
from autoscaler.fit.devices.pods import with_devices
from autoscaler.lifecycle.phases import Moment, advance, changes_at
from autoscaler.model.gc_pause import no_garbage_collection
from autoscaler.model.job import Job, JobKey
from autoscaler.model.kube.admission import Namespace
from autoscaler.model.kube.pod import PodKey
from autoscaler.model.plan import Plan
from autoscaler.model.plan_context import DEFAULT_CONTEXT, PlanContext
from autoscaler.model.settings import Settings
from autoscaler.model.spelling import similar
from autoscaler.model.times import parse_time, time_or_none
from autoscaler.planning.capacity import Capacity
from autoscaler.planning.job_state import JobState
from autoscaler.planning.owners import believed, protected_until, settled_at, takes_for_minimum_from
from autoscaler.planning.pending.queue import PendingQueue
from autoscaler.planning.reclaim.constraints import waits_for_saves_until
from autoscaler.planning.refusals.mixed_nodes import drop_unsure_growth
from autoscaler.planning.refusals.rented_nodes import LEFT_FOR
from autoscaler.planning.result import PlanResult, ResultBuilder
from autoscaler.planning.state import PlanState
from autoscaler.planning.steps.growth import grow
from autoscaler.planning.steps.kept_room import leave_share_to_unmixed
from autoscaler.planning.steps.rebalance import rebalance
from autoscaler.planning.steps.reserves import keep_reserves
from autoscaler.planning.steps.shrink import come_down_to_ceiling, come_down_to_maximum
from autoscaler.workloads.jobs import find_jobs


def plan(cluster: Cluster, settings: Settings, now: float, context: PlanContext = DEFAULT_CONTEXT) -> Plan:
    jobs, hints = find_jobs(cluster, settings)
    if any(job.replaces is not None and job.opted_in for job in jobs):
        hints.append("manifests replace live sizes; if your deployment leaves sizes alone, add --keep-sizes")
    return replace(plan_jobs(cluster, jobs, settings, now, context).plan, hints=[*_absent(cluster, settings), *hints])


def _absent(cluster: Cluster, settings: Settings) -> Iterator[str]:
    """A misspelt namespace would pass for one in which no job has opted in."""
    if settings.namespaces:
        listed = {name for _, name in cluster.all(Namespace)}
        known = listed.union(cluster.pods, (key.namespace for key in cluster.workloads))
        for name in sorted(set(settings.namespaces) - known):
            advice = "".join(f"; did you mean {near}?" for near in similar(name, sorted(known), 1))
            yield f"namespace {name} {'does not exist' if listed else 'has no pods or jobs, and may not exist'}{advice}"


@no_garbage_collection()
def plan_jobs(
    cluster: Cluster, jobs: Sequence[Job], settings: Settings, now: float, context: PlanContext = DEFAULT_CONTEXT
) -> PlanResult:
    state = initial_state(cluster, jobs, settings, now, context)
    result = ResultBuilder(state)
    return result.build(run_steps(state).results)


def initial_state(
    cluster: Cluster, jobs: Sequence[Job], settings: Settings, now: float, context: PlanContext = DEFAULT_CONTEXT
) -> PlanState:
    cluster, jobs = with_devices(cluster, jobs)
    moment = Moment(now, settings, context.timing)
    jobs = [advance(believed(job, moment), moment) for job in jobs]
    marked = (key for key, until in _ignored_until(cluster, jobs) if now < until)
    context = context._replace(ignored_pods={*context.ignored_pods, *marked})
    return PlanState(Capacity(cluster, moment, jobs, context.ignored_pods), jobs, context)


def _ignored_until(cluster: Cluster, jobs: Sequence[Job]) -> Iterator[tuple[PodKey | JobKey, float]]:
    """The pods, and the jobs' missing pods, that a controller has given up on, as it has stored that on them."""
    yield from ((key, time_or_none(p.ignored_until) or 0) for key, p in cluster.waiting.items() if p.ignored_until)
    yield from ((job.key, job.status.ignored_until) for job in jobs if job.status.ignored_until)


def run_steps(state: PlanState) -> PendingQueue:
    """The steps of docs/planning.md. They leave each job's target in the state."""
    pending = PendingQueue(state)

    pending.reserve_free_room()
    come_down_to_maximum(state)
    pending.make_room()
    come_down_to_ceiling(state, pending)
    keep_reserves(state)
    grow(state)
    rebalance(state)
    drop_unsure_growth(state.jobs)
    leave_share_to_unmixed(state)
    state.capacity.reserves.release()

    return pending


def next_change(state: PlanState) -> float:
    """When the plan may next change although the cluster has not."""
    capacity = state.capacity
    times = [*state.replan_times, *(parse_time(pause.until) for pause in capacity.pauses.all if pause.until)]
    times += (until for _, until in _ignored_until(capacity.cluster, capacity.jobs))
    if any(planned.saves.next_in is not None for planned in state.jobs):
        times += (waits_for_saves_until(planned.job, capacity.settings) for planned in state.all_jobs)
    for planned in state.all_jobs:
        times += _times_of(planned)
    return min((time for time in times if time > capacity.now), default=math.inf)


def _times_of(planned: JobState) -> Iterator[float]:
    """When something about one job runs out. Some have passed, or are infinite."""
    job, capacity, settings = planned.observed, planned.capacity, planned.capacity.settings
    yield job.cooldown_ends
    yield from changes_at(job, capacity.moment)
    yield from planned.policy.replan_times(job)
    yield from (since + LEFT_FOR for since in job.status.releasable.values())
    if planned.job.skip or job.size >= planned.job.maximum:
        yield from (refusal.until for refusal in planned.refusals)
    else:
        yield from planned.limits.times
    if capacity.teams:
        yield job.settled_at
    if job.last_resize is not None or job.status.by_hand is not None:
        yield from (protected_until(job, settings, for_guarantee=owed) for owed in (False, True))
        if (settled := settled_at(job, settings)) < job.settled_at:
            yield settled
        if not job.skip and job.size < job.minimum:
            yield takes_for_minimum_from(job, settings)
