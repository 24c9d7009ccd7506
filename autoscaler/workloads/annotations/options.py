"""The `autoscale/…` annotations, which a `jobs` rule may also give."""

import difflib
import math
import re
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec.structs import replace

from autoscaler.model.kube.workload import Workload
from autoscaler.model.settings import JobRule, Settings
from autoscaler.model.times import parse_duration, parse_time
from autoscaler.workloads.annotations.enforcement import within_rule, written

PREFIX = "autoscale/"
LAST_RESIZE = PREFIX + "last-resize"
FINISHES_AT = PREFIX + "finishes-at"
OBSERVED_THROUGHPUT = PREFIX + "observed-throughput"
HOLD_UNTIL = PREFIX + "hold-until"
RECORD = PREFIX + "record"
HISTORY = PREFIX + "history"
SUBMITTED_REPLICAS = PREFIX + "submitted-replicas"
RECORDED = (LAST_RESIZE, FINISHES_AT, OBSERVED_THROUGHPUT, RECORD, HISTORY, SUBMITTED_REPLICAS)
"""Those that we write. Each is guarded in every patch and kept by `--with`, and no `jobs` rule can give it."""
LARGEST = 2**31 - 1
# Beyond these, the arithmetic of times and speeds overflows.
_LONGEST = 100 * 365 * 86400
_LATEST = parse_time("2200-01-01")
_SLOWEST = 1e-300
_MOST_UNKNOWN = 10
_LONGEST_ERROR = 200


class JobOptions(NamedTuple):
    """What a job's annotations and its rule ask for."""

    enabled: bool | None = None
    min_replicas: int | None = None
    max_replicas: int | None = None
    step: int = 1
    sizes: tuple[int, ...] = ()
    parts: tuple[str, ...] = ()
    paused: bool = False
    allow_unsafe: bool = False
    cooldown: float | None = None
    throughput: tuple[tuple[int, float], ...] = ()
    restart_cost: float | None = None
    hold_until: float | None = None
    resize: str = ""
    checkpoint_interval: float | None = None
    last_checkpoint: float | None = None
    save_timeout: float | None = None

    opted_in: bool = False
    from_rule: bool = False
    """Its maximum is a rule's."""
    paused_by_rule: bool = False
    errors: tuple[str, ...] = ()
    unknown: tuple[str, ...] = ()
    overruled: tuple[str, ...] = ()
    """What its annotations ask, and a rule with `enforce` does not allow."""


def _whole(text: str, least: int = 1) -> int:
    if not re.fullmatch(r"[0-9]{1,10}", text.strip()) or not least <= int(text) <= LARGEST:
        raise ValueError(f"{text!r} is not a whole number from {least} to {LARGEST}")
    return int(text)


def _switch(text: str) -> bool:
    if text.strip().lower() not in ("true", "false"):
        raise ValueError(f'{text!r} is neither "true" nor "false"')
    return text.strip().lower() == "true"


def _words(text: str) -> tuple[str, ...]:
    if not (words := text.replace(",", " ").split()):
        raise ValueError("it is empty")
    return tuple(words)


def _method(text: str) -> str:
    if (method := text.strip().lower()) not in ("in-place", "restart"):
        raise ValueError(f'{text!r} is neither "in-place" nor "restart"')
    return method


def _duration(text: str) -> float:
    return min(parse_duration(text), _LONGEST)


def _time(text: str) -> float:
    if (moment := parse_time(text)) >= _LATEST:
        raise ValueError(f"{text!r} is too far in the future")
    return moment


def _throughput(text: str) -> tuple[tuple[int, float], ...]:
    speeds: dict[int, float] = {}
    for pair in _words(text):
        left, _, right = pair.partition("=")
        try:
            size, speed = _whole(left), float(right)
        except ValueError:
            raise ValueError(f'{pair!r} is not SIZE=SPEED (write it like "1=100 2=190 4=350")') from None
        if not 0 < speed < math.inf:
            raise ValueError(f"the speed in {pair!r} is not a positive number")
        if speed < _SLOWEST:
            raise ValueError(f"the speed in {pair!r} is too small to calculate with; use a smaller unit")
        if speeds.setdefault(size, speed) != speed:
            raise ValueError(f"size {size} has two speeds")
    return tuple(sorted(speeds.items()))


ANNOTATIONS: dict[str, Callable[[str], Any]] = {
    "enabled": _switch,
    "min-replicas": lambda text: max(1, _whole(text, least=0)),
    "max-replicas": _whole,
    "step": _whole,
    "sizes": lambda text: tuple(sorted({_whole(word) for word in _words(text)})),
    "parts": _words,
    "paused": _switch,
    "allow-unsafe": _switch,
    "cooldown": _duration,
    "throughput": _throughput,
    "restart-cost": _duration,
    "hold-until": parse_time,
    "resize": _method,
    "checkpoint-interval": _duration,
    "last-checkpoint": _time,
    "save-timeout": _duration,
    "last-resize": _time,
}
"""Each name, less the prefix, with its parser, which raises ValueError."""

