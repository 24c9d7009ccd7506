"""Asks Prometheus and reads logs on threads of its own, so that no source can hold up the loop."""

import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from queue import SimpleQueue
from typing import NamedTuple, Protocol

from autoscaler.model.errors import ClusterError
from autoscaler.model.job import JobKey
from autoscaler.model.kube.pod import Pod, PodKey
from autoscaler.model.settings import SpeedSettings
from autoscaler.model.times import Clock
from autoscaler.sources.kube.client import Api, ApiError
from autoscaler.sources.speed.lines import LineSample, LogReader
from autoscaler.sources.speed.prometheus import Prometheus
from autoscaler.sources.speed.status import StatusReader, TimedLine, framework_in, log_tail

log = logging.getLogger(__name__)

ByPod = Mapping[PodKey, list[float]]

_READERS, _READS_A_SECOND = 4, 20
_OLDEST_LINE = 86400


class QueryResults(NamedTuple):
    """What Prometheus answered. Empty if it did not."""

    at: float
    speeds: ByPod
    progress: ByPod


@dataclass(eq=False)
class LogCursor:
    """Which of a job's pods is read, and how that has gone."""

    pod: str = ""
    readers: dict[str, tuple[LogReader, StatusReader]] = field(default_factory=dict)
    """For the pods that were last read, by name."""
    read_at: float = -math.inf
    heard_at: float = -math.inf
    """Of the last read that did not fail."""
    busy: bool = False
    misses: int = 0
    """Reads in a row that gave nothing."""
    found_at: float = -math.inf


class LogLines(NamedTuple):
    """What one read of a log gave."""

    key: JobKey
    cursor: LogCursor
    at: float
    samples: Sequence[LineSample] = ()
    statuses: Sequence[TimedLine] = ()
    framework: str = ""
    failed: bool = False


_Task = Callable[[], QueryResults | LogLines | None]


class Sampler(Protocol):
    """The sources of speed. A request returns at once, and its answer comes in `results`."""

    results: SimpleQueue[QueryResults | LogLines | Exception]

    def query(self) -> None: ...

    def read(self, key: JobKey, cursor: LogCursor, pod: Pod, since: float) -> None: ...

    def hurry(self, cursor: LogCursor) -> None:
        """Has this cursor's read made ahead of the others, unless it has begun."""


class ApiSampler:
    """The requests that wait for a thread, and the results that wait for the loop."""

    def __init__(self, api: Api, settings: SpeedSettings, clock: Clock, wake: Callable[[], None]) -> None:
        self.results: SimpleQueue[QueryResults | LogLines | Exception] = SimpleQueue()
        self.reads: Counter[tuple[str, str]] = Counter()
        """By source and outcome."""
        self._api, self._settings, self._clock, self._wake = api, settings, clock, wake
        self._queries: SimpleQueue[_Task | None] = SimpleQueue()
        self._logs: SimpleQueue[_Task | None] = SimpleQueue()
        self._urgent: SimpleQueue[_Task | None] = SimpleQueue()
        self._waiting: dict[LogCursor, _Task] = {}
        """The reads that no thread has begun. One may be in both queues."""
        self._prometheus = Prometheus(settings.prometheus) if settings.prometheus else None
        self._failing: set[str] = set()
        self._closed = threading.Event()
        self._queues = [self._queries] * bool(settings.prometheus) + [self._logs, self._urgent] * (
            _READERS * settings.logs
        )
        for queue in self._queues:
            threading.Thread(target=self._work, args=(queue,), daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        for queue in self._queues:
            queue.put(None)

    def query(self) -> None:
        self._queries.put(self._query)

    def read(self, key: JobKey, cursor: LogCursor, pod: Pod, since: float) -> None:
        self._waiting[cursor] = partial(self._read, key, cursor, pod, since)
        self._logs.put(partial(self._begin, cursor))

    def hurry(self, cursor: LogCursor) -> None:
        if cursor in self._waiting:
            self._urgent.put(partial(self._begin, cursor))

    def _begin(self, cursor: LogCursor) -> QueryResults | LogLines | None:
        read = self._waiting.pop(cursor, None)
        return read() if read else None

    def _work(self, queue: SimpleQueue[_Task | None]) -> None:
        while (task := queue.get()) and not self._closed.is_set():
            started = time.monotonic()
            try:
                if (result := task()) is None:
                    continue
                self.results.put(result)
            except Exception as error:
                self.results.put(error)  # Or its jobs would wait for their speed in silence.
            self._wake()
            if queue is self._logs:
                self._closed.wait(started + _READERS / _READS_A_SECOND - time.monotonic())

    def _query(self) -> QueryResults:
        settings = self._settings.prometheus
        assert self._prometheus and settings
        at, answers = self._clock(), list[ByPod]()
        for name, query in (("query", settings.query), ("progress_query", settings.progress_query)):
            answers.append({})
            try:
                if query:
                    answers[-1] = self._prometheus.by_pod(query)
                    self._note("prometheus", name, None)
            except ClusterError as error:
                self._note("prometheus", name, f"No samples from Prometheus's {name}: {error}")
        return QueryResults(at, *answers)

    def _read(self, key: JobKey, cursor: LogCursor, pod: Pod, since: float) -> LogLines:
        at = self._clock()
        try:
            text = log_tail(self._api, pod, min(at - since + 1, _OLDEST_LINE))
            (lines, statuses), now = cursor.readers[pod.name], time.time()
            self._note("logs", pod.namespace, None)
            return LogLines(key, cursor, at, lines.read(text, now), statuses.read(text, now), framework_in(text))
        except ApiError as error:
            # The server's own words may quote the log.
            cause = "no permission to get pods/log" if error.status == 403 else f"HTTP {error.status or 'failed'}"
            self._note("logs", pod.namespace, f"No samples from the log of {pod.key}: {cause}")
        except ValueError:  # One job's pod must not stop the loop.
            self._note("logs", pod.namespace, f"No samples from the log of {pod.key}: its limits cannot be read")
        return LogLines(key, cursor, at, failed=True)

    def _note(self, source: str, subject: str, failure: str | None) -> None:
        """A failure is logged when it begins."""
        self.reads[source, "failed" if failure else "ok"] += 1
        name = f"{source} {subject}"
        if failure and name not in self._failing:
            self._failing.add(name)
            log.warning("%s", failure)
        elif not failure and source != "logs":  # Among many pods some always fail, so a namespace is named once.
            self._failing.discard(name)
