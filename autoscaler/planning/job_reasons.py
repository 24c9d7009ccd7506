"""Why a job has its target: what its growth checks found, and what the steps of the plan decided."""

from collections.abc import Callable, Iterable, Iterator

from autoscaler.model.job import Job, JobKey
from autoscaler.model.kube.pod import PodKey
from autoscaler.model.reasons import NO_LIMIT, Code, Reason, Refusal, listed

Receiver = JobKey | PodKey
"""A job, or a pending pod, that others give way to."""
StepCheck = Callable[[int], Iterable[Reason | None]]
"""Why a job may not go from its target to this size, as the plan stands."""


class GrowthLimits:
    """A job's refusals and its checks for each step, sorted by how they bear on a growth."""

    def __init__(self, job: Job, found: Iterable[Refusal | StepCheck], fit: StepCheck) -> None:
        """`fit` is the one among them that places the pods."""
        self.times: list[float] = []
        """When a refusal ends or changes."""
        self.stops: list[Reason] = []
        """What refuses every growth."""
        self.too_small: list[Refusal] = []
        """What refuses only the smaller ones. The first step passes over those sizes."""
        self._by_step: list[Refusal | StepCheck] = []
        self._fit, least = fit, job.size_above(job.size) or job.size + 1
        for limit in found:
            if not isinstance(limit, Refusal):
                self._by_step.append(limit)
                continue
            self.times.append(limit.until)
            if limit.sizes.start <= least and limit.sizes.stop == NO_LIMIT:
                self.stops.append(limit.reason)
                continue
            self._by_step.append(limit)
            if limit.sizes.start and least < limit.sizes.stop < NO_LIMIT:
                self.too_small.append(limit)

    def against(self, size: int) -> Iterator[Reason]:
        """All that refuses a step to this size, beside `stops`."""
        for limit in self._by_step:
            if not isinstance(limit, Refusal):
                yield from filter(None, limit(size))
            elif size in limit.sizes:
                yield limit.reason

    def allow(self, size: int, despite: Code | None = None) -> bool:
        """Whether the size is neither too large nor refused by a check. Fit is left out, for it costs most."""
        for limit in self._by_step:
            if isinstance(limit, Refusal):
                if limit.sizes.start <= size and limit.sizes.stop == NO_LIMIT:
                    return False
            elif limit != self._fit and any(reason and reason.code != despite for reason in limit(size)):
                return False
        return True


class JobReasons:
    """Why one job shrinks, and what has ended its growth. A trial does not undo these, so set them after it."""

    def __init__(self, key: JobKey) -> None:
        self._key = key
        self.cause: Reason | None = None
        self.growth_stop: Reason | None = None
        self.receivers: list[Receiver] = []
        """The jobs and pending pods for which it shrinks."""

    def stop_growth(self, reason: Reason) -> None:
        """The job grows no further in this plan. The first reason stands."""
        self.growth_stop = self.growth_stop or reason

    def give_way(self, receiver: Receiver, code: Code) -> None:
        if receiver not in self.receivers:
            self.receivers.append(receiver)
        # A need stays the reason, since it holds whatever the cooldown and the gain.
        need = self.cause is not None and self.cause.code == "make-room"
        whom = self.names() + ["a worker of its own minimum that has no node"] * (self._key in self.receivers)
        self.cause = Reason("make-room" if need else code, f"gives way to {listed(whom)}")

    def forget(self, receiver: Receiver) -> None:
        self.receivers = [other for other in self.receivers if other != receiver]

    def names(self) -> list[str]:
        """Of the others that it gives way to."""
        return list(dict.fromkeys(str(other) for other in self.receivers if other != self._key))
