"""The three things that a new pod needs: a node, quota, and load under the ceiling."""

from collections.abc import Sequence
from typing import NamedTuple

from autoscaler.cluster import Cluster
from autoscaler.fit.admission.quota import Quotas
from autoscaler.fit.fit import Fit
from autoscaler.fit.node_state import Layout
from autoscaler.model.job import JobKey, Reason
from autoscaler.model.kube.pod import Pod
from autoscaler.model.quantity import CPU, MEMORY, devices
from autoscaler.model.settings import MaxLoad
from autoscaler.planning.ceiling import Ceiling


class Part(NamedTuple):
    """So many pods that are alike."""

    fit: Fit
    pods: int


def bulk(pod: Pod) -> tuple[int, int, int]:
    return devices(pod.requests), pod.requests.get(CPU, 0), pod.requests.get(MEMORY, 0)


def uncreated(parts: Sequence[Part]) -> list[tuple[Pod, int]]:
    """The pods that quota has yet to admit. One that exists is charged already, bound or not."""
    return [(fit.pod, pods) for fit, pods in parts if not fit.pod.name]


class Room:
    def __init__(self, cluster: Cluster, max_load: MaxLoad) -> None:
        self.cluster = cluster
        self.layout = Layout(cluster)
        self.journal = self.layout.journal
        self.quotas = Quotas(self.layout)
        self.ceiling = Ceiling(self.layout, max_load)
        self.resized: set[JobKey] = set()
        """The jobs whose targets have changed since their offers were last worked out."""

    def place(self, parts: Sequence[Part]) -> list[list[int]] | None:
        """Put all the pods on nodes, or none. Returns, for each part, the node of each pod."""
        with self.journal.trial() as trial:
            placed = []
            for fit, pods in parts:
                placed.append([node for node, count in fit.place(pods) for _ in range(count)])
                if len(placed[-1]) < pods:
                    return None
            trial.keep()
            return placed

    def misfit(self, parts: Sequence[Part], what: str) -> str | None:
        """Why `place` would fail, if it would."""
        with self.journal.trial():
            fitting, needed = 0, sum(part.pods for part in parts)
            for fit, pods in parts:
                count = sum(count for _, count in fit.place(pods))
                fitting += count
                if count < pods and not fitting:
                    return fit.refusal(what)
                if count < pods:
                    return f"{needed} pods are needed at once, and after {fitting}, {fit.refusal('one more')}"
        return None

    def over_quota(self, parts: Sequence[Part]) -> Reason | None:
        return self.quotas.refusal(uncreated(parts))

    def charge(self, parts: Sequence[Part], sign: int = 1) -> None:
        for pod, count in uncreated(parts):
            self.quotas.charge(pod, sign * count)
