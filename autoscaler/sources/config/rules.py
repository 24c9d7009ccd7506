"""The config's `jobs` rules, which opt jobs in and give their settings."""

import re
from fnmatch import fnmatchcase
from typing import Any

from autoscaler.model.kube.selectors import LabelSelector, Requirement
from autoscaler.model.settings import JobRule, Settings
from autoscaler.model.spelling import fold, unknown
from autoscaler.sources.config.reader import each, error_context, known_keys, pairs, read, scalar
from autoscaler.sources.files.parsed import builtin
from autoscaler.workloads.catalog import Catalog
from autoscaler.workloads.options import ANNOTATIONS

SELECTORS = ("kind", "namespace", "name", "labels")
_TIMES = ("hold-until", "last-checkpoint", "last-resize")
RULE_SETTINGS = {name.replace("-", "_"): name for name in ANNOTATIONS if name not in _TIMES}
OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")


def check_rule_kinds(settings: Settings) -> None:
    """A rule for a kind that is never read would silently match nothing."""
    catalog = Catalog(settings.kinds)
    known = sorted({r.kind for r in catalog.resources if catalog.kind(r.group, r.kind)})
    for number, rule in enumerate(settings.jobs, 1):
        if not any(fnmatchcase(kind, rule.kind) for kind in known):
            raise ValueError(f"rule {number}: {unknown('kind', rule.kind, known)}")


def read_rule(entry: Any) -> JobRule:
    """Opts in the jobs that match all of its selectors."""
    fields = known_keys(entry, (*SELECTORS, *RULE_SETTINGS, "enforce"))
    # Leaving a selector out widens the rule, so that must never happen by accident.
    for key, value in entry.items():
        if fold(key) in SELECTORS and value in (None, "", {}):
            raise ValueError(f"{key} is empty; give it a value, or remove it")
    if not fields.keys() & SELECTORS:
        raise ValueError('it needs kind, namespace, name or labels; to select every workload, write name: "*"')
    rule: dict[str, Any] = {"annotations": {}}
    for key, value in fields.items():
        with error_context(key):
            if key in RULE_SETTINGS:
                text = rule["annotations"][RULE_SETTINGS[key]] = _annotation(key, value)
                ANNOTATIONS[RULE_SETTINGS[key]](text)
            elif key == "enforce":
                rule[key] = ANNOTATIONS["enabled"](scalar(builtin(value)))
            else:
                rule[key] = read_selector(value) if key == "labels" else read_pattern(key, value)
    low, high = (rule["annotations"].get(name) for name in ("min-replicas", "max-replicas"))
    if low and high and int(low) > int(high):
        raise ValueError(f"min_replicas ({low}) is above max_replicas ({high})")
    return JobRule(**rule)


def read_pattern(key: str, value: Any) -> str:
    pattern = scalar(value)
    if key != "kind" and not re.fullmatch(r"[a-z0-9.*?!\[\]-]+", pattern):
        advice = "give the namespace under its own key" if "/" in pattern else "use lower case, with * for any text"
        raise ValueError(f"{pattern!r} can match no {key}; {advice}")
    return pattern


def _annotation(key: str, value: Any) -> str:
    """A setting as its annotation would have it."""
    if key in ("sizes", "parts") and isinstance(value, list):
        return ",".join(map(scalar, value))
    if key == "throughput" and isinstance(value, dict):
        return " ".join(f"{size}={scalar(speed)}" for size, speed in value.items())
    if isinstance(count := builtin(value), float) and count.is_integer():
        return str(int(count))
    return scalar(builtin(value) if key in ("enabled", "paused") else value)


def read_selector(value: Any) -> LabelSelector:
    """Plain labels, or a Kubernetes label selector."""
    if isinstance(value, dict) and {"matchlabels", "matchexpressions"} & set(map(fold, value)):
        fields = known_keys(value, ("matchLabels", "matchExpressions"))
        expressions = each(fields.get("matchExpressions", []), "expression", _requirement)
        selector = LabelSelector(read_labels(fields.get("matchLabels", {})), expressions)
    else:
        selector = LabelSelector(read_labels(value))
    if not selector.label_keys():
        raise ValueError("it is empty; give it a value, or remove it")
    return selector


def read_labels(value: Any) -> dict[str, str]:
    return {key: scalar(text) for key, text in pairs(value, "`label: value` pairs").items()}


def _requirement(entry: Any) -> Requirement:
    found: Requirement = read(Requirement, entry)
    if found.operator not in OPERATORS:
        raise ValueError(unknown("operator", found.operator, OPERATORS))
    if bool(found.values) != found.operator.endswith("In"):
        raise ValueError(f"{found.operator} {'takes no' if found.values else 'needs'} values")
    return found
