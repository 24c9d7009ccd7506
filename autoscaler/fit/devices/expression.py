"""One CEL selector: what it reads of a device, the most that it can cost, and its results, cached by content."""

import re
from functools import cache, lru_cache
from types import ModuleType
from typing import Any

from autoscaler.model.kube.dra import Device, DeviceAttribute, DeviceCapacity

Content = tuple[str, tuple[tuple[str, DeviceAttribute], ...], tuple[tuple[str, DeviceCapacity], ...]]
"""A driver, attributes and capacities: all that a selector can see."""

_LONGEST = 10 * 1024
_DOMAIN = r"""device\.(?:attributes|capacity)\[\s*(?:['"][\w.-]+['"]|device\.driver)\s*\]"""
_FIELD = r"""(?:\s*\.\??(\w+)\b(?!\s*\()|\[\??['"](\w+)['"]\])"""
_READ = re.compile(rf"""{_DOMAIN}{_FIELD}|['"](\w+)['"]\s+in\s+{_DOMAIN}(?!\s*[.\[])|device\.driver\b""")
_ALIAS = re.compile(rf"cel\.bind\(\s*(\w+)\s*,\s*{_DOMAIN}\s*,")
_LOOP = re.compile(r"\b(?:all|exists|exists_one|map|filter)\b(?!['\"])")
_COPY = re.compile(r"\b(?:replace|join|format|split)\b(?!['\"])")


class Expression:
    """A selector's text, and what can be told from that alone."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.reads: frozenset[str] | None = None
        """The names of the attributes and capacities that it reads. None if it may read any."""
        self.cost = 10**18
        """Roughly, the most that one evaluation takes, in tenths of a microsecond."""
        if len(text) <= _LONGEST:
            self.reads, self.cost = _reads(text), _cost(text)
        # Kubernetes gives an empty map for an unknown domain, and yet does not list it among the domains.
        listed = re.search(r"\.(?:attributes|capacity)\b(?!\[[^?])", text)
        self._domains = [] if listed else re.findall(r"""\[\s*['"]([\w.-]+)['"]\s*\]""", text[:_LONGEST])
        self._own_domain = not listed

    def evaluate(self, content: Content) -> bool | str:
        """Whether it selects a device, or what went wrong."""
        from autoscaler.fit.devices import cel_library  # Slow to import, and few clusters have a selector.

        driver, attributes, capacities = content
        domains = [*self._domains, *([driver] if self._own_domain else [])]
        device: dict[str, Any] = {field: {domain: {} for domain in domains} for field in ("attributes", "capacity")}
        try:
            for field, entries in (("attributes", attributes), ("capacity", capacities)):
                for key, entry in entries:
                    domain, _, name = key.rpartition("/")
                    device[field].setdefault(domain or driver, {})[name] = _value(cel_library, entry)
        except ValueError as error:
            return str(error)
        return cel_library.evaluate(self.text, device | {"driver": driver})


@lru_cache(maxsize=1024)
def expression(text: str) -> Expression:
    return Expression(text)


@lru_cache(maxsize=65536)
def cached_result(text: str, content: Content) -> bool | str:
    return expression(text).evaluate(content)


def contents(devices: list[tuple[str, Device]], reads: frozenset[str] | None) -> list[Content]:
    """Each driver's device, less what is not read: every device has a UUID of its own, and few selectors look at it."""
    wanted = cache(lambda keys: [key for key in keys if reads is None or key.rpartition("/")[2] in reads])
    return [
        (
            driver,
            tuple([(key, device.attributes[key]) for key in wanted(tuple(device.attributes))]),
            tuple([(key, device.capacity[key]) for key in wanted(tuple(device.capacity))]),
        )
        for driver, device in devices
    ]


def _reads(text: str) -> frozenset[str] | None:
    aliases = _ALIAS.findall(text)
    rest, found = _ALIAS.sub("(", text), []
    for pattern in (_READ, *(re.compile(rf"(?<![\w.]){alias}{_FIELD}") for alias in set(aliases))):
        found += pattern.findall(rest)
        rest = pattern.sub(" ", rest)
    if not set(re.findall(r"""(?<![\w'"])\w+""", rest)).isdisjoint(("device", *aliases)):
        return None
    return frozenset(name for names in found for name in names if name)


def _cost(text: str) -> int:
    """The most that one evaluation takes. It cannot be interrupted, so what repeats work counts at its worst."""
    loops, binds = len(_LOOP.findall(text)), len(re.findall(r"\b(?:bind|optMap|optFlatMap)\b", text))
    growth = (text.count("+") + 1) ** min(binds + loops + 1, 64) * len(text) ** min(len(_COPY.findall(text)), 8)
    if binds > 2:  # A list or map of what is bound multiplies it too.
        growth *= (text.count(",") - 2 * binds + 1) ** min(binds - 2, 64)
    repeats = max(text.count(",") + 1, 32) ** min(loops, 8)
    patterns = text.count("matches") * (100_000 if "{" in text else 500)
    return int(300 + (len(text) + patterns) * max(growth, 1) * repeats)


def _value(library: ModuleType, entry: DeviceAttribute | DeviceCapacity) -> object:
    if isinstance(entry, DeviceCapacity):
        return library.quantity(str(entry.value))
    if entry.version is not None:
        return library.semver(entry.version)
    for value in (entry.string, entry.integer, entry.boolean):
        if value is not None:
            return value
    raise ValueError("an attribute is of a type that is not known")
