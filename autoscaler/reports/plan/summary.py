"""The phrases that every format uses of a plan, its jobs and its waiting pods, and the order in which it lists them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from autoscaler.model.plan import JobPlan, Load, NodePlan, Plan, Waiting
from autoscaler.model.quantity import CPU, MEMORY, format_resources, is_extended, is_gpu, resource_order
from autoscaler.model.reasons import listed
from autoscaler.reports.text import change, counted

NO_JOBS = (
    "No job has opted in. Annotate one with autoscale/max-replicas, or add a `jobs` rule to the config. "
    "`autoscale plan --assume-opted-in` shows what your jobs would gain."
)
NONE_ELASTIC = "`autoscale check FILE` says what a job needs before it is submitted."
TO_OPT_IN = "These opt in the jobs that can be resized. Nothing is resized without --apply."
WAITING_STATUS = {"unplaceable": "no room", "helped": "gets room", "fits": "fits"}


def scope(plan: Plan) -> str:
    """What was planned on, and when it was seen."""
    unusable = sum(not node.usable for node in plan.nodes)
    causes = [f"{node.name} {node.cause}" for node in plan.nodes if node.cause]
    named = f": {listed(causes)}" if causes else ""
    parts = [counted(len(plan.nodes), "node") + (f" ({unusable:,} not usable{named})" if unusable else "")]
    if stranded := sum((Counter(node.stranded) for node in plan.nodes if node.stranded), Counter[str]()):
        parts.append(f"{format_resources(stranded)} stranded")
    if plan.taken_at:
        parts.append(f"snapshot of {plan.taken_at}")
    return ", ".join(parts) + "."


def pauses(plan: Plan) -> list[str]:
    """The lines that every plan begins with."""
    return [pause.message for pause in plan.pauses]


class LoadRow(NamedTuple):
    """The load of a resource, or of the part of it that one GPU model has. A model has no ceiling of its own."""

    name: str
    load: Load
    of_model: bool = False


def loads(plan: Plan, everything: bool = False) -> list[LoadRow]:
    """Unless `everything`, less the likes of pod slots and huge pages while they are far from mattering."""
    rows = []
    for name in sorted(plan.load, key=resource_order):
        load, models = plan.load[name], _model_loads(plan.nodes, name) if is_gpu(name) else []
        if len(models) == 1:
            rows.append(LoadRow(f"{name} ({models[0].name})", load))
        elif everything or max(load.before, load.after) >= load.max / 2 or name in (CPU, MEMORY) or is_extended(name):
            rows += [LoadRow(name, load), *models]
    return rows


def _model_loads(nodes: Iterable[NodePlan], gpu: str) -> list[LoadRow]:
    """Empty if no node names its model."""
    total, before, after = Counter[str](), Counter[str](), Counter[str]()
    for node in nodes:
        if node.usable and (size := node.allocatable.get(gpu)):
            total[node.gpu_model] += size
            before[node.gpu_model] += size - max(node.free[gpu], 0)
            after[node.gpu_model] += size - max((node.free_after or node.free)[gpu], 0)
    return [
        LoadRow(model or "unlabelled", Load(before[model] / size, after[model] / size, 1, size), of_model=True)
        for model, size in sorted(total.items())
        if any(total)
    ]


def changes_first(jobs: Iterable[JobPlan]) -> list[JobPlan]:
    """Shrinks, then growth, the largest first; then jobs in trouble; then the rest, by name."""

    def rank(job: JobPlan) -> tuple[int, int]:
        if job.action in ("shrink", "grow"):
            return int(job.action == "grow"), -abs(job.target - job.current)
        return 2 if job.warnings or below_minimum(job) else 3, job.action == "skip"

    return sorted(jobs, key=rank)


def stuck_first(waiting: Iterable[Waiting]) -> list[Waiting]:
    return sorted(waiting, key=lambda pods: (not is_stuck(pods), list(WAITING_STATUS).index(pods.status)))


def tally(jobs: Sequence[JobPlan]) -> str:
    """Such as `40 grow (at-max), 7 hold (cooldown)`."""
    counts = Counter((job.action, job.reason) for job in jobs)
    return ", ".join(f"{count:,} {action} ({reason})" for (action, reason), count in counts.most_common())


def waiting_tally(waiting: Iterable[Waiting]) -> str:
    """Such as `12 no room, 3 fits`."""
    counts = Counter[str]()
    for pods in waiting:
        counts[WAITING_STATUS[pods.status]] += pods.count
    return ", ".join(f"{count:,} {status}" for status, count in counts.items())


def gpus(job: JobPlan) -> str:
    return change(job.gpus.current, job.gpus.target) if job.gpus.current or job.gpus.target else "-"


def gpus_aside(job: JobPlan) -> str:
    """To follow its count of workers in a sentence."""
    return "" if (figures := gpus(job)) == "-" else f" ({figures} GPU{'s' * (figures != '1')})"


def why(job: JobPlan) -> str:
    """Its reason, after anything that `--with` did to its size."""
    if job.replaces is None:
        return job.why
    return f"it has {counted(job.replaces, 'worker')} now, and its manifest sets {job.current}; {job.why}"


def bounds(job: JobPlan) -> str:
    return "?" if job.min is None or job.max is None else f"{job.min}–{job.max}"


def below_minimum(job: JobPlan) -> int:
    """By how many. A skipped job, such as a finished one, is not short of room."""
    return max((job.min or 0) - job.target, 0) if job.action != "skip" else 0


def is_stuck(pods: Waiting) -> bool:
    """A job's own workers beyond its minimum are not owed room."""
    return pods.status == "unplaceable" and not pods.above_minimum


def dangers(plan: Plan) -> list[str]:
    """The warnings that a resize can fail a job. Those of jobs that may be resized all the same come first."""
    jobs = sorted(plan.jobs, key=lambda job: job.action == "skip")
    return list(dict.fromkeys(_naming(job, text) for job in jobs for text in job.dangers))


def warnings(plan: Plan) -> list[str]:
    """All the others: the cluster's, then each job's."""
    named = (_naming(job, text) for job in plan.jobs for text in job.warnings if text not in job.dangers)
    return list(dict.fromkeys([*plan.warnings, *named]))


def _naming(job: JobPlan, text: str) -> str:
    return text if str(job.key) in text else f"{job.key}: {text}"
