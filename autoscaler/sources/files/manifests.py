"""From paths to the objects in them: which files are read, what kind each item is, and its decoded value."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

import msgspec
from msgspec import Raw

from autoscaler.model.errors import InputError
from autoscaler.model.kube.meta import ApiResource, Fields
from autoscaler.model.kube.objects import NODES, PODS, Object
from autoscaler.model.spelling import similar
from autoscaler.sources.decode import Decoder, identity
from autoscaler.sources.files import json_parser
from autoscaler.sources.files.coerce import coerce
from autoscaler.sources.files.documents import SAVE_IT, read_batches
from autoscaler.sources.files.parsed import TOO_DEEP, Batch
from autoscaler.sources.files.read_write import StrPath, name_of

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".yaml", ".yml")
_SIGNS_OF_AN_OBJECT = {"kind", "metadata", "items"}


class Manifest(NamedTuple):
    """One object of a file, with its kind."""

    resource: ApiResource
    content: Raw | dict[str, Any]
    is_read: bool = True
    """Whether planning reads its kind. If not, `resource` has no plural."""

    def fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = _parsed(self.content)
        return fields

    def decode(self, decoder: Decoder) -> Object:
        obj = None
        if isinstance(self.content, Raw) and self.resource in (NODES, PODS):
            with suppress(InputError):  # It may be refused only for a null or an unquoted number.
                obj = decoder.decode_exactly(self.resource, self.content)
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


def identify(item: Any, header: dict[str, Any] | None, decoder: Decoder) -> Iterator[Manifest]:
    """The object that an item of a batch is. If that is a list, the objects in it follow."""
    if isinstance(item, Raw):
        head = _head(item, header)
        if head and head.kind not in ("", "Status", "Table") and not head.kind.endswith("List"):
            yield _manifest(head, item, decoder)
            return
        item = _parsed(item)
    if isinstance(item, list):
        for inner in item:
            yield from identify(inner, header, decoder)
    elif item:
        head = _head(item, header)
        if not head or not head.kind:
            keys = f", only {', '.join(map(repr, list(item)[:5]))}" if isinstance(item, dict) else ""
            raise InputError(f"this is not a Kubernetes object: it has no `kind`{keys}. {SAVE_IT}")
        if head.kind == "Status" and item.get("status") == "Failure":
            raise InputError(f"this is an error from the API server: {item.get('message')}")
        if head.kind == "Table":
            raise InputError(f"this is the API server's table output, not the objects. {SAVE_IT}")
        yield _manifest(head, item, decoder)
        if head.kind.endswith("List"):
            if not isinstance(item.get("items"), list | None):
                raise InputError(f"the `items` of this {head.kind} are not a list")
            yield from identify(item.get("items"), item, decoder)


def listed_kind(header: dict[str, Any] | None) -> str:
    """`Pod` for a PodList, and nothing for a plain List."""
    return str((header or {}).get("kind") or "").removesuffix("List")


def _manifest(head: _Head, content: Raw | dict[str, Any], decoder: Decoder) -> Manifest:
    resource = _resource(head, decoder)
    return Manifest(resource or ApiResource(head.api_version, head.kind, ""), content, resource is not None)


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
    if (resource := decoder.resource(head.api_version, head.kind)) or head.kind.endswith("List"):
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
