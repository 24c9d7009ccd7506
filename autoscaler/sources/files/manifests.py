"""From paths to the objects in them: which files are read, what kind each item is, and its decoded value."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

import msgspec
from msgspec import Raw

from autoscaler.model.errors import InputError
from autoscaler.model.kube.meta import ApiResource, Fields, Workload
from autoscaler.model.kube.node import Node
from autoscaler.model.kube.objects import NODES, PODS, Object
from autoscaler.model.kube.pods.pod import Pod
from autoscaler.model.spelling import similar
from autoscaler.sources.decode import Decoder
from autoscaler.sources.files import json_parser
from autoscaler.sources.files.coerce import coerce
from autoscaler.sources.files.documents import SAVE_IT, read_batches
from autoscaler.sources.files.encoding import StrPath, name_of
from autoscaler.sources.files.parsed import TOO_DEEP, Batch

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".yaml", ".yml")
_SIGNS_OF_AN_OBJECT = {"kind", "metadata", "items"}


class Manifest(NamedTuple):
    """An object of a kind that planning reads."""

    resource: ApiResource
    content: Raw | dict[str, Any]

    def fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = _parsed(self.content)
        return fields

    def decode(self, decoder: Decoder) -> Object:
        obj = None
        if isinstance(self.content, Raw) and self.resource in (NODES, PODS):
            try:
                obj = decoder.decode_exactly(self.resource, self.content)
            except InputError:
                obj = None  # Perhaps only for a null or an unquoted number.
        if obj is None:
            try:
                data = msgspec.json.encode(coerce(self.resource, self.fields()))
            except UnicodeEncodeError:
                raise InputError(f"this {self.resource.kind} has an escape that is not valid Unicode") from None
            obj = decoder.decode_exactly(self.resource, data)
        if not identity(obj)[-1]:
            raise InputError(f"this {self.resource.kind} has no metadata.name")
        return obj


class _Head(Fields, frozen=True):
    """The two fields that say what kind an object is."""

    api_version: str = ""
    kind: str = ""


_decode_head = msgspec.json.Decoder(_Head).decode


def identity(obj: Object) -> tuple[str, str, str, str]:
    """API group, kind, namespace and name. Only workloads need the group to tell them apart."""
    if isinstance(obj, Workload):
        return obj.key
    if isinstance(obj, Pod):
        return "", PODS.kind, obj.namespace, obj.name
    if isinstance(obj, Node):
        return "", NODES.kind, "", obj.name
    return "", type(obj).__name__, obj.metadata.namespace, obj.metadata.name


def given_twice(obj: Object) -> InputError:
    _, kind, namespace, name = identity(obj)
    full_name = f"{namespace}/{name}" if namespace else name
    return InputError(f"{kind} {full_name} is given twice, and the two differ. Keep just one")


def read_path(path: StrPath) -> Iterator[Iterator[Batch]]:
    """The batches of each file at a path: the file itself, or every JSON and YAML file under a folder."""
    if os.fspath(path) == "-" or not os.path.isdir(path):  # noqa: PTH112
        yield read_batches(path)
        return
    files = sorted(_walk(Path(path), set()))
    if not files:
        raise InputError(f"{os.fspath(path)}: the folder holds no JSON or YAML file")
    for file in files:
        yield (batch for batch in read_batches(file) if not _is_foreign(batch))


@contextmanager
def nesting_refused(path: StrPath) -> Iterator[None]:
    """msgspec has only Python's recursion limit, so JSON that one scan got through may fail a later one."""
    try:
        yield
    except RecursionError:
        raise InputError(f"{name_of(path)}: {TOO_DEEP}") from None


