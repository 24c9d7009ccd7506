"""The container ports that operators add to a pod. Under `hostNetwork` each is a host port."""

from collections.abc import Iterator

from msgspec.structs import replace

from autoscaler.model.kube.pods.spec import ContainerPort, PodSpec
from autoscaler.workloads.fields.paths import Body, get

# By kind: the container that gets the port if there is one of that name, and the port.
_OPERATOR_PORTS = {
    "PyTorchJob": ("pytorch", 23456),
    "TFJob": ("tensorflow", 2222),
    "PaddleJob": ("paddle", 36543),
    "RayCluster": ("", 8080),
}
_VOLCANO_PLUGIN_PORTS = {"pytorch": 23456, "tensorflow": 2222, "mpi": 22}


def with_operator_ports(spec: PodSpec, body: Body) -> PodSpec:
    """A container that declares a port may be replacing the operator's, and fits once per node either way."""
    if not spec.host_network:
        return spec
    containers = list(spec.containers)
    for name, port in _added(body):
        at = next((i for i, container in enumerate(containers) if container.name == name), 0)
        if not spec.containers[at].ports:
            containers[at] = replace(containers[at], ports=(*containers[at].ports, ContainerPort(port)))
    return replace(spec, containers=tuple(containers))


def _added(body: Body) -> Iterator[tuple[str, int]]:
    if body["kind"] in _OPERATOR_PORTS:
        yield _OPERATOR_PORTS[body["kind"]]
    for plugin, default in _VOLCANO_PLUGIN_PORTS.items():
        if isinstance(arguments := get(body, f"spec.plugins.{plugin}"), list):
            given = [str(argument).removeprefix("--port=") for argument in arguments]
            yield "", next((int(port) for port in given if port.isdecimal() and len(port) <= 5), default)
