"""What `autoscale restore` did or would do, for a terminal."""

import msgspec
from rich.console import RenderableType

from autoscaler.control.restore import RestoredJob
from autoscaler.reports.console import Labelled, sections, styled
from autoscaler.reports.table import Cell, Table
from autoscaler.reports.text import change, counted


class Restoration(msgspec.Struct, frozen=True, kw_only=True):
    """`restore -o json`, field for field."""

    schema_version: int = 1
    applied: bool
    jobs: list[RestoredJob]
    forgotten: list[str]
    """What `--forget` removes."""
    not_forgotten: str
    """Why it removes nothing. Empty if nothing stops it."""


def restoration_table(done: Restoration, forget: bool) -> RenderableType:
    rows = Table("JOB", "KIND", "SUBMITTED", "WORKERS", "GPUS", right=[2], prose="NOTE")
    shown = [job for job in done.jobs if job.problem or job.current != job.submitted]
    for job in sorted(shown, key=lambda job: bool(job.problem)):
        gpus = change(job.gpus.current, job.gpus.target) if job.gpus.current else "-"
        cells = str(job.key), job.kind, f"{job.submitted:,}", change(job.current, job.target), gpus
        below = "it has given way, and a restore only shrinks" * (job.target < job.submitted)
        rows.add(*cells, Cell(job.problem or below), style="red" * bool(job.problem))
    forgotten = [Labelled("Removed " if done.applied else "Would remove ", text) for text in done.forgotten]
    forgotten += [Labelled("Nothing is forgotten: ", done.not_forgotten, "red")] if done.not_forgotten else []

    shrunk = [job for job in done.jobs if job.target < job.current]
    workers, freed = sum(j.current - j.target for j in shrunk), sum(j.gpus.current - j.gpus.target for j in shrunk)
    amounts = counted(workers, "worker") + f" ({counted(freed, 'GPU')})" * bool(freed)
    said = [f"{'Returned' if done.applied else 'Would return'} {amounts} from {counted(len(shrunk), 'job')}."]
    if left := sum(bool(job.problem) for job in done.jobs):
        said.append(f"{counted(left, 'job')} cannot be restored.")
    elif not shrunk:
        said = ["No job is above its submitted size."]
    lines = [styled(" ".join(said), "bold")]
    if done.jobs and (done.not_forgotten or not forget):
        lines.append(
            styled(f"No job that this covers {'will' if done.applied else 'would'} grow until `autoscale resume JOB`.")
        )
    lines += [] if done.applied else [styled("This is a dry run: nothing is written without --apply.", "cyan")]
    return sections([rows] if shown else [], forgotten, lines)
