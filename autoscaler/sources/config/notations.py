"""A parser for each setting that has a notation of its own, such as a share, a duration or a URL."""

import re
from fractions import Fraction
from typing import Any
from urllib.parse import urlsplit

from autoscaler.model.kube.pod_spec import Toleration
from autoscaler.model.quantity import CPU, MEMORY, PODS, thousandths, to_units
from autoscaler.model.schedule import parse_schedule
from autoscaler.model.settings import MaxLoad
from autoscaler.model.spelling import unknown
from autoscaler.model.times import parse_duration
from autoscaler.planning.policies import POLICIES
from autoscaler.sources.config.reader import Parser, describe, error_context, known_keys, pairs, read, scalar
from autoscaler.sources.config.rules import read_labels, read_pattern, read_rule, read_selector

_OPERATORS = ("Equal", "Exists")
_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
_OWN_HEADERS = ("accept-encoding", "content-length", "content-type", "transfer-encoding")
_USES = ({"speed"}, {"batch", "seconds"}, {"batch", "milliseconds"}, {"work"}, {"step", "total"})


def _share(value: Any) -> Fraction:
    """Such as 0.9 or 90%."""
    text = scalar(value)
    form = re.fullmatch(r"((?:[0-9]{1,20}\.?[0-9]{0,20}|\.[0-9]{1,20})(?:[eE][-+]?[0-9]{1,2})?)\s*(%?)", text)
    if not form:
        raise ValueError(f"{describe(value)} is not a share (write it like 0.9 or 90%)")
    share = Fraction(form[1]) / (100 if form[2] else 1)
    if share > 1:
        advice = f"did you mean {text}%?" if not form[2] and share <= 100 else "write it like 0.9 or 90%"
        raise ValueError(f"{text} is above 1, which is 100%; {advice}")
    return share


def _max_load(value: Any) -> MaxLoad:
    given: list[tuple[str, Any]] = []
    if isinstance(value, dict):
        given = [(_resource(name), share) for name, share in value.items()]
    else:
        for word in _words(value):
            name, equals, share = word.rpartition("=")
            given.append((_resource(name) if equals else "", share))
    ceilings: dict[str, Fraction] = {}
    for name, share in given:
        with error_context(name):
            if not (ceiling := _share(share)):
                raise ValueError("a ceiling must be above 0")
        if ceilings.setdefault(name, ceiling) != ceiling:
            raise ValueError(f"{name or 'the ceiling'} is given twice")
    return MaxLoad(ceilings.pop("", None), ceilings)


def _resource(name: str) -> str:
    name, known = name.strip(), (CPU, MEMORY, "ephemeral-storage", PODS)
    if name.lower() in known:
        return name.lower()
    if "/" in name or name.startswith("hugepages-"):
        return name
    if "gpu" in name.lower():
        raise ValueError(f"unknown resource {name!r}; did you mean 'nvidia.com/gpu'? Use the name that nodes report")
    raise ValueError(unknown("resource", name, (*known, "nvidia.com/gpu")))


def _words(value: Any) -> list[str]:
    """The items of a list, or of a text that has commas between them."""
    items = value if isinstance(value, list | tuple) else [value]
    for item in items:
        if re.fullmatch(r"(.*=)?0,[0-9]+", scalar(item)):
            raise ValueError(f"{item!r} has a decimal comma; did you mean {item.replace(',', '.')}?")
    return [word.strip() for item in items for word in str(item).strip().strip(",").split(",")]


def _duration(value: Any) -> float:
    """Such as 90s, 2m or 1h30m."""
    text = scalar(value)
    if re.fullmatch(r"[1-9][0-9]*", text):
        raise ValueError(f"{text} has no unit; did you mean {text}s?")
    return parse_duration(text)


def _policy(value: Any) -> str:
    name = scalar(value).lower()
    if name not in POLICIES:
        raise ValueError(unknown("policy", scalar(value), POLICIES))
    return name


