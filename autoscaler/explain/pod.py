"""`explain pod/NAME`: what the plan does for one pod, and who holds the room that it waits for."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Literal

import msgspec

from autoscaler.cluster import Cluster
from autoscaler.dryrun import plan_jobs
from autoscaler.explain.naming import find_pod
from autoscaler.explain.result import Loss, Nodes
from autoscaler.explain.worker import survey
from autoscaler.fit.admission.template import with_priority
from autoscaler.fit.fit import Fit
from autoscaler.fit.node_state import NodeState
from autoscaler.model.kube.pod import Pod, PodKey
from autoscaler.model.pause import Pause
from autoscaler.model.plan import JobPlan, ReservePlan, Waiting
from autoscaler.model.quantity import Resources, devices
from autoscaler.model.settings import Settings
from autoscaler.planning.job_state import JobState
from autoscaler.planning.result import reason_for
from autoscaler.planning.state import PlanState
from autoscaler.workloads.jobs import find_jobs

PodState = Literal["waiting", "assigned", "running", "terminating", "finished"]


class Holder(msgspec.Struct, frozen=True):
    """A job or other owner whose pods hold what the pod lacks, on nodes that it could use."""

    kind: str
    name: str
    pods: int
    requests: Resources
    """Of the resources that it lacks there."""
    reason: str
    """The plan's, for a job that shrinks or is skipped."""
    message: str


class PodExplanation(msgspec.Struct, frozen=True, kw_only=True):
    """All that `explain` says of one pod."""

    schema_version: int = 1
    taken_at: str | None
    pauses: list[Pause] = []
    namespace: str
    name: str
    state: PodState
    node: str | None
    priority: int
    requests: Resources
    reason: str | None
    """That of the first of `waiting`, or of the shrink that removes the pod."""
    message: str
    job: JobPlan | None
    """The elastic job that it belongs to."""
    waiting: list[Waiting] = []
    """Its rows of the plan. There are several where only some of the pods like it get room."""
    shrinks: list[Loss] = []
    """The jobs that give way to it."""
    holders: list[Holder] = []
    reserves: list[ReservePlan] = []
    nodes: Nodes | None = None
    """As they are before the plan. Null unless it waits, and its fit can be judged."""
    warnings: list[str]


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


def explain_pod(cluster: Cluster, settings: Settings, now: float, name: str) -> PodExplanation:
    """`name` is `pod/[NAMESPACE/]NAME`. Raises InputError unless it names one pod."""
    result = plan_jobs(cluster, find_jobs(cluster, settings)[0], settings, now)
    cluster = result.state.capacity.cluster  # In which a pod's requests include its devices.
    pod = with_priority(cluster, find_pod(cluster, settings, name))
    plan, jobs, state = result.plan, _jobs_by_pod(result.state), _state(pod)
    own = jobs.get(pod.key)
    job = next((listed for listed in plan.jobs if own and listed.key == own.job.key), None)
    rows = [pods.row for pods in result.pending if any(member.key == pod.key for member in pods.members)]
    helpers = {helper for row in rows for helper in row.helped_by}
    reason, message = (rows[0].reason, rows[0].message) if rows else _without_row(pod, own, job)
    fit = Fit(NodeState(cluster, now), pod, growth=False) if state == "waiting" else None
    # Where room would not help, nobody is in its way.
    wants_room = fit and fit.keeps_room and not (rows and all(row.reason == "fits" for row in rows))
    return PodExplanation(
        taken_at=plan.taken_at,
        pauses=plan.pauses,
        namespace=pod.namespace,
        name=pod.name,
        state=state,
        node=pod.node or None,
        priority=pod.shape.priority,
        requests=pod.requests,
        reason=reason,
        message=message,
        job=job,
        waiting=rows,
        shrinks=[Loss.of(other) for other in plan.jobs if str(other.key) in helpers],
        holders=holders(fit, jobs) if fit and wants_room else [],
        reserves=plan.reserves if state == "waiting" else [],
        nodes=survey(fit) if fit and not fit.blocked else None,
        warnings=plan.warnings,
    )


def _jobs_by_pod(state: PlanState) -> dict[PodKey, JobState]:
    return {
        pod.key: planned
        for planned in state.all_jobs
        if planned.job.opted_in
        for pods in (planned.job.fixed_pods, planned.job.surplus, *(replica.pods for replica in planned.job.replicas))
        for pod in pods
    }


def _state(pod: Pod) -> PodState:
    if pod.finished or pod.terminating:
        return "finished" if pod.finished else "terminating"
    if not pod.node:
        return "waiting"
    return "running" if pod.phase == "Running" else "assigned"


def _without_row(pod: Pod, own: JobState | None, job: JobPlan | None) -> tuple[str | None, str]:
    if own and pod in own.job.surplus:
        return None, "it is beyond its job's size, and its controller is about to delete it"
    if job and pod.name in job.removes:
        return job.reason, f"the plan removes it: {job.message}"
    unnamed = own and job and len(job.removes) < (job.current - job.target) * len(own.job.templates)
    if own and job and unnamed and pod not in own.job.fixed_pods:
        return job.reason, f"its controller may pick it to go: {job.message}"
    if _state(pod) == "assigned":
        return None, "it has its room, and waits for its node to start it; see `kubectl describe pod`"
    return None, "it waits for no room, and the plan leaves it alone"
