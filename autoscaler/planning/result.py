"""What the steps decided, as a `Plan`."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress, groupby
from operator import not_
from typing import NamedTuple

import numpy as np

from autoscaler.fit.node_state import NodeState
from autoscaler.lifecycle.phases import STOPPED
from autoscaler.model.job import Replica
from autoscaler.model.kube.node import GPU_MODEL_LABELS
from autoscaler.model.kube.pod import Pod
from autoscaler.model.plan import Action, Gpus, JobPlan, LastGrowth, Load, NodePlan, Plan, SpeedPoint, TeamPlan
from autoscaler.model.quantity import CPU, MEMORY, PODS, Resources, gpus, is_extended, resource_order
from autoscaler.model.reasons import Reason
from autoscaler.model.times import format_time
from autoscaler.planning.job_state import JobState
from autoscaler.planning.node_labels import node_label
from autoscaler.planning.pending.groups import PendingPods, PendingResult, merged
from autoscaler.planning.replicas import PlannedReplica, room_of, split_tie
from autoscaler.planning.reserves import reserve_plan, reserved_by_node
from autoscaler.planning.state import PlanState
from autoscaler.planning.teams import team_plans
from autoscaler.planning.warnings import cluster_warnings, job_warnings
from autoscaler.speed.curve import change, estimate, thinned

_AFTER_SHRINKS = Reason("terminating-pods", "more may fit once this plan's shrinks have happened")


class PlanResult(NamedTuple):
    """A plan, and for the controller and `explain` the typed values behind it."""

    plan: Plan
    pending: list[PendingPods]
    state: PlanState
    """As the plan leaves it."""


class ResultBuilder:
    """How things stood before the steps ran, which the plan tells too."""

    def __init__(self, state: PlanState) -> None:
        self._state, self._max_load = state, state.capacity.settings.max_load_desired
        self._used, self._nodes = dict(state.capacity.node_state.used), NodePlans(state)

    def build(self, results: list[PendingResult]) -> PlanResult:
        state, cluster = self._state, self._state.capacity.cluster
        jobs = [job_plan(planned) for planned in state.all_jobs if planned.job.opted_in]
        state.finalize()
        pending = merged(results, state.capacity.node_state.index)
        plan = Plan(
            taken_at=None if cluster.taken_at is None else format_time(cluster.taken_at),
            pauses=state.capacity.pauses.all,
            load=self._load(state.capacity.node_state),
            nodes=self._nodes.build(),
            jobs=jobs,
            teams=_teams(state),
            queues=state.capacity.kueue.queue_plans() if state.capacity.kueue else [],
            reserves=[reserve_plan(room) for room in state.capacity.reserves.all],
            waiting=[pods.row for pods in pending],
            warnings=cluster_warnings(state),
        )
        return PlanResult(plan, pending, state)

    def _load(self, node_state: NodeState) -> dict[str, Load]:
        over = self._state.capacity.ceiling.excess()
        return {
            name: Load(
                before=used / capacity if capacity else 0.0,
                after=node_state.used[name] / capacity if capacity else 0.0,
                max=float(self._max_load.of(name)),
                allocatable=capacity,
                over=name in over,
            )
            for name, used in sorted(self._used.items(), key=lambda item: resource_order(item[0]))
            for capacity in [node_state.total[name]]
            # Every node lists hugepages and storage; they are worth a line only once something asks for them.
            if name in (CPU, MEMORY)
            or (capacity and (is_extended(name) or name in self._max_load.by_resource))
            or (name != PODS and (used or node_state.used[name]))
        }


def job_plan(planned: JobState) -> JobPlan:
    job, nodes = planned.job, planned.capacity.node_state.index.nodes
    action: Action = "skip" if job.skip and job.skip.code != "held" else "hold"
    placed, removes = [], []
    if planned.target > job.size:
        action = "grow"
        placed = sorted([node for _, node in room_of(planned.added)])
    elif planned.shrunk:
        action = "shrink"
        guessed = set(split_tie(planned.replicas, planned.target)[1])
        removes = [pod.name for r in planned.removed if r not in guessed for pod in r.pods]
    reason = reason_for(planned)
    return JobPlan(
        kind=job.key.kind,
        namespace=job.key.namespace,
        name=job.key.name,
        min=job.minimum if job.sizes else None,
        max=job.maximum if job.sizes else None,
        current=job.size,
        target=planned.target,
        action=action,
        reason=reason.code,
        message=reason.message,
        placements={nodes[node].name: count for node, count in Counter(placed).items()},
        warnings=job_warnings(planned),
        group=job.key.group,
        part=job.key.part,
        priority=planned.priority,
        requests={name: amount for name, amount in planned.requests.items() if name != PODS},
        removes=sorted(removes),
        gives_way_to=planned.reasons.names() if planned.shrunk else [],
        gpus=_gpus(planned),
        speeds=_speed_points(planned),
        last_growth=_last_growth(planned),
        finishes_at=None if job.finishes_at is None else format_time(job.finishes_at),
        team=planned.team.name if planned.team else None,
        queue=planned.account.queue.name if planned.account and planned.account.queue else None,
        replaces=job.replaces,
        phase=job.status.phase,
        resize=job.resize,
        unsaved_s=round(planned.saves.unsaved),
        dangers=list(job.dangers),
    )


def _teams(state: PlanState) -> list[TeamPlan]:
    capacity = state.capacity
    if not (capacity.teams and capacity.settings.teams):
        return []
    elastic = {planned.team for planned in state.jobs if planned.team}
    return team_plans(capacity.teams, capacity.node_state.total, elastic, list(capacity.settings.teams.shares))


def _gpus(planned: JobState) -> Gpus:
    """A replica that exists counts with what its pods have, which may differ from the template."""
    job, each = planned.job, planned.gpus
    current = job.size * each + job.memo.call(_beyond_template, job.replicas, len(job.templates), each)
    change = (planned.target - job.size) * each
    if planned.shrunk:
        change -= _beyond_template(planned.removed, len(job.templates), each)
    return Gpus(current, current + change)


def _beyond_template(replicas: Sequence[Replica | PlannedReplica], pods_each: int, gpus_each: int) -> int:
    whole = [replica.pods for replica in replicas if replica.pods and len(replica.pods) == pods_each]
    requests = [pod.requests for pods in whole for pod in pods]
    return sum(gpus(alike) * len(list(run)) for alike, run in groupby(requests)) - gpus_each * len(whole)


def reason_for(planned: JobState) -> Reason:
    """What set a job's target."""
    cause = planned.reasons.cause if planned.shrunk else None
    cause = cause or (STOPPED if planned.job.stopped else None)
    return planned.job.skip or cause or next(planned.obstacles(), _AFTER_SHRINKS)


