"""Waiting for a condition, never for a length of time."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

TIMEOUT = 120.0
"""Generous, since only a failing test waits it out."""


def wait_until(predicate: Callable[[], T], what: str, timeout: float = TIMEOUT) -> T:
    """The predicate's first true result."""
    deadline, pause = time.monotonic() + timeout, 0.01
    while not (result := predicate()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g}s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)
    return result
