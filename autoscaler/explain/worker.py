"""Each pod of a job's worker: how its requests add up, and which nodes would take one more."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from autoscaler.cluster import Cluster
from autoscaler.explain.result import Cost, CostSource, Miss, NodeCount, Nodes, WorkerPod
from autoscaler.explain.subject import NextStep
from autoscaler.fit.fit import Fit
from autoscaler.fit.node_index import Mask, Positions
from autoscaler.model.kube.admission import LimitRange
from autoscaler.model.kube.pod import Pod
from autoscaler.model.kube.pod_spec import Container, PodSpec
from autoscaler.model.kube.shape import pod_requests, with_defaults
from autoscaler.model.quantity import Resources, format_resources, parse_list, resource_order, to_units
from autoscaler.planning.result import stranded

_MOST_MISSES = 5


def worker_pods(at: NextStep) -> Iterator[WorkerPod]:
    """In the order of the templates, so a leader comes before its workers."""
    planned, part = at.planned, at.subject.part
    templates = part.templates if part and len(part.templates) == len(planned.admitted) else planned.job.templates
    fits = {id(fit.pod): fit for fit, _ in planned.pod_sets}
    counts = Counter(id(admitted.pod) for admitted in planned.admitted)
    pods = {id(a.pod): (a.pod, written.spec) for a, written in zip(planned.admitted, templates, strict=True)}
    # A claim that a shrink left behind ties the next worker to some nodes.
    fits |= {
        id(a.pod): Fit(planned.capacity.node_state, planned.pod_at(planned.target, i), growth=True)
        for i, a in enumerate(planned.admitted)
        if planned.job.own_claims
    }
    for key, (pod, spec) in pods.items():
        nodes = None if fits[key].blocked else survey(fits[key])
        yield WorkerPod(counts[key], pod.requests, _cost(planned.capacity.cluster, pod, spec), nodes)


def _cost(cluster: Cluster, pod: Pod, written: PodSpec) -> list[Cost]:
    """`pod` is as admitted, and `written` is its template."""
    terms: list[Cost] = []
    before: Resources = {}
    for source, name, after, note in _running_totals(cluster, pod, with_defaults(written)):
        names = sorted(before.keys() | after.keys(), key=resource_order)
        added = {n: amount for n in names if (amount := after.get(n, 0) - before.get(n, 0))}
        if added or source in ("container", "sidecar"):
            terms.append(Cost(source, name, added, note))
        before = after
    return terms


def _running_totals(cluster: Cluster, pod: Pod, written: PodSpec) -> Iterator[tuple[CostSource, str, Resources, str]]:
    """The pod is built up piece by piece and priced each time, so that the scheduler's sum is not written twice."""
    spec, built = pod.shape.spec, PodSpec()
    for container in (*spec.containers, *(c for c in spec.init_containers if c.is_sidecar)):
        built = replace(built, containers=(*built.containers, container))
        source: CostSource = "container" if container in spec.containers else "sidecar"
        yield source, container.name, pod_requests(built), _origin(cluster, pod.namespace, container, written)

    steady = pod_requests(built)
    built = PodSpec(containers=spec.containers, init_containers=spec.init_containers)
    peaks = [
        container.name
        for i, container in enumerate(spec.init_containers)
        for up_to in [tuple(c for c in spec.init_containers[: i + 1] if c.is_sidecar or c is container)]
        if any(amount > steady.get(name, 0) for name, amount in pod_requests(PodSpec(init_containers=up_to)).items())
    ]
    yield "init-peak", ", ".join(peaks), pod_requests(built), "what starting up needs beyond running"
    built = replace(built, resources=spec.resources)
    yield "pod-level", "", pod_requests(built), "spec.resources, beyond the containers' own"
    runtime = spec.runtime_class_name
    yield "overhead", "", pod.shape.requests, f"from RuntimeClass {runtime}" if runtime else "as on a running worker"
    yield "claims", ", ".join(claim.name for claim in spec.resource_claims), pod.requests, "devices from DRA"