def _namespaces(value: Any) -> tuple[str, ...]:
    # An empty name is refused, because `-n "$UNSET"` must not come to mean every namespace.
    names = _words(value)
    for name in names:
        if not re.fullmatch(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?", name):
            raise ValueError(f"{name!r} is not a namespace's name (lower-case letters, digits and '-')")
    return tuple(sorted(set(names)))


def _label_keys(value: Any) -> tuple[str, ...]:
    """Such as [nvidia.com/gpu.product]."""
    good = "write a list of node labels without values, like [nvidia.com/gpu.product]"
    if isinstance(value, dict) or (isinstance(value, list) and any(isinstance(item, dict) for item in value)):
        raise ValueError(f"found `key: value` pairs ({good})")
    keys = tuple(dict.fromkeys(_words(value)))
    for key in keys:
        if not re.fullmatch(r"([a-z0-9][-a-z0-9.]{0,252}/)?[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", key, re.ASCII):
            raise ValueError(f"{describe(key)} is not a label's key ({good})")
    return keys


def _amounts(value: Any) -> dict[str, int]:
    """Such as {nvidia.com/gpu: 8, cpu: 64, memory: 512Gi}."""
    amounts: dict[str, int] = {}
    for name, amount in pairs(value, "`resource: amount` pairs, like {nvidia.com/gpu: 8}").items():
        with error_context(name):
            amounts[_resource(name)] = min(thousandths(scalar(amount)), 2**72)
    return to_units(amounts)


def _weight(value: Any) -> float:
    """A number above 0, such as 2 or 0.5."""
    if not re.fullmatch(r"[0-9]{1,6}\.?[0-9]{0,6}|\.[0-9]{1,6}", text := scalar(value)) or not float(text):
        raise ValueError(f"{describe(value)} is not a weight (write a number above 0, like 2 or 0.5)")
    return float(text)


def _team_key(value: Any) -> str:
    """`namespace`, or {label: KEY}."""
    if isinstance(value, dict):
        if label := scalar(known_keys(value, ("label",)).get("label", "")):
            return label
    elif scalar(value).lower() in ("namespace", "namespaces"):
        return ""
    raise ValueError(f"expected `namespace` or `{{label: KEY}}`, found {describe(value)}")


def _schedule(value: Any) -> str:
    """Days, hours and zone, such as Mon-Fri 08:00-19:00 Europe/Berlin."""
    parse_schedule(text := "" if value is None else scalar(value))
    return text


def _toleration(value: Any) -> Toleration:
    """As in a pod's spec: key, operator, value and effect."""
    found: Toleration = read(Toleration, value)
    if found.operator not in ("", *_OPERATORS):
        raise ValueError(unknown("operator", found.operator, _OPERATORS))
    if found.effect not in ("", *_EFFECTS):
        raise ValueError(unknown("effect", found.effect, _EFFECTS))
    if not found.key and found.operator != "Exists":
        raise ValueError("it needs a key, or `operator: Exists` for every taint")
    return found


def _url(value: Any) -> str:
    """Such as http://prometheus.monitoring:9090."""
    url = urlsplit(text := scalar(value))
    # The URL is shown in the log, so these errors do not repeat it.
    if "@" in text or url.query or url.fragment:
        raise ValueError("it may have no login, query or fragment; give token_file, or username and password_file")
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
        raise ValueError("it is not a URL (write it like http://prometheus.monitoring:9090)")
    return text.rstrip("/").removesuffix("/api/v1/query")


def _headers(value: Any) -> dict[str, str]:
    """Such as {X-Scope-OrgID: ml}."""
    # A value may be a secret, so these errors do not repeat it.
    if not isinstance(value, dict):
        raise ValueError("expected `Name: value` pairs, like {X-Scope-OrgID: ml}")
    headers: dict[str, str] = {}
    for name, given in value.items():
        if not re.fullmatch(r"[-\w!#$%&'*+.^`|~]+", name, re.ASCII):
            raise ValueError("a header's name may have only letters, digits and the likes of - and _")
        with error_context(name):
            if name.lower() in map(str.lower, headers):
                raise ValueError("it is given twice")
            if name.lower() in _OWN_HEADERS:
                raise ValueError("it describes the query itself, and cannot be set")
            if not re.fullmatch(r"[ -~]+", text := scalar(given)):
                raise ValueError("its value must be one line of ASCII")
        headers[name] = text
    return headers


def _log_pattern(value: Any) -> str:
    """A regular expression with named groups."""
    try:
        groups = re.compile(text := scalar(value)).groupindex.keys()
    except re.error as error:
        raise ValueError(f"it is not a regular expression: {error}") from None
    known = set().union(*_USES)
    if strange := sorted(groups - known):
        raise ValueError(unknown("group", strange[0], sorted(known)))
    if not any(use <= groups for use in _USES):
        raise ValueError(
            "it needs the group (?P<speed>...), or work, or batch with seconds or milliseconds, or step with total"
        )
    return text


PARSERS: dict[str, Parser] = {
    "max-load": _max_load,
    "duration": _duration,
    "policy": _policy,
    "share": _share,
    "namespaces": _namespaces,
    "rule": read_rule,
    "url": _url,
    "headers": _headers,
    "log-pattern": _log_pattern,
    "amounts": _amounts,
    "weight": _weight,
    "team-key": _team_key,
    "namespace-patterns": lambda value: tuple(dict.fromkeys(read_pattern("namespace", word) for word in _words(value))),
    "labels": read_labels,
    "label-selector": read_selector,
    "label-keys": _label_keys,
    "schedule": _schedule,
    "toleration": _toleration,
}
"""By the form that a setting's type names with `written_as`. Each raises ValueError."""
