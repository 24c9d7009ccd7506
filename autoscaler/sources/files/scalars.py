"""What the JSON and the YAML parser both hand on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

MAX_DEPTH = 200
"""The deepest schemas of custom resources reach about 40."""
TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep, which is the limit"


class TypedInt(int):
    """A number such as `007`, of which `str` gives what was typed: it may turn out to be a label's value."""

    text: str

    def __str__(self) -> str:
        return self.text


class TypedFloat(float):
    """A number such as `1.10`, of which `str` gives what was typed."""

    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class TypedBool:
    """A boolean such as `yes` or `True`, of which `str` gives what was typed."""

    value: bool
    text: str

    def __str__(self) -> str:
        return self.text


def keep_text(number: int | float, text: str) -> int | float:
    if str(number) == text:
        return number
    typed = TypedInt(number) if isinstance(number, int) else TypedFloat(number)
    typed.text = text
    return typed


def plain(value: Any, as_typed: bool = False) -> Any:
    """A copy in Python's own types."""
    if isinstance(value, dict):
        return {key: plain(inner, as_typed) for key, inner in value.items()}
    if isinstance(value, list):
        return [plain(inner, as_typed) for inner in value]
    if isinstance(value, TypedBool) and not as_typed:
        return value.value
    if isinstance(value, TypedInt | TypedFloat) and not as_typed:
        return int(value) if isinstance(value, int) else float(value)
    return value


class Batch(NamedTuple):
    """Some of a file's objects, in order."""

    items: Sequence[Any]
    """Each is parsed already, or is JSON in a `msgspec.Raw`."""
    place: Callable[[int | None], str]
    """The file and line of the item at an index, or with None of the batch as a whole."""
    header: dict[str, Any] | None = None
    """The other fields of the list that they are in, as far as they are known yet."""
