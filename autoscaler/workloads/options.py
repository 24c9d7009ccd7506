"""The `autoscale/…` annotations, which a `jobs` rule may also give."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec.structs import replace

from autoscaler.model.kube.meta import Workload
from autoscaler.model.settings import JobRule, Settings
from autoscaler.model.spelling import similar
from autoscaler.model.times import format_duration, parse_duration, parse_time

PREFIX = "autoscale/"
LAST_RESIZE = PREFIX + "last-resize"
FINISHES_AT = PREFIX + "finishes-at"
OBSERVED_THROUGHPUT = PREFIX + "observed-throughput"
HOLD_UNTIL = PREFIX + "hold-until"
RECORD = PREFIX + "record"
LAST_CHECKPOINT = PREFIX + "last-checkpoint"
HISTORY = PREFIX + "history"
SUBMITTED_REPLICAS = PREFIX + "submitted-replicas"
RECORDED = (LAST_RESIZE, FINISHES_AT, OBSERVED_THROUGHPUT, RECORD, HISTORY, SUBMITTED_REPLICAS, LAST_CHECKPOINT)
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
    save_timeout: float | None = None

    opted_in: bool = False
    from_rule: bool = False
    """Its maximum is a rule's."""
    only_by_rule: bool = False
    """Its own annotations do not opt it in."""
    paused_by_rule: bool = False
    disabled_by_rule: bool = False
    never_paused: bool = False
    """Its rule enforces `paused: false`."""
    ruled_cooldown: float | None = None
    enforced: "JobOptions | None" = None
    """What its rule alone asks for, if that has `enforce`."""
    errors: tuple[str, ...] = ()
    """The annotations that cannot be parsed, and the misspelt ones that would have restricted it."""
    unknown: tuple[str, ...] = ()
    overruled: tuple[str, ...] = ()
    """What its annotations ask, and its rule does not allow."""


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


def parse_moment(text: str) -> float:
    if (moment := parse_time(text)) >= _LATEST:
        raise ValueError(f"{text!r} is too far in the future")
    return moment


def parse_curve(text: str) -> tuple[tuple[int, float], ...]:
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
    "throughput": parse_curve,
    "restart-cost": _duration,
    "hold-until": parse_time,
    "resize": _method,
    "checkpoint-interval": _duration,
    "last-checkpoint": parse_moment,
    "save-timeout": _duration,
    "last-resize": parse_moment,
}
"""Each name, less the prefix, with its parser, which raises ValueError."""

_GUARDS = ("enabled", "paused", "hold-until", "min-replicas", "max-replicas", "step", "sizes", "parts")
"""Those that restrict a job, so that ignoring a misspelt one would overrule its owner."""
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
    if not found or not _nearest(found["prefix"], [PREFIX[:-1]], 0.75):
        return None
    return PREFIX + _nearest(found["name"], ANNOTATIONS)


def _nearest(word: str, known: Iterable[str], cutoff: float = 0.55) -> str:
    return next(iter(similar(word[:63].lower(), known, 1, cutoff)), "")


def annotated(workload: Workload, annotations: Mapping[str, str]) -> Workload:
    """A copy of a workload with these further annotations, whose names are given without the prefix."""
    meta = workload.body["metadata"]
    merged = meta.get("annotations", {}) | {PREFIX + name: value for name, value in annotations.items()}
    return replace(workload, body=workload.body | {"metadata": meta | {"annotations": merged}})


def complaint(where: str, error: ValueError) -> str:
    """A parser's error as a message. It quotes the value, which may be very long, so its middle is left out."""
    message, half = str(error), _LONGEST_ERROR // 2
    return f"{where}: {message if len(message) <= _LONGEST_ERROR else f'{message[:half]}…{message[-half:]}'}"


