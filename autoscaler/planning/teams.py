"""What each team uses as the plan changes it, its share of the cluster, and what it has borrowed beyond that."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Container, Sequence
from fnmatch import fnmatchcase

from autoscaler.cluster import Cluster
from autoscaler.fit.node_state import NodeState
from autoscaler.model.job import Job
from autoscaler.model.kube.meta import Labels
from autoscaler.model.kube.pod import Pod, PodKey
from autoscaler.model.plan import TeamPlan
from autoscaler.model.quantity import CPU, MEMORY, PODS, Resources, is_extended
from autoscaler.model.settings import TeamSettings, TeamShare

NO_TEAM = "(no team)"
"""No label can have this value."""


class Membership:
    """The teams setting, and the team of each namespace that has been asked about."""

    def __init__(self, settings: TeamSettings) -> None:
        self.label = settings.by
        self._patterns = [(pattern, name) for name, share in settings.shares.items() for pattern in share.namespaces]
        # A namespace that is named outright is that team's, whatever pattern comes before.
        self._by_namespace = dict(self._patterns)

    def of(self, namespace: str, labels: Labels) -> str:
        if self.label and (name := labels.get(self.label)):
            return name
        if namespace not in self._by_namespace:
            names = (name for pattern, name in self._patterns if fnmatchcase(namespace, pattern))
            self._by_namespace[namespace] = next(names, NO_TEAM if self.label else namespace)
        return self._by_namespace[namespace]

    def of_job(self, cluster: Cluster, job: Job) -> str:
        """The label of its pods, or else its own."""
        workload = cluster.workloads.get(job.key.workload)
        labels = workload.body["metadata"].get("labels", {}) if workload else {}
        return job.team or self.of(
            job.key.namespace, labels | (job.templates[0].metadata.labels if job.templates else {})
        )


class Team:
    """One team's settings, and the requests of its pods that have room."""

    def __init__(self, name: str, share: TeamShare, node_state: NodeState, shared: Sequence[str]) -> None:
        self.name, self.share, self._undo = name, share, node_state.undo
        self.use = dict.fromkeys((*shared, *share.guaranteed, *share.limit), 0)
        self.before = dict(self.use)
        self.changes = 0
        """How often its use has changed, so that what was worked out from it can be kept meanwhile."""
        self._scores: dict[tuple[int, int], tuple[Resources, float]] = {}
        self.whole = {name: node_state.total[name] * share.weight for name in shared}
        """The use of each resource at which its score would be 1."""

    def charge(self, requests: Resources, count: int) -> None:
        """Count pods in, or with a negative count out. Requests that name no `pods` are those of one."""
        self._add(requests, count)
        self._undo.record(self._add, requests, -count)

    def score(self, requests: Resources, more: int = 0) -> float:
        """With `more` such pods added. Where they complete its guarantee, that is still within it."""
        if (key := (id(requests), more)) not in self._scores:
            self._scores[key] = requests, self._score(requests, more)  # Holding them keeps their id from reuse.
        return self._scores[key][1]

    def _score(self, requests: Resources, more: int) -> float:
        use = self.use
        owed = [
            (use[n] + more * requests[n]) / most for n, most in self.share.guaranteed.items() if most and n in requests
        ]
        if owed and (max(owed) < 1 or (more and max(owed) == 1)):
            return max(owed) - 1
        return max(
            [(use[name] + more * requests.get(name, 0)) / whole for name, whole in self.whole.items()], default=0
        )

    def excess(self, requests: Resources, count: int = 1) -> dict[str, int]:
        """How far so many more such pods would take it past its limit."""
        return {
            name: over
            for name, most in self.share.limit.items()
            if (added := count * requests.get(name, name == PODS)) and (over := self.use[name] + added - most) > 0
        }

    def _add(self, requests: Resources, count: int) -> None:
        self.changes += 1
        self._scores.clear()
        for name in self.use:
            self.use[name] += count * requests.get(name, name == PODS)


