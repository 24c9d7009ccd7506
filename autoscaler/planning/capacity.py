"""What a new pod needs: room on a node, and within each quota."""

import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from autoscaler.cluster import Cluster
from autoscaler.fit.admission.quota import Quotas
from autoscaler.fit.fit import Fit
from autoscaler.fit.node_state import NodeState
from autoscaler.lifecycle.phases import Moment
from autoscaler.model.job import Job, JobKey
from autoscaler.model.kube.admission import Namespace
from autoscaler.model.kube.pod import Pod, PodKey
from autoscaler.model.pause import Pauses
from autoscaler.model.quantity import CPU, MEMORY, devices
from autoscaler.model.reasons import Reason
from autoscaler.model.settings import MaxLoad
from autoscaler.planning.kueue.accounts import Accounts
from autoscaler.planning.owners import awaited_until
from autoscaler.planning.reserves import Reserves
from autoscaler.planning.teams import Teams
from autoscaler.planning.volcano import VolcanoQueues


class Ceiling:
    """The most of each resource that may be requested on usable nodes."""

    def __init__(self, node_state: NodeState, max_load: MaxLoad) -> None:
        self._node_state, self._max_load = node_state, max_load
        self._limits = {name: int(max_load.of(name) * capacity) for name, capacity in node_state.total.items()}

    def excess(self, extra: Mapping[str, int] | None = None, times: int = 1) -> dict[str, int]:
        """How far each resource is over. With `extra`, only its resources, once `times` of it are added."""
        used, limits = self._node_state.used, self._limits
        return {
            name: over
            for name, amount in (dict.fromkeys(limits, 0) if extra is None else extra).items()
            if (over := used.get(name, 0) + amount * times - limits.get(name, 0)) > 0
        }

    def left(self) -> dict[str, int]:
        """How far each resource is under."""
        return {name: limit - self._node_state.used[name] for name, limit in self._limits.items()}

    def describe(self, resource: str, extra: int = 0) -> str:
        """Such as `98.4%, over the ceiling of 97%`, with as many digits as it takes to tell the two apart."""
        load = (self._node_state.used[resource] + extra) / self._node_state.total[resource]
        ceiling = f"{float(self._max_load.of(resource)) * 100:g}"
        shown = (f"{load * 100:.{digits}f}".rstrip("0").rstrip(".") for digits in range(1, 13))
        return f"{next((n for n in shown if float(n) > float(ceiling)), ceiling)}%, over the ceiling of {ceiling}%"


T = TypeVar("T")


class PodSet(NamedTuple):
    """A number of identical pods."""

    fit: Fit
    pods: int


def pauses_in(cluster: Cluster, now: float) -> Pauses:
    return Pauses.read(cluster.all(Namespace).values(), now)


def size_key(pod: Pod) -> tuple[int, int, int]:
    return devices(pod.requests), pod.requests.get(CPU, 0), pod.requests.get(MEMORY, 0)


def largest_first(pod_sets: Iterable[PodSet]) -> list[PodSet]:
    return sorted(pod_sets, key=lambda pod_set: size_key(pod_set.fit.pod), reverse=True)


def uncreated(pod_sets: Sequence[PodSet]) -> list[tuple[Pod, int]]:
    """The pods that quota has yet to admit. One that exists is charged already, bound or not."""
    return [(fit.pod, pods) for fit, pods in pod_sets if not fit.pod.exists]


class Capacity:
    """The nodes, quotas, ceiling and teams as the plan has changed them, with the plan's settings and time."""

    def __init__(
        self, cluster: Cluster, moment: Moment, jobs: Sequence[Job] = (), ignored: Container[object] = ()
    ) -> None:
        now, settings, _ = self.moment = moment
        self.cluster, self.settings, self.now = cluster, settings, now
        self.jobs, self.pauses = jobs, pauses_in(cluster, now)
        self.ending = self._ending(ignored)
        """The terminating pods that are waited for, each with until when. The others count as running."""
        self._shared: dict[object, Any] = {}
        self.node_state = NodeState(cluster, now)
        self.undo = self.node_state.undo
        self.quotas = Quotas(self.node_state)
        self.ceiling = Ceiling(self.node_state, settings.max_load_desired)
        self.teams = Teams(settings.teams, self.node_state, jobs, self.ending) if settings.teams else None
        self.reserves = Reserves(settings.reserve, self.node_state, now)
        self.kueue = Accounts(cluster, jobs) if any(job.kueue and not job.skip for job in jobs) else None
        self.volcano = VolcanoQueues(self.node_state, jobs)
        self.resized: list[JobKey] = []
        """Each job whose target changes is appended. A reader keeps its own place in the list."""

    def _ending(self, ignored: Container[object]) -> dict[PodKey, float]:
        resized: dict[str, float] = {}
        for job in self.jobs if self.cluster.terminating else ():
            resized[job.key.namespace] = max(resized.get(job.key.namespace, -math.inf), job.last_resize or -math.inf)
        ending = {}
        for key, pod in self.cluster.terminating.items():
            until = awaited_until(pod, resized.get(key.namespace, -math.inf), self.moment, ignored=key in ignored)
            if self.now < until:
                ending[key] = until
        return ending

    def shared(self, make: Callable[["Capacity"], T]) -> T:
        """What a function works out from the cluster and its jobs, once for each plan."""
        if make not in self._shared:
            self._shared[make] = make(self)
        found: T = self._shared[make]
        return found

    def place(self, pod_sets: Sequence[PodSet]) -> list[list[int]] | None:
        """Put all the pods on nodes, or none. Returns, for each pod set, the node of each pod."""
        with self.undo.trial() as trial:
            placed: list[list[int]] = []
            for fit, pods in pod_sets:
                nodes: list[int] = []
                for node, count in fit.place(pods):
                    nodes += [node] * count
                if len(nodes) < pods:
                    return None
                placed.append(nodes)
            trial.keep()
            return placed

    def misfit(self, pod_sets: Sequence[PodSet], what: str) -> str | None:
        """Why `place` would fail, if it would."""
        if pod_sets and pod_sets[0].pods and pod_sets[0].fit.known_to_lack_room():
            return pod_sets[0].fit.refusal(what)
        with self.undo.trial():
            fitting, needed = 0, sum(pod_set.pods for pod_set in pod_sets)
            for fit, pods in pod_sets:
                count = sum(count for _, count in fit.place(pods))
                fitting += count
                if count < pods and not fitting:
                    return fit.refusal(what)
                if count < pods:
                    return f"{needed} pods are needed at once, and after {fitting}, {fit.refusal('one more')}"
        return None

    def over_quota(self, pod_sets: Sequence[PodSet]) -> Reason | None:
        in_queue = self.volcano.refusals((fit.pod, pods) for fit, pods in pod_sets)
        return self.quotas.refusal(uncreated(pod_sets)) or next(in_queue, None)

    def charge(self, pod_sets: Sequence[PodSet], sign: int = 1) -> None:
        for pod, count in uncreated(pod_sets):
            self.quotas.charge(pod, sign * count)
        for fit, count in pod_sets:
            self.volcano.charge(fit.pod, sign * count)
