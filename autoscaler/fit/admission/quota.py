"""ResourceQuota. The API server enforces it when a pod is created, so its symptom is a missing pod."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from autoscaler.fit.admission.claim_quota import device_usage, existing_volume_usage, is_storage_key, volume_usage
from autoscaler.fit.node_state import NodeState
from autoscaler.model.kube.admission import ResourceQuota, ScopeRequirement
from autoscaler.model.kube.pod import Pod
from autoscaler.model.kube.pod_spec import PodSpec
from autoscaler.model.kube.selectors import Requirement
from autoscaler.model.kube.shape import Shape, Thousandths, pod_total
from autoscaler.model.quantity import CPU, MEMORY, PODS, format_amount, parse_list, to_units
from autoscaler.model.reasons import Reason

_STANDARD = (CPU, MEMORY, "ephemeral-storage")


class _QuotaLimit:
    """One key of one quota, in thousandths."""

    def __init__(self, quota: ResourceQuota, key: str, hard: int) -> None:
        self.quota, self.key, self.hard = quota.metadata.name, key, hard
        self.used = 0

    def add(self, amount: int) -> None:
        self.used += amount

    def format(self, amount: int) -> str:
        key = self.key.rpartition("/")[2] if is_storage_key(self.key) else self.key
        resource = key.removeprefix("requests.").removeprefix("limits.")
        return format_amount(resource, to_units({resource: amount})[resource])


class _QuotaCost(NamedTuple):
    """What one pod adds under each limit."""

    amounts: list[tuple[_QuotaLimit, int]]
    refusal: Reason | None
    """For a pod that is refused however much room there is."""


_FREE = _QuotaCost([], None)


class Charge(NamedTuple):
    """What a pod costs under one key of one quota, in thousandths."""

    quota: str
    key: str
    amount: int
    used: int
    hard: int


class _NamespaceQuotas:
    """The quotas of one namespace."""

    def __init__(self, node_state: NodeState, namespace: str, quotas: list[ResourceQuota]) -> None:
        self._node_state, self._namespace = node_state, namespace
        self._costs: dict[Shape, _QuotaCost] = {}
        # The spec, since the status lags behind an edit, and a file may have none.
        self._quotas = [
            (
                quota,
                [_QuotaLimit(quota, key, hard) for key, hard in sorted(parse_list(quota.spec.hard, "hard").items())],
            )
            for quota in sorted(quotas, key=lambda quota: quota.metadata.name)
        ]
        reported = {
            limit: used[limit.key]
            for quota, limits in self._quotas
            for used in [parse_list(quota.status.used, "used")]
            for limit in limits
            if limit.key in used
        }
        pods = node_state.cluster.pods.get(namespace, {}).values()
        for (shape, terminating), count in Counter((pod.shape, pod.terminating) for pod in pods).items():
            for limit, amount in self._shape_cost(shape).amounts:
                # Only the status knows whether a terminating pod has outlived its grace period, and so its charge.
                if not (terminating and limit in reported):
                    limit.add(count * amount)
        for quota, limits in self._quotas:
            stored = existing_volume_usage(node_state, quota)
            for limit in limits:
                limit.add(stored[limit.key])
        for limit, amount in reported.items():
            limit.used = max(limit.used, amount)

    def cost(self, pod: Pod) -> _QuotaCost:
        cost = self._shape_cost(pod.shape)
        if pod.exists or not pod.shape.claim_templates:
            return cost
        # Once the claims of its volumes exist they are counted apart, and outlive it.
        claims, amounts = [claim for _, claim in pod.shape.claim_templates if claim], list(cost.amounts)
        for quota, limits in self._quotas:
            usage = volume_usage(self._node_state, quota, claims)
            amounts += [(limit, usage[limit.key]) for limit in limits if usage[limit.key]]
        return cost._replace(amounts=amounts)

    def _shape_cost(self, shape: Shape) -> _QuotaCost:
        if shape not in self._costs:
            spec, usage = shape.spec, _usage(shape.spec)
            limits = [
                limit
                for quota, limits in self._quotas
                if all(_matches(scope, spec) for scope in quota.spec.requirements)
                for limit in limits
            ]
            amounts = [(limit, usage[limit.key]) for limit in limits if usage.get(limit.key)]
            if claims := device_usage(self._node_state.cluster, self._namespace, shape):
                unscoped = (limit for quota, some in self._quotas if not quota.spec.requirements for limit in some)
                amounts += [(limit, claims[limit.key]) for limit in unscoped if claims.get(limit.key)]
            self._costs[shape] = _QuotaCost(amounts, _unstated(limits, spec))
        return self._costs[shape]


class Quotas:
    """The use of every ResourceQuota, as the plan changes it."""

    def __init__(self, node_state: NodeState) -> None:
        self._node_state = node_state
        self.by_namespace: dict[str, list[ResourceQuota]] = {}
        for (namespace, _), quota in node_state.cluster.all(ResourceQuota).items():
            self.by_namespace.setdefault(namespace, []).append(quota)
        self._namespaces: dict[str, _NamespaceQuotas] = {}

    def refusal(self, pods: Sequence[tuple[Pod, int]]) -> Reason | None:
        """Why the API server would not admit all of these new pods, each with its count."""
        wanted: dict[_QuotaLimit, int] = {}
        for pod, count in pods:
            if count > 0:
                amounts, refusal = self._cost(pod)
                if refusal:
                    return refusal
                for limit, amount in amounts:
                    wanted[limit] = wanted.get(limit, 0) + count * amount
        for limit, amount in wanted.items():
            if limit.used + amount > limit.hard:
                return Reason(
                    "quota",
                    f"ResourceQuota {limit.quota} has no room for {limit.format(amount)} more {limit.key}: "
                    f"{limit.format(limit.used)} of {limit.format(limit.hard)} used",
                )
        return None

    def charge(self, pod: Pod, count: int) -> None:
        """Count planned pods in, or with a negative count any pods out. Those that exist are in from the start."""
        for limit, amount in self._cost(pod).amounts:
            limit.add(count * amount)
            self._node_state.undo.record(limit.add, -count * amount)

    def charges(self, pod: Pod) -> list[Charge]:
        amounts = self._cost(pod).amounts
        return [Charge(limit.quota, limit.key, amount, limit.used, limit.hard) for limit, amount in amounts]

    def excess(self, pods: Sequence[tuple[Pod, int]]) -> dict[Hashable, int]:
        """By how many thousandths these new pods, each with its count, would exceed each key of a quota."""
        wanted = Counter[_QuotaLimit]()
        for pod, count in pods:
            for limit, amount in self._cost(pod).amounts:
                wanted[limit] += count * amount
        return {limit: over for limit, amount in wanted.items() if (over := limit.used + amount - limit.hard) > 0}

    def _cost(self, pod: Pod) -> _QuotaCost:
        namespace = pod.namespace
        if namespace not in self.by_namespace:
            return _FREE
        if namespace not in self._namespaces:
            self._namespaces[namespace] = _NamespaceQuotas(self._node_state, namespace, self.by_namespace[namespace])
        return self._namespaces[namespace].cost(pod)


def _usage(spec: PodSpec) -> Thousandths:
    """What a pod costs under each key. `nvidia.com/gpu` and `limits.nvidia.com/gpu` are valid keys that never bind."""
    usage = {PODS: 1000, "count/pods": 1000}
    for resource, amount in pod_total(spec).items():
        usage[f"requests.{resource}"] = amount
        if resource in _STANDARD or resource.startswith("hugepages-"):
            usage[resource] = amount
    limits = pod_total(spec, "limits")
    return usage | {f"limits.{resource}": limits[resource] for resource in _STANDARD if resource in limits}


def _unstated(limits: list[_QuotaLimit], spec: PodSpec) -> Reason | None:
    """Why it is refused for not stating CPU or memory that a quota limits, in each container or for the pod."""
    if spec.resources and (spec.resources.requests or spec.resources.limits):
        return None
    for limit in limits:
        side, _, resource = limit.key.rpartition(".")
        if resource in (CPU, MEMORY) and side in ("", "requests", "limits"):
            for container in spec.containers + spec.init_containers:
                if resource not in getattr(container.resources, side or "requests"):
                    message = f"ResourceQuota {limit.quota} needs container {container.name} to state {limit.key}"
                    return Reason("quota", message)
    return None


def _matches(scope: ScopeRequirement, spec: PodSpec) -> bool:
    match scope.scope_name:
        case "Terminating" | "NotTerminating" as name:
            return (spec.active_deadline_seconds is not None) == (name == "Terminating")
        case "BestEffort" | "NotBestEffort" as name:
            return _best_effort(spec) == (name == "BestEffort")
        case "PriorityClass" as name:
            labels: dict[str, str] = {name: spec.priority_class_name} if spec.priority_class_name else {}
            return Requirement(name, scope.operator, scope.values).matches(labels)
        case "CrossNamespacePodAffinity" if spec.affinity:
            return any(
                term.namespaces or term.namespace_selector is not None
                for rules in (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity)
                if rules
                for term in (*rules.required, *(weighted.pod_affinity_term for weighted in rules.preferred))
            )
    return False


def _best_effort(spec: PodSpec) -> bool:
    stated = [spec.resources] if spec.resources else [c.resources for c in spec.containers + spec.init_containers]
    amounts = [parse_list(side, "resources") for resources in stated for side in (resources.requests, resources.limits)]
    return not any(side.get(CPU) or side.get(MEMORY) for side in amounts)
