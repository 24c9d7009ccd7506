"""What `autoscale report` says of a recording, and that as a table, as Markdown and as CSV."""

import csv
import io
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rich.console import RenderableType

from autoscaler.recording.report import GainReport, Gains, JobGains
from autoscaler.reports.console import notes, sections, styled
from autoscaler.reports.table import Cell, Table, first_rows, markdown_table
from autoscaler.reports.text import counted, markdown, plain, span


class Figure(NamedTuple):
    """One column of figures, in the tables of teams and jobs."""

    heading: str
    field: str
    show: Callable[[Any], str]
    meaning: str = ""

    def cell(self, row: Gains) -> Cell:
        value = getattr(row, self.field)
        return Cell("–" if value is None else self.show(value), order=value or 0)


def hours(value: float) -> str:
    """With two digits at least, so that the first minutes of a recording do not read as nothing."""
    value = value if abs(value) >= 1e-4 else 0
    return f"{value:,.0f}" if abs(value) >= 10 else f"{value:.1f}" if abs(value) >= 1 else f"{value:.2g}"


def length(seconds: float) -> str:
    days, rest = divmod(round(seconds / 3600), 24)
    return span(seconds) if days < 2 else f"{days}d" + f"{rest}h" * bool(rest)


def figures_of(report: GainReport) -> list[Figure]:
    """Those that say nothing of any row are left out."""
    total, applied = report.total, report.dry_run_s < report.recorded_s or bool(report.total.resizes)
    shown = {
        Figure("Held", "gpu_hours", hours, "is all that the jobs' workers held"): True,
        Figure("Extra", "extra_gpu_hours", hours, "is the part above the submitted size"): applied
        or total.extra_gpu_hours,
        Figure("Would add", "planned_gpu_hours", hours, "is what a dry run planned to add"): report.dry_run_s,
        Figure("Yielded", "yielded_gpu_hours", hours, "was given up below that size"): total.yielded_gpu_hours,
        Figure("Lost", "lost_gpu_hours", hours, "went on restarts and unsaved work"): applied,
        Figure("Net", "net_gpu_hours", hours, "is Extra less Yielded and Lost"): applied,
        Figure("Resizes", "resizes", "{:,}".format): applied,
        Figure("Would restart", "planned_resizes", "{:,}".format): report.dry_run_s,
        Figure("Would lose", "planned_lost_gpu_hours", hours, "is what its restarts would cost"): report.dry_run_s,
        Figure("Speed-up", "speedup", "{:+.0%}".format): total.speedup is not None,
    }
    return [column for column, wanted in shown.items() if wanted]


_WAITS = (
    Figure("Pods", "waited_pods", "{:,}".format),
    Figure("Mean wait", "mean_wait_s", span),
    Figure("Longest", "longest_wait_s", span),
)


def legend(report: GainReport) -> str:
    shown = figures_of(report)
    meanings = "; ".join(f"{column.heading} {column.meaning}" for column in shown if column.meaning)
    measured = any(column.field == "speedup" for column in shown)
    speed = "Speed-up is measured, against the submitted size." if measured else "No speed-up was measured."
    return f"In GPU-hours: {meanings}. {speed}"


def headlines(report: GainReport) -> list[str]:
    """The first is of what took most of the time: a dry run, or resizing."""
    total, said = report.total, []
    if total.extra_gpu_hours or total.resizes or not report.dry_run_s:
        said.append(f"Jobs had {hours(total.extra_gpu_hours)} GPU-hours above their submitted sizes.")
        said.append(f"{counted(total.resizes, 'resize')} cost about {hours(total.lost_gpu_hours)} GPU-hours.")
    if report.dry_run_s:
        change = f"{hours(abs(total.planned_gpu_hours))} {'more' if total.planned_gpu_hours >= 0 else 'fewer'}"
        cost = f"{counted(total.planned_resizes, 'restart')} that cost about {hours(total.planned_lost_gpu_hours)}"
        dry = f"With --apply, jobs would have had {change} GPU-hours, with {cost}."
        said.insert(0 if 2 * report.dry_run_s > report.recorded_s else len(said), dry)
    return said


def scope(report: GainReport) -> str:
    recorded = f"{length(report.recorded_s)} recorded" + f" ({length(report.dry_run_s)} in a dry run)" * bool(
        report.dry_run_s
    )
    return f"{report.since} to {report.until}: {recorded}, {counted(len(report.jobs), 'job')}."


