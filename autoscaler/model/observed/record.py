"""What `watch` remembers of a job, in its `autoscale/record` annotation. Times are seconds since 1970."""

from typing import Annotated

import msgspec

Curve = tuple[tuple[int, float], ...]
"""Sizes, ascending, and the speed at each."""

MOST_TAKEN_BACK = 4

_Size = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
_Time = Annotated[float, msgspec.Meta(ge=0, lt=2**33)]


class Probation(msgspec.Struct, frozen=True):
    """A job's last growth. It stays after the probation is over, for removing it would take a write."""

    before: _Size = msgspec.field(name="from")
    after: _Size = msgspec.field(name="to")
    at: _Time


class Regression(msgspec.Struct, frozen=True):
    """The last growth that was undone, and the back-off that followed."""

    before: _Size = msgspec.field(name="from")
    after: _Size = msgspec.field(name="to")
    until: _Time
    times: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 1
    slower: bool = False
    """If false, the job was unhealthy."""


class Measuring(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where a job's speed comes from, so that speeds in two units are never compared."""

    source: Annotated[str, msgspec.Meta(max_length=100)]
    since: _Time
    every_worker: bool = False
    """Each worker reports its own share, so a sum that lacks one is no sample."""


class Hold(msgspec.Struct, frozen=True):
    """What was last granted of `autoscale/hold-until`. It stays once it is over, to bound the next."""

    since: _Time
    until: _Time
    asked: _Time = 0


class Log(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a job's log has shown of its training."""

    framework: Annotated[str, msgspec.Meta(max_length=40)] = ""
    """`Trainer` or `Lightning`, where their lines were seen and no status line."""
    sizes: Annotated[tuple[_Size, ...], msgspec.Meta(max_length=1024)] = ()
    """From its status line: the numbers of pods, a master included, at which it trains the same."""


class Record(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """All that is remembered of one resizable part, beside its speeds and its finish time."""

    part: str = ""
    growth: Probation | None = None
    regressed: Regression | None = None
    measuring: Measuring | None = None
    restart_cost: Annotated[float, msgspec.Meta(ge=0, le=86400)] | None = None
    finishes_at: _Time | None = None
    """What we last wrote to `autoscale/finishes-at`. Any other value there is the owner's."""
    due: _Time | None = None
    """When it should have finished at the very latest, by the earliest that it has claimed."""
    taken_back: Annotated[int, msgspec.Meta(ge=0, le=MOST_TAKEN_BACK)] = 0
    """How many of its growths were soon followed by a shrink, since it last kept a size for long."""
    hold: Hold | None = None
    by_hand: _Time | None = None
    """When we saw that somebody else had resized it."""
    log: Log | None = None
    """None until its log has been read."""
    shrinks: _Size = 0
    """How often we have shrunk it. Each may have used up one of its launcher's restarts."""


NO_RECORD = Record()
