"""What keeps a job from being resized, and the changes that would cure it. `autoscale check --fix` makes those."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from autoscaler.model.reasons import Code, Reason
from autoscaler.workloads.fields.paths import Steps
from autoscaler.workloads.options import PREFIX, JobOptions

# A skip takes the first of these that any of its findings has.
FINDING_CODES: tuple[Code, ...] = (
    "not-resizable", "hpa", "owned", "ray-autoscaler", "not-elastic", "bad-annotation", "no-bounds", "kueue",
    "unproven", "unsafe",
)  # fmt: skip
MUST_RESUME = (
    "its code must resume from a checkpoint that every worker can read, and keep its global batch, at any size"
)


class Computed(Enum):
    """A value that is worked out from the whole manifest."""

    LEAST = auto()
    MOST = auto()
    """The bounds of its size."""
    MOST_PODS = auto()
    """Its largest number of pods that train, a master included."""
    RANGE = auto()
    """MIN:MAX, in pods that train."""
    ENDPOINT = auto()
    """HOST:PORT, with the host at which its static rendezvous meets."""


@dataclass(frozen=True)
class SetField:
    """A field of the object. None removes it."""

    path: Steps
    value: str | int | Computed | None


@dataclass(frozen=True)
class SetFlag:
    """A flag of the launcher, in each pod that trains."""

    name: str
    value: str | Computed


@dataclass(frozen=True)
class SetVariable:
    """An environment variable of each pod that trains."""

    name: str
    value: str


@dataclass(frozen=True)
class FollowCount:
    """Each number of nodes or processes that is written out comes from a variable that a restart updates."""


@dataclass(frozen=True)
class AddLibrary:
    """The command runs under `autoscale-train run`."""


Edit = SetField | SetFlag | SetVariable | FollowCount | AddLibrary


class Finding(NamedTuple):
    """Something that keeps a job from being resized until it is changed."""

    code: Code
    message: str
    change: str
    """What to do about it."""
    edits: tuple[Edit, ...] = ()
    """The same change, where the manifest alone shows how to make it."""
    in_place: bool = False
    """It stands in the way of a resize in place, and not of a restart."""

    def __str__(self) -> str:
        return f"{self.message}; {self.change}" if self.change else self.message


def advice(findings: Iterable[Finding]) -> list[str]:
    """The findings in words: each change once, after all its causes."""
    causes: dict[str, list[Finding]] = {}
    for finding in dict.fromkeys(findings):
        causes.setdefault(finding.change or finding.message, []).append(finding)
    return [str(same[0]._replace(message=", and ".join(f.message for f in same))) for same in causes.values()]


def skip_for(findings: Sequence[Finding], options: JobOptions) -> Reason | None:
    """One skip with every cause and change, since each round of changes may cost the owner a new job."""
    findings = [finding for finding in findings if not (finding.code == "unsafe" and options.allow_unsafe)]
    if not findings:
        return None
    findings.sort(key=lambda finding: FINDING_CODES.index(finding.code))
    code, sentences = findings[0].code, [". Also, ".join(advice(findings))]
    if any(finding.code in ("not-elastic", "unproven", "unsafe") for finding in findings):
        sentences.append(f"In any case, {MUST_RESUME}")
    if any(finding.edits for finding in findings):
        sentences.append("`autoscale check --fix` makes what changes it can to a manifest")
    if code == "unsafe":
        sentences.append(f"Only if you have seen it survive a resize as it is, set {PREFIX}allow-unsafe")
    return Reason(code, ". ".join(sentences))
