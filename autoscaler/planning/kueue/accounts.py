"""Each elastic job's place in Kueue: its queue and flavors, what a replica costs there, and how far it may grow."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from autoscaler.cluster import NOT_SAVED, Cluster
from autoscaler.fit.admission.template import admit_replica
from autoscaler.model.job import Job, JobKey
from autoscaler.model.kube.kueue import KueueWorkload, ResourceFlavorSpec
from autoscaler.model.kube.pod_spec import PodTemplate
from autoscaler.model.plan import QueuePlan
from autoscaler.model.quantity import PODS
from autoscaler.model.reasons import listed
from autoscaler.planning.kueue.queues import (
    ClusterQueues,
    LeftWaiting,
    QueueState,
    assign,
    choices,
    kueue_is_absent,
    on_flavor,
    suits,
    unassignable,
    unread_queues,
)
from autoscaler.planning.kueue.requests import (
    KueueRequest,
    job_name,
    name_of,
    of_workers,
    requests_of,
    unfinished_workloads,
    usage_of,
)
from autoscaler.planning.kueue.tree import FlavorResource, QuotaHolder, Usage

_NOT_CHECKED = (
    "new workers also wait for Kueue's quota, which is not in the snapshot: to check it, plan from a login that may "
    "list clusterqueues,localqueues,resourceflavors,cohorts, or from its `autoscale snapshot`"
)
_NO_KUEUE = "it is labelled for a queue, but the cluster has no ClusterQueue, so Kueue's quota is not checked"


@dataclass(eq=False)
class Account:
    """What one job is charged in its ClusterQueue. Without a queue, it has only `no_growth`."""

    no_growth: str = ""
    """Why the job may not grow, whatever is free."""
    queue: QueueState | None = None
    cost: Usage = field(default_factory=dict)
    """Of one replica."""
    priority: int = 0
    """Its Workload's, which need not be that of its pods."""
    flavors: Sequence[ResourceFlavorSpec] = ()
    """Those that Kueue has yet to write into its next pods."""
    size: int = 0
    least: int = 0
    most: int | None = None
    """A change of size below `least` or above `most` moves no quota that we can count on."""

    def resize(self, size: int) -> None:
        size = max(self.least, size if self.most is None else min(size, self.most))
        if self.queue:
            self.queue.charge(self.cost, size - self.size)
        self.size = size

    def keep(self, replicas: int) -> None:
        """Sets quota aside for a growth that is left to the next plan."""
        if self.queue:
            self.queue.charge(self.cost, replicas)

    def with_flavors(self, job: Job) -> Job:
        made: dict[int, PodTemplate] = {id(template): template for template in job.templates}
        for flavor in self.flavors:
            made = {key: on_flavor(template, flavor) for key, template in made.items()}
        return replace(job, templates=tuple(made[id(template)] for template in job.templates))

    def gives_to(self, queue: QueueState, priority: int, short: Iterable[FlavorResource]) -> bool:
        """Whether this job should shrink for a Workload that lacks `short`. No queue gives up its own quota."""
        own = self.queue
        if not own or self.priority > priority:
            return False
        return any(key in self.cost and own.uses_quota_of(queue, key) for key in short)


