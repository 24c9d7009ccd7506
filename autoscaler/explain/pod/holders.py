"""Who holds the room that a pod waits for, and why each does or does not give it up."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from autoscaler.explain.pod.result import Holder
from autoscaler.fit.fit import Fit
from autoscaler.model.kube.pods.pod import Pod, PodKey
from autoscaler.model.quantity import devices
from autoscaler.planning.job_state import JobState
from autoscaler.planning.result import reason_for


def holders(fit: Fit, jobs: Mapping[PodKey, JobState]) -> list[Holder]:
    """Elastic jobs first, and then those that hold most."""
    node_state, (lacking, ruled) = fit.node_state, _lacking(fit)
    groups: dict[tuple[str, str, bool], list[Pod]] = defaultdict(list)
    holds: dict[PodKey, dict[str, int]] = {}
    for pods in node_state.cluster.pods.values():
        for pod in pods.values():
            if pod.node in lacking:
                node = node_state.index.position[pod.node]
                taken = ((name, node_state.takes(pod, node, name)) for name in lacking[pod.node])
                holds[pod.key] = {node_state.label(name): amount for name, amount in taken if amount}
                if holds[pod.key] or (pod.node in ruled and fit.resolved_by_removing(pod)):
                    groups[*_owner(pod, jobs.get(pod.key)), pod.terminating].append(pod)
    found = []
    for (kind, name, terminating), some in groups.items():
        held = dict(sorted(sum((Counter(holds[pod.key]) for pod in some), Counter[str]()).items()))
        planned = jobs.get(some[0].key)
        why = ("terminating-pods", "they are terminating") if terminating else _why(planned, fit.pod)
        found.append((planned is None, -devices(held), -len(some), Holder(kind, name, len(some), held, *why)))
    return [holder for *_, holder in sorted(found, key=lambda entry: (entry[:3], entry[3].name, entry[3].reason))]


def _lacking(fit: Fit) -> tuple[dict[str, set[str]], set[str]]:
    """What it lacks on each node that would take it if pods left, and which of them a rule closes to it."""
    node_state, needs, nodes = fit.node_state, fit.needs.amounts, fit.eligible.nodes
    nodes = nodes[fit.passes_rules(nodes, after_shrinking=True)]
    lacking = {
        node_state.index.nodes[node].name: {name for name, n in needs.items() if node_state.free[name][node] < n}
        for node in nodes.tolist()
        if all(node_state.allocatable[name][node] >= n for name, n in needs.items())
    }
    return lacking, {node_state.index.nodes[node].name for node in nodes[~fit.passes_rules(nodes)].tolist()}


def _owner(pod: Pod, planned: JobState | None) -> tuple[str, str]:
    if planned:
        return planned.job.key.kind, str(planned)
    return (pod.owner.kind, f"{pod.namespace}/{pod.owner.name}") if pod.owner else ("Pod", str(pod.key))


def _why(planned: JobState | None, pod: Pod) -> tuple[str, str]:
    if planned is None:
        return "not-opted-in", "it is not an elastic job"
    job = planned.job
    if job.skip or planned.shrunk:
        code, message = reason_for(planned)
        return code, message if job.skip else f"it shrinks from {job.size} to {planned.target}: {message}"
    if job.size <= job.minimum:
        return "at-min", f"it is at its minimum of {job.minimum}"
    if planned.priority > pod.shape.priority:
        return "higher-priority", f"its priority of {planned.priority} is above the pod's"
    return "above-min", f"it is {job.size - job.minimum} above its minimum, and does not shrink"
