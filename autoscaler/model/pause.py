"""The pauses that `autoscale pause` and a namespace's admin store, as annotations of Namespaces."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from autoscaler.model.kube.admission import CLUSTER_PAUSE, PAUSE, PAUSED, Namespace
from autoscaler.model.times import format_time, parse_time

CLUSTER_NAMESPACE = "kube-system"
"""It holds the cluster's pause, since every cluster has it and only the cluster's admins may change it."""
LONGEST_REASON = 200


class StoredPause(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel", forbid_unknown_fields=True):
    """The JSON in `autoscale/pause` and `autoscale/cluster-pause`."""

    until: str | None = None
    reason: str = ""
    growth_only: bool = False


class Pause(msgspec.Struct, frozen=True):
    """A stop to the resizes in one namespace, or in the cluster."""

    namespace: str | None
    """Null for the whole cluster."""
    until: str | None = None
    """Null if it lasts until `autoscale resume`."""
    reason: str = ""
    growth_only: bool = False
    """Jobs still shrink."""

    @property
    def message(self) -> str:
        scope = f"namespace {self.namespace}" if self.namespace else "the cluster"
        end = self.until or f"`{self.resume_command}`"
        paused = f"{'growth in ' if self.growth_only else ''}{scope} is paused until {end}"
        return f"{paused}: {self.reason}" if self.reason else paused

    @property
    def resume_command(self) -> str:
        return "autoscale resume" + (f" -n {self.namespace}" if self.namespace else "")


class Pauses(NamedTuple):
    """Those in force, by namespace. The cluster's are under None, and come first."""

    by_namespace: dict[str | None, list[Pause]]

    @classmethod
    def read(cls, namespaces: Iterable[Namespace], now: float) -> "Pauses":
        found: dict[str | None, list[Pause]] = {}
        for pause in sorted((p for one in namespaces for p in _stored(one)), key=lambda p: p.namespace or ""):
            if pause.until is None or now < parse_time(pause.until):
                found.setdefault(pause.namespace, []).append(pause)
        return cls(found)

    @property
    def all(self) -> list[Pause]:
        return [pause for some in self.by_namespace.values() for pause in some]

    def of(self, namespace: str) -> Pause | None:
        """The strictest that covers a namespace."""
        covering = (*self.by_namespace.get(None, ()), *self.by_namespace.get(namespace, ()))
        return min(covering, key=lambda pause: pause.growth_only, default=None)


def _stored(namespace: Namespace) -> Iterator[Pause]:
    """One that cannot be read is a pause with no end, for somebody meant to stop resizes."""
    name, annotations = namespace.metadata.name, namespace.metadata.annotations
    if annotations is None:
        return
    if annotations.cluster_pause and name == CLUSTER_NAMESPACE:
        yield _parsed(None, CLUSTER_PAUSE, annotations.cluster_pause)
    if annotations.pause:
        yield _parsed(name, PAUSE, annotations.pause)
    if (switch := annotations.paused.strip().lower()) not in ("", "false"):
        fault = "" if switch == "true" else ', which is neither "true" nor "false"'
        yield Pause(name, reason=f"it has {PAUSED}{fault}")


def _parsed(namespace: str | None, annotation: str, text: str) -> Pause:
    try:
        stored = msgspec.json.decode(text, type=StoredPause)
        until = None if stored.until is None else format_time(parse_time(stored.until))
    except ValueError:
        good = '{"until": "2026-01-31T12:00:00Z", "reason": "upgrade", "growthOnly": false}'
        return Pause(namespace, reason=f"{annotation} cannot be read (write it like {good})")
    return Pause(namespace, until, stored.reason[:LONGEST_REASON], stored.growth_only)
