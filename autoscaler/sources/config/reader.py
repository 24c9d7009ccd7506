"""Reads a config's value as the type that is declared for it, so that a new setting needs no code to walk it."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from types import NoneType
from typing import Any, Literal, get_args, get_origin, get_type_hints
from unicodedata import normalize

import msgspec

from autoscaler.sources.config.suggest import describe, error_context, known_keys, unknown
from autoscaler.sources.files.scalars import plain


def read(declared: Any, value: Any, parsers: Mapping[str, Callable[[Any], Any]] = {}) -> Any:
    """`parsers` has one for each form that `written_as` names. Raises ValueError, which names the place."""
    origin, inner = get_origin(declared), get_args(declared)
    notes = getattr(declared, "__metadata__", [None])[-1]
    if parse := parsers.get((getattr(notes, "extra_json_schema", None) or {}).get("format", "")):
        return parse(value)
    if inner[1:] == (NoneType,):
        return read(inner[0], value, parsers)
    if get_origin(bare := inner[0] if notes else declared) is tuple:
        return each(value, getattr(notes, "title", None) or "entry", lambda v: read(get_args(bare)[0], v, parsers))
    if origin is dict:
        if not isinstance(value, dict):
            raise ValueError(f"expected `key: value` pairs, found {describe(value)}")
        # A team's name must match that in a trace, whichever Unicode form an editor saved.
        keys = [normalize("NFC", str(key)) for key in value]
        if twice := [key for key, count in Counter(keys).items() if count > 1]:
            raise ValueError(f"{twice[0]} is given twice")
        return {key: _under(key, inner[1], item, parsers) for key, item in zip(keys, value.values(), strict=True)}
    if origin is Literal and scalar(value) not in inner:
        raise ValueError(unknown("value", scalar(value), inner))
    if declared is int:
        if not re.fullmatch(r"-?[0-9]{1,18}", scalar(value)):
            raise ValueError(f"{describe(value)} is not a whole number")
        return int(scalar(value))
    if not (is_dataclass(declared) or hasattr(declared, "__struct_fields__")):
        return scalar(value) if declared is str else msgspec.convert(plain(value), declared)
    hints = get_type_hints(declared, include_extras=True)
    given = known_keys(value, hints)
    struct: Any = msgspec.inspect.type_info(declared)
    if missing := [field.name for field in struct.fields if field.required and field.name not in given]:
        raise ValueError(f"it needs {', '.join(missing)}")
    return struct.cls(**{key: _under(key, hints[key], item, parsers) for key, item in given.items()})


def _under(key: str, declared: Any, value: Any, parsers: Mapping[str, Callable[[Any], Any]]) -> Any:
    with error_context(key):
        return read(declared, value, parsers)


def each(value: Any, noun: str, parse: Callable[[Any], Any]) -> tuple[Any, ...]:
    if not isinstance(value, list):
        raise ValueError(f"expected a list, with `- ` before each {noun}; found {describe(value)}")
    return tuple(error_context(f"{noun} {number}")(parse)(item) for number, item in enumerate(value, 1))


def scalar(value: Any) -> str:
    if value is None or isinstance(value, dict | list):
        raise ValueError(f"expected a single value, found {describe(value)}")
    return str(value).lower() if isinstance(value, bool) else str(value).strip()
