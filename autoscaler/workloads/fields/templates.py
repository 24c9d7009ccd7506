"""A workload's pod templates, and what the next pods made from them will really look like."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from autoscaler.model.kube.pod import Pod
from autoscaler.model.kube.pod_spec import DEFAULT_SCHEDULER, Affinity, Container, ContainerPort, PodSpec, PodTemplate
from autoscaler.model.kube.shape import shape_of
from autoscaler.model.quantity import thousandths
from autoscaler.workloads.fields.metadata import KUEUE_ELASTIC
from autoscaler.workloads.fields.paths import Body, Entry, Unreadable, get, shown
from autoscaler.workloads.options import PREFIX

_HOSTNAME = "kubernetes.io/hostname"
WORKERS = f"{PREFIX}workers"
"""The template annotation that a restart sets to the job's size, for its pods to read by the downward API."""
# By kind: the container that gets the port if there is one of that name, and the port.
_OPERATOR_PORTS = {
    "PyTorchJob": ("pytorch", 23456),
    "TFJob": ("tensorflow", 2222),
    "PaddleJob": ("paddle", 36543),
    "RayCluster": ("", 8080),
}
_VOLCANO_PLUGIN_PORTS = {"pytorch": 23456, "tensorflow": 2222, "mpi": 22}


def check_template(body: Body, path: str, entry: Entry = None) -> PodTemplate | None:
    """The template at a path, if any. Raises Unreadable, naming the field, if the API server would refuse it."""
    kept = get(body, path, entry)
    if kept is None:
        return None
    if not isinstance(kept, dict):
        raise Unreadable(f"{shown(path, entry)} is not a pod template: {kept}")
    template = msgspec.convert(kept, PodTemplate)
    try:
        shape_of(template.spec)
    except ValueError as error:
        raise Unreadable(f"{shown(path, entry)}.spec.{error}") from None
    return template


def read_template(body: Body, path: str, entry: Entry, labels: Mapping[str, str]) -> PodTemplate:
    """The template at a path, with its namespace, and with the labels and ports that its controller adds."""
    template = check_template(body, path, entry)
    if template is None or not template.spec.containers:
        raise Unreadable(f"{shown(path, entry)} has no containers")
    spec = _with_operator_ports(template.spec, body)
    if spec.scheduling_gates:
        # Kueue lifts this gate from each new pod of an elastic job once it has the quota.
        spec = replace(spec, scheduling_gates=tuple(g for g in spec.scheduling_gates if g.name != KUEUE_ELASTIC))
    metadata = replace(template.metadata, name="", namespace=body["metadata"]["namespace"])
    return with_labels(PodTemplate(metadata, spec), labels)


def with_labels(template: PodTemplate, labels: Mapping[str, str]) -> PodTemplate:
    return replace(template, metadata=replace(template.metadata, labels={**template.metadata.labels, **labels}))


def like_newest(template: PodTemplate, pods: list[Pod]) -> PodTemplate:
    """The template, with what was added to its live pods, since that will be added to the next one too."""
    if not pods:
        return template
    specs = [shape.spec for shape in {pod.shape for pod in pods}]
    alike = len(specs) == 1
    newest = pods[0] if alike else max(pods, key=lambda pod: pod.created)
    # A Job's template cannot change, so what all of its pods ask beyond it is a webhook's doing.
    if alike and newest.owner and newest.owner.kind == "Job" and not any(pod.resized for pod in pods):
        template = _with_raised_requests(template, newest.shape.spec)
    own = {container.name for container in template.spec.containers + template.spec.init_containers}
    # A pod that shares no container with the template was not made from it, and says nothing about the next.
    if not any(container.name in own for container in newest.shape.spec.containers):
        return template
    template = _as_admitted(template, newest.shape.spec)
    template = _with_host_ports(template, newest.shape.spec)
    return _with_shared_rules(template, newest, specs)


def _with_raised_requests(template: PodTemplate, live: PodSpec) -> PodTemplate:
    actual = {container.name: container.resources for container in live.containers}

    def raised(container: Container) -> Container:
        own, theirs = container.resources, actual.get(container.name, container.resources)
        stated = own.limits | own.requests
        more = any(thousandths(theirs.requests.get(name, 0)) > thousandths(stated[name]) for name in stated)
        return replace(container, resources=theirs) if more else container

    return replace(template, spec=replace(template.spec, containers=tuple(map(raised, template.spec.containers))))


