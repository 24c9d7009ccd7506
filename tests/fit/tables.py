"""Cases of admission that are run twice: against the figures here, and against the real API server."""

from autoscaler.model.kube.shape import pod_total
from tests.fit.manifests import HOST, container, limit_range, rules, runtime_class, term
from tests.support.builders import GPU, priority_class, quota

GI = 2**30
CLASSES = [
    priority_class("normal", 10, default=True),
    priority_class("high", 100),
    runtime_class("kata", {"cpu": "250m"}, nodeSelector={"pool": "kata"}, tolerations=[{"key": "kata", "value": "y"}]),
    runtime_class("plain"),
]


def outcome(pod):
    spec = pod.shape.spec
    scheduling = spec.node_selector, set(spec.tolerations), pod.shape.host_ports
    return pod.requests, pod_total(spec, "limits"), spec.priority, spec.priority_class_name, scheduling


def asks(requests=None, limits=None, **spec):
    return {"containers": [container(requests=requests, limits=limits)], **spec}


def cpu(amount):
    return {"cpu": str(amount)}


ADMISSION = {
    # LimitRanges, the template's spec, and the pod's requests or a part of the refusal.
    "a limit is the request": ([], asks(None, cpu(2) | {GPU: "1"}), {"cpu": 2000, GPU: 1}),
    "default request": ([limit_range(defaultRequest=cpu(3))], asks(), {"cpu": 3000}),
    "own limit beats default request": ([limit_range(defaultRequest=cpu(1))], asks(None, cpu(8)), {"cpu": 8000}),
    "a request of zero is kept": ([limit_range(defaultRequest=cpu(1))], asks(cpu(0)), {}),
    "default limit is the request": ([limit_range(default={"memory": "2Gi"})], asks(), {"memory": 2 * GI}),
    "max is the default": ([limit_range(min=cpu(1), max=cpu(4))], asks(), {"cpu": 4000}),
    "min is the default request": ([limit_range(min=cpu(2))], asks(), {"cpu": 2000}),
    "init containers get defaults": (
        [limit_range(defaultRequest=cpu(3))],
        asks(cpu(1), initContainers=[container("start")]),
        {"cpu": 3000},
    ),
    "two ranges add up": (
        [limit_range("a", default=cpu(2)), limit_range("b", default={"memory": "1Gi"})],
        asks(),
        {"cpu": 2000, "memory": GI},
    ),
    "pod-level limit": ([limit_range(default=cpu(1))], asks(resources={"limits": cpu(8)}), {"cpu": 8000}),
    "defaults above the pod's own": ([limit_range(default=cpu(4))], asks(resources={"limits": cpu(2)}), "exceed"),
    "request above default limit": (
        [limit_range(default=cpu(2))],
        asks(cpu(8)),
        "requests 8 cpu, above its limit of 2",
    ),
    "below min": (
        [limit_range(min=cpu(2))],
        asks(cpu(1)),
        "container main to have a request and any limit of at least",
    ),
    "at min and max": ([limit_range(min=cpu(2), max=cpu(4))], asks(cpu(2), cpu(4)), {"cpu": 2000}),
    "above max": ([limit_range(max=cpu(4))], asks(cpu(1), cpu(5)), "at most 4 cpu"),
    "at the ratio": ([limit_range(maxLimitRequestRatio=cpu(2))], asks(cpu(1), cpu(2)), {"cpu": 1000}),
    "above the ratio": ([limit_range(maxLimitRequestRatio=cpu(2))], asks(cpu(1), cpu(3)), "at most 2 times"),
    "ratio with no limit": ([limit_range(maxLimitRequestRatio=cpu(2))], asks(cpu(1)), "at most 2 times"),
    "pod max with no limit": ([limit_range(type="Pod", max=cpu(4))], asks(cpu(1)), "the pod to have a limit"),
    "pod max counts sidecars": (
        [limit_range(type="Pod", max=cpu(4))],
        asks(None, cpu(3), initContainers=[container("proxy", None, cpu(2), restartPolicy="Always")]),
        "at most 4 cpu",
    ),
    "pod max leaves out overhead": (
        [limit_range(type="Pod", max=cpu(4))],
        asks(None, cpu(4), runtimeClassName="kata"),
        {"cpu": 4250},
    ),
    "claim ranges do not apply": (
        [limit_range(type="PersistentVolumeClaim", min={"storage": "1Gi"})],
        asks(cpu(1)),
        {"cpu": 1000},
    ),
    "runtime class": ([], asks(cpu(1), runtimeClassName="kata", nodeSelector={"a": "b"}), {"cpu": 1250}),
    "the same overhead by hand": ([], asks(cpu(1), runtimeClassName="kata", overhead=cpu(0.25)), {"cpu": 1250}),
    "another overhead by hand": ([], asks(runtimeClassName="kata", overhead=cpu(1)), "overhead is not that of"),
    "overhead that the class lacks": ([], asks(runtimeClassName="plain", overhead=cpu(1)), "overhead is not that of"),
    "overhead with no class": ([], asks(overhead=cpu(1)), "has no RuntimeClass"),
    "missing runtime class": ([], asks(runtimeClassName="gone"), "RuntimeClass gone does not exist"),
    "selectors disagree": ([], asks(runtimeClassName="kata", nodeSelector={"pool": "x"}), "disagree on pool"),
    "priority class": ([], asks(priorityClassName="high"), {}),
    "system priority class": ([], asks(priorityClassName="system-node-critical"), {}),
    "missing priority class": ([], asks(priorityClassName="gone"), "PriorityClass gone does not exist"),
    "another priority by hand": ([], asks(priorityClassName="high", priority=5), "sets priority 5"),
    "tolerates everything": ([], asks(tolerations=[{"operator": "Exists"}]), {}),
    "tolerates one default": ([], asks(tolerations=[{"key": "node.kubernetes.io/not-ready", "value": "x"}]), {}),
    "host network": ([], {"hostNetwork": True, "containers": [container(ports=[{"containerPort": 80}])]}, {}),
}

