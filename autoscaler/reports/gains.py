"""What `autoscale report` says of a recording: for a terminal, as Markdown, as CSV, and as a web page with charts."""

import csv
import io
import math
import sqlite3
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from rich.console import RenderableType

from autoscaler.recording.report import (
    POINTS,
    GainReport,
    Gains,
    JobGains,
    LoadSeries,
    Period,
    SizeSeries,
    Values,
    in_dry_runs,
    load_series,
    size_series,
)
from autoscaler.reports.console import notes, sections, styled
from autoscaler.reports.page import TimeAxis, render
from autoscaler.reports.table import Cell, Table, first_rows, markdown_table
from autoscaler.reports.text import counted, markdown, plain, span

_MOST_ROWS, _MOST_GAPS, _MOST_CHARTS = 20, 5, 24
_MOST_IN_MARKDOWN, _MOST_ON_A_PAGE = 100, 1000


def gains_table(report: GainReport, everything: bool = False) -> RenderableType:
    most = None if everything else _MOST_ROWS
    shown, hint = _tables(report, wide=False), _advice(report)
    first, *others = _headlines(report)
    return sections(
        [styled(_scope(report), "dim")],
        *(first_rows(table, most, "job" if title == "Jobs" else "team") for title, table in shown.items()),
        [styled(_legend(report), "dim")] if report.jobs else [],
        notes("Gap", "yellow", _gaps(report), None if everything else _MOST_GAPS),
        notes("Warning", "yellow", _warnings(report), most),
        [styled(first, "bold"), *map(styled, others), *notes("Hint", "cyan", [hint] * bool(hint))],
    )


def gains_markdown(report: GainReport, everything: bool = False) -> str:
    most = None if everything else _MOST_IN_MARKDOWN
    first, *others = _headlines(report)
    blocks = [f"### {first}", " ".join([*others, _scope(report), _advice(report)]).strip()]
    for label, texts in (("Gap", _gaps(report)), ("Warning", _warnings(report))):
        blocks += [
            "\n".join(f"- {label}: {markdown(text)}." for text in texts[:most]),
            _rest(len(texts[most:]) if most else 0),
        ]
    for title, table in _tables(report).items():
        rest = table.keep(most)
        blocks += [f"#### {title}", markdown_table(table), _rest(rest)]
    return "\n\n".join(filter(None, [*blocks, _legend(report)])) + "\n"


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


class Charts(NamedTuple):
    """The cluster's load, and the sizes of the report's first jobs."""

    period: Period
    load: LoadSeries
    sizes: list[SizeSeries]


def read_charts(db: sqlite3.Connection, period: Period, jobs: Sequence[int]) -> Charts:
    return Charts(period, load_series(db, period), [size_series(db, period, job) for job in jobs[:_MOST_CHARTS]])


def gains_page(report: GainReport, charts: Charts, everything: bool = False) -> str:
    load, period = charts.load, charts.period
    sizes = [series._replace(target=in_dry_runs(series.target, period)) for series in charts.sizes]
    axis = TimeAxis(period.since, max(period.until - period.since, 1e-3), POINTS, by_the_clock=True)
    spans = ((math.floor(axis.x(since)), math.ceil(axis.x(until))) for since, until in period.gaps())
    return render(
        "gains.html",
        report=report,
        headlines=[*_headlines(report), _scope(report)],
        advice=_advice(report),
        warnings=_warnings(report),
        gaps=_gaps(report),
        legend=_legend(report),
        tables=_tables(report, most=None if everything else _MOST_ON_A_PAGE),
        axis=axis,
        # The shortest gap is still wide enough to see.
        gap_spans=list(dict.fromkeys((left, max(right - left, 1)) for left, right in spans)),
        job_name=_job_name,
        highest=_highest,
        steps=_steps,
        load=load,
        without_extra=_combined(load.gpus, load.extra_gpus, -1),
        with_planned=in_dry_runs(_combined(load.gpus, load.planned_gpus, 1), period),
        jobs=list(zip(report.jobs, sizes, strict=False)),
    )


class _Figure(NamedTuple):
    """One column of figures, in the tables of teams and jobs."""

    heading: str
    field: str
    show: Callable[[Any], str]
    meaning: str = ""

    def cell(self, row: Gains) -> Cell:
        value = getattr(row, self.field)
        return Cell("–" if value is None else self.show(value), order=value or 0)


def _hours(value: float) -> str:
    """With two digits at least, so that the first minutes of a recording do not read as nothing."""
    value = value if abs(value) >= 1e-4 else 0
    return f"{value:,.0f}" if abs(value) >= 10 else f"{value:.1f}" if abs(value) >= 1 else f"{value:.2g}"


def _length(seconds: float) -> str:
    days, rest = divmod(round(seconds / 3600), 24)
    return span(seconds) if days < 2 else f"{days}d" + f"{rest}h" * bool(rest)


def _figures_of(report: GainReport) -> list[_Figure]:
    """Those that say nothing of any row are left out."""
    total, applied = report.total, report.dry_run_s < report.recorded_s or bool(report.total.resizes)
    shown = {
        _Figure("Held", "gpu_hours", _hours, "is all that the jobs' workers held"): True,
        _Figure("Extra", "extra_gpu_hours", _hours, "is the part above the submitted size"): applied
        or total.extra_gpu_hours,
        _Figure("Would add", "planned_gpu_hours", _hours, "is what a dry run planned to add"): report.dry_run_s,
        _Figure("Yielded", "yielded_gpu_hours", _hours, "was given up below that size"): total.yielded_gpu_hours,
        _Figure("Lost", "lost_gpu_hours", _hours, "went on restarts and unsaved work"): applied,
        _Figure("Net", "net_gpu_hours", _hours, "is Extra less Yielded and Lost"): applied,
        _Figure("Resizes", "resizes", "{:,}".format): applied,
        _Figure("Would restart", "planned_resizes", "{:,}".format): report.dry_run_s,
        _Figure("Would lose", "planned_lost_gpu_hours", _hours, "is what its restarts would cost"): report.dry_run_s,
        _Figure("Speed-up", "speedup", "{:+.0%}".format): total.speedup is not None,
    }
    return [column for column, wanted in shown.items() if wanted]