class Accounts:
    """The account of each job that is in Kueue, and the Workloads that wait for the same quota."""

    def __init__(self, cluster: Cluster, jobs: Sequence[Job]) -> None:
        self._cluster = cluster
        self.of_job: dict[JobKey, Account] = {}
        self.warning = _NOT_CHECKED if cluster.unread.get("ClusterQueue") == NOT_SAVED else ""
        """For a source that shows nothing of Kueue, as the first release's snapshots do. No job has an account."""
        self.reserved_for: dict[tuple[QuotaHolder, FlavorResource], list[str]] = {}
        """By root and resource: the queued jobs for which the plan has set quota aside."""
        self.waiting_for: dict[tuple[QuotaHolder, FlavorResource], dict[QueueState, LeftWaiting]] = {}
        """Likewise, for each queue, the last of the jobs that are left waiting for that quota."""
        self.pending_usage: list[tuple[QueueState, Usage]] = []
        """What would get each of those admitted."""
        unread = unread_queues(cluster)
        if not unread and kueue_is_absent(cluster):
            self.warning = _NO_KUEUE
        self.workloads = [] if unread else unfinished_workloads(cluster)
        self.queues = ClusterQueues(cluster, self.workloads, {pod.key for job in jobs for pod in job.surplus})
        self.of_running_jobs: set[str] = set()
        """The names of those jobs' Workloads. Nobody gives way for one that waits, since it is a growth."""
        self._owned: dict[tuple[str, str, str], list[KueueWorkload]] = {}
        for workload in self.workloads:
            for owner in workload.metadata.owner_references:
                self._owned.setdefault((workload.metadata.namespace, owner.kind, owner.name), []).append(workload)
        for job in jobs:
            if job.kueue and not job.skip and not self.warning:
                self.of_job[job.key] = (
                    Account(f"Kueue's quota is not known: {unread}") if unread else self._account_of(job)
                )

    def queue_plans(self) -> list[QueuePlan]:
        """Of the queues that share quota with an elastic job."""
        roots = {account.queue.root for account in self.of_job.values() if account.queue}
        return [queue.plan() for queue in self.queues.by_name.values() if queue.root in roots]

    def workloads_of(self, job: Job) -> dict[str, KueueWorkload]:
        """By name."""
        assert job.kueue
        owners = [job.kueue.owner, *(("Pod", p.name) for r in job.replicas if job.kueue.per_pod for p in r.pods)]
        return {name_of(w): w for kind, name in owners for w in self._owned.get((job.key.namespace, kind, name), ())}

    def admitted(self, job: Job) -> list[KueueWorkload]:
        """Its Workloads that hold quota, and are not being evicted."""
        return [w for w in self.workloads_of(job).values() if w.status.admission and not w.condition("Evicted")]

    def _account_of(self, job: Job) -> Account:
        assert job.kueue
        key, per_pod = job.key, job.kueue.per_pod
        own, with_quota = self.workloads_of(job), self.admitted(job)
        if len(with_quota) >= (job.minimum if per_pod else 1):
            self.of_running_jobs.update(own)
        elif own:
            return Account("Kueue has yet to admit it")
        proposed = self._cluster.workloads[key.workload].proposed
        if not (with_quota or per_pod or proposed):
            return Account("it has no Workload in Kueue; is Kueue running?")

        queue = self.queues.find(key.namespace, with_quota[0].spec.queue_name if with_quota else job.kueue.queue)
        if isinstance(queue, str):
            return Account(queue)
        if any(w.status.admission and w.status.admission.cluster_queue != queue.name for w in with_quota):
            return Account(f"it was admitted by another queue than {queue}")
        if with_quota and not per_pod:
            account, admitted = self._of_slice(job, queue, with_quota[0])
        else:
            account, admitted = self._of_replicas(job, queue, with_quota), len(with_quota)
        if with_quota:
            account.priority = max(workload.spec.priority for workload in with_quota)
        if account.queue:
            self._charge_last_resize(account, job, admitted, proposed)
        if with_quota and not account.no_growth and (other := queue.preemptor(account.priority, own)):
            waits = f"{other.metadata.namespace}/{job_name(other)} waits in {queue}"
            policy = queue.spec.preemption.within_cluster_queue
            account.no_growth = (
                f"{waits}, and could preempt the whole job after a growth (withinClusterQueue: {policy})"
            )
        return account

    def _of_slice(self, job: Job, queue: QueueState, workload: KueueWorkload) -> tuple[Account, int]:
        """An elastic job has one Workload, and stays in its flavors. Also returns the size that is admitted."""
        request, width = of_workers(requests_of(self._cluster, workload), job.key), len(job.templates)
        if not request or not request.flavors:
            return Account(f"its Workload {workload.metadata.name} has no flavor for these workers"), 0
        account = Account("", queue, usage_of([request._replace(pods=width)]))
        names, spec = dict.fromkeys(request.flavors.values()), job.templates[0].spec
        if unfit := [name for name in names if name not in queue.flavors or not suits(queue.flavors[name], spec)]:
            account.no_growth = f"its flavor {unfit[0]} has left {queue}, or no longer suits its pods"
        elif changed := sorted((request.each.keys() & {key.resource for key in queue.quota}) - request.flavors.keys()):
            account.no_growth = f"it was admitted before {queue} had a quota of {changed[0]}"
        elif queue.by_topology([request]):
            account.no_growth = "Kueue places its pods by topology, which is not modelled"
        else:
            account.no_growth = queue.unjudged([request]) or ""
            # Kueue writes a flavor into the template once. A toleration that the flavor gains later reaches no pod.
            flavors = (queue.flavors[name] for name in names)
            account.flavors = [
                f for f in flavors if not (f.node_labels and f.node_labels.items() <= spec.node_selector.items())
            ]
        return account, request.pods // width

    def _of_replicas(self, job: Job, queue: QueueState, with_quota: Sequence[KueueWorkload]) -> Account:
        """Kueue chooses flavors anew for each replica of a Deployment or LeaderWorkerSet, and for a new job."""
        held = [list(requests_of(self._cluster, workload)) for workload in with_quota]
        requests = held[-1] if held else list(self._from_templates(job))
        if problem := unassignable(queue, requests, self.queues.ignored_resources):
            return Account(problem)
        times = 1 if job.kueue and job.kueue.per_pod else job.size
        whole = [request._replace(pods=request.pods * times) for request in requests]
        chosen = assign(queue, whole) or (requests if held else next(choices(queue, whole)))
        if any(name not in queue.flavors for request in chosen for name in request.flavors.values()):
            return Account(f"its flavor has left {queue}")
        requests = [request._replace(flavors=given.flavors) for request, given in zip(requests, chosen, strict=True)]
        names = dict.fromkeys(name for request in requests for name in request.flavors.values())
        account = Account(queue.unjudged(requests) or "", queue, usage_of(requests))
        account.flavors = [queue.flavors[name] for name in names]
        if queue.may_preempt_despite_room and len(list(choices(queue, whole))) > 1:
            account.no_growth = (
                account.no_growth or f"by the flavorFungibility of {queue}, a new worker may preempt another job"
            )
        if any(usage_of(some) != account.cost for some in held):  # We cannot tell which flavor a shrink would free.
            account.least = min(job.size, len(held))
        return account

    def _from_templates(self, job: Job) -> Iterator[KueueRequest]:
        pods = {id(t): (t, a.pod) for t, a in zip(job.templates, admit_replica(self._cluster, job), strict=True)}
        for key, count in Counter(map(id, job.templates)).items():
            template, pod = pods[key]
            yield KueueRequest("", count, template, {name: n for name, n in pod.requests.items() if n} | {PODS: 1})

    def _charge_last_resize(self, account: Account, job: Job, admitted: int, proposed: bool) -> None:
        """Charges for a resize that Kueue has yet to answer."""
        queue, more = account.queue, job.size - admitted
        assert queue
        usage = {key: amount * abs(more) for key, amount in account.cost.items()}
        account.size = job.size
        if more < 0:
            self.queues.releasing.append((queue, usage))
        elif more and (short := queue.shortfall(usage)):
            key = next(iter(short))
            account.size = account.most = admitted
            lacks = queue.describe(key, usage[key], "that worker needs" if more == 1 else "those workers need")
            account.no_growth = f"{more} of its {job.size} workers wait for Kueue: {lacks}"
            queue.left_waiting.append(LeftWaiting(str(job.key), account.priority))
        elif more:
            queue.charge(usage)
            if not proposed:
                account.no_growth = account.no_growth or f"Kueue has yet to admit {more} of its {job.size} workers"


