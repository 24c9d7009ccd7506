"""NodePorts: two pods on a node cannot use one host port, unless each names an address of its own."""

from collections import defaultdict
from functools import partial

from autoscaler.fit.check import AntiAffinity, Check
from autoscaler.fit.node_state import NodeState
from autoscaler.fit.topology import EACH_NODE, PodsByNode, topology
from autoscaler.model.kube.pods.pod import Pod
from autoscaler.model.kube.pods.shape import ANY_IP, HostPort

REASON = "didn't have free ports for the requested pod ports"
_SOME_IP = ""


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
                    REASON,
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


def checks(node_state: NodeState, pod: Pod) -> list[Check]:
    return node_state.shared(_Ports).checks(pod.shape.host_ports) if pod.shape.host_ports else []
