"""Trial changes. Whatever changes during planning records how to change back."""

from collections.abc import Callable
from typing import Self, TypeVarTuple

Args = TypeVarTuple("Args")


class UndoLog:
    """How to undo each change of the trials that are open."""

    def __init__(self) -> None:
        self.steps: list[tuple[Callable[..., object], tuple[object, ...]]] = []
        self.depth = 0

    def record(self, undo: Callable[[*Args], object], *args: *Args) -> None:
        """`undo` must not record in its turn."""
        if self.depth:
            self.steps.append((undo, args))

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
            undo, args = log.steps.pop()
            undo(*args)
        if not log.depth:
            log.steps.clear()
