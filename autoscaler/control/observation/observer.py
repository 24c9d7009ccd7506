"""Keeps a measurement for each job: asks for samples when they are due, takes them in, and notes what is new."""

import math
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Sequence

from autoscaler.control.observation.measurement import STATUS, Measurement
from autoscaler.control.observation.sampler import LogCursor, LogLines, QueryResults, Sampler
from autoscaler.control.statuses import Statuses
from autoscaler.model.job import Job, JobKey
from autoscaler.model.kube.pod import Pod, PodKey
from autoscaler.model.plan import JobPlan
from autoscaler.model.reasons import listed
from autoscaler.model.settings import Settings, SpeedSettings
from autoscaler.sources.speed.lines import LogReader, line_formats
from autoscaler.sources.speed.status import StatusReader

LIFTED_BY_LOG = ("unproven", "unsafe", "not-elastic")
"""The skips that a status line can lift."""
_LIKELY_PODS = 3
_FIRST_ANSWER = 300
"""The most seconds that a growth waits for us to learn whether the job reports anything."""
_SHRINK_WAITS = 2
"""The most seconds that a job's first shrink waits for its log."""
_SILENCE = 1800
"""Seconds without a progress line after which the job's other pods are tried."""
_LONGEST_PAUSE = 300
_AWAITING_ANSWER = 0.5
"""Seconds between reads of a job that has been asked to save."""


