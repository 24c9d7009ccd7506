"""What ResourceQuota and LimitRange say of new claims."""

from collections import Counter
from collections.abc import Iterable, Sequence

from autoscaler.cluster import Cluster
from autoscaler.fit.node_state import NodeState
from autoscaler.fit.volumes.existing import Classes
from autoscaler.model.kube.admission import LimitRange, ResourceQuota, ScopeRequirement
from autoscaler.model.kube.selectors import Requirement
from autoscaler.model.kube.storage import STORAGE, ClaimTemplate, PersistentVolumeClaim
from autoscaler.model.quantity import format_amount, parse_list
from autoscaler.model.reasons import Reason

_COUNT, _SIZE = "persistentvolumeclaims", "requests.storage"
_ATTRIBUTES = "VolumeAttributesClass"


def is_storage_key(key: str) -> bool:
    return key.rpartition("/")[2] in (_COUNT, _SIZE)


def usage(node_state: NodeState, quota: ResourceQuota, claims: Iterable[ClaimTemplate]) -> Counter[str]:
    """Thousandths under each key, of those claims that the quota counts."""
    scopes = (*map(ScopeRequirement, quota.spec.scopes), *quota.spec.scope_selector.match_expressions)
    total = Counter[str]()
    for claim in claims:
        if all(_matches(scope, claim) for scope in scopes):
            name, size = node_state.shared(Classes).name_for(claim), claim.spec.size
            prefix = f"{name}.storageclass.storage.k8s.io/"
            total.update(
                {_COUNT: 1000, f"count/{_COUNT}": 1000, _SIZE: size, prefix + _COUNT: 1000, prefix + _SIZE: size}
            )
    return total


def existing_usage(node_state: NodeState, quota: ResourceQuota) -> Counter[str]:
    if not any(map(is_storage_key, quota.spec.hard)):
        return Counter()
    return usage(node_state, quota, node_state.shared(_by_namespace).get(quota.metadata.namespace, ()))


def _by_namespace(node_state: NodeState) -> dict[str, list[PersistentVolumeClaim]]:
    claims: dict[str, list[PersistentVolumeClaim]] = {}
    for (namespace, _), claim in node_state.cluster.all(PersistentVolumeClaim).items():
        claims.setdefault(namespace, []).append(claim)
    return claims


def _matches(scope: ScopeRequirement, claim: ClaimTemplate) -> bool:
    labels = {_ATTRIBUTES: name} if (name := claim.spec.volume_attributes_class_name) else {}
    return scope.scope_name == _ATTRIBUTES and Requirement(_ATTRIBUTES, scope.operator, scope.values).matches(labels)


def refusal(node_state: NodeState, namespace: str, claims: Sequence[ClaimTemplate]) -> Reason | None:
    """For a pod that exists, and whose ephemeral volumes have no claims yet."""
    for (own, name), quota in sorted(node_state.cluster.all(ResourceQuota).items()):
        if own == namespace:
            wanted, reported = usage(node_state, quota, claims), parse_list(quota.status.used, "used")
            used = existing_usage(node_state, quota) | Counter(reported)
            for key, hard in sorted(parse_list(quota.spec.hard, "hard").items()):
                if wanted[key] and used[key] + wanted[key] > hard:
                    return Reason("quota", f"ResourceQuota {name} has no {key} left for its ephemeral volume")
    return None


def out_of_range(cluster: Cluster, namespace: str, claims: Sequence[ClaimTemplate]) -> Reason | None:
    for (own, name), limit_range in sorted(cluster.all(LimitRange).items()):
        for item in limit_range.spec.limits if own == namespace else ():
            if item.type == "PersistentVolumeClaim":
                least, most = (parse_list(side, "").get(STORAGE) for side in (item.min, item.max))
                for claim in claims:
                    if least is not None and claim.spec.size < least:
                        return _refused(name, "least", least)
                    if most is not None and claim.spec.size > most:
                        return _refused(name, "most", most)
    return None


def _refused(name: str, side: str, bound: int) -> Reason:
    size = format_amount(STORAGE, bound // 1000)
    return Reason("admission", f"a new claim would be refused: LimitRange {name} needs it to request at {side} {size}")
