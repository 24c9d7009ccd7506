"""`plan --apply`: the same loop as `watch`, until it has nothing left to do."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple, cast

from msgspec.structs import replace

from autoscaler import dryrun
from autoscaler.control.loop import Loop
from autoscaler.model.errors import ClusterError
from autoscaler.model.job import Job, JobKey
from autoscaler.model.plan import Action, Gpus, JobPlan, Plan
from autoscaler.model.plan_context import PlanContext
from autoscaler.model.reasons import Code, Reason, Refusal
from autoscaler.model.settings import Settings
from autoscaler.model.times import format_duration
from autoscaler.model.timing import Timing
from autoscaler.sources.kube.client import Api
from autoscaler.workloads.jobs import find_jobs

_NOT_PLANNED = Reason("not-planned", "the plan that is being applied did not have this; run it again")


class Applied(NamedTuple):
    """The outcome of `plan --apply`."""

    plan: Plan
    """What was done: each job's size before and the size that it reached, and the load as measured."""
    failures: list[str]


def carry_out(api: Api, settings: Settings, timing: Timing, first: Plan | None = None) -> Applied:
    """Makes the resizes of one plan, or less of them: `first`, or else the one that it begins with.

    Raises ClusterError if the cluster cannot be read to begin with. Later trouble goes in `failures`.
    """
    loop = Loop(api, settings, timing, apply=True, measure=False)
    reconciler, failures = loop.reconciler, []
    resizes: dict[JobKey, list[JobPlan]] = defaultdict(list)

    def begin() -> None:
        nonlocal first
        first = first or dryrun.plan(loop.informer.cluster, settings, loop.backend.now(), PlanContext(timing))
        shown = {job.key: job for job in first.jobs}
        reconciler.context = reconciler.context._replace(refusals=lambda job: _keep_to(shown.get(job.key), job))

    loop.on_lead = begin
    progressed, done = time.monotonic(), False
    with closing(loop.rounds()) as rounds:
        for made in rounds:
            now = time.monotonic()
            for job in made or ():
                resizes[job.key].append(job)
            plan = reconciler.plan
            if (
                made
                or not plan
                or any(job.phase in ("Binding", "Requested") and job.action != "skip" for job in plan.jobs)
            ):
                progressed = now
            if made is not None:
                done = not made and not reconciler.awaited
            if done and not reconciler.writing:
                break
            if loop.timed_out:
                failures.append(loop.fault)
                break
            if now - progressed > timing.leave_timeout + timing.bind_timeout:
                failures.append(
                    f"gave up after {format_duration(now - progressed)} of waiting for {reconciler.awaited}"
                )
                break
    if first is None or reconciler.plan is None:
        raise ClusterError(failures[0])
    failures += reconciler.failures.values()
    failures += (f"{job.key} was left alone: {job.message}" for job in reconciler.plan.jobs if job.reason == "unread")
    jobs = {job.key: job for job in find_jobs(loop.informer.cluster, settings)[0]}
    return Applied(_outcome(first, reconciler.plan, resizes, jobs), failures)


def _keep_to(shown: JobPlan | None, job: Job) -> Iterator[Refusal]:
    """A job only moves towards the size that was shown, unless its growth has to be taken back."""
    target = shown.target if shown else job.size
    stopped = shown and shown.action in ("grow", "hold") and shown.reason != "workers-pending"
    limit = Reason(cast(Code, shown.reason), shown.message) if shown and stopped else _NOT_PLANNED
    least = job.status.before or 0 if job.status.phase in ("Binding", "Requested") else job.size
    if job.restarts and job.status.phase in ("Stopping", "Binding"):
        least = 0  # It starts at whatever size has room.
    yield Refusal.above(max(job.size, target), limit)
    yield Refusal.below(min(least, target), _NOT_PLANNED)


def _outcome(first: Plan, last: Plan, resizes: dict[JobKey, list[JobPlan]], jobs: dict[JobKey, Job]) -> Plan:
    shown = {job.key: job for job in first.jobs}
    free = {node.name: node for node in first.nodes}
    helped = [waiting for waiting in first.waiting if waiting.status == "helped"]
    still_waiting = {(waiting.namespace, waiting.name) for waiting in last.waiting}
    return replace(
        last,
        load={
            name: replace(load, before=first.load.get(name, load).before, after=load.before)
            for name, load in last.load.items()
        },
        nodes=[replace(free.get(node.name, node), free_after=node.free) for node in last.nodes],
        jobs=[_job_outcome(job, shown.get(job.key), resizes.get(job.key, []), jobs.get(job.key)) for job in last.jobs],
        waiting=[*(w for w in helped if (w.namespace, w.name) not in still_waiting), *last.waiting],
    )


def _job_outcome(last: JobPlan, shown: JobPlan | None, resizes: list[JobPlan], job: Job | None) -> JobPlan:
    if shown and last.current != shown.target:
        short = f"the plan had {shown.target}, and it has {last.current}: {(resizes or [last])[-1].message}"
        last = replace(last, warnings=[*last.warnings, short])
    if not resizes:
        unmade = last.current != last.target
        return replace(last, target=last.current, action="hold", placements={}, removes=[]) if unmade else last
    before, after = resizes[0].current, resizes[-1].target
    action: Action = "grow" if after > before else "shrink" if after < before else "hold"
    added = job.replicas[: after - before] if job and action == "grow" else ()
    return replace(
        resizes[-1],
        current=before,
        gpus=Gpus(resizes[0].gpus.current, resizes[-1].gpus.target),
        action=action,
        placements=dict(sorted(Counter(pod.node for replica in added for pod in replica.pods if pod.node).items())),
        removes=[name for resize in resizes for name in resize.removes],
        gives_way_to=list(dict.fromkeys(name for resize in resizes for name in resize.gives_way_to)),
        phase=last.phase,
        warnings=last.warnings + [f"growth was taken back: {r.message}" for r in resizes if r.reason == "taken-back"],
    )
