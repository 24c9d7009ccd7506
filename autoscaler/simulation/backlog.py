"""The jobs of a replay that have arrived and not started. The work at each event does not grow with their number."""

import heapq
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from itertools import islice

from autoscaler.simulation.simulated_cluster import Workers


class Backlog:
    """A queue for each kind of job. Where one job finds no room, those like it that came later find none either."""

    def __init__(self) -> None:
        self._queues: dict[Hashable, deque[Workers]] = {}

    def add(self, workers: Workers) -> None:
        self._queues.setdefault(workers.likeness, deque()).append(workers)

    def start(self, starts: Callable[[Workers], bool]) -> list[Workers]:
        """Offer jobs in order of arrival, and return those that started."""
        heads, started = sorted((queue[0].key, kind) for kind, queue in self._queues.items()), []
        while heads:
            queue = self._queues[kind := heapq.heappop(heads)[1]]
            if starts(queue[0]):
                started.append(queue.popleft())
                if queue:
                    heapq.heappush(heads, (queue[0].key, kind))
                else:
                    del self._queues[kind]
        return started

    def first(self, count: int) -> Iterator[Workers]:
        """So many of each kind."""
        return (workers for queue in self._queues.values() for workers in islice(queue, count))

    def last_shown(self, count: int) -> Iterator[Workers]:
        """Of each kind that has more than `count` jobs, the last that `first` gives."""
        return (queue[count - 1] for queue in self._queues.values() if len(queue) > count)
