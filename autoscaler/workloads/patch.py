"""The request that resizes a job.

It is a JSON patch whose tests stand in for a resourceVersion, which every update of a busy job's status would outdate.
The uid covers a recreated object and the generation its whole spec. What else a decision rests on is tested field by
field: labels, our annotations, an owner, and the signs of finishing in its status.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from autoscaler.cluster import Cluster
from autoscaler.model.job import JobKey
from autoscaler.model.settings import Settings
from autoscaler.model.times import format_time
from autoscaler.workloads.catalog import Catalog
from autoscaler.workloads.fields.metadata import KUEUE_ELASTIC
from autoscaler.workloads.fields.paths import Body, Steps, Writes, follow, steps
from autoscaler.workloads.kind import Kind
from autoscaler.workloads.options import ANNOTATIONS, LAST_RESIZE, PREFIX, RECORDED, options_of
from autoscaler.workloads.part import Part
from autoscaler.workloads.restart import is_stopped, start_writes, stop_writes, template_writes

Annotations = Mapping[str, str | None]
"""By their full names, which are in RECORDED. None removes one."""
_ANNOTATIONS: Steps = ("metadata", "annotations")
_JSON_PATCH = "application/json-patch+json"


class Patch(NamedTuple):
    """The URL path and the body of a request that resizes or annotates a job."""

    path: str
    content_type: str
    body: bytes
    query: Mapping[str, str] | None = None
    first: tuple["Patch", ...] = ()
    """Requests that must succeed before it is sent."""


def resize_patch(
    cluster: Cluster,
    settings: Settings,
    resizes: Sequence[tuple[JobKey, int, Sequence[str]]],
    now: float,
    annotations: Annotations,
    *,
    stop: bool = False,
    node_selector: Mapping[str, str] = {},
    size_only: bool = False,
) -> Patch:
    """The request that resizes some parts of one `patch_group`. Raises KeyError for a job that is not there.

    Each resize is a part, its new size and, for a kind that lets us pick, the names of the pods that go. With `stop` it
    is the first write of a restart, and for a job that we have stopped it is the second.
    """
    parts, writes = [], Writes()
    for key, target, removes in resizes:
        kind, part = _locate(cluster, settings, key)
        parts.append(part)
        writes |= kind.writes(part, target, removes, cluster)
    annotations = {} if size_only else {LAST_RESIZE: format_time(now), **annotations}
    if stop:
        # A job is not stopped for a size that would then be refused.
        trials = [_patch(kind, parts, writes, {}), *_start_time_patch(kind, part, target, node_selector, clear=False)]
        first = tuple(patch._replace(query={"dryRun": "All"}) for patch in trials)
        return _patch(kind, parts, stop_writes(kind, part, now), annotations)._replace(first=first)
    if is_stopped(kind, part.workload):
        first = _start_time_patch(kind, part, target, node_selector, clear=True)
        return _patch(kind, parts, start_writes(kind, part, target, node_selector), annotations)._replace(first=first)
    return _patch(kind, parts, writes, annotations)


def _start_time_patch(
    kind: Kind, part: Part, size: int, node_selector: Mapping[str, str], *, clear: bool
) -> tuple[Patch, ...]:
    """The write that clears a suspended Job's start time, without which its template cannot be changed."""
    if kind.resource.group != "batch" or not template_writes(kind, part, size, node_selector):
        return ()
    operations = [{"op": "test", "path": "/metadata/uid", "value": part.body["metadata"].get("uid")}]
    operations += [{"op": "add", "path": "/status/startTime", "value": None}] * clear
    path = f"{part.workload.resource.path(part.workload.namespace, part.workload.name)}/status"
    return (Patch(path, _JSON_PATCH, msgspec.json.encode(operations)),)


def patch_group(cluster: Cluster, settings: Settings, key: JobKey) -> JobKey:
    """A key that is equal for the parts that one patch can resize."""
    return key._replace(part="") if key.part and _locate(cluster, settings, key)[0].independent_parts else key


