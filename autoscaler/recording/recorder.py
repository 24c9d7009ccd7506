"""Writes a recording, on a thread of its own, so that a slow disk holds up no resize. Only changes get a row."""

import logging
import math
import sqlite3
import threading
import zlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec

from autoscaler.model.errors import InputError
from autoscaler.model.settings import Settings
from autoscaler.recording.file import open_for_writing
from autoscaler.recording.samples import ClusterSample, JobFacts, JobSample, MeasuredCost, ResizeSample

log = logging.getLogger(__name__)

Statement = tuple[str, Sequence[Any]]

_MOST_QUEUED = 200_000
_BUSY_TIMEOUT = 0.5
"""Short, since a writer that waits for one reader keeps out the next."""
_PAUSE, _CLOSING = 1.0, 10.0


class SessionStart(NamedTuple):
    """A stretch of watching begins: the values of its row in `sessions`."""

    since: float
    applied: bool
    policy: str
    cooldown: float
    restart_cost: float


class Store:
    """The file, and what has yet to be written to it."""

    def __init__(self, path: str) -> None:
        """Raises InputError for a file that is no recording or cannot be made. A full disk may pass, and is none."""
        self.path = path
        self.failure = ""
        """Why what is sent is being dropped, until the next session begins."""
        self.superseded = False
        """Another process has begun a session in this file."""
        self.healthy = True
        self._queue: list[Statement | SessionStart] = []
        self._changed, self._closing = threading.Condition(), threading.Event()
        self._session: int | None = None
        self._db: sqlite3.Connection | None = None
        try:
            self._db = open_for_writing(path, _BUSY_TIMEOUT)
        except (sqlite3.Error, OSError) as error:
            passing = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_BUSY)
            if _code(error) not in passing:
                raise InputError(f"{path}: cannot record there: {error}") from None
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def send(self, batch: Sequence[Statement | SessionStart]) -> None:
        """A batch is written whole or not at all."""
        with self._changed:
            if len(self._queue) > _MOST_QUEUED:
                self._fail("the file has been locked, or the disk silent, for too long")
            elif not self.failure or isinstance(batch[0], SessionStart):
                self.failure = ""
                self._queue += batch
                self._changed.notify_all()

    def close(self) -> None:
        self._closing.set()
        with self._changed:
            self._changed.notify_all()
        self._thread.join(_CLOSING)

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue or self._closing.is_set())
                if not (batch := list(self._queue)):
                    break
            try:
                self._write(batch)
            except (sqlite3.Error, OSError, InputError, OverflowError) as error:
                if _code(error) != sqlite3.SQLITE_BUSY:
                    self._drop(str(error).removeprefix(f"{self.path}: "))
                self._closing.wait(_PAUSE)
                continue
            with self._changed:
                del self._queue[: len(batch)]
                if not self.healthy and not self.failure:
                    self.healthy = True
                    log.info("Recording to %s again.", self.path)
        if self._db:
            self._db.close()

    def _write(self, batch: Sequence[Statement | SessionStart]) -> None:
        db = self._db = self._db or open_for_writing(self.path, _BUSY_TIMEOUT)
        session = self._session
        with db:
            db.execute("BEGIN IMMEDIATE")
            latest = db.execute("SELECT max(id) FROM sessions").fetchone()[0]
            if not isinstance(batch[0], SessionStart) and latest != session:
                self.superseded = True
                raise InputError("another process has begun to record there")
            for statement in batch:
                if isinstance(statement, SessionStart):
                    session = _begin(db, statement)
                else:
                    db.execute(*statement)
        self._session, self.superseded = session, False

    def _drop(self, cause: str) -> None:
        # It is opened afresh, for somebody may have moved the file away to make room.
        if self._db:
            self._db.close()
        self._db = None
        with self._changed:
            self._queue.clear()
            self._fail(cause)
            self._changed.notify_all()

    def _fail(self, cause: str) -> None:
        if self.healthy:
            log.error("Recording to %s has stopped, and all else goes on: %s.", self.path, cause)
        self.failure, self.healthy = cause, False


