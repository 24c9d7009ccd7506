"""A made-up cluster again, with its GPUs as DRA devices that look like those of NVIDIA's driver."""

import uuid
from collections import Counter
from collections.abc import Iterable, Iterator

from tests.support import dra
from tests.support.builders import GPU, Manifest

_RECENT = f"device.attributes['{dra.DRIVER}'].cudaComputeCapability.isGreaterThan(semver('8.0.0'))"


def with_dra(manifests: Iterable[Manifest]) -> Iterator[Manifest]:
    """Each job gets a claim template with a selector, and each of its running workers an allocated claim."""
    yield dra.device_class(extended=True)
    yield dra.device_class(dra.MIG, "mig")
    taken = Counter[str]()
    for manifest in manifests:
        meta = manifest["metadata"]
        if manifest["kind"] == "Node":
            count = int(manifest["status"]["allocatable"].pop(GPU))
            del manifest["status"]["capacity"][GPU]
            yield dra.resource_slice(meta["name"], [_gpu(meta["name"], i) for i in range(count)])
        elif manifest["kind"] == "Job":
            # Its workers are made from this manifest later on, so it is left as it is.
            template = manifest["spec"]["template"]
            count, spec = _claiming(template["spec"], meta["name"])
            yield dra.claim_template(meta["name"], dra.exactly(count, _RECENT), namespace=meta["namespace"])
            manifest = manifest | {"spec": manifest["spec"] | {"template": template | {"spec": spec}}}
        elif GPU in manifest["spec"]["containers"][0]["resources"]["requests"]:
            count, manifest["spec"] = _claiming(manifest["spec"], meta["labels"]["job-name"])
            del manifest["status"]["containerStatuses"][0]["resources"]
            node = manifest["spec"]["nodeName"]
            yield dra.claim_of(manifest, [f"gpu-{taken[node] + i}" for i in range(count)])
            taken[node] += count
        yield manifest


def _claiming(spec: Manifest, template: str) -> tuple[int, Manifest]:
    (container,) = spec["containers"]
    requests = dict(container["resources"]["requests"])
    count = int(requests.pop(GPU))
    return count, spec | {"containers": [container | {"resources": {"requests": requests}}]} | dra.claims(template)


def _gpu(node: str, number: int) -> Manifest:
    attributes = {
        "uuid": f"GPU-{uuid.uuid5(uuid.NAMESPACE_URL, f'{node}/{number}')}",
        "productName": "NVIDIA H100 80GB HBM3",
        "brand": "Nvidia",
        "architecture": "Hopper",
        "addressingMode": "HMM",
        dra.PCIE_ROOT: f"pci0000:{number // 2:02}",
        "resource.kubernetes.io/pciBusID": f"0000:{number:02}:00.0",
        "driverVersion": {"version": "580.65.6"},
        "cudaDriverVersion": {"version": "13.0.0"},
        "cudaComputeCapability": {"version": "9.0.0"},
    }
    return dra.device(f"gpu-{number}", attributes=attributes)