class Teams:
    """Every team that is configured, or has a job or a pod."""

    def __init__(
        self, settings: TeamSettings, node_state: NodeState, jobs: Sequence[Job], ending: Container[PodKey]
    ) -> None:
        self._settings, self._node_state, self._membership = settings, node_state, Membership(settings)
        total, cluster = node_state.total, node_state.cluster
        self.shared = [name for name in total if total[name] and (name in (CPU, MEMORY) or is_extended(name))]
        """The resources of which shares are taken."""
        self.nobody = Team("", TeamShare(), node_state, self.shared)
        self.by_name: dict[str, Team] = {}
        for name in settings.shares:
            self._named(name)
        self.of_job = {job.key: self._named(self._membership.of_job(cluster, job)) for job in jobs}
        self._count_pods(jobs, ending)
        for team in self.by_name.values():
            team.before = dict(team.use)

    def of_pod(self, pod: Pod) -> Team:
        return self._named(self._membership.of(pod.namespace, pod.labels))

    def _named(self, name: str) -> Team:
        if name not in self.by_name:
            share = self._settings.shares.get(name, TeamShare())
            self.by_name[name] = Team(name, share, self._node_state, self.shared)
        return self.by_name[name]

    def _count_pods(self, jobs: Sequence[Job], ending: Container[PodKey]) -> None:
        """Pods that are on their way out do not count, or a team would give the same room twice."""
        cluster, label = self._node_state.cluster, self._membership.label
        for namespace, pods in cluster.pods.items():
            held = [
                pod
                for pod in pods.values()
                if pod.node in cluster.nodes and not (pod.terminating and pod.key in ending)
            ]
            requests = {id(pod.requests): pod.requests for pod in held}
            for (value, i), count in Counter([(pod.labels.get(label, ""), id(pod.requests)) for pod in held]).items():
                self._named(self._membership.of(namespace, {label: value})).charge(requests[i], count)
        for job in jobs:
            team = self.of_job[job.key]
            # A job's pods are its team's, even where only the job has the label.
            own = (*job.fixed_pods, *job.workers) if label or job.team else ()
            for pod in own:
                if pod.node in cluster.nodes and (counted := self.of_pod(pod)) is not team:
                    counted.charge(pod.requests, -1)
                    team.charge(pod.requests, 1)
            for pod in job.surplus:
                if pod.node in cluster.nodes and not (pod.terminating and pod.key in ending):
                    self.of_pod(pod).charge(pod.requests, -1)


_STEPS = 2**40


def team_plans(teams: Teams, total: Resources, elastic: set[Team], configured: Sequence[str]) -> list[TeamPlan]:
    """Only teams that are configured or have an elastic job have a share, of what the others leave."""
    everyone = [team for _, team in sorted(teams.by_name.items())]
    sharing = [team for team in everyone if team in elastic or team.name in configured]
    shares: dict[Team, Resources] = {team: {} for team in sharing}
    for name in teams.shared:
        left = total[name] - sum(team.use[name] for team in everyone if team not in shares)
        for team, amount in zip(sharing, _divide(max(left, 0), name, sharing), strict=True):
            shares[team][name] = amount
    return [
        TeamPlan(
            name=team.name,
            weight=team.share.weight,
            before=team.before,
            after=dict(team.use),
            share=shares.get(team, {}),
            borrowed={name: max(team.use[name] - amount, 0) for name, amount in shares.get(team, {}).items()},
            guaranteed=team.share.guaranteed,
            limit=team.share.limit,
        )
        for team in everyone
        if team in shares or any(team.before.values()) or any(team.use.values())
    ]


def _divide(total: int, resource: str, teams: Sequence[Team]) -> list[int]:
    """In proportion to the weights, but no less than a guarantee and no more than a limit."""
    lightest = min((team.share.weight for team in teams), default=1)
    terms = [(t.share.weight, t.share.guaranteed.get(resource, 0), t.share.limit.get(resource, total)) for t in teams]

    def amounts(step: int) -> list[float]:
        each = total / lightest * step / _STEPS
        return [max(min(each * weight, limit), guaranteed) for weight, guaranteed, limit in terms]

    full = bisect_left(range(_STEPS), True, key=lambda step: math.fsum(amounts(step)) >= total)
    return [round(amount) for amount in amounts(full)]