def _speed_points(planned: JobState) -> list[SpeedPoint]:
    """Estimates go only as far as it may grow next."""
    job, declared, measured = planned.job, dict(planned.declared_throughput), dict(planned.job.observed_throughput)
    if not measured:
        return [SpeedPoint(size, speed, "declared") for size, speed in thinned(planned.declared_throughput)]
    most = max(job.size, max(measured), min(2 * max(measured), job.maximum) if job.sizes else 0)
    return [
        SpeedPoint(size, speed, "measured")
        if size in measured
        else SpeedPoint(size, float(f"{speed:.4g}"), "declared" if size in declared else "estimated")
        for size, speed in estimate(job.observed_throughput, planned.declared_throughput, most)
    ]


def _last_growth(planned: JobState) -> LastGrowth | None:
    job, status, capacity = planned.job, planned.job.status, planned.capacity
    before, after, probation_ends = status.before, status.after, status.since + capacity.settings.probation
    if before is not None and after is not None and (job.minimum if job.sizes else 0) <= before < after:
        undone, ends = False, format_time(probation_ends) if capacity.now < probation_ends else None
    elif back_off := status.back_off("regressed"):
        before, after, undone, ends = back_off.before, back_off.after, True, None
    else:
        return None
    gain = change(job.observed_throughput, before, after)
    return LastGrowth(before, after, None if gain is None else round(gain, 4), undone, ends)


class NodePlans:
    """What was free and what was stranded before the steps ran."""

    def __init__(self, state: PlanState) -> None:
        self._capacity, node_state = state.capacity, state.capacity.node_state
        self._free = {name: list(node_state.free[name]) for name in sorted(node_state.used, key=resource_order)}
        self._stranded = stranded(node_state, [a.pod for planned in state.all_jobs for a in planned.admitted])

    def build(self) -> list[NodePlan]:
        node_state, reserved = self._capacity.node_state, reserved_by_node(self._capacity.reserves)
        index = node_state.index
        free, sizes, after = map(self._by_node, (self._free, node_state.allocatable, node_state.free))
        for name, amounts in self._free.items():
            for i in compress(range(len(index)), map(not_, node_state.allocatable[name])):
                if not amounts[i] and name not in index.nodes[i].allocatable:
                    del free[i][name], sizes[i][name], after[i][name]
        models = [""] * len(index)
        for label in (node_label(node_state, key) for key in reversed(GPU_MODEL_LABELS)):
            for i in label.number_of.nonzero()[0].tolist():
                models[i] = label.values[label.number_of[i]] or ""
        return [
            NodePlan(
                node.name,
                usable,
                free[i],
                sizes[i],
                after[i],
                self._stranded.get(i, {}),
                "ready" if usable else node.state,
                "" if usable else node.cause,
                dict(reserved[i]) if i in reserved else {},
                models[i],
            )
            for i, (node, usable) in enumerate(zip(index.nodes, index.usable, strict=True))
        ]

    def _by_node(self, by_resource: Mapping[str, Sequence[int]]) -> list[Resources]:
        """Copying a dict is several times faster than making one, and most amounts are the same on every node."""
        first = {name: next(iter(by_resource[name]), 0) for name in self._free}
        nodes = [first.copy() for _ in self._capacity.node_state.index.nodes]
        for name, amount in first.items():
            if by_resource[name].count(amount) < len(nodes):
                for node, own in zip(nodes, by_resource[name], strict=True):
                    node[name] = own
        return nodes


def stranded(node_state: NodeState, workers: Sequence[Pod]) -> dict[int, Resources]:
    """By node. It goes by the least CPU and memory per device that a worker asks, or failing that, any pod."""
    by_node: dict[int, Resources] = {}
    for device in filter(is_extended, node_state.free):
        free = np.maximum(node_state.free_array[device], 0)
        if not free.any():
            continue
        pods = (pod for pods in node_state.cluster.pods.values() for pod in pods.values())
        asks = _asks(workers, device) or _asks(pods, device)
        usable = np.where(node_state.free_array[PODS] > 0, free, 0).astype(np.float64)
        for name in (CPU, MEMORY):
            left = np.maximum(node_state.free_array[name], 0)
            if least := min((requests.get(name, 0) / requests[device] for requests in asks), default=0):
                usable = np.minimum(usable, left // least)
            elif not asks:
                usable = np.where(left > 0, usable, 0)
        for node in (usable < free).nonzero()[0].tolist():
            if node_state.index.nodes[node].usable:
                by_node.setdefault(node, {})[device] = int(free[node]) - int(usable[node])
    return by_node


def _asks(pods: Iterable[Pod], device: str) -> list[Resources]:
    return list({id(pod.requests): pod.requests for pod in pods if device in pod.requests}.values())
