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
        """`function(*args)`, or its last result if the arguments are equal, which costs little if they are the same.

        The function may read nothing but its arguments, and nobody may change those or the result.
        """
        last = self._calls.get(function)
        result: T = last[1] if last and last[0] == args else function(*args)
        self._calls[function] = args, result
        return result