def _origin(cluster: Cluster, namespace: str, container: Container, written: PodSpec) -> str:
    own = next((c for c in written.containers + written.init_containers if c.name == container.name), None)
    if own is None:
        return "not in the template: a running worker has it"
    stated = parse_list(own.resources.requests, "requests")
    origins: dict[str, dict[str, int]] = {}
    for name, amount in parse_list(container.resources.requests, "requests").items():
        if stated.get(name) != amount:
            default = None if name in stated else _limit_range(cluster, namespace, name, amount)
            origin = f"from LimitRange {default}" if default else "as on a running worker"
            origins.setdefault(origin, {})[name] = amount
    return "; ".join(f"{format_resources(to_units(amounts))} {origin}" for origin, amounts in origins.items())


def _limit_range(cluster: Cluster, namespace: str, resource: str, amount: int) -> str | None:
    """The one that gives a container this default."""
    for (where, name), limits in sorted(cluster.all(LimitRange).items()):
        for item in limits.spec.limits if where == namespace else ():
            defaults = item.min | item.max | item.default | item.default_request
            if item.type == "Container" and parse_list(defaults, "limits").get(resource) == amount:
                return name
    return None


def survey(fit: Fit) -> Nodes:
    """One more such pod against every node: how many take it, and why the others do not."""
    node_state, eligible, feasible = fit.node_state, fit.eligible.nodes, fit.feasible()
    refusing = np.setdiff1d(eligible, feasible)
    helps = fit.passes_rules(refusing, after_shrinking=True)
    for name, amount in fit.needs.amounts.items():
        helps &= np.array([node_state.allocatable[name][node] >= amount for node in refusing.tolist()], dtype=np.bool_)
    full, hopeless = refusing[helps], refusing[~helps]
    return Nodes(
        total=len(node_state.index),
        fit=len(feasible),
        no_room_now=_tally(len(full), fit.tally_of(full)),
        shrinking_would_not_help=_tally(
            len(node_state.index) - len(eligible) + len(hopeless), fit.eligible.ruled_out + _lasting(fit, hopeless)
        ),
        nearest=[] if len(feasible) else _nearest(fit, refusing, helps),
    )


def _lasting(fit: Fit, nodes: Positions) -> Counter[str]:
    """A node that a rule closes for good counts under that rule, though it may be full as well."""
    counts = Counter[str]()
    for check in fit.rules:
        if not check.resolved_by_removing:
            passing = nodes[check.passes(nodes)]
            counts[check.reason] += len(nodes) - len(passing)
            nodes = passing
    return counts + fit.tally_of(nodes)


def _tally(nodes: int, reasons: Counter[str]) -> NodeCount:
    return NodeCount(nodes, dict(sorted(reasons.items(), key=lambda item: (-item[1], item[0]))))


def _nearest(fit: Fit, nodes: Positions, helps: Mask) -> list[Miss]:
    """Nearest is the least share of the pod's requests that is lacking. A rule that refuses counts as a whole one."""
    node_state, needs = fit.node_state, fit.needs.amounts
    refusals = [(check.reason, ~check.passes(nodes)) for check in fit.rules]
    distance = np.zeros(len(nodes))
    for name, amount in needs.items():
        distance += np.maximum(1 - node_state.free_array[name][nodes] / amount, 0)
    for _, refuses in refusals:
        distance += refuses

    idle = stranded(node_state, [fit.pod])
    misses: list[Miss] = []
    for i in np.lexsort((distance, ~helps)).tolist():
        node = int(nodes[i])
        # A node with no GPU at all has not missed narrowly.
        if all(node_state.allocatable[name][node] for name in needs):
            lacks = {name: needs[name] - node_state.free[name][node] for name in sorted(needs, key=resource_order)}
            misses.append(
                Miss(
                    node_state.index.nodes[node].name,
                    lacks={node_state.label(name): amount for name, amount in lacks.items() if amount > 0},
                    rules=list(dict.fromkeys(reason for reason, refuses in refusals if refuses[i])),
                    stranded={name: amount for name, amount in idle.get(node, {}).items() if name in fit.pod.requests},
                    shrinking_helps=bool(helps[i]),
                )
            )
            if len(misses) == _MOST_MISSES:
                break
    return misses
