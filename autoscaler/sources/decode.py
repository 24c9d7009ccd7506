"""Decodes one object's JSON into the value that a `Cluster` keeps. Every source goes through here."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import force_setattr, replace

from autoscaler.cluster import Cluster
from autoscaler.model.errors import InputError
from autoscaler.model.kube.dra import DeviceClass, ResourceClaim, ResourceClaimTemplate, ResourceSlice
from autoscaler.model.kube.known_fields import unknown_field
from autoscaler.model.kube.meta import ApiResource, Fields, UnreadableObject, Workload
from autoscaler.model.kube.node import Node, NodeObject
from autoscaler.model.kube.objects import FIELDS, FIELDS_IN_ANY_VERSION, NODES, PODS, Object
from autoscaler.model.kube.pod import Pod, PodObject
from autoscaler.model.kube.pod_groups import NativePodGroup
from autoscaler.model.settings import Settings
from autoscaler.sources.files.coerce import coerce
from autoscaler.workloads.catalog import Catalog
from autoscaler.workloads.fields.paths import text

_NULL = re.compile(rb'null(?<!"creationTimestamp":null)')
_decode_pod = msgspec.json.Decoder(PodObject).decode


class Decoder:
    """The kinds that planning reads, and a decoder for each."""

    def __init__(self, settings: Settings) -> None:
        self.catalog = Catalog(settings.kinds)
        self.resources: tuple[ApiResource, ...] = (*FIELDS, *self.catalog.resources)
        """Every kind that planning reads."""
        self._by_kind = {(r.group, r.kind): r for r in self.resources}
        self._decoders = {r: msgspec.json.Decoder(fields) for r, fields in FIELDS_IN_ANY_VERSION.items()}

    def resource(self, api_version: str, kind: str) -> ApiResource | None:
        """None for a kind that does not matter."""
        return self._by_kind.get((api_version.rpartition("/")[0], kind))

    def read(self, resource: ApiResource, data: bytes | msgspec.Raw) -> Object | UnreadableObject:
        """An object from the API server. One tenant's odd object must not stop the scaling of everybody's jobs."""
        try:
            return self.decode(resource, data)
        except InputError as error:
            return _unreadable(resource, data, str(error).removeprefix(f"{resource.kind} {_name(data)}: "))
        except RecursionError:
            return _unreadable(resource, data, "it is nested too deeply")

    def decode(self, resource: ApiResource, data: bytes | msgspec.Raw) -> Object:
        """A null is a field that is not set, as the API defines it. Raises InputError."""
        # Few objects have a null that matters, so only those pay for a second pass. A workload would not fail on one.
        if resource in self._decoders or not _NULL.search(memoryview(data)):
            with suppress(InputError):
                return self.decode_exactly(resource, data)
        with suppress(ValueError):  # Decoding says what is wrong.
            data = msgspec.json.encode(coerce(resource, msgspec.json.decode(data, type=dict[str, Any])))
        return self.decode_exactly(resource, data)

    def decode_exactly(self, resource: ApiResource, data: bytes | msgspec.Raw) -> Object:
        """For a caller that deals with nulls itself. Raises InputError."""
        try:
            if resource not in self._decoders:
                return self.catalog.decode(resource, msgspec.json.decode(data, type=dict[str, Any]))
            fields = self._decoders[resource].decode(data)
            _note_unknown_field(resource.kind, fields, data)
            if isinstance(fields, PodObject | NodeObject):
                return fields.decode()
        except ValueError as error:
            raise InputError(f"{resource.kind} {_name(data)}: {error}") from None
        # Rendered manifests often give a namespace to a kind that has none, and the API server drops it.
        namespace = (fields.metadata.namespace or "default") if resource.namespaced else ""
        if namespace != fields.metadata.namespace:
            force_setattr(fields, "metadata", replace(fields.metadata, namespace=namespace))
        # Items of a list have no kind and watch events do, which must not look like a change.
        force_setattr(fields, "kind", resource.kind)
        kept: Object = fields
        return kept

    def pod(self, data: msgspec.Raw, listed_kind: str) -> Pod | None:
        """The pod, if this is a sound one. Anything else is left for `decode`, which says what is wrong."""
        try:
            fields = _decode_pod(data)
            if (fields.kind or listed_kind) != PODS.kind or not fields.metadata.name:
                return None
            if not fields.spec.node_name:
                _note_unknown_field(PODS.kind, fields, data)
            return fields.decode()
        except ValueError:
            return None


def _note_unknown_field(kind: str, fields: Any, data: bytes | msgspec.Raw) -> None:
    """It takes a second pass over the JSON, which a pod that has its node is spared."""
    waits = isinstance(fields, PodObject) and not fields.spec.node_name
    if waits or isinstance(fields, DeviceClass | NativePodGroup | ResourceSlice):
        path = ["spec"]
    elif isinstance(fields, ResourceClaim | ResourceClaimTemplate):
        path = ["spec", "devices"] if isinstance(fields, ResourceClaim) else ["spec", "spec", "devices"]
    else:
        return
    if found := unknown_field(kind, data):
        for name in path:  # Each is copied, for it may be a default that all objects share.
            force_setattr(fields, name, inner := replace(getattr(fields, name)))
            fields = inner
        force_setattr(fields, "unknown_field", found)


def identity(obj: Object) -> tuple[str, str, str, str]:
    """API group, kind, namespace and name. Only workloads need the group to tell them apart."""
    if isinstance(obj, Workload):
        return obj.key
    if isinstance(obj, Pod):
        return "", PODS.kind, obj.namespace, obj.name
    if isinstance(obj, Node):
        return "", NODES.kind, "", obj.name
    return "", type(obj).__name__, obj.metadata.namespace, obj.metadata.name


def collect(manifests: Iterable[dict[str, Any]], settings: Settings) -> Cluster:
    """A cluster of objects that are already parsed."""
    decoder, cluster = Decoder(settings), Cluster()
    for manifest in manifests:
        if resource := decoder.resource(manifest["apiVersion"], manifest["kind"]):
            cluster.add(decoder.decode(resource, msgspec.json.encode(manifest)))
    return cluster


class _Name(Fields, frozen=True):
    """An object's name and namespace, whatever their types."""

    name: Any = "?"
    namespace: Any = ""


class _NamedObject(Fields, frozen=True):
    """Any object, read for its name alone."""

    metadata: _Name = _Name()


def _name(data: bytes | msgspec.Raw) -> str:
    try:
        meta = msgspec.json.decode(data, type=_NamedObject).metadata
    except ValueError:
        return "?"
    return f"{meta.namespace}/{meta.name}" if meta.namespace else str(meta.name)


def _unreadable(resource: ApiResource, data: bytes | msgspec.Raw, problem: str) -> UnreadableObject:
    def field(*path: str) -> Any:
        """Decoded by itself, so that a fault in the rest of the object does not hide it."""
        raw = data
        try:
            for key in path:
                raw = msgspec.json.decode(raw, type=dict[str, msgspec.Raw])[key]
            return msgspec.json.decode(raw)
        except (ValueError, KeyError, RecursionError):
            return None

    related = [*(field("metadata", "ownerReferences") or ()), field("spec", "scaleTargetRef")]
    holds_room = resource == PODS and field("status", "phase") not in ("Succeeded", "Failed")
    return UnreadableObject(
        resource.group,
        resource.kind,
        problem[:300],
        namespace=field("metadata", "namespace") or "",
        name=field("metadata", "name") or "?",
        labels=field("metadata", "labels") or {},
        related=tuple(name for entry in related if (name := text(entry, "name"))),
        node=(holds_room and field("spec", "nodeName")) or "",
    )
