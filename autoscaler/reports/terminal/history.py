"""A job's resizes, for a terminal."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from autoscaler.model.history import History, PastResize
from autoscaler.reports.table import Cell, Table
from autoscaler.reports.terminal.console import notes, sections, styled
from autoscaler.reports.text import change, counted, span

_IN_EXPLAIN = 3


def history_table(history: History) -> RenderableType:
    name = f"{history.kind} {history.namespace}/{history.name}"
    sizes = [counted(n, "worker") + (f" in {part}" if part else "") for part, n in history.submitted_replicas.items()]
    if history.resizes:
        said = f"{name} was submitted with {', '.join(sizes)}." if sizes else name
    else:
        said = f"{name} has no resize on record."
    return sections(
        [styled(said, "bold")], _rows("TIME", history.resizes), notes("Warning", "yellow", history.warnings, None)
    )


def last_resizes(resizes: Sequence[PastResize]) -> Iterator[RenderableType]:
    yield from _rows("LAST RESIZES", resizes[-_IN_EXPLAIN:])
    if earlier := resizes[:-_IN_EXPLAIN]:
        yield styled(f"`autoscale history` also shows {counted(len(earlier), 'earlier resize')}.", "dim")


def _rows(heading: str, resizes: Sequence[PastResize]) -> Iterator[RenderableType]:
    parts = any(resize.part for resize in resizes)
    gpus = any(resize.gpus for resize in resizes)
    timed = any(resize.stall_s is not None or resize.lost_s is not None for resize in resizes)
    rows = Table(
        heading, *["Part"] * parts, "Change", "Workers", *["GPUs"] * gpus, *["Stall", "Lost"] * timed, prose="Why"
    )
    for resize in resizes:
        grew = resize.after > resize.before
        rows.add(
            resize.time,
            *[resize.part] * parts,
            Cell("grew", "green") if grew else Cell("shrank", "yellow"),
            change(resize.before, resize.after),
            *[change(resize.gpus.current, resize.gpus.target) if resize.gpus else "-"] * gpus,
            *["-" if seconds is None else span(seconds) for seconds in (resize.stall_s, resize.lost_s)] * timed,
            f"{'there was room; stopped by: ' * grew}{resize.message} ({resize.reason})",
        )
    if resizes:
        yield rows
