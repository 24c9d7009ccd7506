"""Manifests of kinds that are not read from a cluster: some stand for a kind that is, and the rest are left out."""

from typing import Any

from autoscaler.cluster import Cluster
from autoscaler.workloads.fields.metadata import controller_of
from autoscaler.workloads.fields.paths import Body, get, text

# Where each holds the spec of the RayCluster that KubeRay makes for it.
_RAY_PARENTS = {"RayJob": "spec.rayClusterSpec", "RayService": "spec.rayClusterConfig"}


def name_of(manifest: Body) -> str:
    return text(manifest, "metadata.name") or text(manifest, "metadata.generateName")


def ray_cluster_of(manifest: Body) -> Body | None:
    """KubeRay gives the cluster its parent's labels and annotations."""
    kind, api_version = text(manifest, "kind"), text(manifest, "apiVersion")
    spec = get(manifest, _RAY_PARENTS.get(kind, ""))
    if not api_version.startswith("ray.io/") or not isinstance(spec, dict) or not name_of(manifest):
        return None
    owner = {"apiVersion": api_version, "kind": kind, "name": name_of(manifest), "controller": True}
    return {
        "apiVersion": api_version,
        "kind": "RayCluster",
        "metadata": manifest["metadata"] | {"ownerReferences": [owner]},
        "spec": spec | {"suspend": True} if get(manifest, "spec.suspend") is True else spec,
    }


def has_child(cluster: Cluster, manifest: Body, namespace: str) -> bool:
    parent = manifest["kind"], name_of(manifest)
    owners = (controller_of(w.body) for w in cluster.workloads.values() if w.namespace == namespace)
    return any(owner and (owner.get("kind"), owner.get("name")) == parent for owner in owners)


def runs_pods(manifest: Body) -> bool:
    """A kind that we do not know is judged by its name, and by whether it describes a container."""
    kind = text(manifest, "kind")
    return kind != "CustomResourceDefinition" and (kind.endswith("Job") or _has_container(manifest.get("spec")))


def _has_container(value: Any) -> bool:
    if isinstance(value, dict):
        return not value.keys().isdisjoint(("containers", "container", "image")) or _has_container([*value.values()])
    return isinstance(value, list) and any(map(_has_container, value))