_NO_OPTIONS = JobOptions()
_LIKE_OURS = re.compile(
    rf"(?P<prefix>[a-z_-]{{6,14}}?)(?:(?:\.k8s)?\.(?:io|dev|sh|com))?[/._-](?P<name>{'|'.join(ANNOTATIONS)})".replace(
        "-replicas", "[-_]?replicas"
    ),
    re.IGNORECASE,
)


@lru_cache(maxsize=1024)
def meant_for_us(key: str) -> str | None:
    """The annotation that a key with a misspelt prefix, such as `autoscaler/max-replicas`, was meant to be."""
    found = None if key.startswith(PREFIX) else _LIKE_OURS.fullmatch(key)
    if not found or not difflib.get_close_matches(found["prefix"].lower(), [PREFIX[:-1]], 1, 0.75):
        return None
    name: str = difflib.get_close_matches(found["name"].lower(), ANNOTATIONS, 1)[0]
    return PREFIX + name


def annotated(workload: Workload, annotations: Mapping[str, str]) -> Workload:
    """A copy with these too, which are given less the prefix."""
    meta = workload.body["metadata"]
    merged = meta.get("annotations", {}) | {PREFIX + name: value for name, value in annotations.items()}
    return replace(workload, body=workload.body | {"metadata": meta | {"annotations": merged}})


def complaint(where: str, error: ValueError) -> str:
    """An error quotes the value, which may be very long, so its middle is left out."""
    message, half = str(error), _LONGEST_ERROR // 2
    return f"{where}: {message if len(message) <= _LONGEST_ERROR else f'{message[:half]}…{message[-half:]}'}"


def options_of(workload: Workload, settings: Settings) -> JobOptions:
    """The first rule that matches applies, and the job's own annotations win over it."""
    meta = workload.body["metadata"]
    annotations = meta.get("annotations", {})
    # Without those that differ from job to job, many jobs share a parse.
    own = tuple(item for item in annotations.items() if item[0].startswith(PREFIX) and item[0] not in RECORDED)
    rule = rule_for(workload, settings)
    if not own and rule is None:
        return _NO_OPTIONS
    return _parse(own, None if rule is None else tuple(rule.annotations.items()), bool(rule and rule.enforce))


def rule_for(workload: Workload, settings: Settings) -> JobRule | None:
    for rule in settings.jobs:
        if (
            fnmatchcase(workload.resource.kind, rule.kind)
            and fnmatchcase(workload.namespace, rule.namespace)
            and fnmatchcase(workload.name, rule.name)
            and rule.labels.matches(workload.body["metadata"].get("labels", {}))
        ):
            return rule
    return None


@lru_cache(maxsize=256)
def _parse(own: tuple[tuple[str, str], ...], rule: tuple[tuple[str, str], ...] | None, enforce: bool) -> JobOptions:
    given = {name: (text, f"{name} in the jobs rule") for name, text in rule or ()}
    given |= {key.removeprefix(PREFIX): (text, key) for key, text in own}
    values: dict[str, Any] = {}
    errors: list[str] = []
    unknown: list[str] = []
    for name, (text, where) in sorted(given.items()):
        if name not in ANNOTATIONS:
            if len(unknown) < _MOST_UNKNOWN:
                near = difflib.get_close_matches(name[:63], [*ANNOTATIONS, "finishes-at"], 1, 0.5)
                unknown.append(f"{where[:100]} is not known" + (f"; did you mean {PREFIX}{near[0]}?" if near else ""))
            continue
        try:
            values[name.replace("-", "_")] = ANNOTATIONS[name](text)
        except ValueError as error:
            errors.append(complaint(where, error))
    ruled = {name.replace("-", "_"): ANNOTATIONS[name](text) for name, text in rule or () if enforce}
    overruled = {name: value for name, value in within_rule(values, ruled).items() if value != values.get(name)}
    notes = [
        f'{where} asks for "{text[:40]}", but the jobs rule enforces {written(overruled[name.replace("-", "_")])}'
        for name, (text, where) in sorted(given.items())
        if name.replace("-", "_") in overruled and where.startswith(PREFIX)
    ]
    values |= overruled
    paused_by_rule = any(name == "paused" and _switch(text) for name, text in rule or ())
    if paused_by_rule and values.get("paused") is False:
        notes.append(
            f"{PREFIX}paused overrides the pause of its jobs rule; add `enforce: true`, or run `autoscale pause`"
        )
    asked = rule is not None or "max-replicas" in given or "enabled" in given
    values.pop("last_resize", None)
    return JobOptions(
        **values,
        opted_in=asked and values.get("enabled") is not False,
        from_rule="max_replicas" in overruled or not given.get("max-replicas", ("", PREFIX))[1].startswith(PREFIX),
        paused_by_rule=paused_by_rule,
        overruled=tuple(notes),
        errors=tuple(errors),
        unknown=tuple(unknown),
    )
