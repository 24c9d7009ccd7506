"""What the API server makes of a template when its pod is created."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self

from msgspec.structs import replace

from autoscaler.cluster import Cluster
from autoscaler.fit.admission import limit_range
from autoscaler.fit.devices.pods import devices_of
from autoscaler.model.job import Job
from autoscaler.model.kube.admission import LimitRange, PriorityClass, RuntimeClass
from autoscaler.model.kube.meta import Key, Labels
from autoscaler.model.kube.pod import Pod
from autoscaler.model.kube.pod_spec import DEFAULT_SCHEDULER, Container, PodSpec, PodTemplate, Toleration
from autoscaler.model.kube.shape import Shape, shape_of
from autoscaler.model.quantity import parse_list, thousandths
from autoscaler.model.reasons import Reason

_DEFAULT_TOLERATIONS = tuple(
    Toleration(key=f"node.kubernetes.io/{name}", operator="Exists", effect="NoExecute")
    for name in ("not-ready", "unreachable")
)
_SYSTEM_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}
_KUEUE = "kueue.x-k8s.io/"
_PER_POD_LABELS = (
    "batch.kubernetes.io/job-completion-index",
    "apps.kubernetes.io/pod-index",
    "statefulset.kubernetes.io/pod-name",
)

_Outcome = tuple[PodSpec, str | None]
"""The spec after one admission plugin, and why the plugin would refuse it."""


class Admitted(NamedTuple):
    """The pod that a template yields."""

    pod: Pod
    refusal: Reason | None = None
    """Why the pod would not be created, or why we cannot tell."""
    warnings: tuple[str, ...] = ()


class _Admission(NamedTuple):
    """A namespace, and the objects that admission reads for a pod there."""

    namespace: str
    limit_ranges: list[LimitRange]
    priority_classes: Mapping[Key, PriorityClass]
    runtime_classes: Mapping[Key, RuntimeClass]
    unread: frozenset[str]

    @classmethod
    def of(cls, cluster: Cluster, namespace: str) -> Self:
        ranges = [found for key, found in cluster.all(LimitRange).items() if key[0] == namespace]
        classes = dict(cluster.all(PriorityClass)), dict(cluster.all(RuntimeClass))
        return cls(namespace, ranges, *classes, frozenset(cluster.unread))


def admit_replica(cluster: Cluster, job: Job) -> Sequence[Admitted]:
    """What admission makes of each pod of the job's next replica. Equal pods share one object."""
    admitted = job.memo.call(_admit_replica, _Admission.of(cluster, job.key.namespace), job.templates, job.workers)
    if not devices_of(cluster):
        return admitted
    counted = {i: _with_devices(cluster, one) for i, one in {id(one): one for one in admitted}.items()}
    return [counted[id(one)] for one in admitted]


def admit(cluster: Cluster, namespace: str, template: PodTemplate) -> Admitted:
    """What admission makes of a template. `matchLabelKeys` stay as they are, for the filters to fold in."""
    return _with_devices(cluster, _admit(_Admission.of(cluster, namespace), template, ()))


def _with_devices(cluster: Cluster, admitted: Admitted) -> Admitted:
    devices = devices_of(cluster)
    return admitted._replace(pod=devices.counted(admitted.pod)) if devices else admitted


def _admit_replica(admission: _Admission, templates: Sequence[PodTemplate], pods: Sequence[Pod]) -> Sequence[Admitted]:
    workers = sorted(pods, key=lambda pod: pod.created, reverse=True)
    distinct = {id(template): template for template in templates}
    own = dict.fromkeys(distinct, workers)
    if len(distinct) > 1:
        # A worker may have all that its leader states, and more, so only the labels tell whose pod it is.
        own = {i: [] for i in distinct}
        for pod in workers:
            own[id(_closest(distinct.values(), pod))].append(pod)
    admitted = {i: _admit(admission, template, own[i]) for i, template in distinct.items()}
    return [admitted[id(template)] for template in templates]


def _closest(templates: Iterable[PodTemplate], pod: Pod) -> PodTemplate:
    return min(templates, key=lambda template: len(template.metadata.labels.items() ^ pod.labels.items()))


def _admit(admission: _Admission, template: PodTemplate, workers: Sequence[Pod]) -> Admitted:
    """`workers` are the job's own pods, newest first. They show what admission does that no object tells of."""
    spec, labels = template.spec, template.metadata.labels
    worker, ranges = _made_from(template, workers), admission.limit_ranges
    spec, out_of_range = (
        limit_range.apply(sorted(ranges, key=lambda r: r.metadata.name), spec) if ranges else (spec, None)
    )
    classmates = (pod for pod in workers if pod.shape.spec.priority_class_name == spec.priority_class_name)
    spec, no_priority = _priority(admission, spec, worker or next(classmates, None))
    spec, no_runtime = _runtime_class(admission, spec)
    if worker:
        spec = _like(spec, worker.shape.spec)
    spec = replace(
        spec,
        tolerations=spec.tolerations + _default_tolerations(spec.tolerations),
        # Kueue lifts its own gates from each new pod of a job that it has admitted.
        scheduling_gates=tuple(gate for gate in spec.scheduling_gates if not gate.name.startswith(_KUEUE)),
    )
    shape = shape_of(spec)

    refusal = None
    if refused := out_of_range or no_priority or no_runtime:
        refusal = Reason("admission", f"a new pod would be refused: {refused}")
    elif spec.node_name:
        refusal = Reason("cannot-judge", "its template sets nodeName, so no scheduler checks that its pods fit")
    elif key := _unknown_label(shape, labels, worker):
        refusal = Reason("cannot-judge", f"its matchLabelKeys name {key}, whose value on the next pod is not known")
    warnings: tuple[str, ...] = ()
    if spec.scheduler_name not in (DEFAULT_SCHEDULER, ""):
        warnings = (f"it uses the scheduler {spec.scheduler_name}, but its fit is judged by kube-scheduler's rules",)
    pod = Pod(admission.namespace, "", labels, shape, shape.requests, gpu_share=template.metadata.annotations.share())
    return Admitted(pod, refusal, warnings)


