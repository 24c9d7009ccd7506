"""Adds up what each plan showed for as long as it held, and passes it to the recorder."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from autoscaler.control.gains.sampling import PlanSampler
from autoscaler.model.plan import JobPlan
from autoscaler.model.settings import Settings
from autoscaler.model.times import Clock
from autoscaler.planning.result import PlanResult
from autoscaler.recording.recorder import Recorder
from autoscaler.recording.samples import ClusterSample, ResizeSample

_LONGEST_STEP = 600
"""Seconds between two looks at the clock beyond which the process slept, and saw nothing."""


@dataclass(slots=True)
class Totals:
    """What a job, or a team's part of a namespace, has had since this process began."""

    extra_gpu_seconds: float = 0
    yielded_gpu_seconds: float = 0
    lost_gpu_seconds: float = 0
    resizes: int = 0
    waited_pods: int = 0
    wait_seconds: float = 0


class GainAccounts:
    """The latest sample, and the totals up to the last look at the clock."""

    def __init__(self, settings: Settings, clock: Clock, recorder: Recorder | None, *, applied: bool) -> None:
        self.recorder = recorder
        self.sample: ClusterSample | None = None
        self.jobs: dict[int, Totals] = {}
        self.teams: dict[tuple[str, str], Totals] = defaultdict(Totals)
        """By team and namespace. They outlast the jobs."""
        self.waiting_since: dict[int, float] = {}
        self.now = clock()
        self._clock, self._sampler = clock, PlanSampler(settings, applied=applied)

    def planned(self, result: PlanResult) -> None:
        self._advance()
        sample, resizes = self._sampler.sample(result)
        self.jobs = {job: self.jobs.get(job) or Totals() for job in sample.jobs}
        for job in sample.jobs.values():
            self.teams.setdefault((job.facts.team, job.facts.namespace), Totals())
        for pod in sample.waiting.keys() - self.waiting_since.keys():
            self.teams[sample.waiting[pod][:2]].waited_pods += 1
        self.waiting_since = {pod: self.waiting_since.get(pod, self.now) for pod in sample.waiting}
        self.sample = sample
        self._record(resizes)

    def went_on(self, made: Sequence[JobPlan] = ()) -> None:
        """The last plan still holds, but for these resizes that were made from it."""
        resizes = [self._sampler.resize(job) for job in made]
        if not resizes:
            self._advance()
        self._record(resizes)

    def pause(self) -> None:
        """While the cluster cannot be read, or another process leads."""
        self.sample = None
        if self.recorder:
            self.recorder.pause()

    def _advance(self) -> None:
        seconds = self._clock() - self.now
        if abs(seconds) > _LONGEST_STEP:
            self.pause()
        elif seconds < 0:
            return  # The clock was set back a little. Time stands still until it has caught up.
        self.now += seconds
        if not self.sample:
            return
        for number, (facts, holding, _) in self.sample.jobs.items():
            if holding.extra_gpus or holding.yielded_gpus:
                for totals in (self.jobs[number], self.teams[facts.team, facts.namespace]):
                    totals.extra_gpu_seconds += holding.extra_gpus * seconds
                    totals.yielded_gpu_seconds += holding.yielded_gpus * seconds
        for pod in self.sample.waiting.values():
            self.teams[pod[:2]].wait_seconds += seconds

    def _record(self, resizes: Sequence[ResizeSample]) -> None:
        if not self.sample:
            return
        for resize in resizes:
            facts = self.sample.jobs[resize.job].facts
            for totals in (self.jobs[resize.job], self.teams[facts.team, facts.namespace]):
                totals.resizes += 1
                totals.lost_gpu_seconds += resize.lost_gpu_seconds
        if self.recorder:
            self.recorder.record(self.now, self.sample, resizes)
