"""What claims cost under a ResourceQuota. One with scopes never counts them."""

from collections import Counter
from collections.abc import Iterable

from autoscaler.cluster import Cluster
from autoscaler.fit.devices.pods import Devices, devices_of
from autoscaler.model.kube.admission import ResourceQuota
from autoscaler.model.kube.dra import MOST_DEVICES, DeviceClaim, ResourceClaimTemplate
from autoscaler.model.kube.pods.pod import Pod
from autoscaler.model.kube.pods.requests import Thousandths
from autoscaler.model.kube.pods.shape import Shape
from autoscaler.model.kube.pods.spec import PodResourceClaim
from autoscaler.model.quantity import parse_list
from autoscaler.model.reasons import Reason

CLAIMS = "count/resourceclaims.resource.k8s.io"
_DEVICES = "{}.deviceclass.resource.k8s.io/devices"


def claim_usage(cluster: Cluster, namespace: str, shape: Shape) -> Thousandths:
    """Of the claims that are made for one pod. Those that it shares are in the quota's status already."""
    devices = devices_of(cluster)
    if devices is None:
        return {}
    usage = _usage(cluster, devices, namespace, shape.spec.resource_claims)
    if asked := [resource for resource in devices.names.served if resource in shape.requests]:
        usage[CLAIMS] += 1000
        for resource in asked:
            charged = _keys(devices, devices.names.served[resource])
            charged.remove(f"requests.{resource}")  # The pod itself is charged for that.
            usage.update(dict.fromkeys(charged, 1000 * shape.requests[resource]))
    return usage


def claim_over_quota(cluster: Cluster, devices: Devices, pod: Pod) -> Reason | None:
    """Such a quota lets the pod be created, and refuses its claim."""
    made = devices.claims.own.get((pod.namespace, pod.name), {})
    missing = [entry for entry in pod.shape.spec.resource_claims if entry.name not in made]
    usage = _usage(cluster, devices, pod.namespace, missing)
    quotas = [(key[1], quota) for key, quota in cluster.all(ResourceQuota).items() if usage and key[0] == pod.namespace]
    for name, quota in sorted(quotas, key=lambda item: item[0]):
        used = parse_list(quota.status.used, "used")
        for key, hard in parse_list(quota.spec.hard, "hard").items():
            if usage[key] and counts_claims(quota) and used.get(key, 0) + usage[key] > hard:
                return Reason("quota", f"ResourceQuota {name} has no room for its ResourceClaim, under {key}")
    return None


def counts_claims(quota: ResourceQuota) -> bool:
    return not (quota.spec.scopes or quota.spec.scope_selector.match_expressions)


def _usage(cluster: Cluster, devices: Devices, namespace: str, entries: Iterable[PodResourceClaim]) -> Counter[str]:
    usage = Counter[str]()
    for entry in entries:
        if template := cluster.all(ResourceClaimTemplate).get((namespace, entry.resource_claim_template_name)):
            usage[CLAIMS] += 1000
            for name, count in _by_class(template.spec.spec.devices).items():
                usage.update(dict.fromkeys(_keys(devices, name), 1000 * count))
    return usage


def _keys(devices: Devices, device_class: str) -> list[str]:
    """A device counts under its class, and under each resource name that the class serves."""
    served = devices.names.served.items()
    return [_DEVICES.format(device_class), *(f"requests.{name}" for name, owner in served if owner == device_class)]


def _by_class(claim: DeviceClaim) -> Counter[str]:
    """A request is charged for the most that it could get of each class."""
    counts = Counter[str]()
    for request in claim.requests:
        most = Counter[str]()
        for one in request.alternatives:
            most |= Counter({one.device_class_name: MOST_DEVICES if one.allocation_mode == "All" else one.count or 1})
        counts += most
    return counts
