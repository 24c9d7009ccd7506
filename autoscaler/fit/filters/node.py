"""What a pod needs of the node itself: room, host ports, the devices of its claims, and features of the kubelet."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np

from autoscaler.fit.check import AntiAffinity, Check
from autoscaler.fit.devices.requests import NOT_EXCLUSIVE
from autoscaler.fit.node_index import At, Counts, Mask
from autoscaler.fit.node_state import HUGE, NodeState
from autoscaler.fit.topology import EACH_NODE, PodsByNode, topology
from autoscaler.model.kube.pod import Pod
from autoscaler.model.kube.pod_spec import PodSpec
from autoscaler.model.kube.shape import ANY_IP, HostPort
from autoscaler.model.quantity import PODS

REASON_PORTS = "didn't have free ports for the requested pod ports"
_SOME_IP = ""
REASON_REACH = "could not reach the devices of an allocated ResourceClaim"
REASON_UNJUDGED = f"had devices that cannot be judged ({NOT_EXCLUSIVE}, or a device plugin beside them)"
REASON_FEATURES = "didn't match Pod's required features"


class Needs:
    """NodeResourcesFit: a pod slot and each request above zero, beside the free amounts that they are compared with."""

    def __init__(self, node_state: NodeState, pod: Pod) -> None:
        self._label, needs = node_state.label, node_state.needs(pod)
        self.amounts = {resource: min(amount, HUGE + 1) for resource, amount in needs.items()} | {PODS: 1}
        for resource in self.amounts:
            node_state.count(resource)
        self._free = [(node_state.free_array[resource], amount) for resource, amount in self.amounts.items()]

    def passes(self, at: At) -> Mask:
        (free, amount), *others = self._free
        mask: Mask = free[at] >= amount
        for free, amount in others:
            mask &= free[at] >= amount
        return mask

    def room(self, at: At) -> Counts:
        """How many such pods each node has room for."""
        room: Counts = np.minimum.reduce([free[at] // amount for free, amount in self._free])
        return np.maximum(room, 0)

    def reason(self, resource: str) -> str:
        return "Too many pods" if resource == PODS else f"Insufficient {self._label(resource)}"

    def tally(self, at: At) -> dict[str, int]:
        """Like the scheduler, this counts a node once for each resource that it lacks."""
        lacking: dict[str, Mask] = {}
        for resource, (free, amount) in zip(self.amounts, self._free, strict=True):
            reason = self.reason(resource)
            lacking[reason] = free[at] < amount if reason not in lacking else lacking[reason] | (free[at] < amount)
        return {reason: int(np.count_nonzero(mask)) for reason, mask in lacking.items()}


class _Ports:
    """The nodes on which each host port is in use."""

    def __init__(self, node_state: NodeState) -> None:
        self._nodes = topology(node_state, EACH_NODE)
        self._users: dict[tuple[str, int, str], PodsByNode] = defaultdict(PodsByNode)
        self._checks: dict[tuple[HostPort, ...], list[Check]] = {}
        for pod, node in node_state.with_nodes(node_state.cluster.with_host_ports.values()):
            self.update(pod, node, 1)
        node_state.track(self)

    def update(self, pod: Pod, node: int, count: int) -> None:
        for port in pod.shape.host_ports:
            self._users[port].add(node, count)
            self._users[port.protocol, port.port, _SOME_IP].add(node, count)

    def checks(self, ports: tuple[HostPort, ...]) -> list[Check]:
        if ports not in self._checks:
            self._checks[ports] = [
                Check(
                    REASON_PORTS,
                    self._users[protocol, port, ip].presence(self._nodes).vacant,
                    partial(_uses, protocol, port, ip),
                    AntiAffinity(self._nodes),
                )
                for protocol, port, own_ip in ports
                for ip in ((_SOME_IP,) if own_ip == ANY_IP else (own_ip, ANY_IP))
            ]
        return self._checks[ports]


def _uses(protocol: str, port: int, ip: str, pod: Pod) -> bool:
    return any(used[:2] == (protocol, port) and ip in (_SOME_IP, used.ip) for used in pod.shape.host_ports)


def port_checks(node_state: NodeState, pod: Pod) -> list[Check]:
    """NodePorts: two pods on a node cannot use one host port, unless each names an address of its own."""
    return node_state.shared(_Ports).checks(pod.shape.host_ports) if pod.shape.host_ports else []


def device_checks(node_state: NodeState, pod: Pod) -> list[Check]:
    """DynamicResources, beyond room: where the pod's claims let it run."""
    if node_state.devices is None:
        return []
    _, wants, reach, _ = node_state.devices.devices.of(pod)
    index, found = node_state.index, []
    for selector in reach:
        mask = np.isin(index.everywhere, index.matching({}, selector))
        found.append(Check(REASON_REACH, mask.__getitem__))
    if wants and wants.unjudged:
        found.append(Check(REASON_UNJUDGED, (~np.isin(index.everywhere, list(wants.unjudged))).__getitem__))
    return found


def feature_checks(node_state: NodeState, pod: Pod) -> list[Check]:
    """NodeDeclaredFeatures: a pod that uses a new feature of the kubelet needs a node that declares it."""
    needed = frozenset(_features(pod.shape.spec))
    return [node_state.shared(_declares, needed)] if needed else []


def _declares(node_state: NodeState, features: frozenset[str]) -> Check:
    allowed = np.array([features.issubset(node.declared_features) for node in node_state.index.nodes], dtype=np.bool_)
    return Check(REASON_FEATURES, allowed.__getitem__)


def _features(spec: PodSpec) -> Iterator[str]:
    for container in spec.containers + spec.init_containers:
        for rule in container.restart_policy_rules:
            if rule.action == "RestartAllContainers":
                yield "RestartAllContainersOnContainerExits"
    if spec.host_network and not spec.host_users:
        yield "UserNamespacesHostNetworkSupport"
