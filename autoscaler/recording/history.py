"""One job's resizes, from a recording."""

from collections.abc import Sequence

from autoscaler.explain.naming import ambiguous, qualified, split_name
from autoscaler.model.errors import InputError
from autoscaler.model.history import History, PastResize
from autoscaler.model.plan import Gpus
from autoscaler.model.reasons import listed
from autoscaler.model.spelling import similar
from autoscaler.model.times import format_time
from autoscaler.recording.file import reading_recording
from autoscaler.recording.report import read_jobs
from autoscaler.recording.samples import JobFacts


def recorded_history(path: str, typed: str, namespaces: Sequence[str] = ()) -> History:
    """`typed` is `[KIND/][NAMESPACE/]NAME[:PART]`. Jobs that had that name one after another are shown as one."""
    with reading_recording(path) as db:
        jobs, resizes = _named(read_jobs(db), typed, namespaces, path), []
        rows = db.execute("SELECT job, time, before, after, reason, message, stall_s, lost_s FROM resizes")
        own = sorted((row for row in rows if row[0] in jobs), key=lambda row: row[1])
        for job, time, before, after, reason, message, *cost in own:
            gpus = Gpus(before * each, after * each) if (each := jobs[job].gpus) else None
            stall, lost = (None if seconds is None else float(seconds) for seconds in cost)
            made = format_time(time), int(before), int(after), str(reason), str(message)
            resizes.append(PastResize(*made, jobs[job].part, gpus, stall_s=stall, lost_s=lost))
        in_order = sorted(jobs.values(), key=lambda job: job.created)
        created = list(dict.fromkeys(format_time(job.created) for job in in_order))
    return History(
        kind=in_order[-1].kind,
        namespace=in_order[-1].namespace,
        name=in_order[-1].name,
        submitted_replicas={job.part: job.submitted for job in in_order},
        resizes=resizes,
        warnings=[f"{len(created)} jobs have had this name, created at {listed(created)}"] if created[1:] else [],
    )


def _named(jobs: dict[int, JobFacts], typed: str, namespaces: Sequence[str], path: str) -> dict[int, JobFacts]:
    (qualifiers, name), part = split_name(typed), typed.partition(":")[2].lower()
    named = [job for job in jobs.values() if job.name == name and part in ("", job.part.lower())]
    found = qualified(named, qualifiers, _has_kind, namespaces)
    if not found:
        close = similar(name, {job.name for job in jobs.values()})
        near = sorted({job.full_name for job in jobs.values() if job.name in close})
        advice = f"did you mean {listed(near)}?" if near else "`autoscale report` lists those that it has"
        raise InputError(f"{path}: has no job named {typed!r}; {advice}")
    if len(choices := sorted({f"{job.kind.lower()}/{job.namespace}/{name}" for job in found})) > 1:
        raise ambiguous(typed, choices)
    return {number: job for number, job in jobs.items() if job in found}


def _has_kind(job: JobFacts, typed: str) -> bool:
    """A recording keeps neither a kind's plural nor its group."""
    return job.kind.lower() == typed.lower().partition(".")[0].removesuffix("s")
