"""Keys as people write them, and the nearest known one when they miss."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any


def fold(key: str) -> str:
    """The same for `max_load_desired`, `max-load-desired` and `maxLoadDesired`."""
    return re.sub("[-_]", "", key.strip()).lower()


def nearest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_fold = {fold(name): name for name in known}
    begun = [name for name in by_fold if len(fold(word)) > 2 and name.startswith(fold(word))]
    matches = get_close_matches(fold(word), begun or by_fold, n=1, cutoff=0 if begun else cutoff)
    return by_fold[matches[0]] if matches else None


def unknown(what: str, word: str, known: Iterable[str]) -> str:
    """Such as `unknown key 'coldown'; did you mean 'cooldown'?`."""
    known = list(known)
    match = nearest(word, known)
    return f"unknown {what} {word!r}; " + (f"did you mean {match!r}?" if match else f"choose from {', '.join(known)}")


def known_keys(mapping: Any, known: Iterable[str]) -> dict[str, Any]:
    """The mapping under the known spelling of each key, less the keys that have no value."""
    if not isinstance(mapping, dict):
        raise ValueError(f"expected `key: value` pairs, found {describe(mapping)}")
    by_fold = {fold(name): name for name in known}
    spelled: dict[str, str] = {}
    for key in mapping:
        name = by_fold.get(fold(str(key)))
        if name is None:
            raise ValueError(unknown("key", str(key), by_fold.values()))
        if name in spelled:
            raise ValueError(f"{name} is given twice, as {spelled[name]!r} and as {key!r}")
        spelled[name] = key
    return {name: mapping[key] for name, key in spelled.items() if mapping[key] is not None}


@contextmanager
def error_context(place: str, raising: type[Exception] = ValueError) -> Iterator[None]:
    """Puts the place before the message of a ValueError."""
    try:
        yield
    except ValueError as error:
        raise raising(f"{place}: {error}" if place else str(error)) from None


def describe(value: Any) -> str:
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    return "nothing" if value is None else repr(str(value)[:60])
