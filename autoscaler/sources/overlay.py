"""`--with`: manifests laid over a cluster, as `kubectl apply` would."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from msgspec.structs import replace

from autoscaler.cluster import Cluster
from autoscaler.fit.admission.template import admit
from autoscaler.model.errors import InputError
from autoscaler.model.kube.admission import Namespace, ResourceQuota, ResourceQuotaStatus
from autoscaler.model.kube.meta import Workload
from autoscaler.model.kube.node import Node
from autoscaler.model.kube.objects import Object
from autoscaler.model.kube.pod import Pod
from autoscaler.model.kube.pod_spec import PodTemplate, TemplateMeta
from autoscaler.model.kube.storage import PersistentVolume, PersistentVolumeClaim
from autoscaler.model.quantity import PODS, parse_list
from autoscaler.model.settings import Settings
from autoscaler.sources.decode import Decoder, identity
from autoscaler.sources.files.manifests import Manifest, given_twice, identify, nesting_refused, read_path
from autoscaler.sources.files.parsed import builtin
from autoscaler.sources.files.read_write import StrPath
from autoscaler.sources.reapply import merged, reapply
from autoscaler.sources.snapshot.encode import encode
from autoscaler.workloads.fields.metadata import controller_of
from autoscaler.workloads.fields.paths import get, text

# Where each holds the spec of the RayCluster that KubeRay makes for it.
_RAY_PARENTS = {"RayJob": "spec.rayClusterSpec", "RayService": "spec.rayClusterConfig"}
_KUBELET_MAX_PODS = 110


class _ManifestChange(NamedTuple):
    """What one manifest does to the cluster."""

    manifest: Manifest
    obj: Object
    names_namespace: bool
    place: Callable[[], str]


def lay_over(cluster: Cluster, paths: Iterable[StrPath], settings: Settings, keep_sizes: bool = False) -> None:
    """Changes `cluster`, whatever the order of the manifests. Raises InputError."""
    decoder = Decoder(settings)
    # `helm template` leaves the namespace to the command that applies it, as in `kubectl apply -n`.
    namespace = settings.namespaces[0] if len(settings.namespaces) == 1 else "default"
    changes: dict[tuple[str, ...], _ManifestChange] = {}
    for path in paths:
        with nesting_refused(path):
            for change in _read(path, decoder, namespace, cluster):
                if changes.setdefault(identity(change.obj), change).obj != change.obj:
                    raise InputError(f"{change.place()}: {given_twice(change.obj)}")

    cluster.warnings += sorted(_namesakes(cluster, changes.values()))
    changed = False
    # Pods come last, since admitting one reads the other objects.
    for _, change in sorted(changes.items(), key=lambda item: (isinstance(item[1].obj, Pod), item[0])):
        try:
            changed |= _apply(cluster, decoder, change, keep_sizes)
        except InputError as error:
            raise InputError(f"{change.place()}: {error}") from None
    cluster.warnings += sorted(_uncounted(cluster, decoder, changes.values()))
    if changed:
        # The scheduler's verdict was about another cluster.
        for pod in [pod for pod in cluster.waiting.values() if pod.unschedulable]:
            cluster.add(replace(pod, unschedulable=False))


def _read(path: StrPath, decoder: Decoder, namespace: str, cluster: Cluster) -> Iterator[_ManifestChange]:
    for batch in chain.from_iterable(read_path(path)):
        for index, item in enumerate(batch.items):
            place = partial(batch.place, index)
            try:
                for found in identify(item, batch.header, decoder):
                    if manifest := found if found.is_read else _in_its_place(found, decoder, namespace, cluster):
                        yield _change(manifest, decoder, namespace, place)
            except InputError as error:
                raise InputError(f"{place()}: {error}") from None


def _change(manifest: Manifest, decoder: Decoder, namespace: str, place: Callable[[], str]) -> _ManifestChange:
    fields = manifest.fields()
    given = fields["metadata"] if isinstance(fields.get("metadata"), dict) else {}
    name = given.get("generateName") if given.get("name") is None else given["name"]
    metadata = given | {"name": name, "namespace": given.get("namespace") or namespace}
    named = Manifest(manifest.resource, fields | {"metadata": metadata})
    return _ManifestChange(named, named.decode(decoder), bool(given.get("namespace")), place)


def _in_its_place(unread: Manifest, decoder: Decoder, namespace: str, cluster: Cluster) -> Manifest | None:
    """What is applied for an object of a kind that is not read. Warns of each workload that is left out."""
    unread = unread._replace(content=unread.fields())
    kind, name, child = unread.resource.kind, object_name(unread), ray_cluster_of(unread, decoder)
    own = text(unread.fields(), "metadata.namespace") or namespace
    owners = (controller_of(w.body) for w in cluster.workloads.values() if w.namespace == own)
    if child and any(owner and (owner.get("kind"), owner.get("name")) == (kind, name) for owner in owners):
        warning = f"{kind} {own}/{name} has a RayCluster already, which is counted in place of its manifest."
        cluster.warnings.append(warning)
        return None
    if not child and runs_pods(unread):
        advice = "To have them counted, describe its kind under `kinds` in the config."
        cluster.warnings.append(f"The pods of {kind} {own}/{name} are not counted, for its kind is not read. {advice}")
    return child


def object_name(manifest: Manifest) -> str:
    fields = manifest.fields()
    return text(fields, "metadata.name") or text(fields, "metadata.generateName")


def ray_cluster_of(parent: Manifest, decoder: Decoder) -> Manifest | None:
    """The RayCluster that KubeRay makes for a RayJob or a RayService, with its parent's labels and annotations."""
    kind, api_version, fields = parent.resource.kind, parent.resource.api_version, parent.fields()
    spec, resource = get(fields, _RAY_PARENTS.get(kind, "")), decoder.resource(api_version, "RayCluster")
    if not (resource and isinstance(spec, dict) and object_name(parent)):
        return None
    owner = {"apiVersion": api_version, "kind": kind, "name": object_name(parent), "controller": True}
    child = {
        "apiVersion": api_version,
        "kind": resource.kind,
        "metadata": fields["metadata"] | {"ownerReferences": [owner]},
        "spec": spec | {"suspend": True} if builtin(get(fields, "spec.suspend")) is True else spec,
    }
    return Manifest(resource, child)


