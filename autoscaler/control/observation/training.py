"""What one job's status lines show: its saves, its answer to a request, and whether it trains on after a resize."""

import math
from typing import NamedTuple

from msgspec.structs import replace

from autoscaler.model.job import Job
from autoscaler.model.status import MOST_SIZES, JobStatus, Log
from autoscaler.sources.speed.status import StatusLine


class _Step(NamedTuple):
    """A step, and when it was reported."""

    at: float
    step: int


class Training:
    """A job's status lines so far. It reads no clock."""

    def __init__(self, job: Job, now: float) -> None:
        self.log = job.status.log or Log()
        self.last_checkpoint = job.last_checkpoint
        self.reports = False
        """Whether a status line has been read."""
        self._began, self._resized = now, job.last_resize or -math.inf
        self._size, self._workers = job.size, job.training_pods(job.size)
        """Its size as we set it, and the pods that it trains on. A live shrink changes the second first."""
        self._stored = self.log
        self._ready: str | None = None
        self._saved: _Step | None = None
        self._first: _Step | None = None
        self._last: _Step | None = None
        """These two are of `_workers`."""
        self._before: tuple[_Step, _Step] | None = None
        """The same two at the size before, until the cost of the resize has been measured."""
        self._cost: tuple[float, float] | None = None

    def see(self, job: Job) -> None:
        if job.size != self._size:
            self._size, self._resized = job.size, job.last_resize or -math.inf
        if (log := job.status.log or Log()) != self._stored:  # Somebody else has changed it, as `resume` does.
            self.log = self._stored = log

    def add(self, job: Job, at: float, line: StatusLine, *, newest: bool) -> None:
        """Only the `newest` line of a read is sure to be later than what another process has stored."""
        self.reports, log = True, self.log
        if newest and at >= self._resized > -math.inf and not log.fault and (fault := _fault(log, line)):
            log = replace(log, fault=fault, saved_step=None)
        given = {name: value for name in ("takes_requests", "live") if (value := getattr(line, name)) is not None}
        # Pods that each train alone name sizes too, and more of them would only be more copies.
        if line.sizes is not None and line.workers in (None, job.training_pods(job.size)):
            given["sizes"] = tuple(sorted(set(line.sizes))[:MOST_SIZES])
        if newest:
            given |= {
                name: value for name in ("total_steps", "saved_step") if (value := getattr(line, name)) is not None
            }
        self.log = replace(log, steps=log.steps or line.step is not None, **given)
        self._ready = self._ready if line.ready is None else str(line.ready)
        if line.saved_step is not None:
            self._note_save(at, line.saved_step, line.step)
        if line.step is not None:
            assumed = job.training_pods(job.size) if at >= self._resized else self._workers
            self._note_step(_Step(at, line.step), assumed if line.workers is None else line.workers)

    def at_present_size(self, job: Job, at: float, line: StatusLine) -> bool:
        return at >= self._resized and line.workers in (None, job.training_pods(job.size))

    def noted(self, job: Job, read_at: float, probation: float) -> JobStatus:
        """The job's status with what is new. `read_at` is when its log was last read."""
        status, resized = job.status, self._workers == job.training_pods(job.size)
        advanced = bool(resized and self._first and self._last and self._last.step > self._first.step)
        watched = read_at - max(self._began, status.since) >= probation / 2
        stalled = not advanced and self.log.steps and (self.log.stalled or (watched and status.phase == "Probation"))
        self.log = self._stored = replace(self.log, stalled=stalled)
        status = replace(status, log=self.log if self.log != Log() else None)
        if (request := status.request) and request.id == self._ready:
            over = advanced and request.ready and request.size == job.size
            status = replace(status, request=None if over else replace(request, ready=True))
        if resized and self._cost and status.stall is None:
            (stall, lost), self._cost = self._cost, None
            cost = stall if status.restart_cost is None else (stall + status.restart_cost) / 2
            status = replace(status, stall=stall, lost=lost, restart_cost=round(min(cost, 3600), 1))
        return status

    def _note_save(self, at: float, saved_step: int, step: int | None) -> None:
        """A line that repeats an old save does not tell when that was."""
        if self._saved is None:
            self._saved = _Step(at if step in (None, saved_step) else math.nan, saved_step)
        elif saved_step > self._saved.step:
            if self._saved.at >= self._resized and not self.log.takes_requests:
                self.log = replace(self.log, interval=max(round(at - self._saved.at), 1))
            self._saved = _Step(at, saved_step)
        # One that saves when it is asked loses nothing, so its saves are not worth a write.
        if self._saved.at > (self.last_checkpoint or 0) + 1 and not self.log.takes_requests:
            self.last_checkpoint = int(self._saved.at)

    def _note_step(self, step: _Step, workers: int) -> None:
        if workers != self._workers:
            self._before = (self._first, self._last) if self._first and self._last else self._before
            self._workers, self._first, self._cost = workers, None, None
        self._first, self._last = self._first or step, step
        if self._before and step.step > self._first.step:
            (start, end), self._before = self._before, None
            seconds_a_step = (end.at - start.at) / (end.step - start.step) if end.step > start.step else 0
            lost = max(end.step - self._first.step, 0) * seconds_a_step
            # Unless it reported the step that it resumed from, it had trained for a while by its first line.
            trained = (self._first.step - end.step) * seconds_a_step
            resumed = step.at if self._first.step <= end.step else self._first.at - trained
            self._cost = round(max(resumed - end.at, 0), 1), round(min(max(lost, 0), 86400), 1)


def _fault(log: Log, line: StatusLine) -> str:
    if line.step is not None and log.saved_step is not None and line.step < log.saved_step:
        return f"after a resize it went back to step {line.step}, though it had saved step {log.saved_step}"
    if None not in (line.total_steps, log.total_steps) and line.total_steps != log.total_steps:
        return f"after a resize its total changed from {log.total_steps} to {line.total_steps} steps"
    return ""
