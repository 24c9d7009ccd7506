"""Where the controller's log records go: lines on stdout and stderr, or the live view."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TextIO

import click

from autoscaler.model.errors import InputError

if TYPE_CHECKING:
    from autoscaler.control.loop import Loop


class _Results(logging.StreamHandler[TextIO]):
    """Decisions, on stdout."""

    def handleError(self, record: logging.LogRecord) -> None:
        """Stop, as any command does when its pipe closes, rather than go on resizing with no record."""
        error = sys.exception()
        if isinstance(error, OSError) and not isinstance(error, BrokenPipeError):
            raise InputError(f"cannot write to stdout: {error.strerror}") from None
        raise


def line_handlers(log_format: str) -> Iterator[logging.Handler]:
    """Decisions are the command's result, so they go to stdout and all else to stderr."""
    from autoscaler.reports.watch import JsonLines, TextLines

    decisions, others = _Results(sys.stdout), logging.StreamHandler(sys.stderr)
    decisions.addFilter(lambda record: hasattr(record, "decision"))
    others.addFilter(lambda record: not hasattr(record, "decision"))
    for handler in (decisions, others):
        handler.setFormatter(JsonLines() if log_format == "json" else TextLines())
        yield handler


@contextmanager
def live_view(loop: "Loop", where: str) -> Iterator[None]:
    from rich.live import Live

    from autoscaler.reports.watch import Dashboard, TextLines

    dashboard = Dashboard(loop, where)
    try:
        with Live(dashboard, screen=True, refresh_per_second=2), logging_to(dashboard):
            yield
    finally:
        # The screen is gone, and what was done to the cluster should not go with it.
        for record in dashboard.notable:
            click.echo(TextLines().format(record))


@contextmanager
def logging_to(*handlers: logging.Handler) -> Iterator[None]:
    logger = logging.getLogger("autoscaler")
    before = logger.handlers, logger.level, logger.propagate
    logger.handlers, logger.propagate = list(handlers), False
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.handlers, level, logger.propagate = before
        logger.setLevel(level)


def progress_handler() -> logging.Handler:
    """For `plan --apply`. Holds and the plan's warnings are left to the report that follows."""
    from autoscaler.control.decisions import plan_warnings
    from autoscaler.reports.watch import TextLines

    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(TextLines())
    handler.addFilter(lambda record: getattr(record, "applied", record.name != plan_warnings.name))
    return handler
