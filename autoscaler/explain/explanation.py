"""Plans once, reads the answer off the board, and plans again for each change worth trying."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import msgspec

from autoscaler.cluster import Cluster
from autoscaler.dryrun import plan_board
from autoscaler.explain.cost import cost
from autoscaler.explain.next_step import Standing
from autoscaler.explain.nodes import survey
from autoscaler.explain.result import Explanation, Loss, Suggestion, WorkerPod
from autoscaler.explain.subject import find_subject
from autoscaler.explain.suggestions import bounds, template
from autoscaler.explain.suggestions.bisection import Ladder, plans_allowed, search, single
from autoscaler.explain.suggestions.what_if import Change, Shares, Trials
from autoscaler.model.job import Reason
from autoscaler.model.plan import JobPlan
from autoscaler.model.quantity import PODS
from autoscaler.model.settings import Settings
from autoscaler.model.times import format_duration, format_time
from autoscaler.planning.job_state import Draft
from autoscaler.workloads import find_jobs


def explain(cluster: Cluster, settings: Settings, now: float, name: str) -> Explanation:
    """`name` is `[KIND/][NAMESPACE/]NAME[:PART]`. Raises InputError unless it names one job."""
    jobs, _ = find_jobs(cluster, settings)
    subject = find_subject(cluster, settings, jobs, name)
    job = subject.job
    plan, board = plan_board(cluster, jobs, settings, now)
    if listed := next((found for found in plan.jobs if found.key == job.key), None):
        draft = next(draft for draft in board.all_drafts if draft.job is job)
    else:
        draft = Draft(job, board.room, None, now)
        listed = _unlisted(draft)

    at = Standing(subject, settings, board, draft)
    trials = Trials(cluster, settings, now, job, Shares(plan, board))
    changes, complete = _changes(at, trials, plans_allowed(len(cluster.nodes)))
    return Explanation(
        taken_at=plan.taken_at,
        job=listed,
        bounds_from=job.bounds_from,
        sizes=list(job.sizes) if subject.marks.sizes else [],
        step=subject.marks.step,
        without_room=draft.target - at.workers,
        takes_from=[
            Loss(str(other.key), other.current, other.target) for other in plan.jobs if str(draft) in other.gives_way_to
        ],
        obstacles=at.obstacles(Reason(listed.reason, listed.message)),
        policy=settings.policy,
        speed=at.speed(),
        pods=list(_pods(at)),
        changes=changes,
        plans_tried=trials.count,
        search_complete=complete,
        warnings=list(dict.fromkeys([*listed.warnings, *plan.warnings])),
    )


def _unlisted(draft: Draft) -> JobPlan:
    job, key = draft.job, draft.job.key
    assert job.skip is not None
    return JobPlan(
        *(key.kind, key.namespace, key.name),
        min=None,
        max=None,
        current=job.size,
        target=job.size,
        action="skip",
        reason=job.skip.code,
        message=job.skip.message,
        warnings=draft.warnings,
        group=key.group,
        part=key.part,
        priority=draft.priority,
        requests={name: amount for name, amount in draft.requests.items() if name != PODS},
    )


def _pods(at: Standing) -> Iterator[WorkerPod]:
    """In the order of the templates, so a leader comes before its workers."""
    draft, part = at.draft, at.subject.part
    templates = part.templates if part and len(part.templates) == len(draft.admitted) else draft.job.templates
    fits = {id(fit.pod): fit for fit, _ in draft.parts}
    counts = Counter(id(admitted.pod) for admitted in draft.admitted)
    for key, (admitted, written) in {id(a.pod): (a, t) for a, t in zip(draft.admitted, templates, strict=True)}.items():
        nodes = None if fits[key].blocked else survey(fits[key])
        yield WorkerPod(counts[key], admitted.pod.requests, cost(draft.room.cluster, admitted.pod, written.spec), nodes)


def _changes(at: Standing, trials: Trials, most_plans: int) -> tuple[list[Suggestion], bool]:
    draft, job = at.draft, at.draft.job
    if job.skip:
        return search([single(at.subject.release)] if at.subject.release else [], trials, most_plans)
    if draft.blocked or job.no_growth:
        return [], True
    if not draft.cooling or draft.shrunk or draft.pending:
        return search(_ladders(at), trials, most_plans)

    # Nothing grows a job during its cooldown, so every change is judged at its end.
    left = format_duration(max(job.cooldown_ends - trials.now, 1))
    wait = Change("cooldown", f"wait {left}, until its cooldown ends at {format_time(job.cooldown_ends)}")
    trials.now = job.cooldown_ends
    plan, board = trials.plan(wait)
    later = Shares(plan, board)
    if waited := trials.gain(wait, later):
        return [waited], True
    trials.base = later
    at = replace(at, board=board, draft=next(draft for draft in board.all_drafts if draft.job.key == job.key))
    found, complete = search(_ladders(at), trials, most_plans)
    return [msgspec.structs.replace(s, message=f"{s.message}, and wait out the cooldown") for s in found], complete


def _ladders(at: Standing) -> Iterator[Ladder[Any]]:
    yield from bounds.smaller_step(at)
    if at.at_max:
        yield from bounds.higher_maximum(at)
        return
    yield from bounds.higher_ceiling(at)
    yield from bounds.more_quota(at)
    yield from template.lower_requests(at)
    yield from bounds.uncordon(at)
    yield from template.tolerations(at)
    yield from template.fewer_selectors(at)
