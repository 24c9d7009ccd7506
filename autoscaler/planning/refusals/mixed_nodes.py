"""Whether a growth could put a job's workers on nodes that differ. We set only the size, and cannot steer a pod."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from autoscaler.fit.eligible import eligible
from autoscaler.fit.node_index import Positions
from autoscaler.fit.node_state import NodeState
from autoscaler.model.kube.node import GPU_MODEL_LABELS
from autoscaler.model.kube.pod import Pod
from autoscaler.model.reasons import Reason, listed
from autoscaler.planning.capacity import Capacity
from autoscaler.planning.job_reasons import StepCheck
from autoscaler.planning.job_state import JobState
from autoscaler.planning.node_labels import NodeLabel, WorkerLabel, no_node_has, node_label, worker_label
from autoscaler.planning.worst_case import OpenNodes

_NOWHERE: Positions = np.zeros(0, dtype=np.intp)


def mixed_nodes(planned: JobState) -> StepCheck | None:
    """New workers must be sure to land on nodes that agree with those of the running ones."""
    worker_labels = _could_mix(planned)

    def check(size: int) -> Iterator[Reason]:
        for of_workers in worker_labels:
            if len(nodes := _differing_nodes(planned, of_workers, planned.target, size)):
                yield _reason(planned, of_workers, nodes)

    return check if worker_labels else None


def _could_mix(planned: JobState) -> list[WorkerLabel]:
    return [of_workers for of_workers in planned.worker_labels if _can_ever_mix(planned, of_workers)]


def _can_ever_mix(planned: JobState, of_workers: WorkerLabel) -> bool:
    """False where the job's selectors or the nodes' taints keep it together already."""
    node_state, label = planned.capacity.node_state, of_workers.label
    known, numbers = node_state.shared(_values_by_selectors), set(of_workers.own)
    for pod in filter(of_workers.applies_to, (fit.pod for fit, _ in planned.pod_sets)):
        nodes = eligible(node_state, pod, growth=False)
        if (nodes, label) not in known:
            known[nodes, label] = _numbers(label, nodes.matching if node_state.index.room_unknown else nodes.nodes)
        numbers |= known[nodes, label]
    return len(numbers) > max(len(of_workers.own), 1)


def _differing_nodes(
    planned: JobState, of_workers: WorkerLabel, start: int, end: int, *, labelled_only: bool = False
) -> Positions:
    """The nodes that the replicas from `start` to `end` could land on, and so mix the job. Empty if it is sure not to.

    With `labelled_only`, a missing label is no sign of a difference.
    """
    (label, own), open_nodes = of_workers, planned.capacity.node_state.shared(OpenNodes)
    fits = [fit for fit, _ in planned.pod_sets_between(start, end) if of_workers.applies_to(fit.pod)]
    if not fits or (labelled_only and 0 in own):
        return _NOWHERE
    nodes = np.concatenate([open_nodes.to(fit) for fit in fits])
    if labelled_only:
        nodes = nodes[label.number_of[nodes] > 0]
    if own:
        return np.extract(~label.nodes_with(own).mask[nodes], nodes)
    agree = len(_numbers(label, nodes)) < 2 or _follow_each_other([fit.pod for fit in fits], label.key)
    return _NOWHERE if agree else nodes


def mixes_until_filled(planned: JobState) -> bool:
    """Whether a new worker could land on a node that disagrees, and the plan fills every such node with other pods."""
    size = planned.job.size
    worker_labels = [of_workers for of_workers in _could_mix(planned) if of_workers.own]
    nodes = np.concatenate(
        [_NOWHERE, *(_differing_nodes(planned, of_workers, size, size + 1) for of_workers in worker_labels)]
    )
    if not len(nodes):
        return False
    with planned.capacity.reserves.counting([]):
        return not any(fit.needs.passes(nodes).any() for fit, _ in planned.pod_sets)


def _reason(planned: JobState, of_workers: WorkerLabel, nodes: Positions) -> Reason:
    (label, own), index = of_workers, planned.capacity.node_state.index
    others = _named(label, _numbers(label, nodes))
    if not own:
        return Reason("mixed-nodes", f"its workers have no node yet, and could differ in {label.key}: {others}")
    names = listed([index.nodes[node].name for node in np.unique(nodes).tolist()])
    return Reason(
        "mixed-nodes",
        f"its workers have {label.key} {_named(label, own)}, and a new one could get {others}, on {names}",
    )


def drop_unsure_growth(jobs: Iterable[JobState]) -> None:
    """The last step: a shrink that was planned after a growth may have opened a node that disagrees."""
    for planned in jobs:
        if planned.target > (size := planned.job.size) and any(
            len(_differing_nodes(planned, of_workers, size, planned.target)) for of_workers in _could_mix(planned)
        ):
            planned.resize(size)


def mixed_models_warning(planned: JobState) -> Iterator[str]:
    job, capacity = planned.job, planned.capacity
    for key in capacity.node_state.shared(_mixed_model_labels) if planned.target > job.size else ():
        if key not in capacity.settings.keep_together:
            of_workers = worker_label(capacity.node_state, job, key)
            if _can_ever_mix(planned, of_workers) and len(
                nodes := _differing_nodes(planned, of_workers, job.size, planned.target, labelled_only=True)
            ):
                # No node is named, or `watch` would log the warning anew as the free nodes change.
                models = _named(of_workers.label, of_workers.own | _numbers(of_workers.label, nodes))
                yield (
                    f"its growth could mix GPU models ({models}), and training runs at the pace of the slowest worker; "
                    f"give it a nodeSelector on {key}, or set keep_together: [{key}]"
                )
                return


def missing_label_warnings(capacity: Capacity) -> Iterator[str]:
    node_state, keys = capacity.node_state, capacity.settings.keep_together
    for key in keys if keys != GPU_MODEL_LABELS else ():
        if len(node_state.index) and len(node_label(node_state, key).values) == 1:
            yield f"keep_together has no effect for {key}: {no_node_has(node_state, key)}"


def _values_by_selectors(node_state: NodeState) -> dict[object, set[int]]:
    return {}


def _mixed_model_labels(node_state: NodeState) -> list[str]:
    return [key for key in GPU_MODEL_LABELS if len(node_label(node_state, key).values) > 2]


def _numbers(label: NodeLabel, nodes: Positions) -> set[int]:
    return set(np.flatnonzero(np.bincount(label.number_of[nodes])).tolist())


def _named(label: NodeLabel, numbers: Iterable[int]) -> str:
    values = (label.values[number] for number in sorted(numbers))
    return listed(["none" if value is None else value or '""' for value in values])


def _follow_each_other(pods: Sequence[Pod], key: str) -> bool:
    """Whether each requires an affinity to all of them, so that the first to bind settles the value."""
    return all(
        any(
            term.topology_key == key
            and term.label_selector
            and all(term.label_selector.matches(other.labels) for other in pods)
            for term in pod.shape.affinity
        )
        for pod in pods
    )
