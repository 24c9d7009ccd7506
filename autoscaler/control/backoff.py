"""Jobs that are left alone for a while after a setback, so that we never repeat what does not work."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from autoscaler.model.job import JobKey
from autoscaler.model.reasons import Reason
from autoscaler.model.times import format_time

_MEMORY = 12
"""A setback counts for this many first back-offs: by default an hour, which is as long as its Event lasts."""


class _Setback(NamedTuple):
    at: float
    uid: str
    cause: Reason


class BackOffs:
    def __init__(self, first: float) -> None:
        self._first = first
        self.memory = first * _MEMORY
        self._setbacks: dict[JobKey, list[_Setback]] = {}

    def add(self, key: JobKey, uid: str, cause: Reason, at: float) -> None:
        recent = [old for old in self._setbacks.get(key, ()) if old.uid == uid and at - old.at < self.memory]
        self._setbacks[key] = sorted([*recent, _Setback(at, uid, cause)])

    def clear(self) -> None:
        self._setbacks.clear()

    def keep(self, uids: Mapping[JobKey, str]) -> None:
        """Forget the jobs that are gone. One made again under the same name starts afresh."""
        self._setbacks = {key: past for key, past in self._setbacks.items() if past[-1].uid == uids.get(key)}

    def active(self, now: float) -> Iterator[tuple[JobKey, Reason, float]]:
        """Each job that is backing off, why, and until when."""
        for key, past in self._setbacks.items():
            at, _, cause = past[-1]
            alike = sum(setback.cause.code == cause.code for setback in past)
            # A refused write restarts nothing, so it can be tried again sooner.
            first = self._first / 10 if cause.code == "write-failed" else self._first
            if now < (end := at + min(first * 2 ** (alike - 1), self.memory)):
                yield key, Reason(cause.code, f"backing off until {format_time(end)}: {cause.message}"), end
