"""Settings as people write them. Flags, variables and the config file all go through `with_setting`."""

import re
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from typing import Any, get_type_hints

from autoscaler.model.errors import InputError
from autoscaler.model.quantity import CPU, MEMORY, PODS, is_extended, thousandths, to_units
from autoscaler.model.settings import MaxLoad, Settings
from autoscaler.model.times import parse_duration
from autoscaler.planning.policies import POLICIES
from autoscaler.sources.config.reader import read, scalar
from autoscaler.sources.config.reserve import read_schedule, read_toleration
from autoscaler.sources.config.rules import check_rule_kinds, read_labels, read_pattern, read_rule, read_selector
from autoscaler.sources.config.speed import read_headers, read_log_pattern, read_url
from autoscaler.sources.config.suggest import describe, error_context, known_keys, unknown
from autoscaler.sources.files.documents import load_document, parse_document
from autoscaler.sources.files.encoding import StrPath, name_of

_DECLARED = get_type_hints(Settings, include_extras=True)
_CHART_FILE = "config.yaml"


def load_settings(path: StrPath) -> Settings:
    """The defaults, changed by a YAML or JSON config file. Raises InputError, which names the key."""
    return settings_from(load_document(path, as_typed=True), name_of(path))


def settings_from(document: Any, name: str) -> Settings:
    """`document` is a config, or a ConfigMap that holds one."""
    if isinstance(document, dict) and document.get("kind") == "ConfigMap":
        files = document["data"] if isinstance(document.get("data"), dict) else {}
        file = next(iter(files)) if len(files) == 1 else _CHART_FILE
        if not isinstance(files.get(file), str):
            raise InputError(f"{name}: its data has no {file}")
        name = f"{name}: {file}"
        document = parse_document(files[file].removeprefix("\ufeff").encode(errors="replace"), name, as_typed=True)
    settings = Settings()
    with error_context(name, InputError):
        values = known_keys({} if document is None else document, _DECLARED)
    for key, value in values.items():
        settings = with_setting(settings, key, value, f"{name}: {key}")
    with error_context(f"{name}: jobs", InputError):
        check_rule_kinds(settings)
    return settings


def with_setting(settings: Settings, key: str, value: Any, place: str) -> Settings:
    with error_context(place, InputError):
        parsed = read(_DECLARED[key], value, PARSERS)
        if isinstance(parsed, MaxLoad):
            parsed = _laid_over(settings.max_load_desired, parsed)
        return replace(settings, **{key: parsed})


def _share(value: Any) -> Fraction:
    """Such as 0.9 or 90%."""
    text = str(value).strip()
    form = re.fullmatch(r"((?:[0-9]{1,20}\.?[0-9]{0,20}|\.[0-9]{1,20})(?:[eE][-+]?[0-9]{1,2})?)\s*(%?)", text)
    if not form:
        raise ValueError(f"{describe(value)} is not a share (write it like 0.9 or 90%)")
    share = Fraction(form[1]) / (100 if form[2] else 1)
    if share > 1:
        advice = f"did you mean {text}%?" if not form[2] and share <= 100 else "write it like 0.9 or 90%"
        raise ValueError(f"{text} is above 1, which is 100%; {advice}")
    return share


def _max_load(value: Any) -> MaxLoad:
    pairs: list[tuple[str, Any]] = []
    if isinstance(value, dict):
        pairs = [(_resource(str(name)), share) for name, share in value.items()]
    else:
        for word in _words(value):
            name, equals, share = word.rpartition("=")
            pairs.append((_resource(name) if equals else "", share))
    ceilings: dict[str, Fraction] = {}
    for name, share in pairs:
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


def _laid_over(base: MaxLoad, over: MaxLoad) -> MaxLoad:
    """One number replaces every ceiling that it binds; a mapping changes just the resources that it names."""
    if over.overall is None:
        return MaxLoad(base.overall, {**base.by_resource, **over.by_resource})
    kept = {name: share for name, share in base.by_resource.items() if name not in (CPU, MEMORY)}
    return MaxLoad(over.overall, {n: share for n, share in kept.items() if not is_extended(n)} | {**over.by_resource})


def _words(value: Any) -> list[str]:
    """The items of a list, or of a text that has commas between them."""
    items = value if isinstance(value, list | tuple) else [value]
    for item in items:
        if re.fullmatch(r"(.*=)?0,[0-9]+", scalar(item)):
            raise ValueError(f"{item!r} has a decimal comma; did you mean {item.replace(',', '.')}?")
    return [word.strip() for item in items for word in str(item).strip().strip(",").split(",")]


def _duration(value: Any) -> float:
    """Such as 90s, 2m or 1h30m."""
    text = str(value).strip()
    if re.fullmatch(r"[1-9][0-9]*", text):
        raise ValueError(f"{text} has no unit; did you mean {text}s?")
    return parse_duration(text)


def _policy(value: Any) -> str:
    name = str(value).strip().lower()
    if name not in POLICIES:
        raise ValueError(unknown("policy", str(value), POLICIES))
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
    if not isinstance(value, dict):
        raise ValueError(f"expected `resource: amount` pairs, like {{nvidia.com/gpu: 8}}; found {describe(value)}")
    amounts: dict[str, int] = {}
    for name, amount in value.items():
        with error_context(str(name)):
            amounts[_resource(str(name))] = min(thousandths(scalar(amount)), 2**72)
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


PARSERS: dict[str, Callable[[Any], Any]] = {
    "max-load": _max_load,
    "duration": _duration,
    "policy": _policy,
    "share": _share,
    "namespaces": _namespaces,
    "rule": read_rule,
    "url": read_url,
    "headers": read_headers,
    "log-pattern": read_log_pattern,
    "amounts": _amounts,
    "weight": _weight,
    "team-key": _team_key,
    "namespace-patterns": lambda value: tuple(dict.fromkeys(read_pattern("namespace", word) for word in _words(value))),
    "labels": read_labels,
    "label-selector": read_selector,
    "label-keys": _label_keys,
    "schedule": read_schedule,
    "toleration": read_toleration,
}
"""By the form that a setting's type names with `written_as`. Each raises ValueError."""
