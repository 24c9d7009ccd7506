"""Why a job has its target, or a pod waits. A code is never renamed or removed, and the docs list each one."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

# fmt: off
GrowthLimit = Literal[
    # A job grows no further, or a pod has no room.
    "admission", "at-max", "cannot-judge", "cooldown", "gated", "max-load", "no-node-fits", "peak", "quota",
    "small-gain", "failing-node", "team-limit", "terminating-pods", "volume", "workers-pending",
    "kueue-quota", "measuring", "regressed", "unhealthy",
    "held", "mixed-nodes", "paused", "reserved", "set-by-hand", "disruption-budget", "rented-node",
]
ShrinkCause = Literal[
    "above-max", "make-room", "max-load", "rebalance", "regressed", "reserved", "taken-back", "withdrawn",
]
Code = Literal[
    GrowthLimit, ShrinkCause,
    # A job is skipped.
    "bad-annotation", "deleting", "finished", "finishing", "hpa", "invalid", "kueue", "managed-elsewhere", "no-bounds",
    "not-elastic", "not-opted-in", "not-resizable", "not-started", "owned", "ray-autoscaler", "rollout",
    "stalled", "suspended", "unproven", "unsafe", "unread",
    # A pod has room.
    "fits", "nominated",
    # Only the controller gives these.
    "reverted", "write-failed",
]
# fmt: on


class Reason(NamedTuple):
    """A stable code for programs, and a message for people."""

    code: Code
    message: str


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
