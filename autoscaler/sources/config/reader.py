"""Reads a config's value as the type that is declared for it, so that a new setting needs no code of its own.

msgspec describes each type, and converts plain values. `msgspec.convert` cannot take a whole config: a key has three
spellings, and its hook is not called for a notation whose value has a built-in type, as a duration's does.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from unicodedata import normalize

import msgspec
from msgspec import inspect

from autoscaler.model.spelling import fold, unknown
from autoscaler.sources.files.parsed import builtin

Parser = Callable[[Any], Any]
_PLAIN_TYPES: dict[type, Any] = {inspect.BoolType: bool, inspect.FloatType: float, inspect.UnionType: str | bool}


def read(declared: Any, value: Any, parsers: Mapping[str, Parser] = {}) -> Any:
    """`parsers` has one for each form that `written_as` names. Raises ValueError, which names the place."""

    def convert(info: inspect.Type, value: Any, key: str = "", noun: str = "entry") -> Any:
        with error_context(key):
            match info:
                case inspect.Metadata(extra_json_schema={"format": form}) if form in parsers:
                    return parsers[form](value)
                case inspect.Metadata(type=inner, extra_json_schema=notes):
                    return convert(inner, value, noun=(notes or {}).get("title", noun))
                case inspect.UnionType(types=(inner, inspect.NoneType())):
                    return convert(inner, value)
                case inspect.VarTupleType(item_type=inner):
                    return each(value, noun, lambda item: convert(inner, item))
                case inspect.DictType(value_type=inner):
                    return {name: convert(inner, item, name) for name, item in _by_name(value).items()}
                case inspect.StructType(cls=cls, fields=fields) | inspect.DataclassType(cls=cls, fields=fields):
                    types = {field.name: field.type for field in fields}
                    given = known_keys(value, types, [field.name for field in fields if field.required])
                    return cls(**{name: convert(types[name], item, name) for name, item in given.items()})
            return _single(info, value)

    return convert(inspect.type_info(declared), value)


def _single(info: inspect.Type, value: Any) -> Any:
    text = scalar(value)
    if isinstance(info, inspect.LiteralType) and text not in info.values:
        raise ValueError(unknown("value", text, map(str, info.values)))
    if isinstance(info, inspect.StrType | inspect.LiteralType):
        return text
    if isinstance(info, inspect.IntType):
        if not re.fullmatch(r"-?[0-9]{1,18}", text):
            raise ValueError(f"{describe(value)} is not a whole number")
        return int(text)
    return msgspec.convert(builtin(value), _PLAIN_TYPES[type(info)])


def scalar(value: Any) -> str:
    """A single value, as it was typed."""
    if value is None or isinstance(value, dict | list):
        raise ValueError(f"expected a single value, found {describe(value)}")
    return str(value).lower() if isinstance(value, bool) else str(value).strip()


def each(value: Any, noun: str, parse: Parser) -> tuple[Any, ...]:
    """The items of a list, parsed. An error names its item, as in `rule 2`."""
    if not isinstance(value, list):
        raise ValueError(f"expected a list, with `- ` before each {noun}; found {describe(value)}")
    return tuple(error_context(f"{noun} {number}")(parse)(item) for number, item in enumerate(value, 1))


def pairs(value: Any, form: str = "`key: value` pairs") -> dict[str, Any]:
    """The value, which must be a mapping. `form` says of what."""
    if not isinstance(value, dict):
        raise ValueError(f"expected {form}, found {describe(value)}")
    return value


def known_keys(value: Any, known: Iterable[str], required: Iterable[str] = ()) -> dict[str, Any]:
    """A mapping under the known spelling of each key, less the keys that have no value."""
    by_fold = {fold(name): name for name in known}
    spelled: dict[str, str] = {}
    for key in pairs(value):
        name = by_fold.get(fold(key))
        if name is None:
            raise ValueError(unknown("key", key, by_fold.values()))
        if name in spelled:
            raise ValueError(f"{name} is given twice, as {spelled[name]!r} and as {key!r}")
        spelled[name] = key
    given = {name: value[key] for name, key in spelled.items() if value[key] is not None}
    if missing := [name for name in required if name not in given]:
        raise ValueError(f"it needs {', '.join(missing)}")
    return given


def _by_name(value: Any) -> dict[str, Any]:
    """A mapping whose keys the user chooses. A team's name must match that in a trace, in any Unicode form."""
    names = [normalize("NFC", key) for key in pairs(value)]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{twice[0]} is given twice")
    return dict(zip(names, value.values(), strict=True))


@contextmanager
def error_context(place: str, raising: type[Exception] = ValueError) -> Iterator[None]:
    """Puts the place before the message of a ValueError."""
    try:
        yield
    except ValueError as error:
        raise raising(f"{place}: {error}" if place else str(error)) from None


def describe(value: Any) -> str:
    """What was found, for a message."""
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    return "nothing" if value is None else repr(str(value)[:60])
