"""A job's last resizes. These structs are `history -o json`, field for field."""

from typing import Annotated

import msgspec

from autoscaler.model.plan import Gpus

_Size = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class PastResize(msgspec.Struct, frozen=True, omit_defaults=True):
    """One entry of `autoscale/history`."""

    time: str
    before: _Size = msgspec.field(name="from")
    after: _Size = msgspec.field(name="to")
    reason: str
    """The cause of a shrink, or what stopped a growth."""
    message: str
    part: str = ""
    gpus: Gpus | None = None
    """Before the resize and after it. Absent for a job without any."""
    stall_s: float | None = None
    lost_s: float | None = None
    """For how long its training stood still, and the seconds of work that it lost. Absent unless measured."""


class History(msgspec.Struct, frozen=True, kw_only=True):
    """What one object's annotations say of its resizes."""

    schema_version: int = 1
    kind: str
    namespace: str
    name: str
    submitted_replicas: dict[str, int]
    """By part, which is empty for a kind that has just one."""
    resizes: list[PastResize]
    """Oldest first."""
    warnings: list[str]