def gaps(report: GainReport) -> list[str]:
    """The longest first."""
    longest = sorted(report.gaps, key=lambda gap: -gap.seconds)
    return [f"nothing was recorded for {length(gap.seconds)}, from {gap.since} to {gap.until}" for gap in longest]


def advice(report: GainReport) -> str:
    if not report.jobs:
        return "No job had opted in. A `jobs` rule in the config opts jobs in without writing to them."
    if report.dry_run_s:
        return "Jobs that grow finish sooner, so a dry run's figure is high. `autoscale simulate` allows for that."
    return ""


def job_name(job: JobGains) -> str:
    return f"{job.namespace}/{job.name}:{job.part}".removesuffix(":")


def warnings(report: GainReport) -> list[str]:
    return [f"{job_name(job)}: {text}" for job in report.jobs for text in job.warnings]


def tables(report: GainReport, *, wide: bool = True, most: int | None = None) -> dict[str, Table]:
    """By title: the teams, the waits and the `most` first jobs, as far as they have rows."""

    def table(first: Sequence[str], figures: Sequence[Figure], last: Sequence[str] = ()) -> Table:
        headings = *first, *(figure.heading for figure in figures), *last
        return Table(*headings, right=range(1, len(headings)))

    shown, with_jobs = figures_of(report), {job.team for job in report.jobs}
    teams, waits = table(["Team"], shown), table(["Team" if wide else "Waits for room"], _WAITS)
    for team in report.teams:
        if team.name in with_jobs:
            teams.add(team.name, *(figure.cell(team) for figure in shown))
        if team.waited_pods:
            waits.add(team.name, *(figure.cell(team) for figure in _WAITS))
    jobs = table(["Job", "Submitted", "Sizes"], shown, ("Team", "Main reason") * wide)
    for job in report.jobs[:most]:
        sizes = f"{job.smallest:,}" + f"–{job.largest:,}" * (job.largest != job.smallest)
        first = job_name(job), Cell(f"{job.submitted:,}", order=job.submitted), Cell(sizes, order=job.largest)
        jobs.add(*first, *(figure.cell(job) for figure in shown), *(job.team, job.main_reason) * wide)
    return {
        title: found for title, found in (("Teams", teams), ("Waits for room", waits), ("Jobs", jobs)) if found.rows
    }


_MOST_ROWS, _MOST_GAPS, _MOST_IN_MARKDOWN = 20, 5, 100


def gains_table(report: GainReport, everything: bool = False) -> RenderableType:
    most = None if everything else _MOST_ROWS
    shown, hint = tables(report, wide=False), advice(report)
    first, *others = headlines(report)
    return sections(
        [styled(scope(report), "dim")],
        *(first_rows(table, most, "job" if title == "Jobs" else "team") for title, table in shown.items()),
        [styled(legend(report), "dim")] if report.jobs else [],
        notes("Gap", "yellow", gaps(report), None if everything else _MOST_GAPS),
        notes("Warning", "yellow", warnings(report), most),
        [styled(first, "bold"), *map(styled, others), *notes("Hint", "cyan", [hint] * bool(hint))],
    )


def gains_markdown(report: GainReport, everything: bool = False) -> str:
    most = None if everything else _MOST_IN_MARKDOWN
    first, *others = headlines(report)
    blocks = [f"### {first}", " ".join([*others, scope(report), advice(report)]).strip()]
    for label, texts in (("Gap", gaps(report)), ("Warning", warnings(report))):
        blocks += [
            "\n".join(f"- {label}: {markdown(text)}." for text in texts[:most]),
            _rest(len(texts[most:]) if most else 0),
        ]
    for title, table in tables(report).items():
        rest = table.keep(most)
        blocks += [f"#### {title}", markdown_table(table), _rest(rest)]
    return "\n\n".join(filter(None, [*blocks, legend(report)])) + "\n"


def _rest(count: int) -> str:
    return f"… and {count:,} more, which `--all` lists." if count else ""


def gains_csv(report: GainReport) -> str:
    """A row for each team and then for each job, with the fields of the JSON."""
    # A column that is added goes last, so that a sheet which reads them by position goes on working.
    added = ("planned_resizes", "net_gpu_hours", "planned_lost_gpu_hours")
    fields, text = sorted(JobGains.__struct_fields__, key=added.__contains__), io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(("type", *fields))
    for kind, rows in (("team", report.teams), ("job", report.jobs)):
        writer.writerows((kind, *(_cell(getattr(row, field, None)) for field in fields)) for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    """A spreadsheet would run text that begins like a formula."""
    value = "; ".join(value) if isinstance(value, list) else value
    if not isinstance(value, str):
        return value
    return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + plain(value)
