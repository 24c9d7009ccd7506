"""The plan, for a terminal."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from rich.console import RenderableType
from rich.text import Text

from autoscaler.model.plan import JobPlan, Load, QueuePlan, ReservePlan, TeamPlan, Waiting
from autoscaler.model.quantity import format_resources, resource_order
from autoscaler.reports.baseline import Difference
from autoscaler.reports.gates import Gate
from autoscaler.reports.report import Report
from autoscaler.reports.sections import queues, reserves, summary, teams
from autoscaler.reports.terminal.console import Labelled, Rows, left_out, sections, styled, unwrapped
from autoscaler.reports.text import change, counted, percent

_MOST_JOBS, _MOST_OTHERS = 30, 10
_BAR = 30
_MARKS = {"grow": ("▲", "green"), "shrink": ("▼", "yellow"), "hold": ("·", ""), "skip": ("·", "dim")}


def plan_table(report: Report, everything: bool = False) -> RenderableType:
    """The verdict comes last, where it is still on the screen after a long table."""
    plan = report.plan
    most_jobs, most = (None, None) if everything else (_MOST_JOBS, _MOST_OTHERS)
    return sections(
        notes("PAUSED", "bold red", summary.pauses(plan), most),
        [load_rows(plan.load if everything else summary.main_loads(plan.load)), styled(summary.scope(plan), "dim")],
        _teams(plan.teams, most),
        _queues(plan.queues, most),
        reserve_rows(plan.reserves),
        _jobs(plan.jobs, most_jobs) if plan.jobs else [styled(report.no_jobs)],
        _waiting(plan.waiting, most),
        _differences(report.differences or [], most_jobs),
        [*notes("Warning", "yellow", summary.warnings(plan), most), *notes("Hint", "cyan", plan.hints, most)],
        _commands(report.commands, most_jobs),
        [line for gate in report.gates for line in _gate(gate, most)],
        [styled(text, "bold") for text in reversed(report.verdicts)],
    )


def load_rows(loads: Mapping[str, Load]) -> Rows:
    rows = Rows("RESOURCE", "", "LOAD", "CEILING", right=[3])
    for name in sorted(loads, key=resource_order):
        load = loads[name]
        amount = change(percent(load.before), percent(load.after)) + (" over" if load.over else "")
        rows.add([name, load_bar(load), styled(amount, "red" if load.over else ""), percent(load.max)])
    return rows


def load_bar(load: Load, width: int = _BAR) -> Text:
    """Solid for load that stays, shaded for what the plan adds or frees, and a line at the ceiling."""
    low, high = sorted(round(min(share, 1) * width) for share in (load.before, load.after))
    bar = Text.assemble(
        ("█" * low, "red" if load.over else "blue"),
        ("▒" * (high - low), "green" if load.after > load.before else "yellow"),
        ("░" * (width - high), "dim"),
    )
    ceiling = round(load.max * width)
    return Text.assemble(bar[:ceiling], ("│", "bold"), bar[ceiling:])


def job_rows(jobs: Iterable[JobPlan], *, codes: bool = False) -> Rows:
    jobs = list(jobs)
    gpus = summary.has_gpus(jobs)
    rows = Rows("  JOB", "KIND", "ACTION", "WORKERS", *["GPUS"] * gpus, "MIN–MAX", sentences="WHY")
    for job in jobs:
        mark, style = _MARKS[job.action]
        cells = [f"{mark} {job.key}", job.kind, job.action, change(job.current, job.target)]
        cells += [*[summary.gpus(job)] * gpus, summary.bounds(job)]
        why = job.reason if codes else summary.why(job)
        rows.add([styled(cell, style) for cell in cells], styled(why, "dim" if job.action == "skip" else ""))
    return rows


def reserve_rows(listed: Sequence[ReservePlan]) -> Iterator[RenderableType]:
    *headings, last = map(str.upper, reserves.HEADINGS)
    rows = Rows(*headings, sentences=last)
    for *cells, state in reserves.rows(listed):
        rows.add(cells, state)
    if listed:
        yield rows


def notes(label: str, style: str, texts: Sequence[str], most: int | None) -> Iterator[RenderableType]:
    for text in texts[:most]:
        yield Labelled(f"{label}: ", text, style)
    if rest := _rest(texts, most):
        yield left_out(counted(rest, f"more {label.lower().replace('paused', 'pause')}"))


def _rest(items: Sequence[object], most: int | None) -> int:
    return 0 if most is None else max(len(items) - most, 0)


def _teams(all_teams: Sequence[TeamPlan], most: int | None) -> Iterator[RenderableType]:
    return _first_rows(Rows(*map(str.upper, teams.HEADINGS), right=(1, 3, 4, 5, 6, 7)), teams.rows(all_teams), most)


def _queues(all_queues: Sequence[QueuePlan], most: int | None) -> Iterator[RenderableType]:
    return _first_rows(Rows(*map(str.upper, queues.HEADINGS), right=range(4, 9)), queues.rows(all_queues), most)


def _first_rows(rows: Rows, found: Sequence[Sequence[str]], most: int | None) -> Iterator[RenderableType]:
    for row in found[:most]:
        rows.add(row)
    if found:
        yield rows
    if rest := _rest(found, most):
        yield left_out(counted(rest, "more row"))


def _jobs(jobs: Sequence[JobPlan], most: int | None) -> Iterator[RenderableType]:
    ordered = summary.changes_first(jobs)
    if _rest(ordered, most):
        # An arbitrary few of many idle jobs would say less than their tally.
        notable = sum(bool(job.target != job.current or job.warnings or summary.below_minimum(job)) for job in jobs)
        most = min(notable, _MOST_JOBS)
    if ordered[:most]:
        yield job_rows(ordered[:most])
    if rest := _rest(ordered, most):
        yield left_out(f"{counted(rest, 'more job' if most else 'job')}: {summary.tally(ordered[most:])}")


def _commands(commands: Sequence[str], most: int | None) -> Iterator[RenderableType]:
    if commands:
        yield styled(summary.TO_OPT_IN)
        yield from (unwrapped(f"  {command}") for command in commands[:most])
    if rest := _rest(commands, most):
        yield left_out(counted(rest, "more command"))


def _waiting(waiting: Sequence[Waiting], most: int | None) -> Iterator[RenderableType]:
    ordered = summary.stuck_first(waiting)
    rows = Rows("  WAITING", "PODS", "OUTCOME", right=[1], sentences="WHY")
    for pods in ordered[:most]:
        mark, style = ("!", "red") if summary.is_stuck(pods) else ("·", "")
        cells = [f"{mark} {pods.namespace}/{pods.name}", f"{pods.count:,}", summary.WAITING_STATUS[pods.status]]
        rows.add([styled(cell, style) for cell in cells], f"{pods.message} (each {format_resources(pods.requests)})")
    if ordered:
        yield rows
    if _rest(ordered, most):
        counts: Counter[str] = Counter()
        for pods in ordered[most:]:
            counts[summary.WAITING_STATUS[pods.status]] += pods.count
        yield left_out(f"{counted(counts.total(), 'more pod')}: {', '.join(f'{n:,} {s}' for s, n in counts.items())}")


def _differences(differences: Sequence[Difference], most: int | None) -> Iterator[RenderableType]:
    rows = Rows("DIFFERS", "BASELINE → PLAN", sentences="HOW")
    for found in differences[:most]:
        style = "yellow" if found.gain < 0 else "green" if found.gain else ""
        rows.add([styled(found.label, style), styled(found.figures, style)], found.message)
    if differences:
        yield rows
    if rest := _rest(differences, most):
        counts = Counter(found.subject for found in differences[most:])
        yield left_out(f"{counted(rest, 'more difference')}: {', '.join(f'{n:,} {s}' for s, n in counts.items())}")


def _gate(gate: Gate, most: int | None) -> Iterator[RenderableType]:
    yield Labelled(f"Gate {gate.name}: ", gate.outcome, "bold red" if gate.tripped else "green")
    for finding in gate.findings[:most]:
        yield Labelled("  - ", finding)
    if rest := _rest(gate.findings, most):
        yield left_out(counted(rest, "more finding"))
