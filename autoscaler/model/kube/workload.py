"""An object that runs pods, or that scales one which does, as it is cached."""

from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from autoscaler.model.kube.meta import ApiResource


class WorkloadKey(NamedTuple):
    """What tells one workload from every other."""

    group: str
    kind: str
    namespace: str
    name: str


class Workload(msgspec.Struct, frozen=True, dict=True):
    """A workload's kind, name and trimmed fields."""

    resource: ApiResource
    namespace: str
    name: str
    body: dict[str, Any]
    """The object under its own field names, trimmed to what `workloads` reads. It has no resourceVersion."""
    resource_version: str = ""
    proposed: bool = False
    """Laid over the source by `--with`, so no controller has acted on it."""
    replaced_sizes: tuple[tuple[str, int], ...] = ()
    """The live size of each part to which `--with` gave another."""

    @property
    def key(self) -> WorkloadKey:
        return WorkloadKey(self.resource.group, self.resource.kind, self.namespace, self.name)

    @cached_property
    def memo(self) -> dict[str, Any]:
        """What `workloads` has worked out from it. A changed object is a new Workload, so this never goes stale."""
        return {}
