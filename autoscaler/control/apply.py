"""`plan --apply`: the same loop as `watch`, until it has nothing left to do."""

import time
from collections import Counter, defaultdict
from contextlib import closing
from typing import NamedTuple

from msgspec.structs import replace

from autoscaler.control.loop import Loop
from autoscaler.control.timing import Timing
from autoscaler.model.errors import ClusterError
from autoscaler.model.job import Job, JobKey
from autoscaler.model.limits import JobLimits
from autoscaler.model.plan import Action, Gpus, JobPlan, Plan
from autoscaler.model.reasons import Reason
from autoscaler.model.settings import Settings
from autoscaler.model.times import format_duration
from autoscaler.sources.kube.client import Api
from autoscaler.workloads import find_jobs

_MOST_RESIZES = 5
"""With no cooldown, a cluster that keeps changing would keep us going for ever."""
_ENOUGH = Reason("cooldown", f"it was resized {_MOST_RESIZES} times in this run")


class Applied(NamedTuple):
    """The outcome of `plan --apply`."""

    plan: Plan
    """What was done: each job's size before and the size that it reached, and the load as measured."""
    failures: list[str]


def carry_out(api: Api, settings: Settings, timing: Timing) -> Applied:
    """Raises ClusterError if the cluster cannot be read to begin with. Later trouble goes in `failures`."""
    loop = Loop(api, settings, timing, apply=True, measure=False)
    reconciler, first, failures = loop.reconciler, None, []
    resizes: dict[JobKey, list[JobPlan]] = defaultdict(list)
    readable = progressed = time.monotonic()
    with closing(loop.rounds()) as rounds:
        for made in rounds:
            now, first = time.monotonic(), first or reconciler.plan
            for job in made or ():
                resizes[job.key].append(job)
                if len(resizes[job.key]) >= _MOST_RESIZES:
                    reconciler.limits[job.key] = JobLimits(no_growth=_ENOUGH)
            if made or reconciler.growths.open or not first:
                progressed = now
            if not loop.fault:
                readable = now
            if made is not None and not reconciler.waves.awaited:
                break
            if now - readable > api.timeout:
                failures.append(loop.fault)
                break
            if now - progressed > timing.leave_timeout + timing.bind_timeout:
                failures.append(
                    f"gave up after {format_duration(now - progressed)} of waiting for {reconciler.waves.awaited}"
                )
                break
    if first is None or reconciler.plan is None:
        raise ClusterError(failures[0])
    failures += reconciler.writer.failures.values()
    failures += (f"{job.key} was left alone: {job.message}" for job in reconciler.plan.jobs if job.reason == "unread")
    jobs = {job.key: job for job in find_jobs(loop.informer.cluster, settings)[0]}
    return Applied(_outcome(first, reconciler.plan, resizes, jobs), failures)


def _outcome(first: Plan, last: Plan, resizes: dict[JobKey, list[JobPlan]], jobs: dict[JobKey, Job]) -> Plan:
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
        jobs=[_job_outcome(job, resizes.get(job.key, []), jobs.get(job.key)) for job in last.jobs],
        waiting=[*(w for w in helped if (w.namespace, w.name) not in still_waiting), *last.waiting],
    )


def _job_outcome(last: JobPlan, resizes: list[JobPlan], job: Job | None) -> JobPlan:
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
        warnings=last.warnings + [f"growth was taken back: {r.message}" for r in resizes if r.reason == "taken-back"],
    )
