"""What all Kubernetes objects share, and a workload as it is cached."""

from functools import cached_property
from typing import Annotated, Any, NamedTuple

import msgspec

Key = tuple[str, str]
"""Namespace and name. The namespace is empty for a cluster-scoped object."""

Labels = dict[str, str]
Int32 = Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)]
Int64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]


class Fields(msgspec.Struct, rename="camel", omit_defaults=True, frozen=True, gc=False):
    """Part of a Kubernetes object, under its own field names.

    Decoding skips whatever is not declared, so encoding one again gives just the fields that planning reads.
    """


class Present(Fields, frozen=True):
    """A field of which only the presence matters."""


class NamedMeta(Fields, frozen=True):
    """An object's name and namespace."""

    name: str = ""
    namespace: str = ""


class ObjectMeta(NamedMeta, frozen=True):
    """An object's name, namespace and labels."""

    labels: Labels = {}


class CreatedMeta(NamedMeta, frozen=True):
    """An object's name, namespace and age."""

    creation_timestamp: str | None = None


class KeptObject(Fields, frozen=True):
    """An object that a `Cluster` keeps just as it is decoded, unlike a node, a pod or a workload."""

    kind: str = ""
    metadata: NamedMeta = NamedMeta()


class Owner(Fields, frozen=True):
    """An ownerReference."""

    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Condition(Fields, frozen=True):
    """One entry of `status.conditions`."""

    type: str = ""
    status: str = ""
    reason: str = ""
    last_transition_time: str = ""
    message: str = ""


class ApiResource(NamedTuple):
    """A kind, and where the API server keeps it."""

    api_version: str
    kind: str
    plural: str
    namespaced: bool = True

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def path(self, namespace: str = "", name: str = "") -> str:
        root = f"/apis/{self.api_version}" if self.group else f"/api/{self.api_version}"
        scope = f"/namespaces/{namespace}" if namespace else ""
        return f"{root}{scope}/{self.plural}" + (f"/{name}" if name else "")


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


class UnreadableObject(Fields, frozen=True):
    """Its name, the fault, and the few fields that tell what it bears on. With no name, it is every one of its kind."""

    group: str
    kind: str
    problem: str
    namespace: str = ""
    name: str = ""
    labels: Labels = {}
    related: tuple[str, ...] = ()
    """The names of its owners, and of the object that it scales."""
    node: str = ""
    """Where a pod holds room."""

    @property
    def key(self) -> tuple[str, str, str, str]:
        return self.group, self.kind, self.namespace, self.name

    def __str__(self) -> str:
        if not self.name:
            return f"the kind {self.kind}"
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"
