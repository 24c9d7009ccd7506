"""`autoscale snapshot`: a cluster saved as a small Kubernetes `List`, with a record of how it was taken."""

import gzip
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import yaml

from autoscaler.cluster import Cluster
from autoscaler.model.errors import InputError
from autoscaler.model.kube.meta import UnreadableObject, Workload
from autoscaler.model.kube.objects import FIELDS, NODES, PODS, Object
from autoscaler.model.times import format_time, parse_time
from autoscaler.sources.decode import identity
from autoscaler.sources.files.parsed import builtin
from autoscaler.sources.files.read_write import StrPath, write_atomically, write_stdout
from autoscaler.sources.files.yaml_parser import NUMBER
from autoscaler.sources.snapshot.encode import encode, resource_of

FORMAT_VERSION = 1
"""Raised only for a change that would make an older release plan wrongly. New fields alone do not."""

OPTIONAL_KINDS = {resource.kind for resource in FIELDS} - {NODES.kind, PODS.kind} | {"HorizontalPodAutoscaler"}
"""Those whose absence can make a plan wrong. A job that is missing is merely not planned."""


class _Versioned(msgspec.Struct, rename="camel", omit_defaults=True, frozen=True):
    """The one field of a snapshot's record that every format has."""

    format_version: int


class SnapshotRecord(_Versioned, frozen=True):
    """The list's `autoscale` field."""

    taken_at: str
    read: list[str] = []
    """The optional kinds of which it holds every object, though there be none."""
    unread: dict[str, str] = {}
    warnings: list[str] = []
    proposed: list[str] = []
    """The workloads that `--with` added or changed."""
    replaced_sizes: dict[str, dict[str, int]] = {}
    """By workload and part, the live sizes in place of which `--with` set others."""
    unreadable: list[UnreadableObject] = []

    def __post_init__(self) -> None:
        if not 0 <= parse_time(self.taken_at) < parse_time("9000-01-01"):
            raise ValueError(f"{self.taken_at!r} is not a likely time")


def workload_name(workload: Workload) -> str:
    return f"{workload.resource.plural}.{workload.resource.group}/{workload.namespace}/{workload.name}"


def read_record(fields: Any) -> SnapshotRecord:
    if isinstance(fields, dict):
        fields = {key: builtin(value) for key, value in fields.items() if value is not None}
    try:
        # The version first, since the other fields may have changed with it.
        version = msgspec.convert(fields, _Versioned, strict=False).format_version
        if version <= FORMAT_VERSION:
            return msgspec.convert(fields, SnapshotRecord, strict=False)
    except ValueError as error:
        raise InputError(f"the snapshot's `autoscale` field is damaged: {error}") from None
    raise InputError(
        f"the snapshot has format version {version}, and this release reads up to {FORMAT_VERSION}. Upgrade autoscale"
    )


def write_snapshot(cluster: Cluster, path: StrPath, taken_at: float) -> None:
    """As JSON, unless the name ends in .yaml or .yml; gzipped for .gz; to standard output for `-`."""
    record = SnapshotRecord(
        format_version=FORMAT_VERSION,
        taken_at=format_time(taken_at),
        read=sorted(OPTIONAL_KINDS - cluster.unread.keys()),
        unread=dict(sorted(cluster.unread.items())),
        warnings=cluster.warnings,
        proposed=sorted(workload_name(w) for w in cluster.workloads.values() if w.proposed),
        replaced_sizes={
            workload_name(w): dict(w.replaced_sizes) for w in cluster.workloads.values() if w.replaced_sizes
        },
        unreadable=[obj for _, obj in sorted(cluster.unreadable.items())],
    )
    items = (encode(obj) for obj in sorted(cluster.objects(), key=_order))
    name = os.fspath(path).lower()
    write = _yaml if name.removesuffix(".gz").endswith((".yaml", ".yml")) else _json
    data = b"".join(write(msgspec.json.decode(msgspec.json.encode(record)), items))
    if name == "-":
        write_stdout(data)
    else:
        write_atomically(path, gzip.compress(data, 6, mtime=0) if name.endswith(".gz") else data)


def _order(obj: Object) -> tuple[int, tuple[str, ...]]:
    return {NODES: 0, PODS: 2}.get(resource_of(obj), 1), identity(obj)


def _json(record: dict[str, Any], items: Iterable[dict[str, Any]]) -> Iterator[bytes]:
    """One object a line, so that a diff shows just the objects that changed."""
    yield b'{"apiVersion":"v1","kind":"List",\n"autoscale":%b,\n"items":[\n' % msgspec.json.encode(record)
    yield b",\n".join(map(msgspec.json.encode, items))
    yield b"\n]}\n"


def _yaml(record: dict[str, Any], items: Iterable[dict[str, Any]]) -> Iterator[bytes]:
    """The kind comes last, as kubectl has it: YAML that is cut off may well parse, but it then lacks that line."""
    yield _dump({"apiVersion": "v1", "autoscale": record}) + b"items:\n"
    yield from (_dump([item]) for item in items)
    yield b"kind: List\n"


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    """Also quotes text such as `1e3` and `y`, which is a number or a boolean to kubectl but not to PyYAML."""


_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", NUMBER, list("+-.0123456789"))
_Dumper.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile(r"[yYnN]\Z"), list("yYnN"))


def _dump(value: Any) -> bytes:
    data: bytes = yaml.dump(value, Dumper=_Dumper, encoding="utf-8", sort_keys=False, allow_unicode=True, width=10**6)
    return data
