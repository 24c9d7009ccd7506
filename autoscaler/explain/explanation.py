"""Plans once, reads the answer off the result, and plans again for each change worth trying."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import msgspec

from autoscaler.cluster import Cluster
from autoscaler.dryrun import plan_jobs
from autoscaler.explain.cost import cost
from autoscaler.explain.next_step import NextStep
from autoscaler.explain.nodes import survey
from autoscaler.explain.own_object import resizes_of
from autoscaler.explain.result import Explanation, Loss, Obstacle, Suggestion, WorkerPod
from autoscaler.explain.subject import find_subject
from autoscaler.explain.suggestions import bounds, kueue, template
from autoscaler.explain.suggestions.bisection import Bisection, plans_allowed, search
from autoscaler.explain.suggestions.pauses import release
from autoscaler.explain.suggestions.what_if import Change, Shares, WhatIf
from autoscaler.fit.fit import Fit
from autoscaler.model.job import JobKey
from autoscaler.model.kube.pods.pod import PodKey
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.settings import Settings
from autoscaler.model.times import format_duration, format_time
from autoscaler.planning.job_state import JobState
from autoscaler.planning.result import PlanResult, job_plan
from autoscaler.workloads import find_jobs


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
    what_if = WhatIf(cluster, settings, now, planned, Shares(result))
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
        pods=list(_pods(at)),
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


def _pods(at: NextStep) -> Iterator[WorkerPod]:
    """In the order of the templates, so a leader comes before its workers."""
    planned, part = at.planned, at.subject.part
    templates = part.templates if part and len(part.templates) == len(planned.admitted) else planned.job.templates
    fits = {id(fit.pod): fit for fit, _ in planned.pod_sets}
    counts = Counter(id(admitted.pod) for admitted in planned.admitted)
    pods = {id(a.pod): (a.pod, written.spec) for a, written in zip(planned.admitted, templates, strict=True)}
    # A claim that a shrink left behind ties the next worker to some nodes.
    fits |= {
        id(a.pod): Fit(planned.capacity.node_state, planned.pod_at(planned.target, i), growth=True)
        for i, a in enumerate(planned.admitted)
        if planned.job.own_claims
    }
    for key, (pod, spec) in pods.items():
        nodes = None if fits[key].blocked else survey(fits[key])
        yield WorkerPod(counts[key], pod.requests, cost(planned.capacity.cluster, pod, spec), nodes)


def _changes(at: NextStep, what_if: WhatIf, most_plans: int) -> tuple[list[Suggestion], bool]:
    planned, job = at.planned, at.planned.job
    stops = {refusal.reason.code for refusal in planned.refusals}
    if job.skip or stops & {"paused", "set-by-hand"}:
        return search(release(at), what_if, most_plans)
    if at.blocked or job.no_growth:
        return [], True
    if not planned.cooling or planned.shrunk or planned.reasons.held:
        return search(_bisections(at), what_if, most_plans)

    # Nothing grows a job during its cooldown, so every change is judged at its end.
    left = format_duration(max(job.cooldown_ends - what_if.now, 1))
    wait = Change("cooldown", f"wait {left}, until its cooldown ends at {format_time(job.cooldown_ends)}")
    what_if.now = job.cooldown_ends
    result = what_if.plan(wait)
    later = Shares(result)
    if waited := what_if.gain(wait, later):
        return [waited], True
    what_if.base = later
    at = replace(at, planned=result.state.of(job.key) or planned)
    found, complete = search(_bisections(at), what_if, most_plans)
    return [msgspec.structs.replace(s, message=f"{s.message}, and wait out the cooldown") for s in found], complete


def _bisections(at: NextStep) -> Iterator[Bisection[Any]]:
    yield from bounds.smaller_step(at)
    if at.at_max:
        yield from bounds.higher_maximum(at)
        return
    yield from bounds.smaller_reserve(at)
    yield from bounds.higher_ceiling(at)
    yield from bounds.more_quota(at)
    yield from bounds.higher_team_limit(at)
    yield from kueue.more_kueue_quota(at)
    yield from template.lower_requests(at)
    yield from bounds.uncordon(at)
    yield from template.tolerations(at)
    yield from template.fewer_selectors(at)
