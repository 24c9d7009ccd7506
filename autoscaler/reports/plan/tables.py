"""The tables of a plan, which every format shows, and a row of each as a sentence for `explain`."""

import re
from collections.abc import Iterable, Iterator, Sequence

from autoscaler.model.plan import JobPlan, QueuePlan, QuotaPlan, ReservePlan, TeamPlan, Waiting
from autoscaler.model.quantity import CPU, format_amount, format_resources, is_gpu, resource_order
from autoscaler.reports.plan import summary
from autoscaler.reports.plan.baseline import Difference
from autoscaler.reports.table import Cell, Table
from autoscaler.reports.text import change, counted

_MARKS = {"grow": ("▲ ", "green"), "shrink": ("▼ ", "yellow"), "hold": ("· ", ""), "skip": ("· ", "dim")}
_TEAM_AMOUNTS = ("share", "borrowed", "guaranteed", "limit")


def job_table(jobs: Sequence[JobPlan], *, marks: bool = False, codes: bool = False, details: bool = False) -> Table:
    """`marks` puts a sign for its action before each name, and `codes` gives a reason as its code alone.

    `details` is for a page, which has room for that code and for a worker's requests as well.
    """
    gpus, phases = any(job.gpus.current or job.gpus.target for job in jobs), any(j.phase != "Steady" for j in jobs)
    headings = "Kind", "Action", "Workers", *["GPUs"] * gpus, "Min–max", *["Phase"] * phases
    table = Table("  " * marks + "Job", *headings, *["Each worker", "Reason"] * details, prose="Why")
    for job in jobs:
        mark, style = _MARKS[job.action]
        requests = re.sub("(?<!,) ", "\N{NO-BREAK SPACE}", format_resources(job.requests)) if details else ""
        table.add(
            f"{mark * marks}{job.key}",
            job.kind,
            job.action,
            Cell(change(job.current, job.target), style, order=job.target - job.current),
            *[Cell(summary.gpus(job), style, order=job.gpus.target)] * gpus,
            Cell(summary.bounds(job), style, order=job.max or 0),
            *[job.phase] * phases,
            *[Cell(requests, "dim"), Cell(job.reason)] * details,
            Cell(job.reason if codes else summary.why(job), "dim" * (job.action == "skip")),
            style=style,
        )
    return table


def waiting_table(waiting: Iterable[Waiting], *, marks: bool = False) -> Table:
    """`marks` puts a sign before each name, which says whether its pods are short of room."""
    table = Table("  " * marks + "Waiting", "Pods", "Outcome", right=[1], prose="Why")
    for pods in waiting:
        mark, style = ("! ", "red") if summary.is_stuck(pods) else ("· ", "")
        name, count = f"{mark * marks}{pods.namespace}/{pods.name}", Cell(f"{pods.count:,}", style, order=pods.count)
        why = Cell(f"{pods.message} (each {format_resources(pods.requests)})")
        table.add(name, count, summary.WAITING_STATUS[pods.status], why, style=style)
    return table


def difference_table(differences: Iterable[Difference]) -> Table:
    table = Table("Differs", "Baseline → plan", prose="How")
    for found in differences:
        style = "yellow" if found.gain < 0 else "green" if found.gain else ""
        table.add(found.label, Cell(found.figures, style, order=found.gain), Cell(found.message), style=style)
    return table


def team_table(teams: Iterable[TeamPlan]) -> Table:
    """A row for each team and resource that matters to it. Teams that have a share come first."""
    ordered = sorted(teams, key=lambda team: not team.share)
    rows = ((t.name, f"{t.weight:g}", name, *_team_figures(t, name)) for t in ordered for name in _team_resources(t))
    headings = "Team", "Weight", "Resource", "Use", *map(str.capitalize, _TEAM_AMOUNTS)
    return Table(*headings, right=(1, 3, 4, 5, 6, 7), rows=rows)


