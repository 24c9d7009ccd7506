"""Finds the smallest change of each sort that gains a worker, within a limit on the number of plans."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from autoscaler.explain.result import Suggestion
from autoscaler.explain.suggestions.what_if import Change, Trials

T = TypeVar("T")

_FEWEST_PLANS, _MOST_PLANS = 8, 60
_NODES_PLANNED = 40_000
"""Summed over the plans, so that a large cluster gets fewer. A clock would make the answer vary from run to run."""


@dataclass
class Ladder(Generic[T]):
    """Ever larger changes of one sort."""

    rungs: Sequence[T]
    change: Callable[[T], Change]
    guess: int = 0
    """The rung to try first."""
    likely: bool = True
    """Whether the room that is idle says that it will gain. The others could only by moving workers."""

    def __post_init__(self) -> None:
        self.best: Suggestion | None = None
        self._failed, self._gained = -1, len(self.rungs)
        self._tries = 0

    @property
    def open(self) -> bool:
        return self._failed + 1 < self._gained

    def climb(self, trials: Trials) -> None:
        """The guess; then the rung below a good one, or the top after a bad one; then by halves."""
        if self._tries == 0:
            rung = max(0, min(self.guess, len(self.rungs) - 1))
        else:
            rung = self._gained - 1 if self._tries == 1 else (self._failed + self._gained) // 2
        self._tries += 1
        if found := trials.judge(self.change(self.rungs[rung])):
            self.best, self._gained = found, rung
        else:
            self._failed = rung


def single(change: Change, likely: bool = True) -> Ladder[Change]:
    return Ladder([change], lambda same: same, likely=likely)


def plans_allowed(nodes: int) -> int:
    return max(_FEWEST_PLANS, min(_MOST_PLANS, _NODES_PLANNED // max(nodes, 1)))


def search(ladders: Iterable[Ladder[T]], trials: Trials, most_plans: int) -> tuple[list[Suggestion], bool]:
    """The changes that gain, the least costly first, and whether the search ran to its end."""
    ladders = sorted(ladders, key=lambda ladder: not ladder.likely)
    # In rounds, so that every sort is tried before any is refined.
    while (waiting := [ladder for ladder in ladders if ladder.open]) and trials.count < most_plans:
        for ladder in waiting[: most_plans - trials.count]:
            ladder.climb(trials)
    found = {ladder.best.message: ladder.best for ladder in ladders if ladder.best}
    # A bound that is raised further is worth a second line only if it gains more.
    kept: list[Suggestion] = []
    for new in found.values():
        if new.kind not in ("max", "ceiling", "quota") or all(new.gain > s.gain for s in kept if s.kind == new.kind):
            kept.append(new)
    return sorted(kept, key=lambda s: (bool(s.takes_from), bool(s.replaces))), not waiting
