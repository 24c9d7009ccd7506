"""Reading and trimming objects by path. Any field may be missing, or of the wrong type."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

Body = dict[str, Any]
Entry = int | str | None
"""What `*` stands for: a position in a list, or a key of a map."""
Steps = Sequence[str | int]
Writes = dict[Steps, Any]
"""The fields that a patch sets, with their values."""
Keep = Callable[[Any], Any]
"""Gives what is kept of a value; None to drop it."""
Tree = dict[str, "Tree | Keep"]


class Unreadable(ValueError):
    """A field that a job cannot do without is missing or is nonsense."""


@cache
def steps(path: str, entry: Entry = None) -> tuple[str | int, ...]:
    return tuple(entry if step == "*" and entry is not None else step for step in path.split("."))


def follow(value: Any, path: Steps) -> Any:
    for step in path:
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and isinstance(step, int) and step < len(value):
            value = value[step]
        else:
            return None
    return value


def get(body: Any, path: str, entry: Entry = None) -> Any:
    return follow(body, steps(path, entry)) if path else None


def text(body: Any, path: str, entry: Entry = None) -> str:
    value = get(body, path, entry)
    return value if isinstance(value, str) else ""


def items(body: Any, path: str, entry: Entry = None) -> list[Any]:
    value = get(body, path, entry)
    return value if isinstance(value, list) else []


def count(body: Any, path: str, entry: Entry = None) -> int | None:
    value = get(body, path, entry)
    if value is not None and (type(value) is not int or not 0 <= value < 2**31):
        raise Unreadable(f"{shown(path, entry)} is {value!r}, which is not a count")
    return value


def entries(value: Any) -> Iterator[tuple[int | str, Any]]:
    if isinstance(value, list):
        yield from enumerate(value)
    elif isinstance(value, dict):
        yield from sorted(value.items())


def shown(path: str, entry: Entry) -> str:
    return path.replace(".*", f"[{entry}]" if isinstance(entry, int) else f".{entry}")


def plain(value: Any) -> Any:
    """Scalars, and lists of them. Of a map only its presence is kept, since anything could be in it."""
    if isinstance(value, list):
        return [plain(item) for item in value]
    return {} if isinstance(value, dict) else value


def graft(tree: Tree, path: Steps, keep: Keep = plain) -> None:
    """Have `trim` keep one more path. One that lies under a path already kept is left to that one."""
    for step in path[:-1]:
        below = tree.setdefault(str(step), {})
        if not isinstance(below, dict):
            return
        tree = below
    tree.setdefault(str(path[-1]), keep)


def trim(value: Any, tree: "Tree | Keep") -> Any:
    """Maps on the way to a kept field stay even when empty: a patch's guards must know which of them exist."""
    if not isinstance(tree, dict):
        return tree(value)
    if "*" in tree and isinstance(value, list):
        return [trim(item, tree["*"]) for item in value]
    if not isinstance(value, dict):
        return None
    kept = {}
    for key in value if "*" in tree else tree:
        if value.get(key) is not None and (below := trim(value[key], tree[key if key in tree else "*"])) is not None:
            kept[key] = below
    return kept