def team_sentence(team: TeamPlan) -> str:
    """Such as `vision, weight 2: 24 nvidia.com/gpu (share 20, borrowed 4)`."""
    parts = []
    for name in _team_resources(team):
        use, *others = _team_figures(team, name)
        notes = ", ".join(f"{label} {n}" for label, n in zip(_TEAM_AMOUNTS, others, strict=True) if n != "-")
        parts.append(f"{use} {name}" + (f" ({notes})" if notes else ""))
    return f"{team.name}, weight {team.weight:g}: {'; '.join(parts)}"


def _team_resources(team: TeamPlan) -> list[str]:
    """Its GPUs, and whatever the settings name. A team without a share is shown only if it holds GPUs."""
    gpus = [name for name in team.after if is_gpu(name)]
    used = [name for name in gpus if team.before[name] or team.after[name]]
    names = {*used, *team.guaranteed, *team.limit}
    if team.share and not names:
        names = {CPU if team.after.get(CPU) or not gpus else gpus[0]}
    return sorted(names, key=resource_order)


def _team_figures(team: TeamPlan, name: str) -> Iterator[str]:
    amounts = team.before, team.after, *(getattr(team, field) for field in _TEAM_AMOUNTS)
    before, after, *others = (format_amount(name, some[name]) if name in some else "-" for some in amounts)
    return iter((change(before, after), *others))


def queue_table(queues: Iterable[QueuePlan]) -> Table:
    rows = (
        (queue.name, queue.cohort or "-", quota.flavor, quota.resource, *_quota_figures(quota), f"{queue.waiting:,}")
        for queue in queues
        for quota in _main_quotas(queue)
    )
    headings = "Queue", "Cohort", "Flavor", "Resource", "Use", "Quota", "Borrowed", "Free", "Waiting"
    return Table(*headings, right=range(4, 9), rows=rows)


def queue_sentence(queue: QueuePlan) -> str:
    """Such as `research, in cohort lab: 4 → 6 of 6 nvidia.com/gpu in flavor a100; 1 Workload left waiting`."""
    parts = []
    for quota in _main_quotas(queue):
        use, nominal, *_ = _quota_figures(quota)
        parts.append(f"{use} of {nominal} {quota.resource} in flavor {quota.flavor}")
    if queue.waiting:
        parts.append(f"{counted(queue.waiting, 'Workload')} left waiting")
    return f"{queue.name}{f', in cohort {queue.cohort}' if queue.cohort else ''}: {'; '.join(parts)}"


def _main_quotas(queue: QueuePlan) -> list[QuotaPlan]:
    """Its GPUs, and whatever runs out first."""
    fullest = max(queue.quotas, key=lambda q: (q.after / (q.after + q.free or 1), is_gpu(q.resource)), default=None)
    return [quota for quota in queue.quotas if is_gpu(quota.resource) or quota is fullest]


def _quota_figures(quota: QuotaPlan) -> list[str]:
    amounts = quota.before, quota.after, quota.nominal, max(0, quota.after - quota.nominal), quota.free
    before, after, *others = (format_amount(quota.resource, amount) for amount in amounts)
    return [change(before, after), *others]


def reserve_table(reserves: Iterable[ReservePlan]) -> Table:
    table = Table("Reserve", "Room for", "Each pod", "Nodes", prose="State")
    for reserve in reserves:
        nodes = ",".join(f"{key}={value}" for key, value in reserve.nodes.items()) or "any"
        table.add(reserve.name, _room(reserve), format_resources(reserve.requests), nodes, reserve.message)
    return table


def reserve_sentence(reserve: ReservePlan) -> str:
    """Such as `notebooks: room for 5 of 8 (each 1 nvidia.com/gpu); it is restored once it has room for only 4`."""
    room = f"room for {_room(reserve)} (each {format_resources(reserve.requests)}); " if reserve.active else ""
    return f"{reserve.name}: {room}{reserve.message}"


def _room(reserve: ReservePlan) -> str:
    return (
        f"{change(reserve.before, reserve.after)} of {reserve.count}" if reserve.active else f"{reserve.count}, not now"
    )
