"""NodeUnschedulable and TaintToleration, and our own rule that nothing is planned for a node that is not usable."""

from autoscaler.model.kube.node import Node
from autoscaler.model.kube.pods.spec import Taint, Toleration

CORDON = Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")


def refusal(node: Node, tolerations: tuple[Toleration, ...], *, growth: bool) -> str | None:
    """Why a node's taints or state refuse a pod. Growth keeps to usable nodes, whatever it tolerates."""
    if node.cordoned and (growth or not tolerated(CORDON, tolerations)):
        return "unschedulable (cordoned)"
    for taint in node.taints:
        if not tolerated(taint, tolerations):
            return f"untolerated taint {{{taint.key}: {taint.value}}}"
    # The scheduler reads no conditions: it waits for the node controller's taint, which is on its way.
    if not node.ready and (growth or not node.taints):
        return "not ready"
    if growth and not node.usable:
        return node.state.replace("-", " ")
    return None


def tolerated(taint: Taint, tolerations: tuple[Toleration, ...]) -> bool:
    return any(toleration.tolerates(taint) for toleration in tolerations)
