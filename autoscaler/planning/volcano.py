"""Volcano's Queues: how much each lets its pods request together, and what they hold as a plan changes that."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from autoscaler.fit.node_state import NodeState
from autoscaler.model.job import Job
from autoscaler.model.kube.pod import Pod
from autoscaler.model.kube.pod_groups import VolcanoPodGroup, VolcanoQueue
from autoscaler.model.quantity import CPU, MEMORY, PODS, ResourceList, Resources, format_amount, parse_list, to_units
from autoscaler.model.reasons import Reason
from autoscaler.planning.pending.gangs import Gangs
from autoscaler.workloads.fields.paths import text

_ROOT = "root"
_JOBS = "batch.volcano.sh"


@dataclass(eq=False)
class _Queue:
    """A Queue's limits, and what its pods and those of the Queues beneath it request."""

    name: str
    state: str
    capability: Resources
    guarantee: Resources
    limit: dict[str, int] = field(default_factory=dict)
    """Its capability, or what the guarantees of the Queues beside it leave, if that is less."""
    use: Counter[str] = field(default_factory=Counter)
    unseen: Counter[str] = field(default_factory=Counter)
    """What its status counts beyond that. A status lags behind a shrink, so this only limits growth."""
    lineage: list["_Queue"] = field(default_factory=list)
    """Itself, and then its ancestors."""

    def used(self, resource: str, growth: bool) -> int:
        return self.use[resource] + self.unseen[resource] * growth


class VolcanoQueues:
    """Every Queue, and the one that each pod is in."""

    def __init__(self, node_state: NodeState, jobs: Sequence[Job]) -> None:
        cluster = node_state.cluster
        self._undo, self._gangs = node_state.undo, Gangs(cluster)
        stored = {name: queue for (_, name), queue in cluster.all(VolcanoQueue).items()}
        self._by_name = {
            name: _Queue(name, queue.status.state, _units(queue.spec.capability), _units(queue.spec.guarantee.resource))
            for name, queue in stored.items()
        }
        self._set_limits({name: queue.spec.parent or _ROOT for name, queue in stored.items()}, node_state.total)

        self._of_template: dict[object, str] = {}
        for job in jobs if stored else ():
            group = next(filter(None, map(self._gangs.group, job.workers)), self._gangs.owned_by(job.key))
            name = group.queue if isinstance(group, VolcanoPodGroup) else ""
            if not name and job.key.group == _JOBS:
                name = text(cluster.workloads[job.key.workload].body, "spec.queue") or "default"
            for template in (*job.templates, *job.fixed_due) if name else ():
                self._of_template[job.key.namespace, frozenset(template.metadata.labels.items())] = name

        if any(queue.limit for queue in self._by_name.values()):
            for pod in (pod for pods in cluster.pods.values() for pod in pods.values() if pod.node):
                for queue in self.lineage(pod):
                    queue.use.update(_requests(pod))
        for name, queue in self._by_name.items():
            allocated = Counter(_units(stored[name].status.allocated))
            queue.use = queue.use or allocated  # A snapshot may lack all its pods.
            queue.unseen = allocated - queue.use

    def lineage(self, pod: Pod) -> Sequence[_Queue]:
        """Empty for a pod that is in no Queue. One that does not exist yet is known by its labels."""
        if not self._by_name:
            return ()
        group = self._gangs.group(pod)
        name = group.queue if isinstance(group, VolcanoPodGroup) else ""
        if not (name or pod.exists):
            name = self._of_template.get((pod.namespace, frozenset(pod.labels.items())), "")
        return self._by_name[name].lineage if name in self._by_name else ()

    def limits(self, pod: Pod) -> bool:
        """Whether its Queue, or one above that, has a limit."""
        return any(queue.limit for queue in self.lineage(pod))

    def not_open(self, pod: Pod) -> str | None:
        closed = (queue for queue in self.lineage(pod) if queue.state != "Open")
        return next((f"its Queue {queue.name} is {queue.state}" for queue in closed), None)

    def charge(self, pod: Pod, count: int) -> None:
        """For pods that get a node or, with a negative count, lose theirs."""
        for queue in self.lineage(pod):
            queue.use.update(amounts := {name: amount * count for name, amount in _requests(pod).items()})
            self._undo.record(queue.use.subtract, amounts)

    def excess(self, pods: Iterable[tuple[Pod, int]], growth: bool = False) -> dict[tuple[_Queue, str], int]:
        """By how much these pods, each with its count, would take each Queue over its limit of a resource."""
        wanted = Counter[tuple[_Queue, str]]()
        for pod, count in pods:
            for queue in self.lineage(pod):
                wanted.update({(queue, name): n * count for name, n in _requests(pod).items() if name in queue.limit})
        return {
            (queue, name): over
            for (queue, name), amount in wanted.items()
            if amount and (over := queue.used(name, growth) + amount - queue.limit[name]) > 0
        }

    def refusals(self, pods: Iterable[tuple[Pod, int]], growth: bool = False) -> Iterator[Reason]:
        for queue, name in self.excess(pods, growth):
            use, limit = format_amount(name, queue.used(name, growth)), format_amount(name, queue.limit[name])
            capped = queue.limit[name] == queue.capability.get(name)
            cause = "its capability allows" if capped else "other Queues' guarantees leave it"
            yield Reason("quota", f"Volcano's Queue {queue.name} uses {use} of the {limit} {name} that {cause}")

    def _set_limits(self, parents: dict[str, str], total: Resources) -> None:
        guaranteed: dict[str, Counter[str]] = {}
        for name, queue in self._by_name.items():
            if name != _ROOT:
                guaranteed.setdefault(parents[name], Counter()).update(queue.guarantee)
            while name in self._by_name and self._by_name[name] not in queue.lineage:
                queue.lineage.append(self._by_name[name])
                name = parents[name]
        for queue in sorted(self._by_name.values(), key=lambda queue: len(queue.lineage)):
            # The root stands for the whole cluster, whose nodes are counted anyway.
            if queue.name == _ROOT:
                continue
            queue.limit = {name: most for name, most in queue.capability.items() if most or name not in (CPU, MEMORY)}
            above = queue.lineage[1].limit if len(queue.lineage) > 1 else {}
            for name, kept in (guaranteed[parents[queue.name]] - Counter(queue.guarantee)).items():
                left = max(above.get(name, total.get(name, 0)) - kept, queue.guarantee.get(name, 0))
                queue.limit[name] = min(left, queue.limit.get(name, left))


def _requests(pod: Pod) -> Resources:
    return {**pod.requests, PODS: 1}


def _units(amounts: ResourceList) -> Resources:
    return to_units(parse_list(amounts, ""))
