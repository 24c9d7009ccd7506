"""Manifests of `resource.k8s.io/v1`, in the shapes that NVIDIA's driver gives them."""

from tests.support.builders import GPU

DRIVER, CHANNELS = "gpu.nvidia.com", "compute-domain.nvidia.com"
MIG, CHANNEL = "mig.nvidia.com", "compute-domain-default-channel.nvidia.com"
PCIE_ROOT = "resource.kubernetes.io/pcieRoot"


def _object(kind, name, namespace=None, **fields):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": metadata, **fields}


def _selectors(expressions):
    return [{"cel": {"expression": expression}} for expression in expressions]


def device_class(name=DRIVER, type="gpu", driver=DRIVER, *, extended=False):
    spec = {"selectors": _selectors([f"device.driver == '{driver}' && device.attributes['{driver}'].type == '{type}'"])}
    return _object("DeviceClass", name, spec=spec | ({"extendedResourceName": GPU} if extended else {}))


def device(name, type="gpu", memory="80Gi", attributes=None, **fields):
    """An attribute is a string, an integer, or already in the API's form."""
    typed = {
        key: value if isinstance(value, dict) else {"string" if isinstance(value, str) else "int": value}
        for key, value in {"type": type, **(attributes or {})}.items()
    }
    return {"name": name, "attributes": typed, "capacity": {"memory": {"value": memory}}, **fields}


def gpus(count, first=0, **options):
    return [device(f"gpu-{i}", **options) for i in range(first, first + count)]


def resource_slice(node, devices, driver=DRIVER, *, part=0, slices=1, generation=1):
    pool = {"name": node, "generation": generation, "resourceSliceCount": slices}
    spec = {"driver": driver, "nodeName": node, "pool": pool, "devices": devices}
    return _object("ResourceSlice", f"{node}-{driver}-{part}", spec=spec)


def exactly(count=1, *selectors, of=DRIVER, **fields):
    """`count` may be "All"."""
    amount = {"allocationMode": "All"} if count == "All" else {"count": count}
    return {"deviceClassName": of, "selectors": _selectors(selectors), **amount, **fields}


def _claim_spec(requests, match):
    """A request is the result of `exactly`, or a list of them for `firstAvailable`."""
    named = [
        {"name": f"r{i}", "exactly": request}
        if isinstance(request, dict)
        else {"name": f"r{i}", "firstAvailable": [{"name": f"a{j}", **one} for j, one in enumerate(request)]}
        for i, request in enumerate(requests or [exactly()])
    ]
    return {"devices": {"requests": named, "constraints": [{"matchAttribute": match}] if match else []}}


def claim_template(name, *requests, match=None, namespace="default"):
    return _object("ResourceClaimTemplate", name, namespace, spec={"spec": _claim_spec(requests, match)})


def claim(name, *requests, match=None, namespace="default"):
    return _object("ResourceClaim", name, namespace, spec=_claim_spec(requests, match))


def allocated(claim, node, devices, pods=(), driver=DRIVER):
    results = [{"request": "r0", "driver": driver, "pool": node, "device": name} for name in devices]
    field = {"key": "metadata.name", "operator": "In", "values": [node]}
    allocation = {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": [{"matchFields": [field]}]}}
    reserved = [{"resource": "pods", "name": name, "uid": f"uid-{name}"} for name in pods]
    return claim | {"status": {"allocation": allocation, "reservedFor": reserved}}


def claim_of(pod, devices, entry="c0"):
    """The allocated claim that was made for a bound pod."""
    name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
    made = claim(f"{name}-{entry}", exactly(len(devices)), namespace=namespace)
    made["metadata"] |= {
        "annotations": {"resource.kubernetes.io/pod-claim-name": entry},
        "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": name, "uid": f"uid-{name}"}],
    }
    return allocated(made, pod["spec"]["nodeName"], devices, [name])


def claims(*templates, shared=()):
    """The PodSpec field."""
    own = [{"name": f"c{i}", "resourceClaimTemplateName": name} for i, name in enumerate(templates)]
    return {"resourceClaims": own + [{"name": f"s{i}", "resourceClaimName": name} for i, name in enumerate(shared)]}