def with_priority(cluster: Cluster, pod: Pod) -> Pod:
    """The pod with its class's priority. One in a file that was written by hand may have only the class's name."""
    if pod.shape.spec.priority is not None:
        return pod
    spec, _ = _priority(_Admission.of(cluster, pod.namespace), pod.shape.spec, None)
    return replace(pod, shape=shape_of(spec)) if spec.priority or spec.preemption_policy else pod


def _priority(admission: _Admission, spec: PodSpec, worker: Pod | None) -> _Outcome:
    classes, name = admission.priority_classes, spec.priority_class_name
    if not classes:  # Every real cluster has some, so the source did not say.
        stated = spec.priority if spec.priority is not None else worker.shape.priority if worker else 0
        return replace(spec, priority=_SYSTEM_PRIORITIES.get(name, stated)), None
    if not name:
        value, name = min(((c.value, c.metadata.name) for c in classes.values() if c.global_default), default=(0, ""))
    elif ("", name) in classes:
        value = classes["", name].value
    elif name in _SYSTEM_PRIORITIES:
        value = _SYSTEM_PRIORITIES[name]
    else:
        refusal = None if "PriorityClass" in admission.unread else f"PriorityClass {name} does not exist"
        return replace(spec, priority=worker.shape.priority if worker else spec.priority), refusal
    refusal = (
        None if spec.priority in (None, value) else f"it sets priority {spec.priority}, but its class gives {value}"
    )
    policy = classes["", name].preemption_policy if ("", name) in classes else ""
    policy = spec.preemption_policy or policy
    return replace(spec, priority=value, priority_class_name=name, preemption_policy=policy), refusal


def _runtime_class(admission: _Admission, spec: PodSpec) -> _Outcome:
    name = spec.runtime_class_name
    if not (name or spec.overhead):
        return spec, None
    runtime = admission.runtime_classes.get(("", name))
    if runtime is None:
        refusal = f"RuntimeClass {name} does not exist" if name else "it sets overhead, but has no RuntimeClass"
        return spec, None if "RuntimeClass" in admission.unread else refusal
    overhead = runtime.overhead.pod_fixed if runtime.overhead else {}
    if spec.overhead and parse_list(spec.overhead, "overhead") != parse_list(overhead, "podFixed"):
        return spec, f"its overhead is not that of RuntimeClass {name}"
    spec = replace(spec, overhead=overhead)
    if runtime.scheduling is None:
        return spec, None
    selector = runtime.scheduling.node_selector
    for key, value in selector.items():
        if spec.node_selector.get(key, value) != value:
            return spec, f"its nodeSelector and that of RuntimeClass {name} disagree on {key}"
    tolerations = tuple(dict.fromkeys(spec.tolerations + runtime.scheduling.tolerations))
    return replace(spec, node_selector=spec.node_selector | selector, tolerations=tolerations), None


def _default_tolerations(own: tuple[Toleration, ...]) -> tuple[Toleration, ...]:
    keys = {toleration.key for toleration in own if toleration.effect in ("", "NoExecute")}
    return () if "" in keys else tuple(t for t in _DEFAULT_TOLERATIONS if t.key not in keys)


def _made_from(template: PodTemplate, workers: Iterable[Pod]) -> Pod | None:
    """The newest worker that has all that the template states. Others are of an older one, or were resized in place."""
    spec, tried = template.spec, set()
    for worker in workers:
        if worker.shape not in tried:
            tried.add(worker.shape)
            live = worker.shape.spec
            containers = {container.name: container for container in live.containers + live.init_containers}
            if spec.runtime_class_name in ("", live.runtime_class_name) and all(
                own.name in containers and _states_no_more(own, containers[own.name])
                for own in spec.containers + spec.init_containers
            ):
                return worker
    return None


def _states_no_more(own: Container, live: Container) -> bool:
    ours, theirs = own.resources, live.resources
    return ours == theirs or all(
        name in actual and thousandths(amount) == thousandths(actual[name])
        for stated, actual in ((ours.limits | ours.requests, theirs.requests), (ours.limits, theirs.limits))
        for name, amount in stated.items()
    )


def _like(spec: PodSpec, live: PodSpec) -> PodSpec:
    """The spec, with the costs that a worker has and it leaves open: a webhook's, or those of an unread object.

    The containers that were added to the worker are in the template already.
    """
    resources = {container.name: container.resources for container in live.containers + live.init_containers}

    def filled(containers: Sequence[Container]) -> tuple[Container, ...]:
        return tuple(limit_range.fill(container, resources[container.name]) for container in containers)

    return replace(
        spec,
        containers=filled(spec.containers),
        init_containers=filled(spec.init_containers),
        overhead=spec.overhead or live.overhead,
        resource_claims=spec.resource_claims or live.resource_claims,
        scheduling_group=spec.scheduling_group or live.scheduling_group,  # The Job controller adds it to each pod.
    )


def _unknown_label(shape: Shape, labels: Labels, worker: Pod | None) -> str | None:
    """A label that the pod will have and the template does not. Skipping it only widens an anti-affinity."""
    keys = [key for constraint in shape.spread for key in constraint.match_label_keys]
    keys += [key for term in shape.affinity for key in term.match_label_keys + term.mismatch_label_keys]
    coming = worker.labels if worker else ()
    return next((key for key in keys if key not in labels and (key in coming or key in _PER_POD_LABELS)), None)
