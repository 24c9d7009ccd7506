"""Trial changes. Whatever changes during planning records how to change back."""

from collections.abc import Callable
from functools import partial
from typing import ParamSpec, Self

P = ParamSpec("P")


class UndoLog:
    """How to undo each change of the trials that are open."""

    def __init__(self) -> None:
        self.steps: list[Callable[[], object]] = []
        self.depth = 0

    def record(self, undo: Callable[P, object], *args: P.args, **kwargs: P.kwargs) -> None:
        """`undo` must not record in its turn."""
        if self.depth:
            self.steps.append(partial(undo, *args, **kwargs))

    def trial(self) -> "Trial":
        """Undoes the block's changes unless it calls `keep`. Trials nest."""
        return Trial(self)


class Trial:
    """Where one trial began in the log, and whether its changes stay."""

    def __init__(self, log: UndoLog) -> None:
        self._log, self._start, self.kept = log, len(log.steps), False

    def keep(self) -> None:
        self.kept = True

    def __enter__(self) -> Self:
        self._log.depth += 1
        return self

    def __exit__(self, *_: object) -> None:
        log = self._log
        log.depth -= 1
        while not self.kept and len(log.steps) > self._start:
            log.steps.pop()()
        if not log.depth:
            log.steps.clear()
