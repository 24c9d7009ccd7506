"""A job's status, which is stored in its `autoscale/record` annotation. Times are seconds since 1970."""

from typing import Annotated, Literal, NamedTuple

import msgspec

Curve = tuple[tuple[int, float], ...]
"""Sizes, ascending, and the speed at each."""

Phase = Literal["Steady", "Requested", "Stopping", "Binding", "Probation", "BackingOff"]
BackOffCause = Literal["regressed", "reverted", "taken-back", "write-failed"]

MOST_TAKEN_BACK, MOST_NODES, MOST_SIZES = 4, 100, 1024
LATEST = 2**33 - 1

Size = Annotated[int, msgspec.Meta(ge=0, le=2**31)]
Time = Annotated[float, msgspec.Meta(ge=0, le=LATEST)]
Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
Seconds = Annotated[float, msgspec.Meta(ge=0, le=LATEST)]
Times = Annotated[int, msgspec.Meta(ge=1, le=1000)]


class BackOff(msgspec.Struct, frozen=True):
    """A resize that failed, and the sizes that are not tried for a while. It is kept after that, to count repeats."""

    cause: BackOffCause
    message: Annotated[str, msgspec.Meta(max_length=500)]
    before: Size = msgspec.field(name="from")
    after: Size = msgspec.field(name="to")
    refuses: tuple[Size, Size]
    """From the first size up to, and not including, the second."""
    until: Time
    times: Times = 1


class Measuring(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where a job's speed comes from, so that speeds in two units are never compared."""

    source: Annotated[str, msgspec.Meta(max_length=100)]
    since: Time
    every_worker: bool = False
    """Each worker reports its own share, so a sum that lacks one is no sample."""


class Hold(msgspec.Struct, frozen=True):
    """What was last granted of `autoscale/hold-until`. It stays once it is over, to bound the next."""

    since: Time
    until: Time
    asked: Time = 0


class Log(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """What a job's log has shown of its training."""

    framework: Annotated[str, msgspec.Meta(max_length=40)] = ""
    """`Trainer` or `Lightning`, where their lines were seen and no status line."""
    sizes: Annotated[tuple[Size, ...], msgspec.Meta(max_length=MOST_SIZES)] = ()
    """From its status line: the numbers of pods, a master included, at which it trains the same."""
    takes_requests: bool = False
    live: bool = False
    steps: bool = False
    """Its status lines count its steps."""
    total_steps: Count | None = None
    saved_step: Count | None = None
    interval: Seconds | None = None
    """Between its last two saves."""
    stalled: bool = False
    """Its steps have not advanced since its last growth."""
    fault: Annotated[str, msgspec.Meta(max_length=200)] = ""
    """How a resize changed its training. It is not resized again until `autoscale resume` removes this."""


class Request(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a job has been asked: to save, and wait for a resize to `size`."""

    id: Annotated[str, msgspec.Meta(max_length=40)]
    size: Size
    until: Time
    then: Phase
    """The phase to go back to if the resize that it asks for is not made."""
    ready: bool = False
    """It has answered."""


class JobStatus(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """The status of one resizable part: its last resize and that one's phase, and what has been learnt of it."""

    part: str = ""
    phase: Phase = "Steady"
    before: Size | None = msgspec.field(name="from", default=None)
    after: Size | None = msgspec.field(name="to", default=None)
    """The size that it should have. Any other was set by somebody else."""
    cause: Annotated[str, msgspec.Meta(max_length=40)] = ""
    since: Time = 0
    """When it was given that size."""
    until: Time | None = None
    """The deadline of its phase. Only Steady has none."""
    unbound: Size = 0
    """While it is Binding: the new replicas that have no node yet."""
    request: Request | None = None
    node_selector: Annotated[dict[str, str], msgspec.Meta(max_length=16)] = {}
    """What a restart adds to its pod templates, to keep it on the nodes that `keep_together` asks for."""
    stall: Seconds | None = None
    lost: Seconds | None = None
    """For how long the last resize stopped its training, and the seconds of work that it lost, where measured."""
    back_offs: Annotated[tuple[BackOff, ...], msgspec.Meta(max_length=8)] = ()
    measuring: Measuring | None = None
    unmatched: Annotated[str, msgspec.Meta(max_length=300)] = ""
    """The pods that Prometheus's series name, while none of those is a worker of any job."""
    restart_cost: Annotated[float, msgspec.Meta(ge=0, le=86400)] | None = None
    finishes_at: Time | None = None
    """What we last wrote to `autoscale/finishes-at`. Any other value there is the owner's."""
    latest_finish: Time | None = msgspec.field(name="due", default=None)
    """The latest finish time that is believed. A later claim of its owner cannot postpone it."""
    taken_back: Annotated[int, msgspec.Meta(ge=0, le=MOST_TAKEN_BACK)] = 0
    """How many of its growths were soon followed by a shrink, since it last kept a size for long."""
    hold: Hold | None = None
    by_hand: Time | None = None
    """When we saw that somebody else had resized it. It does not grow until `autoscale resume` removes this."""
    log: Log | None = None
    releasable: Annotated[dict[str, Time], msgspec.Meta(max_length=MOST_NODES)] = {}
    """The rented nodes that have stopped its growth, and since when a node autoscaler could have released each."""
    ignored_until: Time = 0
    """The pods that it lacks had room and were not made, so none is kept for them until then."""
    shrinks: Size = 0
    """How often we have shrunk it. Each may have used up one of its launcher's restarts."""

    def back_off(self, cause: BackOffCause) -> BackOff | None:
        """The last one, which may be over."""
        return next((back_off for back_off in reversed(self.back_offs) if back_off.cause == cause), None)


NO_STATUS = JobStatus()


class Stored(NamedTuple):
    """All that we keep on a job: its status, and beside it its measured speeds, its finish time and its last save."""

    status: JobStatus = NO_STATUS
    observed_throughput: Curve = ()
    finishes_at: float | None = None
    last_checkpoint: float | None = None