def _begin(db: sqlite3.Connection, start: SessionStart) -> int | None:
    """What was open when the last session ended, ended with it."""
    db.execute("UPDATE sessions SET until = max(since, ?1) WHERE until > ?1", (start.since,))
    last = db.execute("SELECT until FROM sessions ORDER BY id DESC").fetchone()
    for table in ("sizes", "waits", "load") if last else ():
        db.execute(f"UPDATE {table} SET until = max(since, ?) WHERE until IS NULL", last)
    return db.execute("INSERT INTO sessions VALUES (NULL, ?1, ?1, ?2, ?3, ?4, ?5)", start).lastrowid


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


_HEARTBEAT, _LOAD_EVERY, _NODES_EVERY, _RETRY_AFTER, _DROP_EVERY = 5, 10, 60, 60, 3600
_DECISIONS_A_SECOND, _DECISIONS_AT_ONCE = 1, 5000
"""On a busy cluster every plan can change every job's target or reason. Beyond this, those changes take turns."""

_INSERT_JOB = (
    f"INSERT OR REPLACE INTO jobs (id, {', '.join(JobFacts._fields)}) VALUES (?{', ?' * len(JobFacts._fields)})"
)
_DROP_OLD = (
    *(f"DELETE FROM {table} WHERE until < ?" for table in ("sessions", "sizes", "waits", "load")),
    "UPDATE sessions SET since = ?1 WHERE since < ?1",
    "DELETE FROM resizes WHERE time < ?",
    "DELETE FROM nodes WHERE (hour + 1) * 3600 < ?",
)


