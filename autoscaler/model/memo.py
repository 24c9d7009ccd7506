"""What `watch` need not work out again for each plan."""

from collections.abc import Callable
from typing import Any, TypeVar, TypeVarTuple

Args = TypeVarTuple("Args")
T = TypeVar("T")


class Memo:
    """The last call of each function, with its result. It is kept on the object that the calls are about."""

    def __init__(self) -> None:
        self._calls: dict[object, tuple[object, Any]] = {}

    def call(self, function: Callable[[*Args], T], *args: *Args) -> T:
        """The function may read nothing but its arguments, and nobody may change those or the result.

        Tuples compare their items by identity first, so arguments that have not changed cost next to nothing.
        """
        last = self._calls.get(function)
        result: T = last[1] if last and last[0] == args else function(*args)
        self._calls[function] = args, result
        return result
