"""What `watch` prints: a live view in a terminal, and elsewhere one line for each record."""

import json
import logging
import time
from collections import deque
from itertools import islice
from typing import Any

from msgspec.structs import asdict
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.segment import Segment
from rich.text import Text

from autoscaler.control.loop import Loop
from autoscaler.model.plan import JobPlan, Plan
from autoscaler.model.times import format_time
from autoscaler.reports.console import styled
from autoscaler.reports.plan import summary
from autoscaler.reports.plan.tables import job_table
from autoscaler.reports.plan.terminal import load_table
from autoscaler.reports.text import counted, plain


class TextLines(logging.Formatter):
    """A record as its time, level and message."""

    def format(self, record: logging.LogRecord) -> str:
        return f"{format_time(record.created)} {record.levelname:<7} {plain(record.getMessage())}"


class JsonLines(logging.Formatter):
    """A record as one JSON object."""

    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, Any] = {"time": format_time(record.created), "level": record.levelname.lower()}
        job: JobPlan | None = getattr(record, "decision", None)
        if job is None:
            return json.dumps(line | {"message": record.getMessage()})
        fields = ("kind", "namespace", "name", "part", "action", "current", "target", "reason", "message")
        line |= {name: getattr(job, name) for name in fields}
        line |= {"gpus": asdict(job.gpus), "gives_way_to": job.gives_way_to, "applied": record.__dict__["applied"]}
        return json.dumps(line)


_LEAST_RECENT, _MOST_PAUSES = 5, 3
_COLOURS = {"grow": "green", "shrink": "yellow"}


class Dashboard(logging.Handler):
    """The live view: load, jobs and the latest log records. It is a log handler, and is drawn from another thread."""

    def __init__(self, loop: Loop, where: str) -> None:
        super().__init__()
        self._loop, self._where = loop, where
        self._recent: deque[logging.LogRecord] = deque(maxlen=100)
        self.notable: deque[logging.LogRecord] = deque(maxlen=1000)
        """The resizes and warnings, to print when the view closes."""

    def emit(self, record: logging.LogRecord) -> None:
        job = getattr(record, "decision", None)
        # A hold is in the table already.
        if job is None or job.current != job.target:
            self._recent.append(record)
        if getattr(record, "applied", False) or record.levelno >= logging.WARNING:
            self.notable.append(record)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        unbounded = options.reset_height()
        lines = console.render_lines(self._heading(), unbounded)
        plan, height = self._loop.reconciler.plan, options.height or console.height
        if plan and self._loop.state != "standby":
            for text in summary.pauses(plan)[:_MOST_PAUSES]:
                lines += console.render_lines(_cut(styled(f"PAUSED: {text}", "bold red")), unbounded)
            lines += [[], *console.render_lines(load_table(plan), unbounded)]
            lines += [*console.render_lines(_waiting(plan), unbounded), []]
            room = max(height - len(lines) - _LEAST_RECENT - 2, 3)
            table = console.render_lines(_jobs(plan, room, full=True), unbounded)
            lines += table if len(table) <= room else console.render_lines(_jobs(plan, room, full=False), unbounded)
        lines += [[], *console.render_lines(styled("RECENT", "bold"), unbounded)]
        for record in islice(reversed(self._recent.copy()), max(height - len(lines), 0)):
            lines += console.render_lines(_entry(record), unbounded)
        for number, line in enumerate(lines[:height]):
            yield from ([Segment.line()] if number else []) + line

    def _heading(self) -> Text:
        loop = self._loop
        match loop.state:
            case "active" if loop.apply:
                state = styled("applying", "bold green")
            case "active":
                state = styled("dry run: add --apply to resize", "cyan")
            case "standby":
                state = styled(f"standing by for {(loop.lease and loop.lease.holder) or 'the lease'}", "yellow")
            case _:
                state = styled(loop.fault, "bold red") if loop.fault else styled("reading the cluster…", "yellow")
        return Text("  ").join([styled(self._where, "bold"), state, styled("Ctrl-C quits", "dim")])


def _jobs(plan: Plan, room: int, *, full: bool) -> RenderableType:
    """Unless `full`, a reason is only its code, so that each job takes one line."""
    jobs = summary.changes_first(plan.jobs)
    shown = jobs if len(jobs) < room else jobs[: room - 2]
    if not jobs:
        return styled(summary.NO_JOBS)
    rows = job_table(shown, marks=True, codes=not full)
    rest = jobs[len(shown) :]
    return (
        Group(rows, _cut(styled(f"… {counted(len(rest), 'more job')}: {summary.tally(rest)}", "dim"))) if rest else rows
    )


def _cut(text: Text) -> Text:
    text.no_wrap, text.overflow = True, "ellipsis"
    return text


def _waiting(plan: Plan) -> Text:
    waiting = summary.waiting_tally(plan.waiting) or "none"
    return styled(f"{counted(len(plan.nodes), 'node')}; waiting pods: {waiting}", "dim")


def _entry(record: logging.LogRecord) -> Text:
    action = getattr(getattr(record, "decision", None), "action", "")
    colour = "red" if record.levelno >= logging.WARNING else _COLOURS.get(action, "")
    clock = styled(time.strftime("%H:%M:%S ", time.localtime(record.created)), "dim")
    entry = Text.assemble(clock, styled(record.getMessage(), colour))
    return _cut(entry) if action else entry
