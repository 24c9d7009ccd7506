"""What `autoscale check` found, for a terminal."""

from collections.abc import Iterator

from rich.console import RenderableType

from autoscaler.check.files import CheckResult
from autoscaler.check.job import CheckedJob
from autoscaler.reports.console import Labelled, notes, sections, styled
from autoscaler.reports.text import counted

_METHODS = {"in-place": "in place", "restart": "by restart"}


def check_table(check: CheckResult, *, fixed: bool) -> RenderableType:
    if not check.jobs:
        closing = ["No training job was found."]
    elif not fixed and any(job.changes for job in check.jobs):
        closing = ["`autoscale check --fix` prints the manifests with the changes made."]
    else:
        closing = []
    jobs = (_job(job, fixed) for job in check.jobs)
    return sections(*jobs, notes("Left out", "dim", check.left_out), (styled(line, "cyan") for line in closing))


def _job(job: CheckedJob, fixed: bool) -> Iterator[RenderableType]:
    name = f"{job.kind} {job.name}"
    if job.fixable and job.resize:
        when = "" if job.resizable or fixed else f", after {counted(len(job.changes), 'change')}"
        verdict = f"can be resized {_METHODS[job.resize]}, from {job.min:,} to {job.max:,} workers{when}"
        yield styled(f"{name} {verdict}.", "bold yellow" if when else "bold green")
    else:
        yield styled(f"{name} cannot be resized until it has what it needs.", "bold red")
    for heading, texts in (
        ("Changed" if fixed else "Changes", job.changes),
        ("Needs", job.needs),
        ("Notes", job.notes),
    ):
        if texts:
            yield styled(f"  {heading}:")
            yield from (Labelled("  - ", text) for text in texts)