class _Bound(NamedTuple):
    """The most that a growth may take of one resource."""

    room: int
    no_borrowing: str = ""
    """Why it is less than Kueue would admit."""


def shortfall(accounts: Accounts, account: Account, replicas: int, borrowing: str) -> Usage:
    """What is lacking for so many more replicas."""
    if not account.queue:
        return {}
    rooms = ((key, min(_bounds(accounts, account, account.queue, key, borrowing)).room) for key in account.cost)
    return {key: lack for key, room in rooms if (lack := account.cost[key] * replicas - room) > 0}


def refusal(accounts: Accounts, account: Account, replicas: int, borrowing: str) -> str | None:
    if not (queue := account.queue):
        return None
    if ahead := queue.ahead_of(account.priority):
        return f"{queue} is StrictFIFO, so a growth would wait behind {listed(ahead)}"
    for key, each in account.cost.items():
        for room, no_borrowing in _bounds(accounts, account, queue, key, borrowing):
            if each * replicas <= room:
                continue
            if no_borrowing:
                return f"{queue} would have to borrow {key.resource}, {no_borrowing}"
            kept = accounts.reserved_for.get((queue.root, key))
            who_needs = "one more worker needs" if replicas == 1 else f"{replicas} more workers need"
            lacks = queue.describe(key, each * replicas, who_needs)
            return lacks + (f"; quota is kept for {listed(kept)}" if kept else "")
    return None


def _bounds(
    accounts: Accounts, account: Account, queue: QueueState, key: FlavorResource, borrowing: str
) -> Iterator[_Bound]:
    yield _Bound(queue.available(key))
    if not queue.parent:
        return
    if borrowing == "never":
        yield _Bound(queue.unused(key), "and kueue_borrowing is never")
    if borrowing == "safe" and (safe := queue.safe_from_reclaim(key)):
        risk = f"and ClusterQueue {safe[1]} could then evict the whole job; kueue_borrowing: always allows that"
        yield _Bound(safe[0], risk)
    for other, waiting in accounts.waiting_for.get((queue.root, key), {}).items():
        # Kueue holds quota back for the head of a strict queue. And a job gives nothing back to a lower priority.
        if other is not queue and (other.strict or waiting.priority < account.priority):
            yield _Bound(queue.unused(key), f"for which {waiting.name} waits in {other}")


def may_move_quota(accounts: Accounts, queue: QueueState) -> bool:
    """Whether quota that one job gives up would stay free for another to grow into, and is not being freed already."""
    root, queues = queue.root, accounts.queues
    if root in queues.out_of_date or any(other.root is root for other, _ in queues.releasing):
        return False
    return all(other.shortfall(usage) for other, usage in accounts.pending_usage if other.root is root)
