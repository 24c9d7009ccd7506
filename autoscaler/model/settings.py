"""The settings that planning reads, already checked."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction

from autoscaler.model.kinds import KindSpec
from autoscaler.model.kube.selectors import LabelSelector
from autoscaler.model.quantity import CPU, MEMORY, is_extended


@dataclass(frozen=True)
class MaxLoad:
    """`max_load_desired`. Fractions, so that a load exactly at the ceiling is never a hair over it."""

    overall: Fraction | None = None
    """Binds CPU, memory and every extended resource."""
    by_resource: Mapping[str, Fraction] = field(default_factory=dict)

    def of(self, resource: str) -> Fraction:
        if resource in self.by_resource:
            return self.by_resource[resource]
        if resource in (CPU, MEMORY):
            return Fraction(97, 100) if self.overall is None else self.overall
        return self.overall if self.overall is not None and is_extended(resource) else Fraction(1)


@dataclass(frozen=True)
class JobRule:
    """Opts in the jobs that match all of its selectors. Kind, namespace and name are shell-style patterns."""

    kind: str = "*"
    namespace: str = "*"
    name: str = "*"
    labels: LabelSelector = field(default_factory=LabelSelector)
    annotations: Mapping[str, str] = field(default_factory=dict)
    """Its settings, as annotations less the `autoscale/` prefix. A job's own annotations win."""


@dataclass(frozen=True)
class Settings:
    max_load_desired: MaxLoad = field(default_factory=MaxLoad)
    cooldown: float = 120
    policy: str = "fair"
    min_gain: Fraction = Fraction(1, 5)
    """Running workers move to another job only if that job gains at least this share."""
    restart_cost: float = 30
    """Seconds that a resize costs a job which does not say."""
    namespaces: tuple[str, ...] = ()
    """Where jobs are managed; everywhere, if empty."""
    jobs: tuple[JobRule, ...] = ()
    kinds: tuple[KindSpec, ...] = ()
