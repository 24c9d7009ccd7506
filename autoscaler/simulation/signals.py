"""`--signals observed`: noisy samples of a simulated job go through the estimator that `watch` uses."""

import random
from dataclasses import replace

from msgspec import structs

from autoscaler.model.job import Job
from autoscaler.model.observed.record import Measuring
from autoscaler.model.settings import SpeedSettings
from autoscaler.planning.evidence.estimator import Estimator
from autoscaler.planning.evidence.records import due, is_new_finish
from autoscaler.simulation.run import Run

NOISE = 0.1
"""The standard deviation of a sample, as a share of the true speed."""


class SimulatedMeasurement:
    """One job's estimator, and the source of its noise."""

    def __init__(self, run: Run, speed: SpeedSettings) -> None:
        self._run, self._estimator = run, Estimator(speed.settle)
        self._noise = random.Random(run.job.name)

    def restarted(self, job: Job, now: float) -> Job:
        self._estimator.at_size(now, job.size, self._run.resumes)
        measuring = job.record.measuring or Measuring("simulation", now)
        return replace(job, record=structs.replace(job.record, measuring=measuring))

    def sample(self, job: Job, now: float) -> Job:
        """The job with what `watch` would write to it now. The same object, if that is nothing."""
        run, estimator = self._run, self._estimator
        if now < estimator.settled_at:
            return job
        estimator.add_progress(now, run.done(now))
        estimator.add_speed(now, run.speed * max(self._noise.gauss(1, NOISE), NOISE))
        if estimator.curve != job.observed_throughput:
            job = replace(job, observed_throughput=estimator.curve)
        if (finish := estimator.finishes_at()) is not None and is_new_finish(job, finish, now):
            job = replace(job, finishes_at=finish, record=structs.replace(job.record, finishes_at=finish))
            job = replace(job, record=structs.replace(job.record, due=due(job, now)))
        return job