def runs_pods(unread: Manifest) -> bool:
    """A kind that we do not know is judged by its name, and by whether it describes a container."""
    kind = unread.resource.kind
    return kind != "CustomResourceDefinition" and (kind.endswith("Job") or _has_container(unread.fields().get("spec")))


def _has_container(value: Any) -> bool:
    if isinstance(value, dict):
        return not value.keys().isdisjoint(("containers", "container", "image")) or _has_container([*value.values()])
    return isinstance(value, list) and any(map(_has_container, value))


def _namesakes(cluster: Cluster, changes: Iterable[_ManifestChange]) -> Iterator[str]:
    """A change to a job must not be taken for a second job just because its manifest leaves the namespace out."""
    elsewhere = {key._replace(namespace=""): key.namespace for key in sorted(cluster.workloads, reverse=True)}
    for _, obj, names_namespace, _ in changes:
        if not isinstance(obj, Workload) or names_namespace or obj.key in cluster.workloads:
            continue
        if other := elsewhere.get(obj.key._replace(namespace="")):
            yield (
                f"The manifest of {obj.resource.kind} {obj.name} has no namespace, so it adds one in {obj.namespace}. "
                f"To change the one in {other}, set metadata.namespace or pass -n {other}."
            )


def _uncounted(cluster: Cluster, decoder: Decoder, changes: Iterable[_ManifestChange]) -> set[str]:
    """A job that has not opted in is not listed, so nothing else would say that it adds no pods."""
    warnings = set()
    for workload in (cluster.workloads[c.obj.key] for c in changes if isinstance(c.obj, Workload)):
        if workload.proposed and (kind := decoder.catalog.kind(workload.resource.group, workload.resource.kind)):
            for part in kind.parts_in(cluster, workload, None):
                if not part.running and part.skip and part.skip.code not in ("finished", "deleting", "suspended"):
                    name = f"{workload.resource.kind} {workload.namespace}/{workload.name}"
                    warnings.add(f"The pods of {name} are not counted: {part.skip.message}.")
    return warnings


