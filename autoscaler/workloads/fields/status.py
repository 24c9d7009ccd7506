"""The signs by which an object says that it has finished, or is suspended."""

from collections.abc import Mapping, Sequence
from typing import Any

from autoscaler.workloads.fields.paths import Body, Entry, entries, get, items, shown

CONDITIONS = "status.conditions"


def true_conditions(types: Sequence[str | bool], conditions: Any) -> list[Body] | None:
    return [
        {"type": condition["type"], "status": "True"}
        for _, condition in entries(conditions)
        if get(condition, "type") in types and get(condition, "status") in ("True", True)
    ] or None


def says(body: Body, entry: Entry, signs: Mapping[str, tuple[str | bool, ...]]) -> str:
    """The first of the signs that the object shows, in words."""
    for path, values in signs.items():
        if path == CONDITIONS:
            for condition in items(body, path):
                if condition["type"] in values:
                    return f"condition {condition['type']}"
        elif (value := get(body, path, entry)) is not None and value in values:
            return f"{shown(path, entry)} is {str(value).lower() if isinstance(value, bool) else value}"
    return ""
