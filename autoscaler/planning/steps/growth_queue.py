"""Whose turn it is to grow: by priority, then by team, then by the policy."""

import heapq
from collections.abc import Iterable, Iterator

from autoscaler.planning.job_state import JobState

_Entry = tuple[tuple[object, ...], JobState]


class GrowthQueue:
    """A heap of jobs for each priority and team, and a heap of those. A team's score moves with any of its jobs."""

    def __init__(self, jobs: Iterable[JobState]) -> None:
        groups: dict[object, list[_Entry]] = {}
        for planned in jobs:
            guaranteed = planned.team and frozenset(planned.team.share.guaranteed.keys() & planned.requests)
            groups.setdefault((planned.priority, planned.team, guaranteed), []).append(
                (planned.order_in_team(), planned)
            )
        self._groups = [(_head(group), group) for group in map(sorted, groups.values())]
        heapq.heapify(self._groups)
        self._again = False

    def __iter__(self) -> Iterator[JobState]:
        """Each job once, but for those that `again` puts back."""
        while self._groups:
            order, group = self._groups[0]
            planned = group[0][1]
            if not planned.team or planned.team_score == order[1]:
                self._again = False
                yield planned
                if self._again:
                    heapq.heapreplace(group, (planned.order_in_team(), planned))
                else:
                    heapq.heappop(group)
            if not group:
                heapq.heappop(self._groups)
            elif planned.team or len(self._groups) > 1:
                heapq.heapreplace(self._groups, (_head(group), group))

    def again(self) -> None:
        """Give the job whose turn it is another."""
        self._again = True


def _head(group: list[_Entry]) -> tuple[object, ...]:
    order, planned = group[0]
    return -planned.priority, planned.team_score, order
