"""Our list of fields against the API server's own, so that a new version's are noticed."""

import pytest
from msgspec import inspect

from autoscaler.model.kube.known_fields import KNOWN, UNKNOWN_FIELD

NOT_MODELLED = {
    # Disks that count against a node's attach limit.
    *(f"spec.volumes.{source}" for source in ("azureDisk", "cinder", "portworxVolume", "vsphereVolume")),
    # These need a feature of the node, or take its CPU and memory.
    "spec.containers.volumeMounts.bindMountOptions",
    "spec.initContainers.volumeMounts.bindMountOptions",
    "spec.skipNodeOperations",
    "spec.devices.nodeAllocatableResources",
}


def missing(ours, theirs, schemas, path=""):
    """The fields of an OpenAPI schema that our type refuses."""
    if isinstance(ours, inspect.UnionType):
        yield from missing(ours.types[0], theirs, schemas, path)
    elif isinstance(ours, inspect.ListType):
        yield from missing(ours.item_type, theirs["items"], schemas, path)
    elif isinstance(ours, inspect.StructType):
        properties = schemas[theirs.get("allOf", [theirs])[0]["$ref"].rpartition("/")[2]]["properties"]
        known = {field.encode_name: field.type for field in ours.fields if field.encode_name != UNKNOWN_FIELD}
        for name, schema in properties.items():
            if name in known:
                yield from missing(known[name], schema, schemas, f"{path}{name}.")
            elif ours.forbid_unknown_fields:
                yield path + name


@pytest.mark.parametrize("kind", [kind for kind in KNOWN if kind != "PodGroup"])  # Our API server has none yet.
def test_every_field_is_known_or_left_out_on_purpose(control_plane, kind):
    group, package = ("api/v1", "core") if kind == "Pod" else ("apis/resource.k8s.io/v1", "resource")
    schemas = control_plane.request("GET", f"/openapi/v3/{group}")["components"]["schemas"]
    found = set(missing(inspect.type_info(KNOWN[kind]), {"$ref": f"/io.k8s.api.{package}.v1.{kind}"}, schemas))
    assert found <= NOT_MODELLED
    assert kind != "Pod" or "spec.volumes.cinder" in found
