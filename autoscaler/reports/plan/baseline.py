"""`--baseline`: an earlier plan, read back from what `plan -o json` or `-o yaml` wrote, and what differs from it."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal

import msgspec
from msgspec.structs import replace

from autoscaler.model.errors import InputError
from autoscaler.model.plan import Gpus, JobPlan, Plan
from autoscaler.model.quantity import CPU, Resources, format_amount, gpus, resource_order
from autoscaler.reports.plan.summary import bounds, is_stuck, warnings
from autoscaler.reports.text import change, counted, percent, signed
from autoscaler.sources.files.documents import load_document
from autoscaler.sources.files.parsed import builtin
from autoscaler.sources.files.read_write import StrPath, name_of

_MAKE_ONE = "Make one with `autoscale plan -o json`"


def load_baseline(path: StrPath) -> Plan:
    name, document = name_of(path), builtin(load_document(path))
    if document is None:
        raise InputError(f"{name}: is empty, so it cannot be a baseline. {_MAKE_ONE}")
    if not isinstance(document, dict) or "schema_version" not in document:
        raise InputError(f"{name}: is not a plan, for it has no schema_version. {_MAKE_ONE}")
    version = document["schema_version"]
    if isinstance(version, int) and version > Plan(load={}, nodes=[], jobs=[]).schema_version:
        raise InputError(f"{name}: has schema_version {version}, which is newer than this release. Upgrade autoscale")
    try:
        plan = msgspec.convert(document, Plan)
    except ValueError as error:
        raise InputError(f"{name}: is not a whole plan: {error}. {_MAKE_ONE}") from None
    for resource, load in plan.load.items():
        if not all(0 <= share <= 10**9 for share in (load.before, load.after, load.max)):
            raise InputError(f"{name}: load.{resource} does not hold shares. {_MAKE_ONE}")
    # A plan of the first release does not count GPUs.
    for index, (job, given) in enumerate(zip(plan.jobs, document["jobs"], strict=True)):
        if "gpus" not in given:
            each = gpus(job.requests)
            plan.jobs[index] = replace(job, gpus=Gpus(job.current * each, job.target * each))
    return plan


class Difference(msgspec.Struct, frozen=True):
    """One thing in which a plan differs from its baseline, with its figure in each."""

    subject: Literal["job", "waiting", "load", "node", "warning"]
    name: str
    baseline: int | float | None
    """A job's target, a count of pods that find no room, or a load after the plan. Null where there is none."""
    plan: int | float | None
    message: str
    gpus: int = 0
    """How many a job of both plans gains, or loses if negative."""

    @property
    def gain(self) -> int:
        """The workers that a job of both plans gains, or loses if negative."""
        both = self.subject == "job" and self.baseline is not None and self.plan is not None
        return int((self.plan or 0) - (self.baseline or 0)) if both else 0

    @property
    def label(self) -> str:
        """Its name, where the subject is not shown."""
        return self.name if self.subject in ("job", "warning") else f"{self.subject} {self.name}"

    @property
    def figures(self) -> str:
        if self.baseline is None and self.plan is None:
            return ""
        show = percent if self.subject == "load" else str
        return change(*("none" if figure is None else show(figure) for figure in (self.baseline, self.plan)))


def compare(baseline: Plan, plan: Plan) -> list[Difference]:
    return [found for part in (_jobs, _waiting, _load, _nodes, _warnings) for found in part(baseline, plan)]


def unplaceable(plan: Plan) -> Counter[str]:
    """How many pods find no room, by namespace and name."""
    counts: Counter[str] = Counter()
    for pods in plan.waiting:
        if is_stuck(pods):
            counts[f"{pods.namespace}/{pods.name}"] += pods.count
    return counts


def _jobs(baseline: Plan, plan: Plan) -> list[Difference]:
    old, new = ({job.key: job for job in p.jobs} for p in (baseline, plan))
    found = []
    for key in sorted(old | new):
        was, job = old.get(key), new.get(key)
        if job is None:
            found.append(Difference("job", str(key), old[key].target, None, "no longer in the plan"))
        elif was is None:
            found.append(Difference("job", str(key), None, job.target, f"new in the plan; {job.why}"))
        elif clauses := list(_job_clauses(was, job)):
            found.append(Difference("job", str(key), was.target, job.target, "; ".join(clauses), _gpus(was, job)))
    return sorted(found, key=lambda d: (d.gain >= 0, d.baseline == d.plan, -abs(d.gain)))


def _gpus(was: JobPlan, job: JobPlan) -> int:
    return job.gpus.target - was.gpus.target


def _job_clauses(was: JobPlan, job: JobPlan) -> Iterator[str]:
    if gain := job.target - was.target:
        gpus = f" ({signed(_gpus(was, job), 'GPU')})" if _gpus(was, job) else ""
        yield f"{'gains' if gain > 0 else 'loses'} {counted(abs(gain), 'worker')}{gpus}"
    if was.requests != job.requests:
        yield f"each worker requests {_amounts(was.requests, job.requests)}"
    for name, before, after in (
        ("bounds", bounds(was), bounds(job)),
        ("priority", was.priority, job.priority),
        ("current size", was.current, job.current),
    ):
        if before != after:
            yield f"{name} {before} → {after}"
    if gain or was.reason != job.reason:
        yield job.why


def _amounts(before: Resources, after: Resources) -> str:
    changes = []
    for name in sorted(before | after, key=resource_order):
        old, new = before.get(name, 0), after.get(name, 0)
        if old != new:
            shown = format_amount(name, old), format_amount(name, new)
            figures = change(old, new) if shown[0] == shown[1] else change(*shown)
            changes.append(f"{figures} {'CPU' if name == CPU else name}")
    return ", ".join(changes)


def _waiting(baseline: Plan, plan: Plan) -> Iterator[Difference]:
    old, new = unplaceable(baseline), unplaceable(plan)
    for name in sorted(old | new):
        if old[name] != new[name]:
            message = f"no room for {counted(new[name], 'pod')}" if new[name] else "no longer short of room"
            yield Difference("waiting", name, old[name], new[name], message)


def _load(baseline: Plan, plan: Plan) -> Iterator[Difference]:
    for name in sorted(baseline.load | plan.load, key=resource_order):
        was, load = baseline.load.get(name), plan.load.get(name)
        clauses = []
        if was and load and was.max != load.max:
            clauses.append(f"ceiling {percent(was.max)} → {percent(load.max)}")
        if was and load and was.over != load.over:
            clauses.append(f"now {'over' if load.over else 'under'} its ceiling")
        if not was or not load or percent(was.after) != percent(load.after) or clauses:
            before, after = was.after if was else None, load.after if load else None
            yield Difference("load", name, before, after, "; ".join(clauses))


def _nodes(baseline: Plan, plan: Plan) -> Iterator[Difference]:
    old, new = ({node.name: node for node in p.nodes} for p in (baseline, plan))
    for name in sorted(old | new):
        was, node = old.get(name), new.get(name)
        if was is None or node is None:
            clauses = ["added" if node else "removed"]
        else:
            clauses = [change(was.state, node.state)] if was.state != node.state else []
            if was.allocatable != node.allocatable:
                clauses.append(f"allocatable {_amounts(was.allocatable, node.allocatable)}")
        if clauses:
            yield Difference("node", name, None, None, "; ".join(clauses))


def _warnings(baseline: Plan, plan: Plan) -> Iterator[Difference]:
    old, new = set(warnings(baseline)), set(warnings(plan))
    for name, texts in (("new warning", new - old), ("warning gone", old - new)):
        for text in sorted(texts):
            yield Difference("warning", name, None, None, text)