def annotation_patch(cluster: Cluster, settings: Settings, key: JobKey, annotations: Annotations) -> Patch:
    """The request that only sets annotations. It is guarded too, since they hold only for the job as it was read."""
    kind, part = _locate(cluster, settings, key)
    return _patch(kind, [part], {}, annotations)


def stored_annotations(cluster: Cluster, settings: Settings, key: JobKey) -> Mapping[str, str]:
    """The annotations of the object that a resize patches, which for some kinds is a child."""
    return _locate(cluster, settings, key)[1].annotations


def _patch(kind: Kind, parts: Sequence[Part], writes: Writes, annotations: Annotations) -> Patch:
    workload, present = parts[0].workload, follow(parts[0].body, _ANNOTATIONS)
    guards = {guard["path"]: guard for part in parts for guard in _guards(kind, part)}
    operations = list(guards.values())
    if present is None:
        writes = writes | {_ANNOTATIONS: {}}
    for path, value in writes.items():
        # `add` makes no parents, so a missing one is written whole. A guard has seen to it that it is still missing.
        known = _known(workload.body, path)
        for step in reversed(path[len(known) :]):
            value = {step: value}
        operations.append({"op": "add", "path": _pointer(known), "value": value})
    for name, value in annotations.items():
        if value != (present or {}).get(name):
            place = {"path": _pointer((*_ANNOTATIONS, name))}
            operations.append({"op": "remove", **place} if value is None else {"op": "add", **place, "value": value})
    url = workload.resource.path(workload.namespace, workload.name)
    # The API server compares a test's text with its own encoding of the value, in which Go escapes these.
    text = re.sub(
        "[<>&\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", msgspec.json.encode(operations).decode()
    )
    return Patch(url, _JSON_PATCH, text.encode())


def is_outdated(code: int, status: Mapping[str, Any]) -> bool:
    """Whether the API server refused a patch because the job has changed or gone since it was read.

    A failed test is a 422 like a refusal by validation, but unlike one it names no object and no field.
    """
    if code == 422:
        return not status.get("details") and "admission webhook" not in str(status.get("message"))
    return code in (404, 409)


def _locate(cluster: Cluster, settings: Settings, key: JobKey) -> tuple[Kind, Part]:
    workload = cluster.workloads[key.workload]
    if kind := Catalog(settings.kinds).kind(key.group, key.kind):
        for part in kind.parts_in(cluster, workload, options_of(workload, settings).parts):
            if kind.listed_as(part) == key.part:
                return kind, part
    raise KeyError(key)


def _guards(kind: Kind, part: Part) -> Iterator[Body]:
    """The tests that fail the patch if anything that the decision rested on has changed."""
    body, spec = part.body, kind.spec
    paths: list[Steps] = [("metadata", field) for field in ("uid", "generation", "labels", "deletionTimestamp")]
    paths += [("metadata", "annotations", PREFIX + name) for name in ANNOTATIONS]
    paths += [("metadata", "annotations", name) for name in (*RECORDED, KUEUE_ELASTIC)]
    if "ownerReferences" not in body["metadata"]:
        paths.append(("metadata", "ownerReferences"))
    # Conditions are a list in no set order, which a test cannot search. Resizing a finished job starts no pod.
    signs = [path for path in (*spec.finished, *spec.suspended) if not path.startswith(("spec.", "status.conditions"))]
    paths += [steps(path, part.entry) for path in signs]
    if spec.succeeded and not kind.succeeded(body, part.name):
        paths.append(kind.succeeded_at(body, part.name))
    if "generation" not in body["metadata"]:
        yield {"op": "test", "path": "/metadata/resourceVersion", "value": part.workload.resource_version}
    for path in dict.fromkeys(tuple(_known(body, path)) for path in paths):
        # The API server takes a test for null as one for absence.
        yield {"op": "test", "path": _pointer(path), "value": follow(body, path)}


def _known(body: Body, path: Steps) -> Steps:
    """The path, up to and including its first field that is absent."""
    for length in range(1, len(path)):
        if follow(body, path[:length]) is None:
            return path[:length]
    return path


def _pointer(path: Steps) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)
