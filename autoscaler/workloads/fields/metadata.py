"""What is kept of a workload's metadata."""

from typing import Any

from autoscaler.workloads.fields.paths import Body, Steps, follow, get, items, plain, steps, text
from autoscaler.workloads.options import PREFIX, RECORD, meant_for_us

FIELD_MANAGER = "autoscale"
KUEUE_ELASTIC = "kueue.x-k8s.io/elastic-job"
KUEUE_PARTIAL = "kueue.x-k8s.io/job-min-parallelism"
ARGO_TRACKING = "argocd.argoproj.io/tracking-id"
JOBSET_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
LWS_EXCLUSIVE = (
    "leaderworkerset.sigs.k8s.io/exclusive-topology",
    "leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology",
)
_ANNOTATIONS = {KUEUE_ELASTIC, KUEUE_PARTIAL, ARGO_TRACKING, JOBSET_EXCLUSIVE, *LWS_EXCLUSIVE}


def trim_identity(meta: Any) -> Body:
    """The name, and the owners."""
    name = text(meta, "name")
    # A manifest that is yet to be created may leave its name to the API server.
    if not (name := name or text(meta, "generateName")):
        raise ValueError("metadata.name is missing, or is not a string")
    kept: Body = {"name": name, "namespace": text(meta, "namespace") or "default"}
    owners = [
        {key: owner[key] for key in ("apiVersion", "kind", "name", "uid") if text(owner, key)}
        | ({"controller": True} if owner.get("controller") is True else {})
        for owner in items(meta, "ownerReferences")
        if isinstance(owner, dict)
    ]
    return kept | {"ownerReferences": owners} if owners else kept


def trim_metadata(meta: Any, size: Steps) -> Body:
    """What is kept of a resizable object's metadata. Of its managed fields, that is who has set the field `size`."""
    kept = trim_identity(meta)
    for key in ("uid", "creationTimestamp", "deletionTimestamp"):
        if text(meta, key):
            kept[key] = meta[key]
    if type(meta.get("generation")) is int:
        kept["generation"] = meta["generation"]
    if isinstance(meta.get("labels"), dict) and meta["labels"]:
        kept["labels"] = {key: _string(value) for key, value in meta["labels"].items()}
    # Kept even when none is left: a patch that made the map anew would wipe out the others.
    if isinstance(meta.get("annotations"), dict):
        kept["annotations"] = {
            key: _string(value)
            for key, value in meta["annotations"].items()
            if key.startswith(PREFIX) or key in _ANNOTATIONS or meant_for_us(key)
        }
    managers = _managers(meta, size)
    return kept | {"managedFields": managers} if managers else kept


def _managers(meta: Any, field: Steps) -> list[Body]:
    return [
        {"manager": entry["manager"], "fieldsV1": owned}
        for entry in items(meta, "managedFields")
        if text(entry, "manager") and (owned := _owned(get(entry, "fieldsV1"), field))
    ]


def stopped_by_us(obj: Body, field: str, value: object) -> bool:
    """Whether the field has that value from us alone. Only a file with no managed fields is judged by our status."""
    if get(obj, field) != value:
        return False
    if managers := {entry["manager"] for entry in _managers(obj.get("metadata"), steps(field))}:
        return managers == {FIELD_MANAGER}
    return '"Stopping"' in str(follow(obj, ("metadata", "annotations", RECORD)))


def _string(value: Any) -> str:
    """YAML makes a number or a boolean of a value that is not quoted."""
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(plain(value))


def _owned(fields: Any, path: Steps) -> Body | None:
    """The branch of a manager's fields that leads to the size, if it has one. A list may be owned as a whole."""
    if not isinstance(fields, dict):
        return None
    if not path or (path[0] == "*" and not fields):
        return {}
    keys = [key for key in fields if key != "."] if path[0] == "*" else [f"f:{path[0]}"]
    owned = {key: below for key in keys if (below := _owned(fields.get(key), path[1:])) is not None}
    return owned or None


def controller_of(body: Body) -> Body | None:
    return next((owner for owner in body["metadata"].get("ownerReferences", ()) if owner.get("controller")), None)
