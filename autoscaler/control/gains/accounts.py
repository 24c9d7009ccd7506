"""Adds up what each plan showed for as long as it held, and passes it to the recorder."""

from collections.abc import Sequence

from autoscaler.control.gains.sampling import PlanSampler
from autoscaler.model.plan import JobPlan
from autoscaler.model.settings import Settings
from autoscaler.model.times import Clock
from autoscaler.planning.result import PlanResult
from autoscaler.recording.recorder import Recorder
from autoscaler.recording.samples import ClusterSample, ResizeSample
from autoscaler.recording.totals import Ledger

_LONGEST_STEP = 600
"""Seconds between two looks at the clock beyond which the process slept, and saw nothing."""


class GainAccounts:
    """The latest sample, and the totals up to the last look at the clock."""

    def __init__(self, settings: Settings, clock: Clock, recorder: Recorder | None, *, applied: bool) -> None:
        self.recorder = recorder
        self.sample: ClusterSample | None = None
        self.ledger = Ledger[tuple[str, str]]()
        """Since this process began. Its teams are by team and namespace, and outlast the jobs."""
        self.waiting_since: dict[int, float] = {}
        self.now = clock()
        self._clock, self._sampler = clock, PlanSampler(settings, applied=applied)

    def planned(self, result: PlanResult) -> None:
        self._advance()
        sample, resizes = self._sampler.sample(result)
        for ended in self.ledger.jobs.keys() - sample.jobs.keys():
            del self.ledger.jobs[ended]
        for number, (facts, _, _) in sample.jobs.items():
            if number not in self.ledger.jobs or (facts.team, facts.namespace) not in self.ledger.teams:
                self.ledger.add(number, (facts.team, facts.namespace))
        for pod in sample.waiting.keys() - self.waiting_since.keys():
            self.ledger.add(None, sample.waiting[pod][:2], waited_pods=1)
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
                extra, yielded = holding.extra_gpus * seconds, holding.yielded_gpus * seconds
                self.ledger.add(
                    number, (facts.team, facts.namespace), extra_gpu_seconds=extra, yielded_gpu_seconds=yielded
                )
        for pod in self.sample.waiting.values():
            self.ledger.add(None, pod[:2], wait_seconds=seconds)

    def _record(self, resizes: Sequence[ResizeSample]) -> None:
        if not self.sample:
            return
        for resize in resizes:
            facts = self.sample.jobs[resize.job].facts
            self.ledger.add(
                resize.job, (facts.team, facts.namespace), resizes=1, lost_gpu_seconds=resize.lost_gpu_seconds
            )
        if self.recorder:
            self.recorder.record(self.now, self.sample, resizes)