UNLIMITED = 4


def scoped(name, operator="Exists", *values):
    scope = {"scopeName": name, "operator": operator, **({"values": list(values)} if values else {})}
    return [quota("q", {"pods": 1}, scopeSelector={"matchExpressions": [scope]})]


_PREFERS = {
    "preferredDuringSchedulingIgnoredDuringExecution": [
        {"weight": 1, "podAffinityTerm": term(HOST, namespaceSelector={})}
    ]
}
QUOTAS = {
    # Quotas, the template's spec, and how many such pods are admitted.
    "pods": ([quota("q", {"pods": 2})], asks(), 2),
    "count/pods": ([quota("q", {"count/pods": 1})], asks(), 1),
    "cpu, to the last millicore": ([quota("q", cpu(3))], asks(cpu("1500m")), 2),
    "requests.memory": ([quota("q", {"requests.memory": "2Gi"})], asks({"memory": "1025Mi"}), 1),
    "limits.cpu": ([quota("q", {"limits.cpu": 5})], asks(cpu(1), cpu(2)), 2),
    "ephemeral storage": ([quota("q", {"ephemeral-storage": "1Gi"})], asks({"ephemeral-storage": "1Gi"}), 1),
    "hugepages": ([quota("q", {"hugepages-2Mi": "4Mi"})], asks(cpu(1), {"hugepages-2Mi": "2Mi"}), 2),
    "GPUs": ([quota("q", {f"requests.{GPU}": 5})], asks(None, {GPU: "2"}), 2),
    "GPU keys that never bind": ([quota("q", {GPU: 1, f"limits.{GPU}": 1})], asks(None, {GPU: "2"}), UNLIMITED),
    "a key that it does not use": ([quota("q", {f"requests.{GPU}": 0})], asks(), UNLIMITED),
    "overhead": ([quota("q", cpu(3))], asks(cpu(1), runtimeClassName="kata"), 2),
    "overhead in limits": ([quota("q", {"limits.cpu": 2})], asks(None, cpu(1), runtimeClassName="kata"), 1),
    "an unstated request": ([quota("q", {"memory": "1Ti"})], asks(cpu(1)), 0),
    "an unstated limit": ([quota("q", {"limits.cpu": 100})], asks(cpu(1)), 0),
    "unstated by an init container": ([quota("q", cpu(100))], asks(cpu(1), initContainers=[container("start")]), 0),
    "stated by the pod": ([quota("q", cpu(4))], asks(resources={"requests": cpu(2)}), 2),
    "every quota must have room": ([quota("a", {"pods": 3}), quota("b", cpu(2))], asks(cpu(1)), 2),
    "Terminating": (scoped("Terminating"), asks(activeDeadlineSeconds=600), 1),
    "outside Terminating": (scoped("Terminating"), asks(), UNLIMITED),
    "NotTerminating": (scoped("NotTerminating"), asks(), 1),
    "BestEffort": (scoped("BestEffort"), asks(None, {GPU: "1"}), 1),
    "outside BestEffort": (scoped("BestEffort"), asks(cpu(1)), UNLIMITED),
    "NotBestEffort by the pod's own": (scoped("NotBestEffort"), asks(resources={"requests": cpu(1)}), 1),
    "a priority class": (scoped("PriorityClass", "In", "high"), asks(priorityClassName="high"), 1),
    "the default priority class": (scoped("PriorityClass", "In", "normal"), asks(), 1),
    "another priority class": (scoped("PriorityClass", "NotIn", "normal"), asks(), UNLIMITED),
    "across namespaces": (scoped("CrossNamespacePodAffinity"), asks(**rules(away=[term(HOST, namespaces=["x"])])), 1),
    "preferred across namespaces": (scoped("CrossNamespacePodAffinity"), asks(affinity={"podAffinity": _PREFERS}), 1),
    "within a namespace": (scoped("CrossNamespacePodAffinity"), asks(**rules(away=[term(HOST)])), UNLIMITED),
    "every scope must match": (
        [quota("q", {"pods": 1}, scopes=["NotBestEffort", "Terminating"])],
        asks(cpu(1)),
        UNLIMITED,
    ),
}
