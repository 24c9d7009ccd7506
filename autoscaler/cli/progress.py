"""Shows on stderr that slow work is going on: a read of the cluster, or the replays of `simulate`."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from threading import Timer
from typing import TYPE_CHECKING

from autoscaler.cli.output import note
from autoscaler.reports.text import counted, plain

if TYPE_CHECKING:
    from rich.console import RenderableType

_SLOW = 0.7
"""Seconds. A quicker read shows nothing, and does not pay for importing rich."""


@contextmanager
def reading(text: str = "Reading the cluster") -> Iterator[Callable[[str, int], None] | None]:
    """Yields the `progress` argument of a source: None unless stderr is a terminal."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield None
        return
    line = _Line(text)
    timer = Timer(_SLOW, line.start)
    timer.start()
    try:
        yield line.update
    finally:
        timer.cancel()
        timer.join()
        line.shown.close()


class _Line:
    """The progress line on stderr, and when it was last drawn."""

    def __init__(self, text: str) -> None:
        self.shown = ExitStack()
        self._began = time.monotonic()
        self._text = text

    def update(self, what: str, count: int) -> None:
        self._text = f"Reading {plain(what)}: {count:,}"

    def start(self) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.spinner import Spinner
        from rich.text import Text

        console = Console(stderr=True)
        spinner = Spinner("line" if console.options.ascii_only else "dots")

        def draw() -> "RenderableType":
            spinner.update(text=Text(f"{self._text} ({time.monotonic() - self._began:.0f}s)"))
            return spinner

        self.shown.enter_context(
            Live(console=console, get_renderable=draw, transient=True, redirect_stdout=False, refresh_per_second=8)
        )


@contextmanager
def replaying(jobs: int) -> Iterator[Callable[[str], None]]:
    """Yields what to call as each job ends. A terminal gets a bar for each policy, and a log a line."""
    done = Counter[str]()
    if not sys.stderr.isatty():

        def log(policy: str) -> None:
            done[policy] += 1
            if done[policy] % 1000 == 0 or done[policy] == jobs:
                note(f"Replayed {done[policy]:,} of {counted(jobs, 'job')} under {policy}.")

        yield log
        return
    from rich.console import Console
    from rich.progress import Progress, TaskID

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
        tasks: dict[str, TaskID] = {}

        def advance(policy: str) -> None:
            if policy not in tasks:
                tasks[policy] = bars.add_task(f"Replaying {policy}", total=jobs)
            bars.advance(tasks[policy])

        yield advance
