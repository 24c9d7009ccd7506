"""Annotations that hold JSON. Whoever can edit a job can put anything in them."""

from typing import TypeVar

import msgspec

T = TypeVar("T")


def decode_json(text: str, into: type[T], longest: int) -> T:
    """Raises ValueError, whatever is wrong with it."""
    if len(text) > longest:
        raise ValueError(f"it is longer than {longest} characters")
    try:
        return msgspec.json.decode(text, type=into)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
