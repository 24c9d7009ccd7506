"""Manifests of storage, valid both for `collect` and for a real API server."""

ZONE = "topology.kubernetes.io/zone"
DRIVER = "disk.example.com"
BY_HAND = "kubernetes.io/no-provisioner"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
_API = "storage.k8s.io/v1"


def storage_class(name="ssd", provisioner=DRIVER, *, zones=(), key=ZONE, immediate=False, default=False, **meta):
    annotations = {"storageclass.kubernetes.io/is-default-class": "true"} if default else {}
    terms = [{"matchLabelExpressions": [{"key": key, "values": [zone]}]} for zone in zones]
    return {
        "apiVersion": _API,
        "kind": "StorageClass",
        "metadata": {"name": name, "annotations": annotations, **meta},
        "provisioner": provisioner,
        "volumeBindingMode": "Immediate" if immediate else "WaitForFirstConsumer",
        "allowedTopologies": terms,
    }


def claim_spec(size="10Gi", class_name="ssd", **spec):
    """A `class_name` of None asks for the default class."""
    named = {} if class_name is None else {"storageClassName": class_name}
    return {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}, **named, **spec}


def claim(name, size="10Gi", class_name="ssd", *, namespace="default", selected=None, meta=None, **spec):
    metadata = {"name": name, "namespace": namespace, "annotations": {SELECTED_NODE: selected} if selected else {}}
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": metadata | (meta or {}),
        "spec": claim_spec(size, class_name, **spec),
    }


def volume(name, size="10Gi", class_name="ssd", *, where=None, driver=DRIVER, phase="Available", **spec):
    """`where` holds the labels of the nodes that reach it. A value of None is a label that they lack."""
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": size},
        "storageClassName": class_name,
        "csi": {"driver": driver, "volumeHandle": name},
        **spec,
    }
    if where:
        rules = [
            {"key": key, "operator": "In", "values": [value]} if value else {"key": key, "operator": "DoesNotExist"}
            for key, value in where.items()
        ]
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": rules}]}}
    status = {"status": {"phase": phase}} if phase else {}
    return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec, **status}


def bound(name, size="10Gi", class_name="ssd", *, namespace="default", meta=None, **options):
    """A volume and its claim."""
    own = f"{namespace}-{name}"
    meta = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}, **(meta or {})}
    return [
        volume(own, size, class_name, phase="Bound", **options),
        claim(name, size, class_name, namespace=namespace, meta=meta, volumeName=own),
    ]


def ephemeral(*specs):
    """As PodSpec fields. The volumes are named v0, v1 and so on."""
    sources = [{"volumeClaimTemplate": {"spec": spec}} for spec in specs or [claim_spec()]]
    return {"volumes": [{"name": f"v{i}", "ephemeral": source} for i, source in enumerate(sources)]}


def with_claim_templates(statefulset, *specs):
    templates = [{"metadata": {"name": f"v{i}"}, "spec": spec} for i, spec in enumerate(specs or [claim_spec()])]
    return statefulset | {"spec": statefulset["spec"] | {"volumeClaimTemplates": templates}}


def csi_driver(name=DRIVER, *, capacity=True):
    return {"apiVersion": _API, "kind": "CSIDriver", "metadata": {"name": name}, "spec": {"storageCapacity": capacity}}


def csi_node(name, limit=None, *, driver=DRIVER, keys=(ZONE,)):
    entry = {"name": driver, "nodeID": name, "topologyKeys": list(keys)}
    entry |= {} if limit is None else {"allocatable": {"count": limit}}
    return {"apiVersion": _API, "kind": "CSINode", "metadata": {"name": name}, "spec": {"drivers": [entry]}}


def capacity(name, size, where, class_name="ssd", *, namespace="default", **fields):
    return {
        "apiVersion": _API,
        "kind": "CSIStorageCapacity",
        "metadata": {"name": name, "namespace": namespace},
        "storageClassName": class_name,
        "nodeTopology": {"matchLabels": where},
        "capacity": size,
        **fields,
    }


def attachment(volume, node, driver=DRIVER):
    spec = {"attacher": driver, "nodeName": node, "source": {"persistentVolumeName": volume}}
    return {"apiVersion": _API, "kind": "VolumeAttachment", "metadata": {"name": f"{volume}-{node}"}, "spec": spec}
