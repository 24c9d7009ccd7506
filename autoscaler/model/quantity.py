"""Kubernetes quantities, parsed exactly.

Amounts stay in integer thousandths until a pod's containers are summed, because that is where the scheduler rounds.
"""

import math
import re
from collections.abc import Mapping
from decimal import ROUND_UP, Context, Decimal
from fractions import Fraction
from functools import lru_cache
from itertools import compress

Quantity = str | int | float
ResourceList = dict[str, Quantity]
Resources = dict[str, int]
"""CPU in millicores, everything else in whole units."""

CPU = "cpu"
MEMORY = "memory"
PODS = "pods"

_BINARY = {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40, "Pi": 2**50, "Ei": 2**60}
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_FORM = re.compile(r"([+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+))(?:([KMGTPE]i)|[eE]([+-]?[0-9]+)|([numkMGTPE]?))")
_GPU = re.compile(r"[^/]+/(?:v?gpu(?:\.shared)?|mig(?:-.+)?)|gpu\.[^/]+/(?!memory|millicores|tiles|.*monitoring).+")
_MOST = 10**150
"""The server takes any exponent. Anything larger counts as this, which no node has and a float can still hold."""
_ROUNDING_UP = Context(prec=200, rounding=ROUND_UP, traps=[])


@lru_cache(maxsize=8192, typed=True)
def thousandths(quantity: Quantity) -> int:
    """Round up to thousandths, as the API server does. Raises ValueError for anything that it would refuse."""
    value = exact(quantity)
    if value < 0:
        raise ValueError(f"{quantity!r} is negative")
    return math.ceil(value * 1000)


def exact(quantity: Quantity) -> Fraction:
    """Its value, to the billionth that Kubernetes keeps. Raises ValueError if it is no quantity."""
    form = _FORM.fullmatch(str(quantity).strip())
    if not form:
        raise ValueError(f"{quantity!r} is not a quantity (write it like 500m, 2 or 16Gi)")
    number, binary, exponent, decimal = form.groups()
    value = _ROUNDING_UP.create_decimal(f"{number}e{exponent or _DECIMAL[decimal or '']}")
    most = (2**63 - 1 if binary else _MOST) * 10**9
    billionths = math.ceil(min(_ROUNDING_UP.multiply(value.copy_abs(), _BINARY.get(binary, 1) * 10**9), Decimal(most)))
    return Fraction(-billionths if value < 0 else billionths, 10**9)


def parse_list(quantities: Mapping[str, Quantity], field: str) -> dict[str, int]:
    """Thousandths of each resource. An error names `field` and the resource."""
    parsed = {}
    for name, quantity in quantities.items():
        try:
            parsed[name] = thousandths(quantity)
        except ValueError as error:
            raise ValueError(f"{field}.{name}: {error}") from None
    return parsed


def to_units(amounts: Mapping[str, int]) -> Resources:
    """Thousandths to the scheduler's units, rounded up."""
    return {name: amount if name == CPU else -(-amount // 1000) for name, amount in amounts.items()}


@lru_cache(maxsize=1024)
def is_extended(resource: str) -> bool:
    """Whether this is a device, such as a GPU of any vendor."""
    return "/" in resource and "kubernetes.io/" not in resource


def is_bytes(resource: str) -> bool:
    return resource in (MEMORY, "ephemeral-storage", "storage") or resource.startswith("hugepages-")


def devices(amounts: Mapping[str, int]) -> int:
    return sum(compress(amounts.values(), map(is_extended, amounts)))


@lru_cache(maxsize=1024)
def is_gpu(resource: str) -> bool:
    """A GPU or a MIG slice, from a device plugin or a DRA driver. Not GPU memory, a NIC or a ComputeDomain channel."""
    return bool(_GPU.fullmatch(resource))


def gpus(amounts: Mapping[str, int]) -> int:
    """How many GPUs some requests hold. In a plan, a pod's requests include the devices of its claims."""
    return sum(compress(amounts.values(), map(is_gpu, amounts)))


def format_amount(resource: str, amount: int) -> str:
    """An amount for people: `1.5` CPUs, `16Gi`. Bytes are rounded to a tenth of their unit."""
    if abs(amount) > 10**24:
        return f"{amount / (1000 if resource == CPU else 1):g}"
    if resource == CPU:
        return f"{amount / 1000:.3f}".rstrip("0").rstrip(".")
    if is_bytes(resource):
        for suffix, size in reversed(_BINARY.items()):
            if abs(amount) >= size:
                return f"{amount / size:.1f}".removesuffix(".0") + suffix
    return str(amount)


def format_resources(amounts: Mapping[str, int]) -> str:
    """Such as `4 CPU, 16Gi memory, 1 nvidia.com/gpu`."""
    names = sorted(amounts, key=resource_order)
    return ", ".join(f"{format_amount(n, amounts[n])} {'CPU' if n == CPU else n}" for n in names) or "nothing"


def resource_order(resource: str) -> tuple[int, str]:
    """Sorts CPU, memory, devices, then the rest."""
    return {CPU: 0, MEMORY: 1}.get(resource, 2 if is_extended(resource) else 3), resource
