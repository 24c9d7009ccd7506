"""The selector or affinity that would steer a job's workers, so that we need not hold it back."""

import json
from collections.abc import Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from autoscaler.explain.next_step import NextStep
from autoscaler.explain.suggestions.bisection import Bisection, single
from autoscaler.explain.suggestions.template import template_change
from autoscaler.explain.suggestions.what_if import Change
from autoscaler.model.kube.meta import Labels
from autoscaler.model.kube.pods.spec import Affinity, NodeAffinity, PodAffinity, PodAffinityTerm, PodSpec
from autoscaler.model.kube.selectors import LabelSelector, NodeSelector, NodeSelectorTerm, Requirement
from autoscaler.planning.together.agreement import Agreement
from autoscaler.planning.together.labels import GPU_MODEL_LABELS
from autoscaler.planning.together.mixing import can_ever_mix

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_JOB_NAME = "batch.kubernetes.io/job-name"
_PER_RUN = ("uid", "hash", "index", "attempt")
"""The ends of the labels that change when a job is made again, as it must be for a new template."""


def keep_together(at: NextStep) -> Iterator[Bisection[Change]]:
    """Each covers all the labels, since one that was left would still hold the job."""
    agreements = [agreement for agreement in at.planned.agreements if can_ever_mix(at.planned, agreement)]
    if not agreements:
        return
    if all(agreement.own for agreement in agreements):
        yield from _by_node_labels(at, [_requirement(agreement) for agreement in agreements])
    # Unlike a selector, this does not tie the job to one rack for good. Of GPU models it could get the slowest.
    if any(not agreement.own or agreement.label.key not in GPU_MODEL_LABELS for agreement in agreements):
        yield from _by_pod_affinity(at, [agreement.label.key for agreement in agreements])


def keep_off_reserves(at: NextStep) -> Iterator[Bisection[Change]]:
    """Only for a job that runs elsewhere, and for a reserve whose nodes one label picks."""
    capacity = at.planned.capacity
    if capacity.reserves.active and any(reason.code == "reserved" for reason in at.planned.obstacles()):
        nodes = [capacity.cluster.nodes.get(pod.node) for pod in at.planned.job.workers]
        picks = [room.reserve.nodes for room in capacity.reserves.active if len(room.reserve.nodes) == 1]
        wanted = dict.fromkeys(Requirement(key, "NotIn", (value,)) for pick in picks for key, value in pick.items())
        if avoided := [r for r in wanted if all(r.matches(node.labels) for node in nodes if node)]:
            yield from _by_node_labels(at, avoided)


def _by_node_labels(at: NextStep, wanted: Sequence[Requirement]) -> Iterator[Bisection[Change]]:
    if all(r.operator == "In" and len(r.values) == 1 for r in wanted):
        labels = {r.key: r.values[0] for r in wanted}
        message, edit = f"add to its nodeSelector: {json.dumps(labels)}", partial(_selecting, labels)
    else:
        written = [{"key": r.key, "operator": r.operator} | ({"values": r.values} if r.values else {}) for r in wanted]
        terms = {_REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": written}]}}
        message, edit = f"add to its nodeAffinity: {json.dumps(terms)}", partial(_requiring, tuple(wanted))
        if any(fit.pod.shape.node_affinity for fit, _ in at.planned.pod_sets):
            message = f"add to the matchExpressions of each term of its required nodeAffinity: {json.dumps(written)}"
    yield single(template_change(at, "selector", message, edit))


def _by_pod_affinity(at: NextStep, keys: Sequence[str]) -> Iterator[Bisection[Change]]:
    pods = at.planned.own_pods + list(at.planned.job.workers)
    shared = set(pods[0].labels.items()).intersection(*(pod.labels.items() for pod in pods))
    labels = {key: value for key, value in sorted(shared) if not key.endswith(_PER_RUN)}
    if labels := {_JOB_NAME: labels[_JOB_NAME]} if _JOB_NAME in labels else labels:
        written = {_REQUIRED: [{"topologyKey": key, "labelSelector": {"matchLabels": labels}} for key in keys]}
        terms = tuple(PodAffinityTerm(key, LabelSelector(labels)) for key in keys)
        message = f"add to its podAffinity: {json.dumps(written)}"
        yield single(template_change(at, "selector", message, partial(_attracted, terms)))


def _requirement(agreement: Agreement) -> Requirement:
    (label, own), numbered = agreement, list(enumerate(agreement.label.values))
    if 0 not in own:
        return Requirement(label.key, "In", tuple(str(value) for number, value in numbered if number in own))
    if len(own) == 1:
        return Requirement(label.key, "DoesNotExist")
    return Requirement(label.key, "NotIn", tuple(str(value) for number, value in numbered if number not in own))


def _selecting(labels: Labels, spec: PodSpec) -> PodSpec:
    return replace(spec, node_selector={**spec.node_selector, **labels})


def _requiring(wanted: tuple[Requirement, ...], spec: PodSpec) -> PodSpec:
    affinity = spec.affinity or Affinity()
    required = affinity.node_affinity and affinity.node_affinity.required
    old = required.node_selector_terms if required else (NodeSelectorTerm(),)
    terms = tuple(replace(term, match_expressions=term.match_expressions + wanted) for term in old)
    return replace(spec, affinity=replace(affinity, node_affinity=NodeAffinity(NodeSelector(terms))))


def _attracted(terms: tuple[PodAffinityTerm, ...], spec: PodSpec) -> PodSpec:
    affinity = spec.affinity or Affinity()
    old = affinity.pod_affinity or PodAffinity()
    return replace(spec, affinity=replace(affinity, pod_affinity=replace(old, required=old.required + terms)))
