"""Tells of what an owner may take for a guard against a shrink, and of the pauses that could not be read."""

from collections.abc import Iterator

from autoscaler.cluster import NOT_SAVED, Cluster
from autoscaler.fit.node_state import NodeState
from autoscaler.model.kube.disruption import PodDisruptionBudget
from autoscaler.model.kube.selectors import LabelSelector
from autoscaler.model.reasons import listed
from autoscaler.planning.job_state import JobState
from autoscaler.workloads.annotations.options import HOLD_UNTIL

_Budgets = dict[tuple[str, tuple[str, str] | None], list[tuple[str, LabelSelector]]]


def bypassed(planned: JobState) -> Iterator[str]:
    job = planned.job
    if job.skip or max(job.size, job.maximum) <= job.minimum:
        return
    guards = [f"{mark} on its pods" for mark in job.marks]
    if budgets := planned.capacity.node_state.shared(_budgets):
        labelled = [t.metadata.labels for t in job.templates] + [p.labels for r in job.replicas[:1] for p in r.pods]
        names = {
            name
            for labels in {id(labels): labels for labels in labelled}.values()
            for label in (None, *labels.items())
            for name, selector in budgets.get((job.key.namespace, label), ())
            if selector.matches(labels)
        }
        guards[:0] = [f"PodDisruptionBudget {name}" for name in sorted(names)]
    if guards:
        yield f"a shrink bypasses {listed(guards)}; to guard a checkpoint, set {HOLD_UNTIL} on the {job.key.kind}"


def unseen(cluster: Cluster, *, shrinks: bool) -> Iterator[str]:
    """Few files hold these kinds, and a file is never acted on, so only a refusal is worth a warning."""
    if (cause := cluster.unread.get("Namespace", NOT_SAVED)) != NOT_SAVED:
        yield f"pauses of the cluster and of namespaces cannot be seen, and are not obeyed ({cause})"
    if shrinks and (cause := cluster.unread.get("PodDisruptionBudget", NOT_SAVED)) != NOT_SAVED:
        yield f"there is no telling whether a shrink bypasses a PodDisruptionBudget ({cause})"


def _budgets(node_state: NodeState) -> _Budgets:
    """By namespace, and by one label that all their pods have."""
    found: _Budgets = {}
    for (namespace, name), budget in node_state.cluster.all(PodDisruptionBudget).items():
        if (selector := budget.spec.selector) is not None:
            found.setdefault((namespace, max(selector.match_labels.items(), default=None)), []).append((name, selector))
    return found
