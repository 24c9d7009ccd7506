"""Changes to a job's pod template. Its workers are taken to come back on the nodes that they are on."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace as replace_job
from functools import partial

import numpy as np
from msgspec.structs import replace

from autoscaler.explain.result import ChangeKind
from autoscaler.explain.subject import NextStep
from autoscaler.explain.what_if import Bisection, Change, single
from autoscaler.fit.eligible import tolerated
from autoscaler.fit.fit import Fit
from autoscaler.model.kube.admission import ResourceQuota
from autoscaler.model.kube.pod import Pod
from autoscaler.model.kube.pod_spec import PodSpec, ResourceRequirements, Taint, Toleration
from autoscaler.model.kube.shape import container_total, shape_of
from autoscaler.model.quantity import CPU, MEMORY, format_amount, parse_list, to_units
from autoscaler.model.reasons import listed

SpecChange = Callable[[PodSpec], PodSpec]

_MI, _GI = 2**20, 2**30
_ROUND = {
    CPU: ((100, 10), (1000, 100), (4000, 500), (10**6, 1000)),
    MEMORY: ((_GI, 64 * _MI), (4 * _GI, 512 * _MI), (1024 * _GI, _GI), (64 * 1024 * _GI, 512 * _GI)),
}
"""Up to each amount, the unit in which people write a request."""
_LEAST_SHARE = 4
"""Less than a quarter of a request is another job, and no small change."""
_MOST_TAINTS = 2
# These mark a node that is failing, going away or not for workloads. Nobody should be told to tolerate them.
_KEEP_OFF = ("node.kubernetes.io/", "node.cloudprovider.", "node-role.kubernetes.io/", "ToBeDeleted", "karpenter.sh/")
_PLATFORM = ("kubernetes.io/os", "kubernetes.io/arch")


def lower_requests(at: NextStep) -> Iterator[Bisection]:
    for fit, pods in at.planned.pod_sets:
        for resource in (CPU, MEMORY):
            if resource in fit.pod.requests:
                yield from _lower_request(at, fit, pods, resource)


def tolerations(at: NextStep) -> Iterator[Bisection]:
    room = Counter[tuple[Taint, ...]]()
    for fit, _ in at.planned.pod_sets:
        nodes, own = np.setdiff1d(fit.eligible.matching, fit.eligible.nodes), fit.pod.shape.spec.tolerations
        for position, pods in zip(nodes.tolist(), fit.needs.room(nodes).tolist(), strict=True):
            node = fit.node_state.index.nodes[position]
            taints = tuple(taint for taint in node.taints if not tolerated(taint, own))
            if node.usable and taints and not any(taint.key.startswith(_KEEP_OFF) for taint in taints):
                room[taints] += pods

    def tolerate(taints: tuple[Taint, ...], spec: PodSpec) -> PodSpec:
        added = (Toleration(taint.key, "Equal", taint.value, taint.effect) for taint in taints)
        return replace(spec, tolerations=(*spec.tolerations, *added))

    for taints, pods in room.most_common(_MOST_TAINTS):
        names = [f"{taint.key}={taint.value}".removesuffix("=") + f":{taint.effect}" for taint in taints]
        message = f"tolerate the taint{'s' if len(names) > 1 else ''} {listed(names)}"
        yield single(_template_change(at, "toleration", message, partial(tolerate, taints)), likely=pods > 0)


def fewer_selectors(at: NextStep) -> Iterator[Bisection]:
    def without_label(key: str, spec: PodSpec) -> PodSpec:
        return replace(spec, node_selector={k: value for k, value in spec.node_selector.items() if k != key})

    def without_affinity(spec: PodSpec) -> PodSpec:
        return replace(spec, affinity=spec.affinity and replace(spec.affinity, node_affinity=None))

    edits: dict[str, SpecChange] = {}
    for template in at.subject.part.templates if at.subject.part else ():
        for key, value in template.spec.node_selector.items():
            if key not in _PLATFORM:
                edits[f"drop {key}={value} from its nodeSelector"] = partial(without_label, key)
        if shape_of(template.spec).node_affinity:
            edits["drop its required node affinity"] = without_affinity
    for message, edit in edits.items():
        fits = [(fit, Fit(fit.node_state, _edited(fit.pod, edit), growth=True)) for fit, _ in at.planned.pod_sets]
        if any(len(new.eligible.nodes) > len(old.eligible.nodes) for old, new in fits):
            yield single(
                _template_change(at, "selector", message, edit), likely=all(len(new.feasible()) for _, new in fits)
            )


def _lower_request(at: NextStep, fit: Fit, pods: int, resource: str) -> Iterator[Bisection]:
    spec = fit.pod.shape.spec
    # The largest request has the most to give. A pod-level one overrides the containers', but cannot go below them.
    name: str | None = None
    old = _request(spec.resources, resource) if spec.resources else 0
    least = to_units(container_total(spec)).get(resource, 0) if old else 0
    if not old:
        largest = max(spec.containers + spec.init_containers, key=lambda c: _request(c.resources, resource))
        name, old = largest.name, _request(largest.resources, resource)
    written = [template.spec for template in at.subject.part.templates] if at.subject.part else []
    if name is not None and not any(c.name == name for own in written for c in own.containers + own.init_containers):
        return
    figures = [amount for amount in _round_figures(resource) if amount < old and amount >= least]
    figures = [amount for amount in reversed(figures) if amount * _LEAST_SHARE >= old]

    def edit(amount: int, spec: PodSpec) -> PodSpec:
        def lowered(resources: ResourceRequirements) -> ResourceRequirements:
            # A leader's container may have the name of the workers', and a figure of its own.
            if len(at.planned.pod_sets) > 1 and _request(resources, resource) not in (old, 0):
                return resources
            return replace(resources, requests={**resources.requests, resource: format_amount(resource, amount)})

        if name is None:
            return replace(spec, resources=spec.resources and lowered(spec.resources))
        containers, inits = (
            tuple(replace(c, resources=lowered(c.resources)) if c.name == name else c for c in group)
            for group in (spec.containers, spec.init_containers)
        )
        return replace(spec, containers=containers, init_containers=inits)

    def change(amount: int) -> Change:
        unit = "CPU" if resource == CPU else resource
        message = f"request {format_amount(resource, amount)} {unit} instead of {format_amount(resource, old)}"
        if name is None:
            message += " in spec.resources"
        elif len(at.planned.pod_sets) > 1 or len(spec.containers + spec.init_containers) > 1:
            message += f" in container {name}"
        return _template_change(at, "request", message, partial(edit, amount))

    def enough(amount: int) -> bool:
        saved = fit.pod.shape.requests[resource] - shape_of(edit(amount, spec)).requests.get(resource, 0)
        return _room_at(at, fit, pods * at.step, resource, saved) and _allowed_at(at, fit, pods, resource, saved)

    nodes = fit.eligible.nodes
    lacking = bool((fit.node_state.free_array[resource][nodes] < fit.needs.amounts[resource] * pods * at.step).any())
    if figures and not enough(old) and (lacking or not _allowed_at(at, fit, pods, resource, 0)):
        guess = bisect_left(figures, True, key=enough)
        yield Bisection(figures, change, guess, likely=guess < len(figures))


def _room_at(at: NextStep, fit: Fit, wanted: int, resource: str, saved: int) -> bool:
    """Whether the nodes have room if each such pod, old or new, asks for `saved` less."""
    node_state, nodes = fit.node_state, fit.eligible.nodes
    held = [node for replica in at.planned.replicas[: at.planned.target] for _, node in replica.room]
    freed = np.bincount(np.array(held, dtype=np.intp), minlength=len(node_state.index))[nodes] * float(saved)
    room = np.floor((node_state.free_array[resource][nodes] + freed) / max(fit.needs.amounts[resource] - saved, 1))
    for other, amount in fit.needs.amounts.items():
        if other != resource:
            room = np.minimum(room, node_state.free_array[other][nodes] // amount)
    return bool(np.maximum(room, 0)[fit.passes_rules(nodes)].sum() >= wanted)


def _allowed_at(at: NextStep, fit: Fit, pods: int, resource: str, saved: int) -> bool:
    """The same of the ceiling and the quotas, for this resource alone."""
    capacity = at.planned.capacity
    added = at.planned.requests[resource] * at.step - saved * pods * (at.workers + at.step)
    charges = [
        charge for charge in capacity.quotas.charges(fit.pod) if charge.key.removeprefix("requests.") == resource
    ]
    scale = 1 if resource == CPU else 1000
    return not capacity.ceiling.excess({resource: added}) and all(c.used + added * scale <= c.hard for c in charges)


def _template_change(at: NextStep, kind: ChangeKind, message: str, edit: SpecChange) -> Change:
    job, capacity = at.planned.job, at.planned.capacity
    edited = {id(template): replace(template, spec=edit(template.spec)) for template in job.templates}
    templates = tuple(edited[id(template)] for template in job.templates)
    old = job.workers
    new = [_edited(pod, edit) for pod in old]

    # A quota's status counts the workers as they are, and is believed where it is the higher figure.
    freed = Counter[tuple[str, str]]()
    for pods, sign in ((old, 1), (new, -1)):
        for charge in (charge for pod in pods for charge in capacity.quotas.charges(pod)):
            freed[charge.quota, charge.key] += sign * charge.amount
    quotas = []
    for name in {name for name, _ in +freed}:
        quota = capacity.cluster.all(ResourceQuota)[job.key.namespace, name]
        used = {key: max(n - freed[name, key], 0) for key, n in parse_list(quota.status.used, "used").items()}
        quotas.append(replace(quota, status=replace(quota.status, used={key: f"{n}m" for key, n in used.items()})))
    return Change(
        kind, message, [*new, *quotas], lambda job: replace_job(job, templates=templates), replaces_workers=True
    )


def _edited(pod: Pod, edit: SpecChange) -> Pod:
    shape = shape_of(edit(pod.shape.spec))
    return replace(pod, shape=shape, requests=shape.requests, resized=None, unschedulable=False)


def _request(resources: ResourceRequirements, resource: str) -> int:
    return to_units(parse_list(resources.limits | resources.requests, "requests")).get(resource, 0)


def _round_figures(resource: str) -> Iterator[int]:
    start = 0
    for end, unit in _ROUND[resource]:
        yield from range(start + unit, end + 1, unit)
        start = end
