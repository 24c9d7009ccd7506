"""Trial changes. Whatever changes during planning records how to change back."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import ParamSpec

P = ParamSpec("P")


class Trial:
    """Whether the changes of one trial stay."""

    kept = False

    def keep(self) -> None:
        self.kept = True


class UndoLog:
    """How to undo each change of the trials that are open."""

    def __init__(self) -> None:
        self._undo: list[Callable[[], object]] = []
        self._depth = 0

    def record(self, undo: Callable[P, object], *args: P.args, **kwargs: P.kwargs) -> None:
        """`undo` must not record in its turn."""
        if self._depth:
            self._undo.append(partial(undo, *args, **kwargs))

    @contextmanager
    def trial(self) -> Iterator[Trial]:
        """Undoes the block's changes unless it calls `keep`. Trials nest."""
        trial, start = Trial(), len(self._undo)
        self._depth += 1
        try:
            yield trial
        finally:
            self._depth -= 1
            while not trial.kept and len(self._undo) > start:
                self._undo.pop()()
            if not self._depth:
                self._undo.clear()
