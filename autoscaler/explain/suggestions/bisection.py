"""Finds the smallest change of each sort that gains a worker, within a limit on the number of plans."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from autoscaler.explain.result import Suggestion
from autoscaler.explain.suggestions.what_if import Change, WhatIf

T = TypeVar("T")

_FEWEST_PLANS, _MOST_PLANS = 8, 60
_NODES_PLANNED = 40_000
"""Summed over the plans, so that a large cluster gets fewer. A clock would make the answer vary from run to run."""


@dataclass
class Bisection(Generic[T]):
    """Ever larger changes of one sort."""

    candidates: Sequence[T]
    change: Callable[[T], Change]
    guess: int = 0
    """The candidate to try first."""
    likely: bool = True
    """Whether the room that is idle says that it will gain. The others could only by moving workers."""

    def __post_init__(self) -> None:
        self.best: Suggestion | None = None
        self._failed, self._gained = -1, len(self.candidates)
        self._tries = 0

    @property
    def open(self) -> bool:
        return self._failed + 1 < self._gained

    def try_next(self, what_if: WhatIf) -> None:
        """The guess; then the one below a good one, or the top after a bad one; then by halves."""
        if self._tries == 0:
            number = max(0, min(self.guess, len(self.candidates) - 1))
        else:
            number = self._gained - 1 if self._tries == 1 else (self._failed + self._gained) // 2
        self._tries += 1
        if found := what_if.judge(self.change(self.candidates[number])):
            self.best, self._gained = found, number
        else:
            self._failed = number


def single(change: Change, likely: bool = True) -> Bisection[Change]:
    return Bisection([change], lambda same: same, likely=likely)


def plans_allowed(nodes: int) -> int:
    return max(_FEWEST_PLANS, min(_MOST_PLANS, _NODES_PLANNED // max(nodes, 1)))


def search(bisections: Iterable[Bisection[T]], what_if: WhatIf, most_plans: int) -> tuple[list[Suggestion], bool]:
    """The changes that gain, the least costly first, and whether the search ran to its end."""
    bisections = sorted(bisections, key=lambda bisection: not bisection.likely)
    # In rounds, so that every sort is tried before any is refined.
    while (waiting := [bisection for bisection in bisections if bisection.open]) and what_if.count < most_plans:
        for bisection in waiting[: most_plans - what_if.count]:
            bisection.try_next(what_if)
    found = {bisection.best.message: bisection.best for bisection in bisections if bisection.best}
    # A bound that is raised further is worth a second line only if it gains more.
    kept: list[Suggestion] = []
    for new in found.values():
        if new.kind not in ("max", "ceiling", "quota") or all(new.gain > s.gain for s in kept if s.kind == new.kind):
            kept.append(new)
    return sorted(kept, key=lambda s: (bool(s.takes_from), bool(s.replaces))), not waiting
