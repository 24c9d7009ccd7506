"""Writes a recording on a thread of its own, so that a slow, full or locked disk holds up no resize."""

import logging
import sqlite3
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

from autoscaler.model.errors import InputError
from autoscaler.recording.file import open_for_writing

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
