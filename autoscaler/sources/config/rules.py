"""The config's two lists: `jobs` rules, and a user's own `kinds`."""

import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from typing import Any, TypeVar

import msgspec

from autoscaler.model.kinds import FixedPart, KindSpec
from autoscaler.model.kube.selectors import LabelSelector, Requirement
from autoscaler.model.settings import JobRule, Settings
from autoscaler.sources.config.suggest import describe, error_context, fold, known_keys, unknown
from autoscaler.sources.files.scalars import plain
from autoscaler.workloads import ANNOTATIONS, Catalog

T = TypeVar("T")

_PATTERNS = ("kind", "namespace", "name")
SELECTORS = (*_PATTERNS, "labels")
RULE_SETTINGS = {name.replace("-", "_"): name for name in ANNOTATIONS if name != "last-resize"}
_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")


def read_rules(value: Any) -> tuple[JobRule, ...]:
    return _each(value, "rule", _rule)


def read_kinds(value: Any) -> tuple[KindSpec, ...]:
    kinds = _each(value, "entry", _kind)
    names = [(kind.resource.group, kind.kind) for kind in kinds]
    if twice := [name for group, name in names if names.count((group, name)) > 1]:
        raise ValueError(f"{twice[0]} is given twice")
    return kinds


def check_rule_kinds(settings: Settings) -> None:
    """A rule for a kind that is never read would silently match nothing."""
    catalog = Catalog(settings.kinds)
    known = sorted({r.kind for r in catalog.resources if catalog.kind(r.group, r.kind)})
    for number, rule in enumerate(settings.jobs, 1):
        if not any(fnmatchcase(kind, rule.kind) for kind in known):
            raise ValueError(f"rule {number}: {unknown('kind', rule.kind, known)}")


def _each(value: Any, noun: str, read: Callable[[Any], T]) -> tuple[T, ...]:
    if not isinstance(value, list):
        raise ValueError(f"expected a list, with `- ` before each {noun}; found {describe(value)}")
    items = []
    for number, item in enumerate(value, 1):
        with error_context(f"{noun} {number}"):
            items.append(read(item))
    return tuple(items)


def _rule(entry: Any) -> JobRule:
    fields = known_keys(entry, (*SELECTORS, *RULE_SETTINGS))
    # Leaving a selector out widens the rule, so that must never happen by accident.
    for key, value in entry.items():
        if fold(key) in SELECTORS and value in (None, "", {}):
            raise ValueError(f"{key} is empty; give it a value, or remove it")
    if not fields.keys() & SELECTORS:
        raise ValueError('it needs kind, namespace, name or labels; to select every workload, write name: "*"')
    read: dict[str, Any] = {"annotations": {}}
    for key, value in fields.items():
        with error_context(key):
            if key in RULE_SETTINGS:
                text = read["annotations"][RULE_SETTINGS[key]] = _annotation(key, value)
                ANNOTATIONS[RULE_SETTINGS[key]](text)
            else:
                read[key] = _selector(value) if key == "labels" else _pattern(key, value)
    low, high = (read["annotations"].get(name) for name in ("min-replicas", "max-replicas"))
    if low and high and int(low) > int(high):
        raise ValueError(f"min_replicas ({low}) is above max_replicas ({high})")
    return JobRule(**read)


def _scalar(value: Any) -> str:
    if value is None or isinstance(value, dict | list):
        raise ValueError(f"expected a single value, found {describe(value)}")
    return str(value).lower() if isinstance(value, bool) else str(value).strip()


def _pattern(key: str, value: Any) -> str:
    pattern = _scalar(value)
    if key != "kind" and not re.fullmatch(r"[a-z0-9.*?!\[\]-]+", pattern):
        advice = "give the namespace under its own key" if "/" in pattern else "use lower case, with * for any text"
        raise ValueError(f"{pattern!r} can match no {key}; {advice}")
    return pattern


def _annotation(key: str, value: Any) -> str:
    """A setting as its annotation would have it."""
    if key in ("sizes", "parts") and isinstance(value, list):
        return ",".join(map(_scalar, value))
    if key == "throughput" and isinstance(value, dict):
        return " ".join(f"{size}={_scalar(speed)}" for size, speed in value.items())
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return _scalar(plain(value) if key in ("enabled", "paused") else value)


def _selector(value: Any) -> LabelSelector:
    """Plain labels, or a Kubernetes label selector."""
    if not isinstance(value, dict) or not {"matchlabels", "matchexpressions"} & set(map(fold, value)):
        return LabelSelector(_labels(value))
    fields = known_keys(value, ("matchLabels", "matchExpressions"))
    expressions = _each(fields.get("matchExpressions", []), "expression", _requirement)
    selector = LabelSelector(_labels(fields.get("matchLabels", {})), expressions)
    if not selector.label_keys():
        raise ValueError("it is empty; give it a value, or remove it")
    return selector


def _labels(value: Any) -> dict[str, str]:
    if not isinstance(value, dict):
        raise ValueError(f"expected `label: value` pairs, found {describe(value)}")
    return {key: _scalar(text) for key, text in value.items()}


def _requirement(entry: Any) -> Requirement:
    fields = _whole(entry, ("key", "operator"), ("values",))
    operator, values = _scalar(fields["operator"]), _each(fields.get("values", []), "value", _scalar)
    if operator not in _OPERATORS:
        raise ValueError(unknown("operator", operator, _OPERATORS))
    if bool(values) != operator.endswith("In"):
        raise ValueError(f"{operator} {'takes no' if values else 'needs'} values")
    return Requirement(_scalar(fields["key"]), operator, values)


def _whole(entry: Any, required: Iterable[str], optional: Iterable[str]) -> dict[str, Any]:
    fields = known_keys(entry, (*required, *optional))
    if missing := [name for name in required if name not in fields]:
        raise ValueError(f"it needs {', '.join(missing)}")
    return fields


def _fields(entry: Any, struct: type[msgspec.Struct]) -> dict[str, Any]:
    declared = msgspec.structs.fields(struct)
    fields = _whole(entry, [f.name for f in declared if f.required], [f.name for f in declared if not f.required])
    if "pod_labels" in fields:
        with error_context("pod_labels"):
            fields["pod_labels"] = _labels(fields["pod_labels"])
    return fields


def _kind(entry: Any) -> KindSpec:
    fields = _fields(entry, KindSpec)
    with error_context("fixed_parts"):
        fields["fixed_parts"] = list(_each(fields.get("fixed_parts", []), "part", lambda p: _fields(p, FixedPart)))
    return msgspec.convert(plain(fields), KindSpec)