_WAITS = (
    _Figure("Pods", "waited_pods", "{:,}".format),
    _Figure("Mean wait", "mean_wait_s", span),
    _Figure("Longest", "longest_wait_s", span),
)


def _legend(report: GainReport) -> str:
    shown = _figures_of(report)
    meanings = "; ".join(f"{column.heading} {column.meaning}" for column in shown if column.meaning)
    measured = any(column.field == "speedup" for column in shown)
    speed = "Speed-up is measured, against the submitted size." if measured else "No speed-up was measured."
    return f"In GPU-hours: {meanings}. {speed}"


def _headlines(report: GainReport) -> list[str]:
    """The first is of what took most of the time: a dry run, or resizing."""
    total, said = report.total, []
    if total.extra_gpu_hours or total.resizes or not report.dry_run_s:
        said.append(f"Jobs had {_hours(total.extra_gpu_hours)} GPU-hours above their submitted sizes.")
        said.append(f"{counted(total.resizes, 'resize')} cost about {_hours(total.lost_gpu_hours)} GPU-hours.")
    if report.dry_run_s:
        change = f"{_hours(abs(total.planned_gpu_hours))} {'more' if total.planned_gpu_hours >= 0 else 'fewer'}"
        cost = f"{counted(total.planned_resizes, 'restart')} that cost about {_hours(total.planned_lost_gpu_hours)}"
        dry = f"With --apply, jobs would have had {change} GPU-hours, with {cost}."
        said.insert(0 if 2 * report.dry_run_s > report.recorded_s else len(said), dry)
    return said


def _scope(report: GainReport) -> str:
    recorded = f"{_length(report.recorded_s)} recorded" + f" ({_length(report.dry_run_s)} in a dry run)" * bool(
        report.dry_run_s
    )
    return f"{report.since} to {report.until}: {recorded}, {counted(len(report.jobs), 'job')}."


def _gaps(report: GainReport) -> list[str]:
    """The longest first."""
    longest = sorted(report.gaps, key=lambda gap: -gap.seconds)
    return [f"nothing was recorded for {_length(gap.seconds)}, from {gap.since} to {gap.until}" for gap in longest]


def _advice(report: GainReport) -> str:
    if not report.jobs:
        return "No job had opted in. A `jobs` rule in the config opts jobs in without writing to them."
    if report.dry_run_s:
        return "Jobs that grow finish sooner, so a dry run's figure is high. `autoscale simulate` allows for that."
    return ""


def _job_name(job: JobGains) -> str:
    return f"{job.namespace}/{job.name}:{job.part}".removesuffix(":")


def _warnings(report: GainReport) -> list[str]:
    return [f"{_job_name(job)}: {text}" for job in report.jobs for text in job.warnings]


def _tables(report: GainReport, *, wide: bool = True, most: int | None = None) -> dict[str, Table]:
    """By title: the teams, the waits and the `most` first jobs, as far as they have rows."""

    def table(first: Sequence[str], figures: Sequence[_Figure], last: Sequence[str] = ()) -> Table:
        headings = *first, *(figure.heading for figure in figures), *last
        return Table(*headings, right=range(1, len(headings)))

    shown, with_jobs = _figures_of(report), {job.team for job in report.jobs}
    teams, waits = table(["Team"], shown), table(["Team" if wide else "Waits for room"], _WAITS)
    for team in report.teams:
        if team.name in with_jobs:
            teams.add(team.name, *(figure.cell(team) for figure in shown))
        if team.waited_pods:
            waits.add(team.name, *(figure.cell(team) for figure in _WAITS))
    jobs = table(["Job", "Submitted", "Sizes"], shown, ("Team", "Main reason") * wide)
    for job in report.jobs[:most]:
        sizes = f"{job.smallest:,}" + f"–{job.largest:,}" * (job.largest != job.smallest)
        first = _job_name(job), Cell(f"{job.submitted:,}", order=job.submitted), Cell(sizes, order=job.largest)
        jobs.add(*first, *(figure.cell(job) for figure in shown), *(job.team, job.main_reason) * wide)
    return {
        title: found for title, found in (("Teams", teams), ("Waits for room", waits), ("Jobs", jobs)) if found.rows
    }


def _combined(values: Values, others: Values, sign: int) -> Values:
    return [None if a is None or b is None else max(a + sign * b, 0) for a, b in zip(values, others, strict=True)]


def _highest(*series: Values) -> int:
    return max(math.ceil(round(max((v for values in series for v in values if v), default=1), 3)), 1)


def _steps(values: Values, top: float, *, filled: bool = False, most: float = math.inf) -> str:
    """An SVG path in a drawing that is 100 high, broken where there is no value."""
    heights = [None if value is None else round(100 - 100 * min(value, top, most) / top, 1) for value in values]
    path, x, drawing = "", 0, False
    for y, alike in groupby([*heights, None]):
        if y is None:
            path += "V100z" * (drawing and filled)
        else:
            path += f"V{y:g}" if drawing else f"M{x} 100V{y:g}" if filled else f"M{x} {y:g}"
        x, drawing = x + len(list(alike)), y is not None
        path += f"H{x}" * drawing
    return path