def options_of(workload: Workload, settings: Settings) -> JobOptions:
    """What a job asks for. Its annotations win over the first rule that matches, unless that pauses or disables it."""
    meta = workload.body["metadata"]
    annotations = meta.get("annotations", {})
    # Without those that differ from job to job, many jobs share a parse.
    own = tuple(
        (key, text)
        for key, text in annotations.items()
        if (key.startswith(PREFIX) and key not in RECORDED) or meant_for_us(key)
    )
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
    texts = {key.removeprefix(PREFIX): text for key, text in own}
    ruled: dict[str, Any] = {}
    asked: dict[str, Any] = {}
    errors: list[str] = []
    unknown: list[str] = []
    notes: list[str] = []

    def reject(name: str, message: str) -> None:
        # A skip would free the job from an enforced rule. A job may stop itself anyway, unless the rule says not.
        if enforce and (name in ruled or name not in ("paused", "enabled")):
            notes.append(f"{message}; it is ignored, since the jobs rule is enforced")
        else:
            errors.append(message)

    for name, text in rule or ():
        try:
            ruled[name.replace("-", "_")] = ANNOTATIONS[name](text)
        except ValueError as error:
            errors.append(complaint(f"{name} in the jobs rule", error))
    for key, text in sorted(own):
        if (name := key.removeprefix(PREFIX)) in ANNOTATIONS:
            try:
                asked[name.replace("-", "_")] = ANNOTATIONS[name](text)
            except ValueError as error:
                reject(name, complaint(key, error))
        elif len(unknown) + len(errors) + len(notes) < _MOST_UNKNOWN:
            near = (meant_for_us(key) or "").removeprefix(PREFIX) or _meant(name)
            message = f"{key[:100]} is not known" + (f"; did you mean {PREFIX}{near}?" if near else "")
            if near in _GUARDS and near not in texts:
                reject(near, message)
            elif key.startswith(PREFIX):  # A misspelt prefix has a hint of its own.
                unknown.append(message)
    asked.pop("last_resize", None)
    paused_by_rule, disabled_by_rule = ruled.get("paused") is True, ruled.get("enabled") is False
    held = _within_rule(asked, ruled) if enforce else {}
    held |= {"paused": True} if paused_by_rule else {}
    held |= {"enabled": False} if disabled_by_rule else {}
    for field, value in sorted(held.items()):
        if asked.get(field, value) != value:
            name = field.replace("_", "-")
            notes.append(f'{PREFIX}{name} asks for "{texts[name][:40]}", but the jobs rule enforces {_written(value)}')
    values = ruled | asked | held
    by_itself = "max-replicas" in texts or "enabled" in texts
    return JobOptions(
        **values,
        opted_in=(rule is not None or by_itself) and values.get("enabled") is not False,
        from_rule=values.get("max_replicas") != asked.get("max_replicas"),
        only_by_rule=not by_itself,
        paused_by_rule=paused_by_rule,
        disabled_by_rule=disabled_by_rule,
        never_paused=enforce and ruled.get("paused") is False,
        ruled_cooldown=ruled.get("cooldown"),
        enforced=JobOptions(**ruled, from_rule=True) if enforce else None,
        overruled=tuple(notes),
        errors=tuple(errors),
        unknown=tuple(unknown),
    )


def _meant(name: str) -> str:
    """The annotation that an unknown name is the start of, such as `min`, or else is close to."""
    begun = (known for known in ANNOTATIONS if len(name) > 2 and known.startswith(name.lower()))
    return next(begun, "") or _nearest(name, [*ANNOTATIONS, "finishes-at"])


def _within_rule(asked: Mapping[str, Any], rule: Mapping[str, Any]) -> dict[str, Any]:
    """What holds under a rule with `enforce`, which annotations may only narrow. By the fields of `JobOptions`."""
    own, values = {**rule, **asked}, dict(rule)
    if "max_replicas" in rule:
        values["max_replicas"] = min(own["max_replicas"], rule["max_replicas"])
    if "min_replicas" in rule:
        values["min_replicas"] = max(own["min_replicas"], rule["min_replicas"])
        if "max_replicas" in own:
            values["max_replicas"] = max(values.get("max_replicas", own["max_replicas"]), rule["min_replicas"])
    if "max_replicas" in rule and "min_replicas" in own:
        values["min_replicas"] = min(values.get("min_replicas", own["min_replicas"]), rule["max_replicas"])
    if "step" in rule and own["step"] % rule["step"] == 0:
        values["step"] = own["step"]
    if "sizes" in rule:
        values["sizes"] = tuple(sorted({*own["sizes"]} & {*rule["sizes"]})) or rule["sizes"]
    return values


def _written(value: Any) -> str:
    """A value as its annotation would have it."""
    if isinstance(value, tuple):
        return ",".join("{}={:g}".format(*item) if isinstance(item, tuple) else str(item) for item in value)
    return format_duration(value) if isinstance(value, float) else str(value).lower()
