"""Keeps a measurement for each job: asks for samples when they are due, takes them in, and writes what is new."""

import logging
import math
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from autoscaler.control.observation.annotations import measured_annotations
from autoscaler.control.observation.measurement import Measurement
from autoscaler.control.observation.sampler import LogCursor, LogLines, QueryResults, Sampler
from autoscaler.control.writer import Writer
from autoscaler.model.job import Job, JobKey
from autoscaler.model.kube.pods.pod import Pod
from autoscaler.model.limits import JobLimits
from autoscaler.model.settings import Settings
from autoscaler.model.times import Clock
from autoscaler.planning.obstacles.evidence import FIRST_SPEED
from autoscaler.sources.kube.client import Api
from autoscaler.sources.kube.errors import ApiError
from autoscaler.sources.kube.informer import Informer
from autoscaler.sources.speed.formats import line_formats
from autoscaler.sources.speed.lines import LogReader
from autoscaler.workloads import annotation_patch, is_outdated

log = logging.getLogger(__name__)

_WRITING_TIME = 0.1
"""Seconds of writing after which the loop plans again, so that a pending pod is not kept waiting."""
_LIKELY_PODS = 3
_FIRST_ANSWER = 300
"""The most seconds that a job waits for us to learn whether it reports a speed at all."""
_SILENCE = 1800
"""Seconds without a progress line after which the job's other pods are tried."""
_LONGEST_PAUSE = 300


class Observer:
    """Each managed job's measurement, and when the sources are next asked."""

    def __init__(self, api: Api, informer: Informer, writer: Writer, settings: Settings, clock: Clock) -> None:
        assert settings.speed
        self.measurements: dict[JobKey, Measurement] = {}
        self.sampler = Sampler(api, settings.speed, clock, informer.wake)
        self.writes: Counter[str] = Counter()
        """By outcome."""
        self._informer, self._writer, self._settings, self._speed = informer, writer, settings, settings.speed
        self._formats = line_formats(self._speed)
        query = self._speed.prometheus.query if self._speed.prometheus else ""
        self._series = f"prometheus-{zlib.crc32(query.encode()):08x}"
        self._sources = [self._series] * bool(query) + [line_format.name for line_format in self._formats]
        self._cursors: dict[JobKey, LogCursor] = {}
        self._write_at: dict[JobKey, float] = {}
        self._next, self._querying, self._answered = -math.inf, False, -math.inf

    def deadlines(self) -> list[float]:
        return [self._next] if self.measurements else []

    def observe(self, jobs: Mapping[JobKey, Job], now: float) -> None:
        self._follow(jobs, now)
        while not self.sampler.results.empty():
            self._take(self.sampler.results.get())
        if now < self._next or not self.measurements:
            return
        self._next = now + self._speed.interval
        if self._speed.prometheus and not self._querying:
            self._querying = True
            self.sampler.query()
        for key, measurement in self.measurements.items() if self._formats else ():
            self._read_log(key, measurement, now)

    def limits(self, now: float) -> Iterator[tuple[JobKey, JobLimits]]:
        """Until a job says that its speed is being measured, only we know that it may be."""
        for key, measurement in self.measurements.items():
            job = measurement.job
            if job.observed_throughput or job.record.measuring or job.size < job.minimum:
                continue
            cursor, running = self._cursors.get(key), sum(pod.phase == "Running" for pod in measurement.pods)
            unasked = (self._speed.prometheus and self._answered < measurement.since) or (
                self._formats
                and (cursor.misses if cursor else 0) < min(running, _LIKELY_PODS)
                and not (cursor and cursor.found_at > -math.inf)
            )
            if (unasked and now < measurement.since + _FIRST_ANSWER) or (
                measurement.measuring and key not in self._write_at
            ):
                yield key, JobLimits(FIRST_SPEED)

    def write(self, may_write: Callable[[], bool], now: float) -> bool:
        """Returns whether to plan again at once."""
        cluster, until, wrote = self._informer.cluster, time.monotonic() + _WRITING_TIME, False
        for key, measurement in self.measurements.items():
            if not measurement.changed or now < self._write_at.get(key, now):
                continue
            if time.monotonic() > until or not may_write():
                return True
            present = cluster.workloads[key.workload].body["metadata"].get("annotations", {})
            if not (annotations := measured_annotations(measurement.job, measurement, present, now)):
                measurement.changed = False
                continue
            try:
                self._writer.annotate(key, annotation_patch(cluster, self._settings, key, annotations))
            except ApiError as error:
                outdated = is_outdated(error.status, error.body)
                self.writes["outdated" if outdated else "failed"] += 1
                if not outdated and key not in self._write_at:
                    log.warning("What was measured of %s was not saved: %s", key, error)
                self._write_at[key] = now + (self._speed.interval if outdated else _LONGEST_PAUSE)
                continue
            self.writes["ok"] += 1
            self._write_at.pop(key, None)
            measurement.changed, measurement.written, wrote = False, measurement.estimator.curve, True
        return wrote

    def _follow(self, jobs: Mapping[JobKey, Job], now: float) -> None:
        # The speed of an object with several resizable parts cannot be put down to one of them.
        parts = Counter(key.workload for key in jobs if key.part)
        measurements = {}
        for key, job in jobs.items():
            if job.skip or not job.size or (key.part and parts[key.workload] > 1):
                continue
            known = self.measurements.get(key)
            if known and known.job is job:
                measurements[key] = known
                continue
            uid = self._writer.uid(key)
            # Somebody else may have changed its speeds, as by removing them to have it measured afresh.
            if known and known.uid == uid and job.observed_throughput in (known.written, known.estimator.curve):
                if job.size != known.job.size:
                    self._cursors.pop(key, None)  # Another pod may have the rank that prints.
                known.see(job, now)
            else:
                known = Measurement(job, uid, self._speed.settle, self._sources, now)
                self._cursors.pop(key, None)
            measurements[key] = known
        for key in self.measurements.keys() - measurements.keys():
            self._cursors.pop(key, None)
            self._write_at.pop(key, None)
        self.measurements = measurements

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
