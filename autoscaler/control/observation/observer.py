"""Keeps a measurement for each job: asks for samples when they are due, takes them in, and notes what is new."""

import math
import zlib
from collections import Counter
from collections.abc import Callable, Sequence

from autoscaler.control.observation.measurement import Measurement
from autoscaler.control.observation.sampler import LogCursor, LogLines, QueryResults, Sampler
from autoscaler.control.statuses import Statuses
from autoscaler.model.job import Job, JobKey
from autoscaler.model.kube.pods.pod import Pod
from autoscaler.model.settings import SpeedSettings
from autoscaler.sources.speed.formats import line_formats
from autoscaler.sources.speed.lines import LogReader

_LIKELY_PODS = 3
_FIRST_ANSWER = 300
"""The most seconds that a job waits for us to learn whether it reports a speed at all."""
_SILENCE = 1800
"""Seconds without a progress line after which the job's other pods are tried."""
_LONGEST_PAUSE = 300


class Observer:
    """Each managed job's measurement, and when the sources are next asked."""

    def __init__(self, sampler: Sampler, speed: SpeedSettings, uid: Callable[[JobKey], str]) -> None:
        self.measurements: dict[JobKey, Measurement] = {}
        self.unasked: set[JobKey] = set()
        """The jobs of which no source has yet said whether they report a speed."""
        self.sampler, self._speed, self._uid = sampler, speed, uid
        self._formats = line_formats(self._speed)
        query = self._speed.prometheus.query if self._speed.prometheus else ""
        self._series = f"prometheus-{zlib.crc32(query.encode()):08x}"
        self._sources = [self._series] * bool(query) + [line_format.name for line_format in self._formats]
        self._cursors: dict[JobKey, LogCursor] = {}
        self._next, self._querying, self._answered = -math.inf, False, -math.inf

    @property
    def wake_at(self) -> float:
        return self._next if self.measurements else math.inf

    def observe(self, statuses: Statuses, now: float) -> bool:
        """Puts what is new in the jobs' statuses. Returns whether there is cause to plan again."""
        new = self._follow(list(statuses), now)
        due = now >= self._next
        if due:
            self._next = now + self._speed.interval
        if self._speed.prometheus and self.measurements and (due or new) and not self._querying:
            self._querying = True
            self.sampler.query()
        while not self.sampler.results.empty():
            self._take(self.sampler.results.get())
        for key in (self.measurements if due else new) if self._formats else ():
            self._read_log(key, self.measurements[key], now)

        unasked = {key for key, measurement in self.measurements.items() if self._is_unasked(measurement, now)}
        changed, self.unasked = bool(self.unasked - unasked), unasked
        for measurement in self.measurements.values():
            if measurement.changed and (job := measurement.measured(now)) is not measurement.job:
                statuses.set(job)
                changed = True
        return changed

    def _is_unasked(self, measurement: Measurement, now: float) -> bool:
        job = measurement.job
        if measurement.measuring or job.observed_throughput or now >= measurement.since + _FIRST_ANSWER:
            return False
        if job.size < job.minimum:
            return False
        if self._speed.prometheus and self._answered < measurement.since:
            return True
        cursor, running = self._cursors.get(job.key, LogCursor()), sum(p.phase == "Running" for p in measurement.pods)
        return bool(self._formats) and cursor.misses < min(running, _LIKELY_PODS) and cursor.found_at == -math.inf

    def _follow(self, jobs: Sequence[Job], now: float) -> list[JobKey]:
        """Returns the jobs whose measurement begins now."""
        # The speed of an object with several resizable parts cannot be put down to one of them.
        parts = Counter(job.key.workload for job in jobs if job.key.part)
        measurements, new = {}, []
        for job in jobs:
            key = job.key
            if job.skip or not job.assigned or (key.part and parts[key.workload] > 1):
                continue
            known = self.measurements.get(key)
            if known and known.job is job:
                measurements[key] = known
                continue
            uid = self._uid(key)
            # Somebody else may have changed its speeds, as by removing them to have it measured afresh.
            if known and known.uid == uid and job.observed_throughput in (known.written, known.estimator.curve):
                if job.size != known.job.size:
                    self._cursors.pop(key, None)  # Another pod may have the rank that prints.
                known.see(job, now)
            else:
                known = Measurement(job, uid, self._speed.settle, self._sources, now)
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
        elif self._cursors.get(result.key) is (cursor := result.cursor):
            cursor.busy, cursor.read_at = False, result.at
            if result.samples:
                cursor.misses, cursor.found_at = 0, result.at
                self.measurements[result.key].add_lines(result.at, result.samples, self._sources)
            else:
                cursor.misses += 1

    def _read_log(self, key: JobKey, measurement: Measurement, now: float) -> None:
        if measurement.measuring and measurement.measuring.source == self._series and self._has_progress_query:
            return
        cursor = self._cursors.setdefault(key, LogCursor())
        pods = [pod for pod in measurement.pods if pod.phase == "Running"]
        if cursor.busy or not pods:
            return
        if cursor.read_at < measurement.estimator.settled_at <= now:
            for reader in cursor.readers.values():
                reader.forget_totals()
        pod = next((pod for pod in pods if pod.name == cursor.pod), None)
        if pod is None or now > cursor.found_at + _SILENCE:
            # A job that prints nothing that we know is read less and less often.
            rounds = 0 if measurement.measuring and now < measurement.resized + _SILENCE else cursor.misses // 12
            if now < cursor.read_at + min(self._speed.interval * (2 ** min(rounds, 10) - 1), _LONGEST_PAUSE):
                return
            pod = _pod_to_try(pods, cursor.misses)
        if pod.name not in cursor.readers:
            cursor.readers = dict(list(cursor.readers.items())[-2 * _LIKELY_PODS :])
        known = measurement.measuring.source if measurement.measuring else ""
        # Put last, so that the pods which are read most often keep theirs.
        cursor.readers[pod.name] = cursor.readers.pop(pod.name, LogReader(self._formats, known))
        since = max(cursor.read_at if pod.name == cursor.pod else -math.inf, measurement.resized)
        cursor.pod, cursor.busy = pod.name, True
        self.sampler.read(key, cursor, pod, since)

    @property
    def _has_progress_query(self) -> bool:
        return bool(self._speed.prometheus and self._speed.prometheus.progress_query)


def _pod_to_try(pods: list[Pod], misses: int) -> Pod:
    """Most frameworks print on the first rank, and Megatron on the last. An elastic launcher may give those to any."""
    turn, place = divmod(misses, _LIKELY_PODS + 1)
    return pods[(0, -1, 1, 2 + turn)[place] % len(pods)]
