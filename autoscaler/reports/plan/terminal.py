"""The plan, for a terminal."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.text import Text

from autoscaler.model.plan import JobPlan, Load, Plan, Waiting
from autoscaler.reports.console import Labelled, left_out, notes, sections, styled, unwrapped
from autoscaler.reports.plan import summary
from autoscaler.reports.plan.baseline import Difference
from autoscaler.reports.plan.gates import Gate
from autoscaler.reports.plan.report import Report
from autoscaler.reports.plan.tables import (
    difference_table,
    job_table,
    queue_table,
    reserve_table,
    team_table,
    waiting_table,
)
from autoscaler.reports.table import Cell, Table, first_rows
from autoscaler.reports.text import change, counted, percent

_MOST_JOBS, _MOST_OTHERS = 30, 10
_BAR, _SHORT_BAR = 30, 16


def plan_table(report: Report, everything: bool = False) -> RenderableType:
    """The headline comes last, where it is still on the screen after a long table."""
    plan = report.plan
    most_jobs, most = (None, None) if everything else (_MOST_JOBS, _MOST_OTHERS)
    return sections(
        notes("PAUSED", "bold red", summary.pauses(plan), most),
        [load_table(plan, everything), styled(summary.scope(plan), "dim")],
        first_rows(team_table(plan.teams), most),
        first_rows(queue_table(plan.queues), most),
        first_rows(reserve_table(plan.reserves)),
        _jobs(plan.jobs, most_jobs) if plan.jobs else [styled(report.no_jobs)],
        _waiting(plan.waiting, most),
        _differences(report.differences or [], most_jobs),
        notes("UNSAFE", "bold red", summary.dangers(plan), most_jobs),
        [*notes("Warning", "yellow", summary.warnings(plan), most), *notes("Hint", "cyan", plan.hints, most)],
        _commands(report.commands, most_jobs),
        [line for gate in report.gates for line in _gate(gate, most)],
        [styled(text, "bold") for text in reversed(report.headlines)],
    )


def load_table(plan: Plan, everything: bool = False) -> Table:
    table, rows = Table("Resource", "", "Load", "Ceiling", right=[3]), summary.loads(plan, everything)
    width = _BAR if all(len(row.name) < 20 for row in rows) else _SHORT_BAR  # So that a row fits 80 columns.
    for name, load, of_model in rows:
        amount = Cell(change(percent(load.before), percent(load.after)) + " over" * load.over, "red" * load.over)
        bar = load_bar(load, width)
        table.add(
            "  " * of_model + name, Cell(bar[:width] if of_model else bar), amount, percent(load.max) * (not of_model)
        )
    return table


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


def _rest(items: Sequence[object], most: int | None) -> int:
    return 0 if most is None else max(len(items) - most, 0)


def _jobs(jobs: Sequence[JobPlan], most: int | None) -> Iterator[RenderableType]:
    ordered = summary.changes_first(jobs)
    if _rest(ordered, most):
        # An arbitrary few of many idle jobs would say less than their tally.
        notable = sum(bool(job.target != job.current or job.warnings or summary.below_minimum(job)) for job in jobs)
        most = min(notable, _MOST_JOBS)
    yield from first_rows(job_table(ordered[:most], marks=True))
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
    yield from first_rows(waiting_table(ordered[:most], marks=True))
    if _rest(ordered, most):
        pods = sum(row.count for row in ordered[most:])
        yield left_out(f"{counted(pods, 'more pod')}: {summary.waiting_tally(ordered[most:])}")


def _differences(differences: Sequence[Difference], most: int | None) -> Iterator[RenderableType]:
    yield from first_rows(difference_table(differences[:most]))
    if rest := _rest(differences, most):
        counts = Counter(found.subject for found in differences[most:])
        yield left_out(f"{counted(rest, 'more difference')}: {', '.join(f'{n:,} {s}' for s, n in counts.items())}")


def _gate(gate: Gate, most: int | None) -> Iterator[RenderableType]:
    yield Labelled(f"Gate {gate.name}: ", gate.outcome, "bold red" if gate.tripped else "green")
    for finding in gate.findings[:most]:
        yield Labelled("  - ", finding)
    if rest := _rest(gate.findings, most):
        yield left_out(counted(rest, "more finding"))
