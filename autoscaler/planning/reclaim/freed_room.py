"""How many pods of one kind the removal of replicas makes room for, by amounts alone. The node state is not changed."""

from autoscaler.fit.fit import Fit
from autoscaler.planning.replicas import PlannedReplica


class FreedRoom:
    """Free amounts on the nodes that the removals have touched."""

    def __init__(self, fit: Fit) -> None:
        self._needs, self._node_state = fit.needs.amounts, fit.node_state
        self._eligible = set(fit.eligible.nodes.tolist())
        self._free: dict[int, dict[str, int]] = {}

    def remove(self, replica: PlannedReplica, sign: int = 1) -> int:
        """Returns how many more pods there is then room for."""
        gain = 0
        for pod, node in replica.held:
            if node in self._eligible:
                if node not in self._free:
                    self._free[node] = {name: self._node_state.free[name][node] for name in self._needs}
                gain -= self._room(node)
                for name in self._needs:
                    self._free[node][name] += sign * self._node_state.takes(pod, node, name)
                gain += self._room(node)
        return gain

    def _room(self, node: int) -> int:
        return max(0, min(self._free[node][name] // amount for name, amount in self._needs.items()))
