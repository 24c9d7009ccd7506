"""Moving small pods to other nodes, so that a large worker has a node."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from autoscaler.explain.next_step import NextStep
from autoscaler.explain.nodes import survey
from autoscaler.explain.suggestions.bisection import Bisection, single
from autoscaler.explain.suggestions.what_if import Change
from autoscaler.fit.fit import Fit
from autoscaler.fit.node_state import NodeState
from autoscaler.model.kube.pods.pod import Pod
from autoscaler.model.reasons import listed


def move_small_pods(at: NextStep) -> Iterator[Bisection[Change]]:
    """For the node that the fewest have to leave, of those whose pods all have room elsewhere."""
    node_state = at.planned.capacity.node_state
    surveys = (survey(fit, at.removal_order) for fit, _ in at.planned.pod_sets)
    misses = [miss for nodes in surveys for miss in nodes.nearest if miss.small_pods]
    for miss in sorted(misses, key=lambda miss: len(miss.small_pods)):
        small = [node_state.cluster.pods[pod.namespace][pod.name] for pod in miss.small_pods]
        if moved := _elsewhere(node_state, small):
            names, nodes = listed([str(pod.key) for pod in small]), listed(sorted({pod.node for pod in moved}))
            message = f"move pod{'s' * (len(small) > 1)} {names} off {miss.node}; there is room on {nodes}"
            yield single(Change("move", message, moved))
            return


def _elsewhere(node_state: NodeState, pods: Sequence[Pod]) -> list[Pod]:
    moved = []
    with node_state.undo.trial():
        for pod in pods:
            fit = Fit(node_state, replace(pod, node=""), growth=True)
            nodes = fit.feasible()
            nodes = nodes[nodes != node_state.index.position[pod.node]]
            # Devices that a claim has been given stay on their node.
            if fit.blocked or pod.shape.spec.resource_claims or not len(nodes):
                return []
            node = int(nodes[node_state.packing_score[nodes].argmin()])
            node_state.add(fit.pod, node)
            moved.append(replace(pod, node=node_state.index.nodes[node].name))
    return moved