def _apply(cluster: Cluster, decoder: Decoder, change: _ManifestChange, keep_sizes: bool) -> bool:
    """Returns whether anything has changed."""
    manifest, new = change.manifest, change.obj
    cluster.unreadable.pop((manifest.resource.group, *identity(new)[1:]), None)
    if isinstance(new, Workload):
        return _apply_workload(cluster, decoder, manifest, new, keep_sizes)
    if isinstance(new, Pod):
        return _apply_pod(cluster, new)
    if isinstance(new, Node):
        return cluster.add(_applied_node(decoder, manifest, new, cluster.nodes.get(new.name)))
    old = cluster.all(type(new)).get((new.metadata.namespace, new.metadata.name))
    if isinstance(new, ResourceQuota):
        return cluster.add(replace(new, status=old.status if isinstance(old, ResourceQuota) else ResourceQuotaStatus()))
    if old is not None and isinstance(new, Namespace | PersistentVolume | PersistentVolumeClaim):
        new = _patched(decoder, manifest, old)  # Controllers fill in much of these, such as a claim's volume.
    return cluster.add(new)


def _patched(decoder: Decoder, manifest: Manifest, old: Object) -> Object:
    return Manifest(manifest.resource, merged(encode(old), manifest.fields())).decode(decoder)


def _applied_node(decoder: Decoder, manifest: Manifest, new: Node, old: Node | None) -> Object:
    """Unlike the API server, this takes a status: it is the only way to say how large a node is."""
    if old is not None:
        patched = _patched(decoder, manifest, old)
        return replace(patched, allocatable=old.allocatable | new.allocatable)
    if not new.allocatable:
        raise InputError(f"Node {new.name} is new, so it needs a status.allocatable with its cpu and memory")
    labels, allocatable = {"kubernetes.io/hostname": new.name}, {PODS: _KUBELET_MAX_PODS}
    return replace(new, labels=labels | new.labels, allocatable=allocatable | new.allocatable)


def _apply_workload(cluster: Cluster, decoder: Decoder, manifest: Manifest, new: Workload, keep_sizes: bool) -> bool:
    old = cluster.workloads.get(new.key)
    applied, gone, relabelled = reapply(cluster, decoder.catalog, old, new, manifest.fields(), keep_sizes)
    for pod in relabelled:
        cluster.add(pod)
    _remove(cluster, gone)
    return cluster.add(applied) and applied.proposed


def _apply_pod(cluster: Cluster, new: Pod) -> bool:
    old = cluster.pod(new.namespace, new.name)
    if old is not None:
        running = {container.name: container.resources.requests for container in old.shape.spec.containers}
        # Admission may have added containers and requests, so only those of the manifest are compared.
        if all(
            container.name in running
            and parse_list(container.resources.requests, "").items() <= parse_list(running[container.name], "").items()
            for container in new.shape.spec.containers
        ):
            return cluster.add(replace(old, labels=old.labels | new.labels))
        _remove(cluster, [old])
    admitted = admit(cluster, new.namespace, PodTemplate(TemplateMeta(labels=new.labels), new.shape.spec)).pod
    return cluster.add(replace(admitted, name=new.name, gpu_share=new.gpu_share, node=new.node, owner=new.owner))


def _remove(cluster: Cluster, pods: list[Pod]) -> None:
    for pod in pods:
        cluster.remove(pod)
    # These quotas' figures still count the pods. Without any, use is summed from the pods that remain.
    namespaces = {pod.namespace for pod in pods}
    for quota in [quota for key, quota in cluster.all(ResourceQuota).items() if key[0] in namespaces]:
        cluster.add(replace(quota, status=ResourceQuotaStatus()))
