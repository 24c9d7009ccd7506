"""Markdown for a pull-request comment or a step summary: the headline first, and the detail folded."""

from collections.abc import Iterator, Sequence

from autoscaler.reports.plan import summary
from autoscaler.reports.plan.report import Report
from autoscaler.reports.plan.tables import (
    difference_table,
    job_table,
    queue_table,
    reserve_table,
    team_table,
    waiting_table,
)
from autoscaler.reports.table import Table, markdown_table, within
from autoscaler.reports.text import UNSEEN, counted, markdown, percent, plain

# Bytes for each part's rows. Together, with every gate, they leave 4,000 for headings under GitHub's limit of 65,536.
_ROOM = {
    "gate": 1200,
    "differences": 10_000,
    "changes": 11_000,
    "commands": 3500,
    "load": 2500,
    "waiting": 6000,
    "rest": 6500,
    "team": 2500,
    "queue": 1500,
    "pauses": 1000,
    "reserve": 1500,
    "notes": 2000,
}
_OPEN_ROWS = 15
"""The most warnings, changes or differences that are shown unfolded."""


def to_markdown(report: Report) -> str:
    return "\n\n".join(block for block in _blocks(report) if block) + "\n"


def _blocks(report: Report) -> Iterator[str]:
    plan = report.plan
    mark = "❌ " if report.tripped else "✅ " if report.gates else ""
    if pauses := summary.pauses(plan):
        yield "**⏸️ PAUSED**\n\n" + _list(pauses, _ROOM["pauses"])
    yield f"### {mark}autoscale · {report.headlines[0]}"
    yield " ".join([*report.headlines[1:], markdown(summary.scope(plan))])
    for gate in report.gates:
        yield f"**Gate `{gate.name}` {gate.outcome}**"
        yield _list(gate.findings, _ROOM["gate"])

    # A typo that leaves a job out of the plan would otherwise pass review under a green mark.
    for mark, noun, texts in (("🛑", "danger", summary.dangers(plan)), ("⚠️", "warning", summary.warnings(plan))):
        if texts:
            yield _folded(f"{mark} {counted(len(texts), noun)}", _list(texts, _ROOM["notes"]), len(texts) <= _OPEN_ROWS)

    if differences := report.differences:
        table = markdown_table(difference_table(differences), _ROOM["differences"])
        yield _folded(counted(len(differences), "difference"), table, len(differences) <= _OPEN_ROWS)

    jobs = summary.changes_first(plan.jobs)
    changes = [job for job in jobs if job.target != job.current]
    if changes:
        unfolded = differences is None and len(changes) <= _OPEN_ROWS
        yield _folded(
            f"{counted(len(changes), 'job')} resized", markdown_table(job_table(changes), _ROOM["changes"]), unfolded
        )
    if rest := [job for job in jobs if job.target == job.current]:
        yield _folded(f"{counted(len(rest), 'job')} not resized", markdown_table(job_table(rest), _ROOM["rest"]))
    if not jobs:
        yield report.no_jobs
    if commands := report.commands:
        # Each line begins with `kubectl`, so none can end the block.
        lines = within(map(plain, commands), len(commands), _ROOM["commands"]).partition("\n\n")
        yield f"{summary.TO_OPT_IN}\n\n```sh\n{lines[0]}\n```{lines[1]}{lines[2]}"

    for noun, shared in (
        ("team", team_table(plan.teams)),
        ("reserve", reserve_table(plan.reserves)),
        ("queue", queue_table(plan.queues)),
    ):
        if shared.rows:
            yield _folded(counted(len({row[0].text for row in shared.rows}), noun), markdown_table(shared, _ROOM[noun]))

    if waiting := summary.stuck_first(plan.waiting):
        stuck = sum(row.count for row in waiting if summary.is_stuck(row))
        title = counted(sum(row.count for row in waiting), "waiting pod")
        yield _folded(
            title + (f", {stuck:,} with no room" if stuck else ""),
            markdown_table(waiting_table(waiting), _ROOM["waiting"]),
        )

    loads = Table("Resource", "Before", "After", "Ceiling")
    for name, load, of_model in summary.loads(plan):
        after = percent(load.after) + " (over)" * load.over
        loads.add("↳ " * of_model + name, percent(load.before), after, percent(load.max) * (not of_model))
    title = "Load, over a ceiling" if any(load.over for load in plan.load.values()) else "Load"
    yield _folded(title, markdown_table(loads, _ROOM["load"]))

    if plan.hints:
        yield _folded(counted(len(plan.hints), "hint"), _list(plan.hints, _ROOM["notes"]), not jobs)


def _folded(title: str, body: str, unfolded: bool = False) -> str:
    return f"<details{' open' if unfolded else ''}><summary>{title}</summary>\n\n{body}\n\n</details>"


def _list(texts: Sequence[str], room: int) -> str:
    # At the start of an item, the likes of `1.` and `-` would open a block.
    lines = (f"- {'' if text[:1].isalpha() else UNSEEN}{markdown(text)}" for text in texts)
    return within(lines, len(texts), room)
