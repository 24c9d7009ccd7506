"""The manifests and the parts of a PodSpec that only the tests of fit need."""

from msgspec import convert

from autoscaler.fit.admission.template import admit
from autoscaler.fit.fit import Fit
from autoscaler.fit.node_state import NodeState
from autoscaler.model.kube.pod_spec import PodTemplate
from autoscaler.model.settings import Settings
from autoscaler.sources.decode import collect
from tests.support.builders import node, pod_spec

HOST = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
WORKER = {"app": "worker"}


def cluster_of(*manifests, unread=()):
    """Lists among the manifests are flattened."""
    cluster = collect([m for item in manifests for m in (item if isinstance(item, list) else [item])], Settings())
    cluster.unread = dict.fromkeys(unread, "not in the snapshot")
    return cluster


def template(labels=WORKER, **spec):
    return convert({"metadata": {"labels": labels}, "spec": pod_spec(**spec)}, PodTemplate)


def fit_of(*manifests, unread=(), labels=WORKER, **spec):
    """For one more worker in the namespace "default"."""
    cluster = cluster_of(*manifests, unread=unread)
    return Fit(NodeState(cluster), admit(cluster, "default", template(labels, **spec)).pod, growth=True)


def feasible(fit):
    return " ".join(fit.node_state.index.nodes[i].name for i in fit.feasible())


def placed(fit, most=1000):
    return sum(count for _, count in fit.place(most))


def zoned(names, **fields):
    """Nodes such as "a1 a2 b1", each in the zone of its first letter. Those of "x" are in none."""
    return [node(name, labels={} if name[0] == "x" else {ZONE: name[0]}, **fields) for name in names.split()]


def expression(key, operator, *values):
    return {"key": key, "operator": operator, **({"values": list(values)} if values else {})}


def term(key, labels=WORKER, **fields):
    return {"topologyKey": key, "labelSelector": {"matchLabels": labels}, **fields}


def spread(key, skew=1, labels=WORKER, **fields):
    return {"maxSkew": skew, "whenUnsatisfiable": "DoNotSchedule", **term(key, labels), **fields}


def rules(*, near=(), away=(), nodes=(), even=()):
    """Required affinity, anti-affinity, node affinity terms and spread, as PodSpec fields."""
    terms = {"podAffinity": list(near), "podAntiAffinity": list(away)}
    affinity = {name: {REQUIRED: some} for name, some in terms.items() if some}
    if nodes:
        affinity["nodeAffinity"] = {REQUIRED: {"nodeSelectorTerms": list(nodes)}}
    return {name: value for name, value in [("affinity", affinity), ("topologySpreadConstraints", list(even))] if value}


def container(name="main", requests=None, limits=None, **fields):
    return {"name": name, "image": "x", "resources": {"requests": requests or {}, "limits": limits or {}}, **fields}


def listening(port, **fields):
    return container(ports=[{"containerPort": port, "hostPort": port, **fields}])


def nominated(pod, node):
    return pod | {"status": {"phase": "Pending", "nominatedNodeName": node}}


def mounts(*claims):
    return {"volumes": [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]}


def claim(name, mode="ReadWriteMany", *, namespace="default", bound=True, phase="Bound", **spec):
    """Bound to the volume of the same name."""
    spec = {"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}, **spec}
    manifest = _object("v1", "PersistentVolumeClaim", name, namespace, spec=spec)
    if bound:
        manifest["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
        manifest["spec"]["volumeName"] = name
        manifest["status"] = {"phase": phase}
    return manifest


def volume(name, *terms, labels=None):
    spec = {"accessModes": ["ReadWriteMany"], "capacity": {"storage": "1Gi"}, "nfs": {"server": "nfs", "path": "/"}}
    if terms:
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": list(terms)}}
    return _object("v1", "PersistentVolume", name, labels=labels, spec=spec)


def namespace(name, **labels):
    return _object("v1", "Namespace", name, labels=labels)


def limit_range(name="limits", type="Container", *, namespace="default", **item):
    return _object("v1", "LimitRange", name, namespace, spec={"limits": [{"type": type, **item}]})


def runtime_class(name, overhead=None, **scheduling):
    fields = {"overhead": {"podFixed": overhead}} if overhead else {}
    return _object("node.k8s.io/v1", "RuntimeClass", name, handler="runc", scheduling=scheduling, **fields)


def _object(api_version, kind, name, namespace=None, labels=None, **fields):
    metadata = {"name": name, "labels": labels or {}, **({"namespace": namespace} if namespace else {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}
