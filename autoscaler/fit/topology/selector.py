"""The pods that an affinity term or a spread constraint selects, and an index from a pod to what selects it."""

from collections.abc import Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

from autoscaler.fit.node_state import NodeState
from autoscaler.model.kube.admission import Namespace
from autoscaler.model.kube.pods.pod import Pod
from autoscaler.model.kube.pods.spec import PodAffinityTerm
from autoscaler.model.kube.selectors import LabelSelector, Requirement

T = TypeVar("T")
Requirements = tuple[Requirement, ...]
_NAME = "kubernetes.io/metadata.name"


class Selection(NamedTuple):
    """A set of pods, by namespace and labels."""

    namespaces: frozenset[str] | None
    """None is all of them."""
    requirements: Requirements
    terminating: bool = True
    nominated: bool = True
    """Whether such pods are selected too."""

    def matches(self, pod: Pod) -> bool:
        if self.namespaces is not None and pod.namespace not in self.namespaces:
            return False
        for requirement in self.requirements:
            if not requirement.matches(pod.labels):
                return False
        return (self.terminating or not pod.terminating) and (self.nominated or not is_nominated(pod))


def is_nominated(pod: Pod) -> bool:
    return bool(pod.nominated_node) and not pod.node


def requirements(selector: LabelSelector) -> Requirements:
    return (
        *(Requirement(k, "In", (v,)) for k, v in sorted(selector.match_labels.items())),
        *selector.match_expressions,
    )


def own_values(pod: Pod, keys: Iterable[str], operator: str = "In") -> Requirements:
    """What `matchLabelKeys` adds to a selector. Keys that the pod lacks are skipped."""
    return tuple(Requirement(key, operator, (pod.labels[key],)) for key in keys if key in pod.labels)


def of_term(
    node_state: NodeState, pod: Pod, term: PodAffinityTerm, *, incoming: bool, repels: bool
) -> Selection | None:
    """What a term of this pod selects, or None for nothing. `incoming` is for the pod that is being scheduled."""
    if term.label_selector is None:
        return None
    wanted = requirements(term.label_selector)
    if term.match_label_keys or term.mismatch_label_keys:
        # In a pod that has been created they are in the selector already, with the values that it had then.
        merged = {requirement.key for requirement in term.label_selector.match_expressions}
        added = own_values(pod, term.match_label_keys) + own_values(pod, term.mismatch_label_keys, "NotIn")
        wanted += tuple(requirement for requirement in added if not (pod.exists and requirement.key in merged))

    selector = term.namespace_selector
    if selector is None:
        return Selection(frozenset(term.namespaces or (pod.namespace,)), wanted)
    # The scheduler also tries an incoming pod's selector on no labels at all, so `team NotIn [x]` selects everything.
    if not selector.label_keys() or (incoming and selector.matches({})):
        return Selection(None, wanted)
    if repels and "Namespace" in node_state.cluster.unread and selector.label_keys() != {_NAME}:
        return Selection(None, wanted)
    return Selection(node_state.shared(_Namespaces).select(selector).union(term.namespaces), wanted)


def all_of(selections: Sequence[Selection]) -> Selection:
    limited = [selection.namespaces for selection in selections if selection.namespaces is not None]
    wanted = dict.fromkeys(requirement for selection in selections for requirement in selection.requirements)
    return Selection(frozenset.intersection(*limited) if limited else None, tuple(wanted))


class _Namespaces:
    """The labels of each namespace, and which namespaces each selector matches."""

    def __init__(self, node_state: NodeState) -> None:
        cluster = node_state.cluster
        labels = {name: namespace.metadata.labels for (_, name), namespace in cluster.all(Namespace).items()}
        names = {*labels, *cluster.pods, *(key.namespace for key in cluster.workloads)}
        self._labels = {name: labels.get(name, {}) | {_NAME: name} for name in names}
        self._selected: dict[Requirements, frozenset[str]] = {}

    def select(self, selector: LabelSelector) -> frozenset[str]:
        key = requirements(selector)
        if key not in self._selected:
            self._selected[key] = frozenset(name for name, labels in self._labels.items() if selector.matches(labels))
        return self._selected[key]


class SelectionIndex(Generic[T]):
    """Each selection is filed under one label that all its pods carry, so a pod is tried against few of them."""

    def __init__(self) -> None:
        self._filed: dict[str, dict[tuple[str, str] | None, list[tuple[Selection, T]]]] = {}
        """By namespace, which is empty for a selection of several, then by label."""

    def add(self, selection: Selection, value: T) -> None:
        namespaces = selection.namespaces or ()
        filed = self._filed.setdefault(next(iter(namespaces)) if len(namespaces) == 1 else "", {})
        anchors = [{(r.key, v) for v in r.values} for r in selection.requirements if r.operator == "In"]
        # The least crowded label, since one such as `role=worker` may be in every job's selector.
        labels = min(anchors, key=lambda labels: sum(len(filed.get(label, ())) for label in labels), default=[None])
        for label in labels:
            filed.setdefault(label, []).append((selection, value))

    def selecting(self, pod: Pod) -> list[T]:
        found = []
        for namespace in (pod.namespace, ""):
            if filed := self._filed.get(namespace):
                for label in (None, *pod.labels.items()):
                    if label in filed:
                        found += [value for selection, value in filed[label] if selection.matches(pod)]
        return found
