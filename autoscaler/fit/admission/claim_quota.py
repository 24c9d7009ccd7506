"""What the claims that are made for a pod cost under a ResourceQuota: those for volumes, and those for devices."""

from collections import Counter
from collections.abc import Iterable, Sequence

from autoscaler.cluster import Cluster
from autoscaler.fit.devices.pods import Devices, devices_of
from autoscaler.fit.node_state import NodeState
from autoscaler.fit.volumes.existing import StorageClasses
from autoscaler.model.kube.admission import ResourceQuota, ScopeRequirement
from autoscaler.model.kube.dra import MOST_DEVICES, DeviceClaim, ResourceClaimTemplate
from autoscaler.model.kube.pod import Pod
from autoscaler.model.kube.pod_spec import PodResourceClaim
from autoscaler.model.kube.selectors import Requirement
from autoscaler.model.kube.shape import Shape, Thousandths
from autoscaler.model.kube.storage import ClaimTemplate, PersistentVolumeClaim
from autoscaler.model.quantity import parse_list
from autoscaler.model.reasons import Reason

_COUNT, _SIZE = "persistentvolumeclaims", "requests.storage"
_ATTRIBUTES = "VolumeAttributesClass"
_RESOURCE_CLAIMS = "count/resourceclaims.resource.k8s.io"
_DEVICES = "{}.deviceclass.resource.k8s.io/devices"


def is_storage_key(key: str) -> bool:
    return key.rpartition("/")[2] in (_COUNT, _SIZE)


def volume_usage(node_state: NodeState, quota: ResourceQuota, claims: Iterable[ClaimTemplate]) -> Counter[str]:
    """Thousandths under each key, of those claims that the quota counts."""
    total = Counter[str]()
    for claim in claims:
        if all(_matches(scope, claim) for scope in quota.spec.requirements):
            name, size = node_state.shared(StorageClasses).name_for(claim), claim.spec.size
            prefix = f"{name}.storageclass.storage.k8s.io/"
            total.update(
                {_COUNT: 1000, f"count/{_COUNT}": 1000, _SIZE: size, prefix + _COUNT: 1000, prefix + _SIZE: size}
            )
    return total


def existing_volume_usage(node_state: NodeState, quota: ResourceQuota) -> Counter[str]:
    if not any(map(is_storage_key, quota.spec.hard)):
        return Counter()
    return volume_usage(node_state, quota, node_state.shared(_by_namespace).get(quota.metadata.namespace, ()))


def _by_namespace(node_state: NodeState) -> dict[str, list[PersistentVolumeClaim]]:
    claims: dict[str, list[PersistentVolumeClaim]] = {}
    for (namespace, _), claim in node_state.cluster.all(PersistentVolumeClaim).items():
        claims.setdefault(namespace, []).append(claim)
    return claims


def _matches(scope: ScopeRequirement, claim: ClaimTemplate) -> bool:
    labels = {_ATTRIBUTES: name} if (name := claim.spec.volume_attributes_class_name) else {}
    return scope.scope_name == _ATTRIBUTES and Requirement(_ATTRIBUTES, scope.operator, scope.values).matches(labels)


def volume_over_quota(node_state: NodeState, namespace: str, claims: Sequence[ClaimTemplate]) -> Reason | None:
    """Why a pod that exists gets no claims for its ephemeral volumes."""
    for quota in _quotas_in(node_state.cluster, namespace):
        wanted, reported = volume_usage(node_state, quota, claims), parse_list(quota.status.used, "used")
        used = existing_volume_usage(node_state, quota) | Counter(reported)
        for key, hard in sorted(parse_list(quota.spec.hard, "hard").items()):
            if wanted[key] and used[key] + wanted[key] > hard:
                return Reason(
                    "quota", f"ResourceQuota {quota.metadata.name} has no {key} left for its ephemeral volume"
                )
    return None


def _quotas_in(cluster: Cluster, namespace: str) -> list[ResourceQuota]:
    quotas = cluster.all(ResourceQuota)
    return [quotas[key] for key in sorted(quotas) if key[0] == namespace]


def device_usage(cluster: Cluster, namespace: str, shape: Shape) -> Thousandths:
    """Thousandths under each key, of the ResourceClaims that are made for one pod.

    Those that it shares are in the quota's status already. A quota with scopes counts none.
    """
    devices = devices_of(cluster)
    if devices is None:
        return {}
    usage = _entries_usage(cluster, devices, namespace, shape.spec.resource_claims)
    if asked := [resource for resource in devices.names.served if resource in shape.requests]:
        usage[_RESOURCE_CLAIMS] += 1000
        for resource in asked:
            charged = _keys(devices, devices.names.served[resource])
            charged.remove(f"requests.{resource}")  # The pod itself is charged for that.
            usage.update(dict.fromkeys(charged, 1000 * shape.requests[resource]))
    return usage


def devices_over_quota(cluster: Cluster, devices: Devices, pod: Pod) -> Reason | None:
    """Why a pod that exists gets no ResourceClaim. Such a quota lets the pod itself be created."""
    made = devices.claims.own.get((pod.namespace, pod.name), {})
    missing = [entry for entry in pod.shape.spec.resource_claims if entry.name not in made]
    usage = _entries_usage(cluster, devices, pod.namespace, missing)
    for quota in _quotas_in(cluster, pod.namespace) if usage else ():
        used = parse_list(quota.status.used, "used")
        for key, hard in parse_list(quota.spec.hard, "hard").items():
            if usage[key] and not quota.spec.requirements and used.get(key, 0) + usage[key] > hard:
                message = f"ResourceQuota {quota.metadata.name} has no room for its ResourceClaim, under {key}"
                return Reason("quota", message)
    return None


def _entries_usage(
    cluster: Cluster, devices: Devices, namespace: str, entries: Iterable[PodResourceClaim]
) -> Counter[str]:
    usage = Counter[str]()
    for entry in entries:
        if template := cluster.all(ResourceClaimTemplate).get((namespace, entry.resource_claim_template_name)):
            usage[_RESOURCE_CLAIMS] += 1000
            for name, count in _by_class(template.spec.spec.devices).items():
                usage.update(dict.fromkeys(_keys(devices, name), 1000 * count))
    return usage


def _keys(devices: Devices, device_class: str) -> list[str]:
    """The keys that a device counts under: its class, and each resource name that the class serves."""
    served = devices.names.served.items()
    return [_DEVICES.format(device_class), *(f"requests.{name}" for name, owner in served if owner == device_class)]


def _by_class(claim: DeviceClaim) -> Counter[str]:
    """The devices that a claim is charged for: for each request, the most that it could get of each class."""
    counts = Counter[str]()
    for request in claim.requests:
        most = Counter[str]()
        for one in request.alternatives:
            most |= Counter({one.device_class_name: MOST_DEVICES if one.allocation_mode == "All" else one.count or 1})
        counts += most
    return counts
