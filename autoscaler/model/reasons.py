"""Why a job has its target, or a pod waits. A code is never renamed or removed, and the docs list each one."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

# fmt: off
GrowthLimit = Literal[
    "admission", "at-max", "cannot-judge", "cooldown", "gated", "max-load", "no-node-fits", "peak", "quota",
    "small-gain", "failing-node", "team-limit", "terminating-pods", "volume", "workers-pending",
    "kueue-quota", "measuring", "regressed", "unhealthy",
    "held", "mixed-nodes", "paused", "reserved", "set-by-hand", "disruption-budget", "rented-node", "not-planned",
    "checkpoint",
]
"""What can end a growth."""
ShrinkCause = Literal[
    "above-max", "make-room", "max-load", "rebalance", "regressed", "rented-node", "reserved", "taken-back",
    "withdrawn", "kueue-quota", "peak", "set-by-hand",
]
"""What can cause a shrink."""
Code = Literal[
    GrowthLimit, ShrinkCause,
    # A job is skipped.
    "bad-annotation", "deleting", "finished", "finishing", "hpa", "invalid", "kueue", "managed-elsewhere", "no-bounds",
    "not-elastic", "not-opted-in", "not-resizable", "not-started", "owned", "ray-autoscaler", "rollout",
    "stalled", "suspended", "unproven", "unsafe", "unread",
    # A pod has room.
    "fits", "nominated",
    # A job is backing off.
    "reverted", "write-failed",
]
# fmt: on


class Reason(NamedTuple):
    """A stable code for programs, and a message for people."""

    code: Code
    message: str


NO_LIMIT = 2**31
"""Above any size that Kubernetes can hold."""
ANY_SIZE = range(NO_LIMIT)


class Refusal(NamedTuple):
    """Sizes that a job may not be given, and why.

    A job that is too large must shrink, unless every size is refused: then it is left alone.
    """

    reason: Reason
    sizes: range = ANY_SIZE
    until: float = math.inf
    """When to plan again, since it ends or changes then. Whoever makes it decides whether it still holds."""

    @classmethod
    def above(cls, size: int, reason: Reason, until: float = math.inf) -> "Refusal":
        return cls(reason, range(size + 1, NO_LIMIT), until)

    @classmethod
    def below(cls, size: int, reason: Reason, until: float = math.inf) -> "Refusal":
        return cls(reason, range(size), until)


def listed(names: Sequence[str]) -> str:
    """For a message: `a, b, c and 4 more`."""
    if len(names) > 4:
        return f"{', '.join(names[:3])} and {len(names) - 3} more"
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]


def as_limit(code: str, message: str, size: int) -> str:
    """The reason beside a growth is what stopped it at this size. Left bare, it would read as a failure."""
    if code == "at-max":
        return message.replace("at its", "up to its", 1)
    return f"stops at {size}{', where' if message[:1].isdigit() else ':'} {message}"
