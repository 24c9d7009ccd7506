"""What the JSON and the YAML parser give: values that remember how they were typed, and batches of objects."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

MAX_DEPTH = 200
"""The deepest schemas of custom resources reach about 40."""
TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep, which is the limit"


@dataclass(frozen=True)
class AsTyped:
    """A number or boolean such as `007`, `1.10` or `no`, with its text: it may turn out to be a label's value."""

    value: bool | int | float
    text: str

    def __str__(self) -> str:
        return self.text


def number(value: int | float, text: str) -> Any:
    """A parsed number, of which `str` gives the text. One that is too large for a float stays text."""
    if not math.isfinite(value):
        return text
    return value if str(value) == text else AsTyped(value, text)


def copied(value: Any) -> Any:
    """A copy that shares no mapping or list, not even where YAML's aliases did."""
    return _mapped(value, lambda single: single)


def builtin(value: Any) -> Any:
    """Such a copy, with each `AsTyped` replaced by its value."""
    return _mapped(value, lambda single: single.value if isinstance(single, AsTyped) else single)


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _mapped(inner, change) for key, inner in value.items()}
    return [_mapped(inner, change) for inner in value] if isinstance(value, list) else change(value)


class Batch(NamedTuple):
    """Some of a file's objects, in order."""

    items: Sequence[Any]
    """Each is parsed already, or is JSON in a `msgspec.Raw`."""
    place: Callable[[int | None], str]
    """The file and line of the item at an index, or with None of the batch as a whole."""
    header: dict[str, Any] | None = None
    """The other fields of the list that they are in, as far as they are known yet."""
