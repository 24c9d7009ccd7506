"""Which job grows next: by priority, then by team, then by the policy."""

import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from autoscaler.planning.job_state import JobState

_Rank = tuple[object, ...]


def better_off(score: float, factor: float) -> float:
    """Scores may be negative."""
    return score * factor if score > 0 else score / factor


class GrowthOrder(NamedTuple):
    """How the jobs of one priority and team are ranked."""

    resized_last: bool = True
    """Whether one that was resized recently lets the others go first."""
    penalties: Mapping[JobState, float] = {}
    """The factor by which each of these counts as better off than it is."""

    def rank(self, planned: JobState) -> _Rank:
        score = planned.policy.score(planned.target)
        if planned in self.penalties:
            score = better_off(score, self.penalties[planned])
        return self.goes_last(planned), score, planned.tie_break

    def goes_last(self, planned: JobState) -> bool:
        """A policy that charges for restarts has that in its scores already."""
        return self.resized_last and not planned.policy.charges_restarts and planned.unsettled

    def scores(self, planned: JobState, sizes: Sequence[int]) -> list[float]:
        """Those that `rank` would go by at these sizes."""
        scores, penalty = planned.policy.scores(sizes), self.penalties.get(planned)
        return [better_off(score, penalty) for score in scores] if penalty else scores


_USUAL = GrowthOrder()


def in_growth_order(jobs: Iterable[JobState], order: GrowthOrder = _USUAL) -> list[JobState]:
    return sorted(jobs, key=lambda planned: (-planned.priority, planned.team_score, order.rank(planned)))


class GrowthQueue:
    """Jobs in growth order, while they grow.

    It is a heap for each priority and team, and a heap of those, since a team's score moves with any of its jobs.
    """

    def __init__(self, jobs: Iterable[JobState], order: GrowthOrder = _USUAL) -> None:
        self._order = order
        groups: dict[object, list[tuple[_Rank, JobState]]] = {}
        for planned in jobs:
            guaranteed = planned.team and frozenset(planned.team.share.guaranteed.keys() & planned.requests)
            groups.setdefault((planned.priority, planned.team, guaranteed), []).append((order.rank(planned), planned))
        self._groups = [(_head(group), group) for group in map(sorted, groups.values())]
        heapq.heapify(self._groups)
        self._again = False

    def __iter__(self) -> Iterator[JobState]:
        """Each job once, but for those that `again` puts back."""
        while self._groups:
            head, group = self._groups[0]
            planned = group[0][1]
            if not planned.team or planned.team_score == head[1]:
                self._again = False
                yield planned
                if self._again:
                    heapq.heapreplace(group, (self._order.rank(planned), planned))
                else:
                    heapq.heappop(group)
            if not group:
                heapq.heappop(self._groups)
            elif planned.team or len(self._groups) > 1:
                heapq.heapreplace(self._groups, (_head(group), group))

    def again(self) -> None:
        """Put the job that was last yielded back in the queue."""
        self._again = True


def _head(group: list[tuple[_Rank, JobState]]) -> tuple[object, ...]:
    rank, planned = group[0]
    return -planned.priority, planned.team_score, rank