class Recorder:
    """The rows that are open in the present session, each with the time at which it began."""

    def __init__(self, path: str, settings: Settings, *, applied: bool, max_age: float) -> None:
        self.store, self._max_age = Store(path), max_age
        self._run = applied, settings.policy, settings.cooldown, settings.restart_cost
        self._batch: list[Statement | SessionStart] = []
        self._sample: ClusterSample | None = None
        self._began: float | None = None
        self._now = -math.inf
        self._forget()

    def _forget(self) -> None:
        self._sample = None
        self._jobs: dict[int, tuple[float, JobSample]] = {}
        self._facts: dict[int, JobFacts] = {}
        self._waits: dict[int, float] = {}
        self._load: tuple[float, tuple[float, ...]] = (0, ())
        self._delayed: dict[int, None] = {}
        self._allowance: float = _DECISIONS_AT_ONCE
        self._due: dict[str, float] = {}

    def record(self, now: float, sample: ClusterSample, resizes: Iterable[ResizeSample] = ()) -> None:
        """Call it with each plan, and between plans with the last sample, to say that it still holds."""
        failed = self.store.failure
        if self._began is not None and failed and (self.store.superseded or now < self._began + _RETRY_AFTER):
            return
        if self._began is None or failed:
            self._forget()
            self._began = self._now = now
            self._batch.append(SessionStart(now, *self._run))
        self._allowance = min(self._allowance + (now - self._now) * _DECISIONS_A_SECOND, _DECISIONS_AT_ONCE)
        self._now = now
        if sample is not self._sample:
            if self._sample and sample.label_keys != self._sample.label_keys:
                self._due.pop("nodes", None)
            self._sample = sample
            self._compare_jobs(sample)
            self._compare_waiting(sample)
        while self._delayed and self._allowance >= 1:
            self._allowance -= 1
            self._open_size(job := next(iter(self._delayed)), sample.jobs[job])
        for resize in resizes:
            self._add("INSERT INTO resizes VALUES (?, ?, ?, ?, ?, ?, ?, NULL, NULL)", now, *resize)
        self._sample_cluster(sample)
        if self._is_due("heartbeat", _HEARTBEAT) or self._batch:
            self._send()

    def measured(self, cost: MeasuredCost) -> None:
        """It is sent with the next `record`."""
        if self._began is not None and not self.store.failure:
            last = "SELECT max(rowid) FROM resizes WHERE job = ?"
            self._add(f"UPDATE resizes SET stall_s = ?, lost_s = ?, lost_gpu_seconds = ? WHERE rowid = ({last})", *cost)

    def pause(self) -> None:
        """Nothing is known from the last sample to the next."""
        if self._began is not None and not self.store.failure:
            self._send()
        self._began = None

    def close(self) -> None:
        self.pause()
        self.store.close()

    def _compare_jobs(self, sample: ClusterSample) -> None:
        for job in self._jobs.keys() - sample.jobs.keys():
            self._close_size(job)
            del self._facts[job]
            self._add("UPDATE jobs SET ended = ? WHERE id = ?", self._now, job)
        for job, seen in sample.jobs.items():
            if self._facts.get(job) != seen.facts:
                self._facts[job] = seen.facts
                self._add(_INSERT_JOB, job, *seen.facts)
            written = self._jobs.get(job)
            if not written or written[1].holding != seen.holding:
                self._open_size(job, seen)
            elif written[1].decision != seen.decision:
                self._delayed[job] = None
            else:
                self._delayed.pop(job, None)

    def _open_size(self, job: int, seen: JobSample) -> None:
        self._close_size(job)
        self._jobs[job] = self._now, seen
        row = (job, self._now, *seen.holding, *seen.decision)
        self._add("INSERT OR REPLACE INTO sizes VALUES (?, ?, NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", *row)

    def _close_size(self, job: int) -> None:
        self._delayed.pop(job, None)
        if written := self._jobs.pop(job, None):
            self._add("UPDATE sizes SET until = ? WHERE job = ? AND since = ?", self._now, job, written[0])

    def _compare_waiting(self, sample: ClusterSample) -> None:
        for pod in self._waits.keys() - sample.waiting.keys():
            self._add("UPDATE waits SET until = ? WHERE pod = ? AND since = ?", self._now, pod, self._waits.pop(pod))
        for pod in sample.waiting.keys() - self._waits.keys():
            self._waits[pod] = self._now
            self._add("INSERT OR REPLACE INTO waits VALUES (?, ?, NULL, ?, ?, ?)", pod, self._now, *sample.waiting[pod])

    def _sample_cluster(self, sample: ClusterSample) -> None:
        if self._is_due("load", _LOAD_EVERY):
            extra = sum(job.holding.extra_gpus for job in sample.jobs.values())
            load = (*sample.load, extra, sum(job.decision.planned_gpus for job in sample.jobs.values()))
            if load != self._load[1]:
                self._add("UPDATE load SET until = ? WHERE since = ?", self._now, self._load[0])
                self._add("INSERT OR REPLACE INTO load VALUES (?, NULL, ?, ?, ?, ?, ?, ?)", self._now, *load)
                self._load = self._now, load
        if self._is_due("nodes", _NODES_EVERY):
            groups = sample.nodes()
            free = sum(group.nodes * (group.gpus - group.held_gpus) for group in groups)
            packed = zlib.compress(msgspec.json.encode(groups))
            keys = msgspec.json.encode(sorted(sample.label_keys)).decode()
            self._add("INSERT OR REPLACE INTO nodes VALUES (?, ?, ?, ?)", int(self._now // 3600), free, packed, keys)

    def _send(self) -> None:
        self._add("UPDATE sessions SET until = ? WHERE id = (SELECT max(id) FROM sessions)", self._now)
        if self._is_due("drop", min(_DROP_EVERY, self._max_age / 10)):
            for statement in _DROP_OLD:
                self._add(statement, self._now - self._max_age)
            self._add("DELETE FROM jobs WHERE NOT EXISTS (SELECT 1 FROM sizes WHERE job = id)")
        self.store.send(self._batch)
        self._batch = []

    def _is_due(self, task: str, interval: float) -> bool:
        if due := self._now >= self._due.get(task, -math.inf):
            self._due[task] = self._now + interval
        return due

    def _add(self, sql: str, *values: Any) -> None:
        self._batch.append((sql, values))
