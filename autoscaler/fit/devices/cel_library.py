"""CEL as Kubernetes sets it up for device selectors. Imported only when there is a selector to evaluate.

The runtime takes no types of ours, so a quantity or a version is bytes: a letter for the type, then a canonical text.
"""

import re
from collections.abc import Callable
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_optional, ext_strings

from autoscaler.model.quantity import exact

_NUMBER = r"(0|[1-9][0-9]*)"
_SEMVER = re.compile(rf"({_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-([0-9A-Za-z.-]+))?)(?:\+[0-9A-Za-z.-]+)?")


def quantity(text: str) -> bytes:
    return _as_quantity(exact(text))


def semver(text: str, normalize: bool = False) -> bytes:
    if normalize and (loose := re.fullmatch(r"v?([0-9]+)(?:\.([0-9]+))?(?:\.([0-9]+)([-+].*)?)?", text)):
        text = ".".join(str(int(part or 0)) for part in loose.groups()[:3]) + (loose[4] or "")
    if not (form := _SEMVER.fullmatch(text)):
        raise ValueError(f"{text!r} is not a semantic version")
    return b"v" + form[1].encode()


def evaluate(expression: str, device: dict[str, Any]) -> bool | str:
    """Whether an expression selects a device, or what went wrong."""
    program = _compiled(expression)
    if isinstance(program, str):
        return program
    try:
        result = program.eval(data={"device": device})
    except RuntimeError as error:
        return str(error)
    if result.type() == cel.Type.BOOL:
        return bool(result.value())
    return str(result.value()) if result.type() == cel.Type.ERROR else "it gives no boolean"


@lru_cache(maxsize=512)
def _compiled(expression: str) -> cel.Expression | str:
    try:
        return _environment().compile(expression)
    except RuntimeError as error:
        return str(error).partition("\n")[0]


def _as_quantity(value: Fraction) -> bytes:
    return f"q{value}".encode()


def _amount(value: bytes | int) -> Fraction:
    if isinstance(value, int):
        return Fraction(value)
    if not value.startswith(b"q"):
        raise ValueError("no such overload: it is not a quantity")
    return Fraction(value[1:].decode())


def _version(value: bytes) -> tuple[Any, ...]:
    """Sorts by precedence: a pre-release comes before its release, and its numbers before its words."""
    if not (value.startswith(b"v") and (form := _SEMVER.fullmatch(value[1:].decode()))):
        raise ValueError("no such overload: it is not a version")
    parts = [(0, int(part), "") if part.isdigit() else (1, 0, part) for part in (form[5] or "").split(".")]
    return int(form[2]), int(form[3]), int(form[4]), form[5] is None, parts


def _compare(a: bytes, b: bytes) -> int:
    key: Callable[[bytes], Any] = _version if a.startswith(b"v") else _amount
    return int(key(a) > key(b)) - int(key(a) < key(b))


def _is_integer(value: bytes) -> bool:
    return _amount(value).denominator == 1 and abs(_amount(value)) < 2**63


def _as_integer(value: bytes) -> int:
    if not _is_integer(value):
        raise ValueError("cannot convert value to integer")
    return int(_amount(value))


def _parses(parse: Callable[..., bytes]) -> Callable[..., bool]:
    def check(*args: Any) -> bool:
        try:
            return bool(parse(*args))
        except ValueError:
            return False

    return check


@cache
def _environment() -> cel.Env:
    text, ours, integer, boolean = cel.Type.STRING, cel.Type.BYTES, cel.Type.INT, cel.Type.BOOL

    def declare(
        name: str, result: cel.Type, impl: Callable[..., Any], *overloads: list[cel.Type], member: bool = True
    ) -> cel.FunctionDecl:
        return cel.FunctionDecl(
            name, [cel.Overload(f"{name}_{i}", result, types, member, impl) for i, types in enumerate(overloads)]
        )

    functions = [
        declare("quantity", ours, quantity, [text], member=False),
        declare("isQuantity", boolean, _parses(quantity), [text], member=False),
        declare("sign", integer, lambda a: _compare(a, b"q0"), [ours], member=False),
        declare("semver", ours, semver, [text], [text, boolean], member=False),
        declare("isSemver", boolean, _parses(semver), [text], [text, boolean], member=False),
        declare("compareTo", integer, _compare, [ours, ours]),
        declare("isGreaterThan", boolean, lambda a, b: _compare(a, b) > 0, [ours, ours]),
        declare("isLessThan", boolean, lambda a, b: _compare(a, b) < 0, [ours, ours]),
        declare("add", ours, lambda a, b: _as_quantity(_amount(a) + _amount(b)), [ours, ours], [ours, integer]),
        declare("sub", ours, lambda a, b: _as_quantity(_amount(a) - _amount(b)), [ours, ours], [ours, integer]),
        declare("isInteger", boolean, _is_integer, [ours]),
        declare("asInteger", integer, _as_integer, [ours]),
        declare("asApproximateFloat", cel.Type.DOUBLE, lambda a: float(_amount(a)), [ours]),
        declare("major", integer, lambda a: _version(a)[0], [ours]),
        declare("minor", integer, lambda a: _version(a)[1], [ours]),
        declare("patch", integer, lambda a: _version(a)[2], [ours]),
    ]
    return cel.NewEnv(
        variables={"device": cel.Type.Map(text, cel.Type.DYN)},
        extensions=[ext_bindings.ExtBindings(), ext_optional.ExtOptional(), ext_strings.ExtStrings()],
        functions=functions,
    )
