"""The small pods that keep a node from a large one."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from autoscaler.fit.fit import Fit
from autoscaler.model.kube.pods.pod import Pod, PodKey
from autoscaler.model.quantity import PODS
from autoscaler.planning.job_state import JobState

_MOST_PODS = 16
_STAYING = ("DaemonSet", "Node")
"""The owners of pods that belong to their node."""


def removal_order(jobs: Iterable[JobState]) -> dict[PodKey, int]:
    """For each worker, how many more its job would lose before it. Negative for those that the plan removes."""
    return {
        pod.key: planned.target - 1 - position
        for planned in jobs
        for position, replica in enumerate(planned.replicas)
        for pod in replica.pods
    }


def in_the_way(fit: Fit, node: int, order: Mapping[PodKey, int]) -> list[Pod]:
    """Pods smaller than this one without which the node would take it, none of them needless. Empty if none do."""
    node_state, needs, here = fit.node_state, fit.needs.amounts, np.array([node], dtype=np.intp)
    lacks = {name: amount - node_state.free[name][node] for name, amount in needs.items()}
    lacks = {name: amount for name, amount in lacks.items() if amount > 0}

    def smaller(pod: Pod) -> bool:
        taken = [(node_state.takes(pod, node, name), needs[name]) for name in lacks if name != PODS]
        return any(amount for amount, _ in taken) and all(amount < need for amount, need in taken)

    def share(pod: Pod) -> float:
        return sum(min(node_state.takes(pod, node, name) / amount, 1) for name, amount in lacks.items())

    def preference(pod: Pod) -> tuple[bool, float, float, PodKey]:
        turn = order.get(pod.key, math.inf)
        return turn >= 0, -share(pod), turn, pod.key

    going: list[Pod] = []
    with node_state.undo.trial():
        for pod in sorted(filter(smaller, _pods_on(fit, node)), key=preference):
            if not len(fit.feasible_among(here)):
                going.append(pod)
                node_state.add(pod, node, -1)
        if not len(fit.feasible_among(here)):
            return []
        for pod in going[::-1]:
            node_state.add(pod, node)
            if len(fit.feasible_among(here)):
                going.remove(pod)
            else:
                node_state.add(pod, node, -1)
    return sorted(going, key=lambda pod: pod.key) if len(going) <= _MOST_PODS else []


def _pods_on(fit: Fit, node: int) -> Iterator[Pod]:
    """Those that the plan leaves there, and that could run elsewhere."""
    name, moved = fit.node_state.index.nodes[node].name, Counter[object]()
    for pod, at, count in fit.node_state.moves:
        if at == node and pod.node:
            moved[pod.key] += count
    for pods in fit.node_state.cluster.pods.values():
        for pod in pods.values():
            if pod.node == name and not (
                pod.terminating or moved[pod.key] or (pod.owner and pod.owner.kind in _STAYING)
            ):
                yield pod
