"""The `--fail-on` gates. With a baseline, each trips only on what is new or worse since then."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import msgspec

from autoscaler.model.plan import JobPlan, Plan
from autoscaler.model.times import format_duration
from autoscaler.reports.plan.baseline import unplaceable
from autoscaler.reports.plan.summary import below_minimum, dangers, gpus_aside, is_stuck, warnings
from autoscaler.reports.text import counted, percent

_UNSAFE = ("unsafe", "unproven")
_UNRESIZABLE = (
    *_UNSAFE, "bad-annotation", "hpa", "invalid", "kueue", "managed-elsewhere", "no-bounds", "not-elastic",
    "not-resizable", "owned", "ray-autoscaler",
)  # fmt: skip
"""The skips that last until somebody changes the job."""


class Gate(msgspec.Struct, frozen=True):
    """One `--fail-on` check of a plan, and what it found."""

    name: str
    tripped: bool
    findings: list[str]
    """What it tripped on."""
    in_baseline: int = 0
    """How many findings were let pass because the baseline has them too."""

    @property
    def outcome(self) -> str:
        known = f", not counting {self.in_baseline:,} already in the baseline" if self.in_baseline else ""
        return (f"tripped on {counted(len(self.findings), 'finding')}" if self.tripped else "passed") + known


_Findings = Iterator[tuple[str, bool]]
"""Each finding, and whether the baseline has it too."""


def judge(names: Iterable[str], plan: Plan, baseline: Plan | None = None) -> list[Gate]:
    gates = []
    for name in sorted(set(names), key=list(_GATES).index):
        found = list(_GATES[name](plan, baseline))
        new = [text for text, known in found if not known]
        gates.append(Gate(name, bool(new), new, len(found) - len(new)))
    return gates


def judge_age(age: float | None, most: float) -> Gate:
    """`--max-age`, which no baseline excuses. `age` is None for a file that does not say when it was taken."""
    if age is None:
        return Gate("max-age", True, ["the snapshot does not say when it was taken; save it with `autoscale snapshot`"])
    days = counted(int(age // 86400), "day") if age >= 2 * 86400 else format_duration(age)
    return Gate("max-age", age > most, [f"the snapshot is {days} old; take a new one"] * (age > most))


def _beside(plan: Plan, baseline: Plan | None) -> Iterator[tuple[JobPlan, JobPlan | None]]:
    old = {job.key: job for job in baseline.jobs} if baseline else {}
    return ((job, old.get(job.key)) for job in plan.jobs)


def _resize(job: JobPlan) -> str:
    return f"{job.key} {job.action}s from {job.current} to {job.target}{gpus_aside(job)}"


def _moved(job: JobPlan, was: JobPlan) -> str:
    return f"{job.key} gets {counted(job.target, 'worker')}, and got {was.target} in the baseline"


def _changes(plan: Plan, baseline: Plan | None) -> _Findings:
    for job, was in _beside(plan, baseline):
        if was and was.target != job.target:
            yield _moved(job, was), False
        elif job.target != job.current:
            yield _resize(job), was is not None and was.action == job.action
        elif baseline and not was:
            yield f"{job.key} is new in the plan", False
    if baseline:
        yield from ((f"{was.key} is no longer in the plan", False) for was, job in _beside(baseline, plan) if not job)


def _shrink(plan: Plan, baseline: Plan | None) -> _Findings:
    for job, was in _beside(plan, baseline):
        if was and job.target < was.target:
            yield _moved(job, was), False
        elif job.action == "shrink":
            yield _resize(job), was is not None and was.action == "shrink"


def _loss(plan: Plan, baseline: Plan | None) -> _Findings:
    """On a full cluster any new job takes room from another, and that is no fault."""
    pairs = list(_beside(plan, baseline))
    more_pods = _given_room(plan) - _given_room(baseline or plan)
    others_gain = more_pods or any(job.target > (was.target if was else 0) for job, was in pairs)
    for job, was in pairs:
        if was and job.target < was.target and (job.requests != was.requests or not others_gain):
            yield _moved(job, was), False
        elif job.action == "shrink" and not job.gives_way_to:
            yield _resize(job), was is not None and was.action == "shrink"


def _given_room(plan: Plan) -> Counter[tuple[str, str]]:
    """The waiting pods that get a node, but for those of elastic jobs."""
    jobs = {(job.namespace, job.key.local_name) for job in plan.jobs}
    counts = Counter[tuple[str, str]]()
    for pods in plan.waiting:
        if pods.status != "unplaceable" and (pods.namespace, pods.name) not in jobs:
            counts[pods.namespace, pods.name] += pods.count
    return counts


def _unplaceable(plan: Plan, baseline: Plan | None) -> _Findings:
    old = unplaceable(baseline) if baseline else {}
    why = {f"{w.namespace}/{w.name}": w.message for w in plan.waiting if is_stuck(w)}
    for name, count in unplaceable(plan).items():
        yield f"{name} has no room for {counted(count, 'pod')}: {why[name]}", count <= old.get(name, 0)
    for job, was in _beside(plan, baseline):
        if short := below_minimum(job):
            text = f"{job.key} gets {job.target} of its minimum of {job.min}: {job.message}"
            yield text, was is not None and short <= below_minimum(was)


def _over_load(plan: Plan, baseline: Plan | None) -> _Findings:
    for name, load in plan.load.items():
        if load.over:
            was = baseline.load.get(name) if baseline else None
            text = f"{name} ends at {percent(load.after)}, over its ceiling of {percent(load.max)}"
            yield text, was is not None and was.over and load.after <= was.after and load.max >= was.max


def _unsafe(plan: Plan, baseline: Plan | None) -> _Findings:
    for job, was in _beside(plan, baseline):
        if job.reason in _UNSAFE:
            yield f"{job.key} is unsafe to resize: {job.message}", was is not None and was.reason in _UNSAFE


def _unresizable(plan: Plan, baseline: Plan | None) -> _Findings:
    for job, was in _beside(plan, baseline):
        if job.action == "skip" and job.reason in _UNRESIZABLE:
            yield f"{job.key} cannot be resized: {job.message}", was is not None and was.reason in _UNRESIZABLE


def _warnings(plan: Plan, baseline: Plan | None) -> _Findings:
    old = {*dangers(baseline), *warnings(baseline)} if baseline else set()
    return ((text, text in old) for text in (*dangers(plan), *warnings(plan)))


_GATES: dict[str, Callable[[Plan, Plan | None], _Findings]] = {
    "changes": _changes,
    "shrink": _shrink,
    "loss": _loss,
    "unplaceable": _unplaceable,
    "over-load": _over_load,
    "unsafe": _unsafe,
    "unresizable": _unresizable,
    "warnings": _warnings,
}
