"""Jobs that are left alone for a while after a setback, so that we never repeat what does not work."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from autoscaler.model.job import JobKey
from autoscaler.model.limits import JobLimits
from autoscaler.model.reasons import Reason
from autoscaler.model.times import format_time

_EXACT_TRIES = 2
_MEMORY = 12
"""A setback counts for this many first back-offs: by default an hour, which is as long as its Event lasts."""


class _Setback(NamedTuple):
    """One failure, and the uid of the object that it happened to."""

    at: float
    uid: str
    cause: Reason
    refused: tuple[int, int] | None = None
    """From which size and to which, where the API server refused that size."""


class BackOffs:
    """Each job's recent setbacks."""

    def __init__(self, first: float) -> None:
        self._first = first
        self.memory = first * _MEMORY
        self._setbacks: dict[JobKey, list[_Setback]] = {}

    def add(self, key: JobKey, uid: str, cause: Reason, at: float, refused: tuple[int, int] | None = None) -> None:
        recent = [old for old in self._setbacks.get(key, ()) if old.uid == uid and at - old.at < self.memory]
        self._setbacks[key] = sorted([*recent, _Setback(at, uid, cause, refused)], key=lambda setback: setback.at)

    def clear(self) -> None:
        self._setbacks.clear()

    def keep(self, uids: Mapping[JobKey, str]) -> None:
        """Forget the jobs that are gone. One made again under the same name starts afresh."""
        self._setbacks = {key: past for key, past in self._setbacks.items() if past[-1].uid == uids.get(key)}

    def limits(self, now: float) -> Iterator[tuple[JobKey, JobLimits]]:
        """A job whose growth was taken back may still shrink."""
        for key, cause, end in self._ends():
            if now < end:
                reason = Reason(cause.code, f"backing off until {format_time(end)}: {cause.message}")
                if self._setbacks[key][-1].refused:
                    yield key, _refused_sizes([past.refused for past in self._setbacks[key] if past.refused], reason)
                else:
                    yield key, JobLimits(no_growth=reason) if cause.code == "taken-back" else JobLimits(frozen=reason)

    def deadlines(self) -> list[float]:
        return [end for _, _, end in self._ends()]

    def _ends(self) -> Iterator[tuple[JobKey, Reason, float]]:
        for key, past in self._setbacks.items():
            at, _, cause, _ = past[-1]
            alike = sum(setback.cause.code == cause.code for setback in past)
            # A refused write restarts nothing, so it can be tried again sooner.
            first = self._first / 10 if cause.code == "write-failed" else self._first
            yield key, cause, at + min(first * 2 ** (alike - 1), self.memory)


def _refused_sizes(refusals: list[tuple[int, int]], reason: Reason) -> JobLimits:
    """The next size is tried after each of the first refusals. After more, the rest of the way is halved."""
    limits: list[tuple[int, Reason] | None] = []
    for sign in (-1, 1):
        alike = [(current, target) for current, target in refusals if (target - current) * sign > 0]
        current, target = alike[-1] if alike else (0, 0)
        step = abs(target - current) if len(alike) <= _EXACT_TRIES else (abs(target - current) + 1) // 2
        limits.append((current + sign * step, reason) if alike else None)
    return JobLimits(refused_shrink=limits[0], refused_growth=limits[1])
