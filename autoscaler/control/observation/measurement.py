"""One job's samples, from whichever source first gave its speed."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from autoscaler.control.observation.sampler import ByPod, LogLines
from autoscaler.control.observation.training import Training
from autoscaler.lifecycle.health import ready_at
from autoscaler.lifecycle.holds import is_new_finish, latest_finish
from autoscaler.model.job import Job
from autoscaler.model.kube.pod import Pod
from autoscaler.model.quantity import gpus
from autoscaler.model.status import Measuring, Stored
from autoscaler.sources.speed.lines import LineSample
from autoscaler.sources.speed.status import StatusLine
from autoscaler.speed.estimator import Estimator

STATUS = "status"
"""The source that a job's own status lines are."""


class Measurement:
    """A job as it was last seen, its estimator, and the source that its speeds are from."""

    def __init__(self, job: Job, uid: str, settle: float, sources: Sequence[str] | None, now: float) -> None:
        """`sources` are the names of those in the config, the best first, or None to measure no speed.

        Speeds from any other source are in an unknown unit.
        """
        self.job, self.uid, self.since, self.sources = job, uid, now, sources
        self.training = Training(job, now)
        self._samples: tuple[float, float] | None = None
        """When a status line last gave the work done at this size, and how much."""
        kept = job.status.measuring is None or sources is None or job.status.measuring.source in sources
        self.measuring = job.status.measuring if kept else None
        self.estimator = Estimator(settle, job.observed_throughput if kept else (), job.status.restart_cost)
        self.written = job.observed_throughput
        """The speeds on the job, as far as we know."""
        self.changed = not kept
        """Whether there may be something to write."""
        self.resized = -math.inf
        self._progress_source, self._unmatched = "", job.status.unmatched
        self._size_at: dict[float, int] = {}
        """By the length of a progress bar, the size at which it was first seen."""
        self._see(job, now)

    def see(self, job: Job, now: float) -> None:
        if job is not self.job:
            if job.size != self.job.size:
                self.resized, self._samples = now, None
            self.changed |= job.stored != self.job.stored or job.size != self.job.size
            self._see(job, now)

    def measured(self, now: float, read_at: float, probation: float) -> Job:
        """The job with what has been measured. The same object, unless something has changed enough to matter."""
        job, estimator, finishes_at = self.job, self.estimator, self.job.finishes_at
        status = replace(self.training.noted(job, read_at, probation), measuring=self.measuring)
        status = replace(status, unmatched="" if self.measuring else self._unmatched)
        if estimator.curve != job.observed_throughput and not self.training.log.steps:
            status = replace(status, restart_cost=estimator.restart_cost)
        if (finish := estimator.finishes_at()) is not None and is_new_finish(job, finish, now):
            finishes_at = int(finish)
            latest = latest_finish(job.with_stored(job.stored._replace(finishes_at=finishes_at)), now)
            status = replace(status, finishes_at=finishes_at, latest_finish=latest)
        self.changed, self.written = False, estimator.curve
        saved = max(filter(None, (job.last_checkpoint, self.training.last_checkpoint)), default=None)
        return job.with_stored(Stored(status, estimator.curve, finishes_at, saved))

    def add_series(self, source: str, at: float, speeds: ByPod, progress: ByPod) -> None:
        if at < self.resized or self.job.skip or not self.sources:
            return
        if shares := [share for pod in self.pods for share in progress.get(pod.key, ()) if share >= 0]:
            self._add_progress(source, at, max(shares))
        values = [value for pod in self.pods for value in speeds.get(pod.key, ())]
        reporting = sum(any(pod.key in speeds for pod in replica.pods) for replica in self.job.replicas)
        every_worker = reporting > 1 or bool(self.measuring and self.measuring.every_worker)
        # A sum that lacks a worker would pass for a slower job. A job may also report through one pod alone.
        if values and (reporting == self.job.size or not every_worker):
            self._add_speed(source, at, sum(values))
            if self.measuring and self.measuring.source == source and every_worker:
                self.measuring = replace(self.measuring, every_worker=True)

    def note_unmatched(self, names: str) -> None:
        if self.sources and bool(names) != bool(self._unmatched):
            self._unmatched, self.changed = names, True

    def add_log(self, read: LogLines) -> None:
        training = self.training
        if read.framework and not training.log.framework:
            training.log, self.changed = replace(training.log, framework=read.framework), True
        for number, (age, line) in enumerate(read.statuses, 1):
            training.add(self.job, read.at - age, line, newest=number == len(read.statuses))
            if self.sources and not self.job.skip and training.at_present_size(self.job, read.at - age, line):
                self._add_status(read.at - age, line)
        self.changed |= training.reports or training.log.steps
        # A job's own word on its steps is better than any bar.
        if self.sources and read.samples and not (self.job.skip or self._samples):
            self._add_lines(read.at, read.samples, self.sources)

    def _add_status(self, at: float, line: StatusLine) -> None:
        if line.step is not None and line.total_steps:
            self._add_progress(STATUS, at, line.step / line.total_steps)
        if line.samples is not None:
            then, before = self._samples = self._samples or (at, line.samples)
            if at - then >= 1 and line.samples > before:
                self._add_speed(STATUS, at, (line.samples - before) / (at - then))
            if at - then >= 1 or line.samples < before:
                self._samples = at, line.samples

    def _add_lines(self, at: float, samples: Sequence[LineSample], order: Sequence[str]) -> None:
        workers = sum(len(replica.pods) for replica in self.job.replicas)
        # Where no pod has a GPU, each is taken to run as many processes as the others.
        devices = sum(gpus(pod.requests) for pod in self.pods) or workers
        factors = {"job": 1, "worker": self.job.size, "gpu": devices}
        for sample in sorted(samples, key=lambda sample: order.index(sample.format.name)):
            if (written := at - sample.age) < self.resized:
                continue
            if sample.progress is not None:
                self._add_progress(sample.format.name, written, sample.progress)
            # A bar that is as long as at another size does not show that a step is more work.
            same_steps = sample.length and self._size_at.setdefault(sample.length, self.job.size) != self.job.size
            if sample.speed is not None and not same_steps:
                self._add_speed(sample.format.name, written, sample.speed * factors[sample.format.per])

    def _see(self, job: Job, now: float) -> None:
        self.job = job
        self.training.see(job)
        self.estimator.loses_work = bool(job.checkpoint_interval)
        self.pods: list[Pod] = [*job.fixed_pods, *(pod for replica in job.replicas[::-1] for pod in replica.pods)]
        """Its master first, if it has one, and then its workers from the oldest."""
        ready = ready_at(job.replicas)
        self.estimator.at_size(now, job.size, None if ready is None else max(ready, job.last_resize or 0))

    def _add_speed(self, source: str, at: float, speed: float) -> None:
        if self.measuring is None and 0 < speed < math.inf:
            self.measuring = Measuring(source, int(at))
        if self.measuring and self.measuring.source == source:
            self.estimator.silent_when_idle = not source.startswith("prometheus")
            self.estimator.add_speed(at, speed)
            self.changed = True

    def _add_progress(self, source: str, at: float, done: float) -> None:
        # A plain bar may be of anything, so it yields to any other source.
        if self._progress_source in ("", "tqdm"):
            self._progress_source = source
        if self._progress_source == source:
            self.estimator.add_progress(at, done)
            self.changed = True