def _as_admitted(template: PodTemplate, live: PodSpec) -> PodTemplate:
    """The template, with the containers, tolerations and classes that operators and webhooks added to a live pod."""
    spec = template.spec
    changes: dict[str, Any] = {}
    own = {container.name: container for container in spec.containers + spec.init_containers}
    if added := tuple(c for c in live.containers if c.name not in own):
        changes["containers"] = spec.containers + added
    if any(c.name not in own for c in live.init_containers):
        names = {c.name for c in live.init_containers}
        changes["init_containers"] = tuple(own.get(c.name, c) for c in live.init_containers) + tuple(
            c for c in spec.init_containers if c.name not in names
        )
    # Every pod is given tolerations for failing nodes, which open no node to it.
    if tolerations := tuple(
        t for t in live.tolerations if not t.key.startswith("node.kubernetes.io/") and t not in spec.tolerations
    ):
        changes["tolerations"] = spec.tolerations + tolerations
    if spec.scheduler_name == DEFAULT_SCHEDULER != live.scheduler_name:
        changes["scheduler_name"] = live.scheduler_name
    for name in ("priority_class_name", "runtime_class_name"):
        if getattr(live, name) and not getattr(spec, name):
            changes[name] = getattr(live, name)
    return replace(template, spec=replace(spec, **changes)) if changes else template


def _with_host_ports(template: PodTemplate, live: PodSpec) -> PodTemplate:
    ports = {c.name: c.ports for c in live.containers if any(port.host_port for port in c.ports)}
    if not ports or template.spec.host_network > live.host_network:
        return template

    def opened(container: Container) -> Container:
        stated = {port.container_port for port in container.ports if port.host_port or template.spec.host_network}
        added = tuple(port for port in ports.get(container.name, ()) if port.container_port not in stated)
        return replace(container, ports=container.ports + added)

    return replace(template, spec=replace(template.spec, containers=tuple(map(opened, template.spec.containers))))


def _with_shared_rules(template: PodTemplate, newest: Pod, specs: list[PodSpec]) -> PodTemplate:
    """With the placement rules that were added to the newest pod, except those that are made for each pod."""
    spec, shape = template.spec, newest.shape
    live = shape.spec
    # Kueue ties each pod to a node of its own choosing, and several may get the same one.
    if selector := {
        key: value
        for key, value in live.node_selector.items()
        if key not in spec.node_selector and key != _HOSTNAME
        if all(other.node_selector.get(key, value) == value for other in specs)
    }:
        spec = replace(spec, node_selector=selector | spec.node_selector)
    if live.affinity or shape.spread:
        own, theirs = spec.affinity or Affinity(), live.affinity or Affinity()
        # A label that only the pods have may have another value on the next one.
        known = not (shape.selected_label_keys() & newest.labels.keys()) - template.metadata.labels.keys()
        added = {
            name: rule
            for name in (Affinity.__struct_fields__ if known else ("node_affinity",))
            if (rule := getattr(theirs, name)) and rule.required and not getattr(getattr(own, name), "required", None)
            if all(getattr(other.affinity, name, None) in (rule, None) for other in specs)
        }
        if added:
            spec = replace(spec, affinity=replace(own, **added))
        if known and shape.spread and not spec.topology_spread_constraints:
            spec = replace(spec, topology_spread_constraints=shape.spread)
    return template if spec is template.spec else replace(template, spec=spec)


def _with_operator_ports(spec: PodSpec, body: Body) -> PodSpec:
    """The spec, with the host ports that its operator opens. A container that declares a port is left as it is."""
    if not spec.host_network:
        return spec
    containers = list(spec.containers)
    for name, port in _operator_ports(body):
        at = next((i for i, container in enumerate(containers) if container.name == name), 0)
        if not spec.containers[at].ports:
            containers[at] = replace(containers[at], ports=(*containers[at].ports, ContainerPort(port)))
    return replace(spec, containers=tuple(containers))


def _operator_ports(body: Body) -> Iterator[tuple[str, int]]:
    if body["kind"] in _OPERATOR_PORTS:
        yield _OPERATOR_PORTS[body["kind"]]
    for plugin, default in _VOLCANO_PLUGIN_PORTS.items():
        if isinstance(arguments := get(body, f"spec.plugins.{plugin}"), list):
            given = [str(argument).removeprefix("--port=") for argument in arguments]
            yield "", next((int(port) for port in given if port.isdecimal() and len(port) <= 5), default)
