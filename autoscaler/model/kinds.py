"""A workload kind as data. Built-in kinds and those under `kinds` in the config are described alike.

A path is field names joined by dots, from the top of the object. Where an object has several parts (worker groups,
tasks, roles), `*` stands for each entry of the list or map that holds them. A label's value may use `{name}`, `{uid}`
and `{part}`.
"""

import re
from typing import Annotated, Literal

import msgspec

from autoscaler.model.kube.meta import ApiResource

RemovalOrder = Literal["unknown", "highest-index", "job", "replica-set"]
PodLabels = Annotated[dict[str, str], msgspec.Meta(extra_json_schema={"format": "labels"})]

_PATH = re.compile(r"[\w-]+(\.[\w-]+)*(\.\*(\.[\w-]+)+)?")
_NAME = r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?"


class FixedPart(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Pods that are counted and never resized, such as a master."""

    pod_labels: PodLabels
    template: str = ""
    """Without it, only the pods that exist are counted."""
    replicas: str = ""
    """Without it, there is one pod."""

    def __post_init__(self) -> None:
        if not self.pod_labels:
            raise ValueError("pod_labels is empty, so its pods cannot be found")
        _check_labels(self.pod_labels)
        for name in ("template", "replicas"):
            _check_path(name, getattr(self, name), parts="")


class KindSpec(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Where a kind of workload keeps its size, template and state. A path is field names joined by dots."""

    api_version: str
    kind: str
    plural: str
    replicas: str
    """The size: the one field that a resize writes."""
    template: str
    """The path of the workers' pod template."""
    pod_labels: PodLabels = {}
    """What the controller puts on each worker. They find its pods, unless the object has a `selector`."""
    selector: str = ""
    """The path of the object's own selector of its pods."""
    default_replicas: int = 1
    min_replicas: str = ""
    max_replicas: str = ""
    pods_per_replica: str = ""
    removal_order: RemovalOrder = "unknown"
    index_label: str = ""
    """The pod label that numbers replicas from 0. Without it, the number that ends the pod's name does."""
    part_name: str = ""
    """Where an entry of a list of parts has its name. The entries of a map go by their keys."""
    worker_parts: tuple[str, ...] = ()
    """The parts that may be resized, in any case; all, if empty. The others are fixed."""
    fixed_parts: Annotated[tuple[FixedPart, ...], msgspec.Meta(title="part")] = ()
    finished: dict[str, tuple[str | bool, ...]] = {}
    """Paths, each with the values that say so. Under `status.conditions`, the types that say so when True."""
    suspended: dict[str, tuple[str | bool, ...]] = {}
    succeeded: str = ""
    """The number of workers that have succeeded. Here `*` is the entry with the part's name."""

    def __post_init__(self) -> None:
        if not re.fullmatch(f"{_NAME}/{_NAME}", self.api_version):
            raise ValueError(f"api_version: {self.api_version!r} is not a group and version, like example.com/v1")
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9-]*", self.kind):
            raise ValueError(f"kind: {self.kind!r} is not a kind, like TrainingRun")
        if not re.fullmatch(_NAME, self.plural):
            raise ValueError(f"plural: {self.plural!r} is not a resource's name, like trainingruns")
        if not self.replicas.startswith("spec."):
            raise ValueError(f"replicas: {self.replicas!r} is not a path under spec, like spec.replicas")
        if not self.template:
            raise ValueError("template is empty; give the path of the workers' pod template, like spec.template")
        for name in ("replicas", "template", "selector", "min_replicas", "max_replicas", "pods_per_replica"):
            _check_path(name, getattr(self, name), self.parts)
        _check_path("part_name", self.part_name, self.parts)
        _check_path("succeeded", self.succeeded, self.succeeded.rpartition(".*")[0] if self.parts else "")
        for name in ("finished", "suspended"):
            for path in getattr(self, name):
                _check_path(name, path or ".", self.parts)
        _check_labels(self.pod_labels)
        self._check_pods_are_told_apart()
        if self.default_replicas < 0:
            raise ValueError("default_replicas is negative")

    def _check_pods_are_told_apart(self) -> None:
        values = "".join(self.pod_labels.values())
        if not self.selector and "{name}" not in values and "{uid}" not in values:
            raise ValueError("give selector, or pod_labels with {name} or {uid} in a value, so that its pods are found")
        if self.parts and "*" not in self.selector and "{part}" not in values:
            raise ValueError("pod_labels needs {part} in a value, to tell the pods of one part from another's")

    @property
    def parts(self) -> str:
        """The path of the list or map of parts; empty for a kind that has none."""
        return self.replicas.rpartition(".*")[0]

    @property
    def resource(self) -> ApiResource:
        return ApiResource(self.api_version, self.kind, self.plural)


def _check_path(name: str, path: str, parts: str) -> None:
    if path and not _PATH.fullmatch(path):
        raise ValueError(f"{name}: {path!r} is not a path, like spec.workers.count or spec.groups.*.count")
    if "*" in path and path.rpartition(".*")[0] != parts:
        raise ValueError(f"{name}: {path!r} may have * only where `replicas` has it")


def _check_labels(labels: dict[str, str]) -> None:
    for key, value in labels.items():
        if re.search(r"[{}]", re.sub(r"\{(name|uid|part)\}", "", value)):
            raise ValueError(f"pod_labels.{key}: {value!r} may use only {{name}}, {{uid}} and {{part}}")
