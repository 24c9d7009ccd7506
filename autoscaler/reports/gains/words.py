"""The sentences and cells that the table, Markdown and HTML share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from autoscaler.recording.report import GainReport, Gains, JobGains
from autoscaler.reports.terminal.simulation import span
from autoscaler.reports.text import counted


class Column(NamedTuple):
    """A figure of teams and jobs."""

    heading: str
    field: str
    show: Callable[[Any], str]
    meaning: str = ""

    def text(self, row: Gains) -> str:
        return "–" if (value := getattr(row, self.field)) is None else self.show(value)


def hours(value: float) -> str:
    """With two digits at least, so that the first minutes of a recording do not read as nothing."""
    value = value if abs(value) >= 1e-4 else 0
    return f"{value:,.0f}" if abs(value) >= 10 else f"{value:.1f}" if abs(value) >= 1 else f"{value:.2g}"


def length(seconds: float) -> str:
    days, rest = divmod(round(seconds / 3600), 24)
    return span(seconds) if days < 2 else f"{days}d" + f"{rest}h" * bool(rest)


def columns(report: GainReport) -> list[Column]:
    """Those that say nothing of any row are left out."""
    total, applied = report.total, report.dry_run_s < report.recorded_s or bool(report.total.resizes)
    shown = {
        Column("Held", "gpu_hours", hours, "is all that the jobs' workers held"): True,
        Column("Extra", "extra_gpu_hours", hours, "is the part above the submitted size"): applied
        or total.extra_gpu_hours,
        Column("Would add", "planned_gpu_hours", hours, "is what a dry run planned to add"): report.dry_run_s,
        Column("Yielded", "yielded_gpu_hours", hours, "was given up below that size"): total.yielded_gpu_hours,
        Column("Lost", "lost_gpu_hours", hours, "is each resize's restart cost times the job's GPUs"): applied,
        Column("Resizes", "resizes", "{:,}".format): applied,
        Column("Speed-up", "speedup", "{:+.0%}".format): total.speedup is not None,
    }
    return [column for column, wanted in shown.items() if wanted]


WAITS = (
    Column("Pods", "waited_pods", "{:,}".format),
    Column("Mean wait", "mean_wait_s", span),
    Column("Longest", "longest_wait_s", span),
)


def legend(shown: Sequence[Column]) -> str:
    meanings = "; ".join(f"{column.heading} {column.meaning}" for column in shown if column.meaning)
    measured = any(column.field == "speedup" for column in shown)
    speed = "Speed-up is measured, against the submitted size." if measured else "No speed-up was measured."
    return f"In GPU-hours: {meanings}. {speed}"


def verdict(report: GainReport) -> str:
    total, said = report.total, []
    if total.extra_gpu_hours or total.resizes or not report.dry_run_s:
        said.append(
            f"Jobs had {hours(total.extra_gpu_hours)} GPU-hours above their submitted sizes, "
            f"and {counted(total.resizes, 'resize')} cost about {hours(total.lost_gpu_hours)}."
        )
    if report.dry_run_s:
        change = f"{'added' if total.planned_gpu_hours >= 0 else 'taken'} {hours(abs(total.planned_gpu_hours))}"
        said.append(f"In {length(report.dry_run_s)} of a dry run, the plans would have {change} GPU-hours.")
    return " ".join(said)


def scope(report: GainReport) -> str:
    recorded = f"{length(report.recorded_s)} recorded"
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


def sizes(job: JobGains) -> str:
    return f"{job.smallest:,}" + f"–{job.largest:,}" * (job.largest != job.smallest)


class Table(NamedTuple):
    """One of the report's tables: each row's name, other texts, and figures."""

    title: str
    headings: list[str]
    rows: list[list[str]]
    orders: list[list[float | None]]
    """What each cell sorts by, where that is not its text."""


def tables(report: GainReport, *, wide: bool = True, most: int | None = None) -> list[Table]:
    """The teams, the waits and the `most` first jobs, as far as they have rows."""

    def table(title: str, first: str, rows: Sequence[Gains], figures: Sequence[Column]) -> Table:
        return Table(
            title,
            [first, *(column.heading for column in figures)],
            [
                [job_name(row) if isinstance(row, JobGains) else row.name, *(column.text(row) for column in figures)]
                for row in rows
            ],
            [[None, *(getattr(row, column.field) or 0 for column in figures)] for row in rows],
        )

    shown = columns(report)
    jobs = table("Jobs", "Job", report.jobs[:most], [Column("Submitted", "submitted", "{:,}".format), *shown])
    jobs.headings.insert(2, "Sizes")
    jobs.headings.extend(("Team", "Main reason") * wide)
    for job, row, orders in zip(report.jobs[:most], jobs.rows, jobs.orders, strict=True):
        row.insert(2, sizes(job))
        row.extend((job.team, job.main_reason) * wide)
        orders.insert(2, job.largest)
        orders.extend((None, None) * wide)
    with_jobs = {job.team for job in report.jobs}
    waits = table("Waits for room", "Team", [team for team in report.teams if team.waited_pods], WAITS)
    teams = table("Teams", "Team", [team for team in report.teams if team.name in with_jobs], shown)
    return [found for found in (teams, waits, jobs) if found.rows]