def identify(
    item: Any,
    header: dict[str, Any] | None,
    decoder: Decoder,
    other_kind: Callable[[dict[str, Any]], dict[str, Any] | None] | None = None,
) -> Iterator[Manifest]:
    """The objects that matter in one item of a batch. It is one or none, unless it is a list itself.

    `other_kind` is given each object of a kind that is not read, and may return one to read in its place.
    """
    if isinstance(item, Raw):
        head = None if other_kind else _head(item, header)
        if head and head.kind not in ("", "Status", "Table") and not head.kind.endswith("List"):
            if resource := _resource(head, decoder):
                yield Manifest(resource, item)
            return
        item = _parsed(item)
    if isinstance(item, list):
        for inner in item:
            yield from identify(inner, header, decoder, other_kind)
    elif item:
        head = _head(item, header)
        if not head or not head.kind:
            keys = f", only {', '.join(map(repr, list(item)[:5]))}" if isinstance(item, dict) else ""
            raise InputError(f"this is not a Kubernetes object: it has no `kind`{keys}. {SAVE_IT}")
        if head.kind == "Status" and item.get("status") == "Failure":
            raise InputError(f"this is an error from the API server: {item.get('message')}")
        if head.kind == "Table":
            raise InputError(f"this is the API server's table output, not the objects. {SAVE_IT}")
        if head.kind.endswith("List") and (head.kind == "List" or "items" in item):
            if not isinstance(item.get("items"), list | None):
                raise InputError(f"the `items` of this {head.kind} are not a list")
            yield from identify(item.get("items"), item, decoder, other_kind)
        elif resource := _resource(head, decoder):
            yield Manifest(resource, item)
        elif other_kind:
            yield from identify(other_kind(item | {"apiVersion": head.api_version, "kind": head.kind}), None, decoder)


def kind_of(item: Any, header: dict[str, Any] | None) -> str:
    return head.kind if (head := _head(item, header)) else ""


def listed_kind(header: dict[str, Any] | None) -> str:
    """`Pod` for a PodList, and nothing for a plain List."""
    return str((header or {}).get("kind") or "").removesuffix("List")


def list_header(batch: Batch) -> dict[str, Any] | None:
    """Also of an empty list, which comes as an item."""
    if batch.header is not None or len(batch.items) != 1:
        return batch.header
    head = _head(batch.items[0], None)
    return _parsed(batch.items[0]) if head and head.kind.endswith("List") else None


def _head(item: Any, header: dict[str, Any] | None) -> _Head | None:
    try:
        if isinstance(item, Raw):
            head = _decode_head(item)
        else:
            head = msgspec.convert({key: item.get(key) or "" for key in ("apiVersion", "kind")}, _Head)
    except (ValueError, AttributeError):
        return _head(_parsed(item), header) if isinstance(item, Raw) else None
    if header and (kind := listed_kind(header)) and head.kind in ("", kind):
        return _Head(head.api_version or str(header.get("apiVersion") or ""), kind)
    return head


@lru_cache(maxsize=256)
def _resource(head: _Head, decoder: Decoder) -> ApiResource | None:
    """To pass over a mistyped pod would leave its room looking free, so near misses are errors."""
    if resource := decoder.resource(head.api_version, head.kind):
        return resource
    group = head.api_version.rpartition("/")[0]
    # Of two kinds with one name, Kubernetes' own is meant.
    resources = sorted(decoder.resources, key=lambda resource: "." not in resource.group)
    alike = {resource.kind.lower(): resource for resource in resources if group in ("", resource.group)}
    # Among custom resources, a similar name may well be another kind.
    typed = normalize("NFKC", head.kind).strip().lower()
    for kind in similar(typed, alike, most=1, cutoff=1 if "." in group else 0.85):
        resource = alike[kind]
        if resource.kind == head.kind and not head.api_version:
            return resource
        meant = f"apiVersion: {resource.api_version}, kind: {resource.kind}"
        raise InputError(f"there is no kind {head.kind!r} in {head.api_version!r}; did you mean {meant}?")
    return None


def _parsed(item: Any) -> Any:
    try:
        return json_parser.parse(item) if isinstance(item, Raw) else item
    except ValueError as error:
        raise InputError(str(error)) from None


def _is_foreign(batch: Batch) -> bool:
    """Whether this is plainly no Kubernetes object, such as a config file or a plan that lies in the same folder."""
    if batch.header is not None or len(batch.items) != 1:
        return False
    item = batch.items[0]
    if isinstance(item, Raw):
        try:
            item = msgspec.json.decode(item, type=dict[str, Raw])
        except ValueError:
            return False
    return isinstance(item, dict) and not item.keys() & _SIGNS_OF_AN_OBJECT


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    try:
        visited.add(folder.resolve())
        for entry in sorted(folder.iterdir()):
            if entry.name.startswith("."):
                continue
            if not entry.is_dir():
                if entry.name.lower().removesuffix(".gz").endswith(_SUFFIXES):
                    yield entry
            elif entry.resolve() not in visited:
                yield from _walk(entry, visited)
    except OSError as error:
        raise InputError(f"{error.filename or folder}: cannot be read: {error.strerror}") from None