class Observer:
    """Each managed job's measurement, and when the sources are next asked."""

    def __init__(
        self, sampler: Sampler, settings: Settings, uid: Callable[[JobKey], str], *, speeds: bool = True
    ) -> None:
        """Without `speeds`, as in a short run, it reads logs only for what they show of the training."""
        self.measurements: dict[JobKey, Measurement] = {}
        self.unread: set[JobKey] = set()
        """The jobs whose resize waits for a source to answer."""
        self.awaiting_save: Collection[JobKey] = ()
        """The jobs whose growth waits for their next save."""
        self.sampler, self._uid, self._probation = sampler, uid, settings.probation
        self._speed = settings.speed or SpeedSettings()
        self._formats = line_formats(self._speed) if speeds else ()
        self._prometheus = self._speed.prometheus if speeds else None
        query = self._prometheus.query if self._prometheus else ""
        self._series = f"prometheus-{zlib.crc32(query.encode()):08x}"
        sources = [self._series] * bool(query) + [STATUS] + [line_format.name for line_format in self._formats]
        self._sources = sources if speeds else None
        self._cursors: dict[JobKey, LogCursor] = {}
        self._next = self._next_answer = self._answered = -math.inf
        self._waits_end: dict[JobKey, float] = {}
        self._querying = self._asked = False
        self._unmatched = ""

    @property
    def wake_at(self) -> float:
        sampling = bool(self.measurements and (self._speed.logs or self._prometheus))
        times = [self._next] * sampling + [self._next_answer] * self._asked
        return min([*times, *(self._waits_end[key] for key in self.unread)], default=math.inf)

    def observe(self, statuses: Statuses, now: float) -> bool:
        """Puts what is new in the jobs' statuses. Returns whether there is cause to plan again."""
        new = self._follow(list(statuses), now)
        if due := now >= self._next:
            self._next = now + self._speed.interval
        if self._prometheus and self.measurements and (due or new) and not self._querying:
            self._querying = True
            self.sampler.query()
        while not self.sampler.results.empty():
            self._take(self.sampler.results.get())
        changed = False
        for key, measurement in self.measurements.items():
            if measurement.changed:
                read_at = self._cursors[key].heard_at if key in self._cursors else -math.inf
                if (job := measurement.measured(now, read_at, self._probation)) is not measurement.job:
                    statuses.set(job)
                    measurement.see(job, now)
                    changed = True
        if self._speed.logs:
            self._read_logs(now, due=due)
        waited, self.unread = self.unread, {key for key in self.unread if self._is_unread(key, now)}
        return changed or waited != self.unread

    def defer(self, jobs: Sequence[JobPlan], now: float) -> set[JobKey]:
        """Of a plan's jobs, those that must wait: a first resize needs the job's log, and a growth a first speed."""
        ends = {}
        for plan in jobs:
            job = measurement.job if (measurement := self.measurements.get(plan.key)) else None
            if job and (plan.current != plan.target or job.unconfirmed):
                wait = _SHRINK_WAITS if plan.target < plan.current else _FIRST_ANSWER
                ends[job.key] = min(self._waits_end.get(job.key, math.inf), now + wait)
        self._waits_end = ends
        self.unread = {key for key in ends if self._is_unread(key, now)}
        for key in self.unread if self._speed.logs else ():
            self._read_log(key, now, urgent=True)
        return self.unread

    def _is_unread(self, key: JobKey, now: float) -> bool:
        if (measurement := self.measurements.get(key)) is None or now >= self._waits_end[key]:
            return False
        job, cursor = measurement.job, self._cursors.get(key, LogCursor())
        growing = self._waits_end[key] > now + _SHRINK_WAITS and job.size >= job.minimum
        unmeasured = growing and measurement.sources and not (measurement.measuring or job.observed_throughput)
        if unmeasured and self._prometheus and self._answered < measurement.since:
            return True
        first = job.last_resize is None and not job.allow_unsafe
        running = sum(pod.phase == "Running" for pod in measurement.pods)
        if not (self._speed.logs and running and (first or unmeasured or job.unconfirmed)):
            return False
        stale = first and cursor.read_at < now - 2 * self._speed.interval
        return stale or (cursor.found_at == -math.inf and cursor.misses < min(running, _LIKELY_PODS))

    def _follow(self, jobs: Sequence[Job], now: float) -> list[JobKey]:
        """Returns the jobs whose measurement begins now."""
        # The speed of an object with several resizable parts cannot be put down to one of them.
        parts = Counter(job.key.workload for job in jobs if job.key.part)
        measurements, new = {}, []
        for job in jobs:
            key = job.key
            if (job.skip and job.skip.code not in LIFTED_BY_LOG) or not (job.assigned or job.was_restarted):
                continue
            known = self.measurements.get(key)
            if known and known.job is job:
                measurements[key] = known
                continue
            uid = self._uid(key)
            # Somebody else may have changed its speeds, as by removing them to have it measured afresh.
            if known and known.uid == uid and job.observed_throughput in (known.written, known.estimator.curve):
                if job.size != known.job.size and not known.training.reports:
                    self._cursors.pop(key, None)  # Another pod may have the rank that prints.
                known.see(job, now)
            else:
                sources = None if key.part and parts[key.workload] > 1 else self._sources
                known = Measurement(job, uid, self._speed.settle, sources, now)
                if not self._prometheus:
                    known.note_unmatched("")
                self._cursors.pop(key, None)
                new.append(key)
            measurements[key] = known
        for key in self.measurements.keys() - measurements.keys():
            self._cursors.pop(key, None)
        self.measurements = measurements
        return new

    def _take(self, result: QueryResults | LogLines | Exception) -> None:
        if isinstance(result, Exception):
            raise result
        if isinstance(result, QueryResults):
            self._querying, self._answered = False, result.at
            for measurement in self.measurements.values() if result.speeds or result.progress else ():
                measurement.add_series(self._series, *result)
            if result.speeds and self.measurements:
                self._note_unmatched(result.speeds)
        elif self._cursors.get(result.key) is (cursor := result.cursor):
            cursor.busy, cursor.read_at, measurement = False, result.at, self.measurements[result.key]
            cursor.heard_at = cursor.heard_at if result.failed else result.at
            found = result.samples or result.statuses or result.framework
            cursor.misses, cursor.found_at = (0, result.at) if found else (cursor.misses + 1, cursor.found_at)
            # Prometheus was set up for the purpose, so it has the first chance to be the job's source.
            timely = not (self._prometheus and self._answered < measurement.since)
            measurement.add_log(result._replace(samples=result.samples if timely else []))

    def _note_unmatched(self, series: Collection[PodKey]) -> None:
        """An exporter's own pod often takes the place of the worker's in the label."""
        if any(pod.key in series for measurement in self.measurements.values() for pod in measurement.pods):
            self._unmatched = ""
        elif not self._unmatched:
            self._unmatched = listed(sorted(map(str, series)))[:300]
        for measurement in self.measurements.values():
            measurement.note_unmatched(self._unmatched)

    def _read_logs(self, now: float, *, due: bool) -> None:
        answers_due, self._asked = now >= self._next_answer, False
        if answers_due:
            self._next_answer = now + _AWAITING_ANSWER
        for key, measurement in self.measurements.items():
            asked = measurement.job.status.phase == "Requested"
            self._asked |= asked
            if key in self.unread or (asked and answers_due) or (due and key in self.awaiting_save):
                self._read_log(key, now, urgent=True)
            elif due or key not in self._cursors:
                self._read_log(key, now, urgent=False)

    def _read_log(self, key: JobKey, now: float, *, urgent: bool) -> None:
        measurement, cursor = self.measurements[key], self._cursors.setdefault(key, LogCursor())
        pods = [pod for pod in measurement.pods if pod.phase == "Running"]
        if cursor.busy and urgent:
            self.sampler.hurry(cursor)
        if cursor.busy or not pods:
            return
        if cursor.read_at < measurement.estimator.settled_at <= now:
            for reader, _ in cursor.readers.values():
                reader.forget_totals()
        pod = next((pod for pod in pods if pod.name == cursor.pod), None)
        if pod is None or (now > cursor.found_at + _SILENCE and not measurement.training.reports):
            # A job that prints nothing that we know is read less and less often.
            rounds = 0 if measurement.measuring and now < measurement.resized + _SILENCE else cursor.misses // 12
            pause = min(self._speed.interval * (2 ** min(rounds, 10) - 1), _LONGEST_PAUSE)
            if not urgent and now < cursor.read_at + pause:
                return
            # Worker 0 prints the status lines.
            pod = pods[0] if urgent and cursor.misses >= _LIKELY_PODS else _pod_to_try(pods, cursor.misses)
        if pod.name not in cursor.readers:
            cursor.readers = dict(list(cursor.readers.items())[-2 * _LIKELY_PODS :])
        known = measurement.measuring.source if measurement.measuring else ""
        # Put last, so that the pods which are read most often keep theirs.
        readers = cursor.readers.pop(pod.name, None) or (LogReader(self._formats, known), StatusReader())
        cursor.readers[pod.name] = readers
        since = cursor.read_at if pod.name == cursor.pod else measurement.resized
        cursor.pod, cursor.busy = pod.name, True
        self.sampler.read(key, cursor, pod, since)
        if urgent:
            self.sampler.hurry(cursor)


def _pod_to_try(pods: list[Pod], misses: int) -> Pod:
    """Most frameworks print on the first rank, and Megatron on the last. An elastic launcher may give those to any."""
    turn, place = divmod(misses, _LIKELY_PODS + 1)
    return pods[(0, -1, 1, 2 + turn)[place] % len(pods)]
