"""Plans once, reads the answer off the result, and plans again for each change worth trying."""

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import msgspec

from autoscaler.cluster import Cluster
from autoscaler.dryrun import plan_jobs
from autoscaler.explain import limit_changes, template_changes
from autoscaler.explain.own_object import resizes_of
from autoscaler.explain.result import Explanation, Loss, Obstacle, Suggestion
from autoscaler.explain.subject import NextStep, find_subject
from autoscaler.explain.what_if import Bisection, Change, PlannedSizes, WhatIf, plans_allowed, search
from autoscaler.explain.worker import worker_pods
from autoscaler.model.job import JobKey
from autoscaler.model.kube.pod import PodKey
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.settings import Settings
from autoscaler.model.times import format_duration, format_time
from autoscaler.planning.job_state import JobState
from autoscaler.planning.result import PlanResult, job_plan
from autoscaler.workloads.jobs import find_jobs


def explain(cluster: Cluster, settings: Settings, now: float, name: str, most_plans: int | None = None) -> Explanation:
    """`name` is `[KIND/][NAMESPACE/]NAME[:PART]`. Raises InputError unless it names one job."""
    jobs, _ = find_jobs(cluster, settings)
    subject = find_subject(cluster, settings, jobs, name)
    job = subject.job
    plan, _, state = result = plan_jobs(cluster, jobs, settings, now)
    planned = state.of(job.key)
    if planned is None or not planned.job.opted_in:
        planned = JobState(job, state.capacity)
    listed = next((found for found in plan.jobs if found.key == job.key), None) or job_plan(planned)
    at = NextStep(subject, planned)
    what_if = WhatIf(cluster, settings, now, planned, PlannedSizes(result))
    donors = [other for other in state.jobs if other.shrunk and job.key in other.reasons.receivers]
    changes, complete = _changes(at, what_if, most_plans or plans_allowed(len(cluster.nodes)))
    return Explanation(
        taken_at=plan.taken_at,
        pauses=[pause for pause in plan.pauses if pause.namespace in (None, job.key.namespace)],
        job=listed,
        team=next((found for found in plan.teams if found.name == listed.team), None),
        reserves=plan.reserves,
        queue=next((queue for queue in plan.queues if queue.name == listed.queue), None),
        bounds_from=job.bounds_from,
        sizes=list(job.sizes) if subject.options.sizes else [],
        step=subject.options.step,
        without_room=planned.target - at.workers,
        takes_from=[Loss.of(job_plan(donor)) for donor in donors],
        obstacles=at.obstacles(Reason(cast(Code, listed.reason), listed.message)) + _in_queue(result, job.key),
        policy=settings.policy,
        speed=at.speed(),
        history=resizes_of(cluster, settings, job.key),
        pods=list(worker_pods(at)),
        changes=changes,
        plans_tried=what_if.count,
        search_complete=complete,
        warnings=list(dict.fromkeys([*listed.warnings, *plan.warnings])),
    )


def _in_queue(result: PlanResult, key: JobKey) -> list[Obstacle]:
    """What the plan does for a job that waits in Kueue, and so has no pods."""
    own = PodKey(key.namespace, key.name)
    rows = (pods.row for pods in result.pending if pods.key == own and not pods.pod.exists)
    return list(dict.fromkeys(Obstacle(row.reason, row.message) for row in rows))


def _changes(at: NextStep, what_if: WhatIf, most_plans: int) -> tuple[list[Suggestion], bool]:
    planned, job = at.planned, at.planned.job
    stops = {refusal.reason.code for refusal in planned.refusals}
    if job.skip or stops & {"paused", "set-by-hand"}:
        return search(limit_changes.release(at), what_if, most_plans)
    if at.blocked or job.no_growth:
        return [], True
    if not planned.cooling or planned.shrunk or planned.reasons.growth_stop:
        return search(_bisections(at), what_if, most_plans)

    # Nothing grows a job during its cooldown, so every change is judged at its end.
    left = format_duration(max(job.cooldown_ends - what_if.now, 1))
    wait = Change("cooldown", f"wait {left}, until its cooldown ends at {format_time(job.cooldown_ends)}")
    what_if.now = job.cooldown_ends
    result = what_if.plan(wait)
    later = PlannedSizes(result)
    if waited := what_if.gain(wait, later):
        return [waited], True
    what_if.base = later
    at = replace(at, planned=result.state.of(job.key) or planned)
    found, complete = search(_bisections(at), what_if, most_plans)
    return [msgspec.structs.replace(s, message=f"{s.message}, and wait out the cooldown") for s in found], complete


def _bisections(at: NextStep) -> Iterator[Bisection]:
    yield from limit_changes.smaller_step(at)
    if at.at_max:
        yield from limit_changes.higher_maximum(at)
        return
    yield from limit_changes.smaller_reserve(at)
    yield from limit_changes.higher_ceiling(at)
    yield from limit_changes.more_quota(at)
    yield from limit_changes.higher_team_limit(at)
    yield from limit_changes.more_kueue_quota(at)
    yield from template_changes.lower_requests(at)
    yield from limit_changes.uncordon(at)
    yield from template_changes.tolerations(at)
    yield from template_changes.fewer_selectors(at)
