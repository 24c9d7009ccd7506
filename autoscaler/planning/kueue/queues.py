"""The ClusterQueues of a cluster, charged with what their Workloads hold, and the flavors that each would give."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from functools import cached_property
from itertools import islice, product
from typing import NamedTuple

from msgspec.structs import replace

from autoscaler.cluster import NOT_SAVED, Cluster
from autoscaler.model.kube.admission import Namespace
from autoscaler.model.kube.kueue import (
    KUEUE_GROUP,
    QUEUE_KINDS,
    ClusterQueue,
    Cohort,
    KueueWorkload,
    LocalQueue,
    ResourceFlavor,
    ResourceFlavorSpec,
    ResourceGroup,
)
from autoscaler.model.kube.pod_spec import PodSpec, PodTemplate
from autoscaler.model.kube.shape import shape_of
from autoscaler.model.plan import QueuePlan, QuotaPlan
from autoscaler.model.quantity import PODS, format_amount
from autoscaler.planning.kueue.requests import KueueRequest, name_of, requests_of, usage_of
from autoscaler.planning.kueue.tree import FlavorResource, QuotaHolder, Usage, units

_MOST_CHOICES = 16


class LeftWaiting(NamedTuple):
    """A Workload that the plan leaves in its queue."""

    name: str
    priority: int


class QueueState(QuotaHolder):
    """A ClusterQueue, with what the plan has decided about the Workloads that wait in it."""

    def __init__(self, stored: ClusterQueue, cluster: Cluster) -> None:
        super().__init__(stored.metadata.name, stored.spec.resource_groups)
        self.spec, self.status = stored.spec, stored.status
        self.strict = self.spec.queueing_strategy == "StrictFIFO"
        self.ordered_by_usage = self.spec.admission_scope.admission_mode != "NoAdmissionFairSharing"
        """Its order then rests on weights in Kueue's config, which we cannot see."""
        self.pending: list[KueueWorkload] = []
        """Its active Workloads that hold no quota, or are losing it, highest priority first."""
        known = cluster.all(ResourceFlavor)
        names = [flavor.name for group in self.spec.resource_groups for flavor in group.flavors]
        self.flavors = {name: known["", name].spec for name in names if ("", name) in known}
        if self.spec.preemption.reclaim_within_cohort != "Never":
            self.reclaimers = {key: [self.name] for key in self.quota}
        self.left_waiting: list[LeftWaiting] = []
        self.before = Counter[FlavorResource]()
        """Its use before the plan."""

        self.closed = ""
        """Why it admits nothing, or why we cannot tell."""
        if self.spec.stop_policy != "None":
            self.closed = f"{self} is stopped (stopPolicy: {self.spec.stop_policy})"
        elif missing := [name for name in names if name not in self.flavors]:
            self.closed = f"{self} is not active: ResourceFlavor {missing[0]} was not found"
        elif causes := [c.reason for c in self.status.conditions if c.type == "Active" and c.status != "True"]:
            self.closed = f"{self} is not active ({causes[0]})"

    def __str__(self) -> str:
        return f"ClusterQueue {self.name}"

    def plan(self) -> QueuePlan:
        quotas = [
            QuotaPlan(*key, nominal, self.before[key], self.use[key], max(0, self.available(key)))
            for key, nominal in self.quota.items()
        ]
        return QueuePlan(self.name, self.spec.cohort_name or None, quotas, len(self.left_waiting))

    def ahead_of(self, priority: int) -> list[str]:
        """Those that are left waiting, and that Kueue may let no new Workload of this priority pass."""
        waiting = self.left_waiting if self.strict else ()
        return [other.name for other in waiting if other.priority >= priority or self.ordered_by_usage]

    def preemptor(self, priority: int, own: Collection[str]) -> KueueWorkload | None:
        """A waiting Workload that may preempt a job of this priority once it has grown. `own` names the job's.

        A growth is a new Workload, so it is newer than all that wait, and among equals it is preempted first.
        """
        policy = self.spec.preemption.within_cluster_queue
        first = next((workload for workload in self.pending if name_of(workload) not in own), None)
        if not first or policy == "Never":
            return None
        return first if first.spec.priority >= priority + (policy == "LowerPriority") else None

    @property
    def may_preempt_despite_room(self) -> bool:
        """Whether Kueue would preempt in one flavor, though a Workload fits in another."""
        preemption, fungibility = self.spec.preemption, self.spec.flavor_fungibility
        eager = fungibility.when_can_preempt != "TryNextFlavor" or fungibility.preference == "PreemptionOverBorrowing"
        return eager and {preemption.within_cluster_queue, preemption.reclaim_within_cohort} != {"Never"}

    def shortfall(self, usage: Usage) -> Usage:
        return {key: lack for key, amount in usage.items() if (lack := amount - self.available(key)) > 0}

    def reclaimable(self) -> dict[FlavorResource, str]:
        """What it borrows that another queue may evict its Workloads for, and that queue."""
        return {key: safe[1] for key in self.quota if (safe := self.safe_from_reclaim(key)) and safe[0] < 0}

    def would_borrow(self, usage: Usage) -> bool:
        return any(amount > self.unused(key) for key, amount in usage.items())

    def describe(self, key: FlavorResource, needed: int, who_needs: str) -> str:
        """`who_needs` is a subject with its verb, such as `one more worker needs`."""
        amounts = self.use[key], self.quota[key], abs(self.unused(key)), max(0, self.available(key)), needed
        use, quota, over, free, need = (format_amount(key.resource, amount) for amount in amounts)
        what = f"{key.resource} in flavor {key.flavor}"
        if self.unused(key) >= 0:
            uses = f"{use} of its {quota} {what}"
        elif self.parent:
            uses = f"{use} {what}: its quota is {quota}, and it borrows {over}"
        else:
            uses = f"{use} {what}, {over} over its quota of {quota}"
        left = f"only {free} {'is' if free == '1' else 'are'} left" if self.available(key) > 0 else "none is left"
        cohort = f" for this queue in cohort {self.parent.name}" if self.parent else ""
        return f"{self} uses {uses}; {who_needs} {need}, and {left}{cohort}"

    def unjudged(self, requests: Sequence[KueueRequest]) -> str | None:
        """What Kueue would ask of pods with these flavors, beside quota."""
        flavors = {name for request in requests for name in request.flavors.values()}
        for check in self.spec.admission_checks_strategy.admission_checks:
            if not check.on_flavors or flavors.intersection(check.on_flavors):
                return f"{self} has the admission check {check.name}, whose answer cannot be foreseen"
        if any(request.needs_topology for request in requests):
            return "Kueue must place its pods by topology, which is not modelled"
        return None

    def by_topology(self, requests: Sequence[KueueRequest]) -> bool:
        """Whether Kueue itself picks the nodes of these pods, and so admits them only when they have room."""
        return any(self.flavors[name].topology_name for request in requests for name in request.flavors.values())


class ClusterQueues:
    """Every ClusterQueue by name, and the quota that Kueue is about to take back in each."""

    def __init__(self, cluster: Cluster, workloads: Sequence[KueueWorkload], leaving: Collection[object]) -> None:
        """`leaving` has the keys of the pods that their controllers are about to delete."""
        self._cluster, self._workloads = cluster, workloads
        self.by_name = {
            key[1]: QueueState(stored, cluster) for key, stored in sorted(cluster.all(ClusterQueue).items())
        }
        self.releasing: list[tuple[QueueState, Usage]] = []
        """Growth cannot count on it yet, and no job shrinks to free as much again."""
        self.out_of_date: set[QuotaHolder] = set()
        """The roots beneath which Kueue counts Workloads that we do not see, as just after one has ended."""
        self._join_cohorts()
        seen = Counter[QueueState]()
        for workload in workloads:
            if workload.spec.active and (not workload.status.admission or workload.condition("Evicted")):
                local = cluster.all(LocalQueue).get((workload.metadata.namespace, workload.spec.queue_name))
                if local and (queue := self.by_name.get(local.spec.cluster_queue)):
                    queue.pending.append(workload)
            if (admission := workload.status.admission) and (queue := self.by_name.get(admission.cluster_queue)):
                seen[queue] += 1
                queue.charge(usage := usage_of(list(requests_of(cluster, workload))))
                if workload.condition("Evicted") or self._pods_are_leaving(workload, leaving):
                    self.releasing.append((queue, usage))
        for queue in self.by_name.values():
            if queue.status.reserving_workloads is None or queue.status.reserving_workloads > seen[queue]:
                self._charge_unseen(queue)
            queue.before = Counter(queue.use)

    @cached_property
    def ignored_resources(self) -> set[str]:
        """Those that some Workload asks for, and was admitted with no flavor for."""
        ignored = set[str]()
        for workload in self._workloads:
            templates = {pod_set.name: pod_set.template for pod_set in workload.spec.pod_sets}
            for given in workload.status.admission.pod_set_assignments if workload.status.admission else ():
                if given.flavors and given.name in templates:
                    requests = shape_of(templates[given.name].spec).requests
                    ignored.update(name for name, amount in requests.items() if amount and name not in given.flavors)
        return ignored

    def find(self, namespace: str, name: str) -> QueueState | str:
        """The ClusterQueue behind a LocalQueue, or why nothing is admitted through it."""
        local = self._cluster.all(LocalQueue).get((namespace, name))
        if not local:
            return f"LocalQueue {namespace}/{name} was not found"
        if local.spec.stop_policy != "None":
            return f"LocalQueue {namespace}/{name} is stopped (stopPolicy: {local.spec.stop_policy})"
        if not (queue := self.by_name.get(name := local.spec.cluster_queue)):
            odd = (KUEUE_GROUP, "ClusterQueue", "", name) in self._cluster.unreadable
            return f"ClusterQueue {name} {'cannot be read' if odd else 'was not found'}"
        stored, selector = self._cluster.all(Namespace).get(("", namespace)), queue.spec.namespace_selector
        if not queue.closed and (not selector or (stored and not selector.matches(stored.metadata.labels))):
            return f"the namespaceSelector of {queue} leaves out namespace {namespace}"
        return queue.closed or queue

    def _join_cohorts(self) -> None:
        specs = {key[1]: cohort.spec for key, cohort in sorted(self._cluster.all(Cohort).items())}
        parents = {name: spec.parent_name for name, spec in specs.items()}

        def lineage(name: str) -> Iterator[str]:
            """Longer than any true one if the cohorts form a cycle."""
            for _ in range(len(parents) + 2):
                if name:
                    yield name
                name = parents.get(name, "")

        names = dict.fromkeys([*parents, *parents.values(), *(q.spec.cohort_name for q in self.by_name.values())])
        depths = {name: depth for name in names if 0 < (depth := len(list(lineage(name)))) <= len(parents) + 1}
        cohorts = {name: QuotaHolder(name, specs[name].resource_groups if name in specs else ()) for name in depths}
        odd = [obj for obj in self._cluster.unreadable.values() if obj.kind in ("ClusterQueue", "Cohort")]
        for queue in self.by_name.values():
            if (name := queue.spec.cohort_name) in cohorts:
                queue.join(cohorts[name])
            elif name:
                queue.closed = f"the parents of cohort {name} form a cycle"
            if name and odd:
                queue.closed = f"{odd[0]} cannot be read, and may share quota with {queue}"
        for name in sorted(cohorts, key=depths.__getitem__, reverse=True):
            if parents.get(name):
                cohorts[name].join(cohorts[parents[name]])

    def _pods_are_leaving(self, workload: KueueWorkload, leaving: Collection[object]) -> bool:
        """Pods that Kueue admitted one by one hold their quota until they have ended."""
        namespace, owners = workload.metadata.namespace, workload.metadata.owner_references
        if not owners or any(owner.kind != "Pod" for owner in owners):
            return False
        pods = (self._cluster.pod(namespace, owner.name) for owner in owners)
        return all(not pod or pod.terminating or pod.key in leaving for pod in pods)

    def _charge_unseen(self, queue: QueueState) -> None:
        """A queue's status lags behind its Workloads, so it counts only where some of those are missing."""
        for flavor in queue.status.flavors_reservation:
            for reserved in flavor.resources:
                key = FlavorResource(flavor.name, reserved.name)
                if (unseen := units(reserved.name, reserved.total) - queue.use[key]) > 0:
                    queue.charge({key: unseen})
                    if not any(obj.group == KUEUE_GROUP for obj in self._cluster.unreadable.values()):
                        self.out_of_date.add(queue.root)


def unread_queues(cluster: Cluster) -> str | None:
    """Why Kueue's quotas are not known. A file may lack Cohorts, for a cluster need have none."""
    if failed := cluster.unreadable.get((KUEUE_GROUP, "Workload", "", "")):
        return failed.problem
    for kind in (*QUEUE_KINDS, "Workload"):
        if (cause := cluster.unread.get(kind)) and (kind, cause) != ("Cohort", NOT_SAVED):
            return f"no {kind} is in the snapshot" if cause == NOT_SAVED else cause
    return None


def kueue_is_absent(cluster: Cluster) -> bool:
    """Whether nothing shows that the cluster has Kueue. A queue's label then means nothing."""
    return not (cluster.all(ClusterQueue) or any(key.group == KUEUE_GROUP for key in cluster.workloads))


def suits(flavor: ResourceFlavorSpec, spec: PodSpec) -> bool:
    """Of a pod's rules about nodes, Kueue looks only at those on the flavor's own labels."""
    labels, tolerations = flavor.node_labels, spec.tolerations + flavor.tolerations
    taints = (taint for taint in flavor.node_taints if taint.effect in ("NoSchedule", "NoExecute"))
    affinity = shape_of(spec).node_affinity
    terms = [term.match_expressions for term in affinity.node_selector_terms] if affinity else []
    return (
        all(any(toleration.tolerates(taint) for toleration in tolerations) for taint in taints)
        and all(labels.get(key, value) == value for key, value in spec.node_selector.items())
        and any(all(rule.matches(labels) for rule in term if rule.key in labels) for term in terms or [()])
    )


def on_flavor(template: PodTemplate, flavor: ResourceFlavorSpec) -> PodTemplate:
    spec = template.spec
    tolerations = tuple(dict.fromkeys(spec.tolerations + flavor.tolerations))
    spec = replace(spec, node_selector=spec.node_selector | flavor.node_labels, tolerations=tolerations)
    return replace(template, spec=spec)


def unassignable(queue: QueueState, requests: Sequence[KueueRequest], ignored: Set[str]) -> str | None:
    """Why no amount of free quota would give these pods flavors.

    Kueue either refuses every resource that has no quota or, by its `quotaCheckStrategy`, none. The API does not say
    which, but it is none if Kueue asks quota for a resource that it has `ignored` in another Workload.
    """
    covered = {PODS, *(name for group in queue.spec.resource_groups for name in group.covered_resources)}
    for request in requests:
        if (missing := sorted(request.each.keys() - covered)) and ignored.isdisjoint(missing):
            return f"{queue} has no quota of {missing[0]}"
        if not all(_suitable(queue, group, request) for group in _groups(queue, request)):
            return f"no flavor of {queue} suits its node selector, affinity and tolerations"
    return None


def assign(queue: QueueState, requests: Sequence[KueueRequest]) -> list[KueueRequest] | None:
    """The requests with the flavors that Kueue would give them now. None if it would keep them waiting."""
    assigned, taken = [], Counter[FlavorResource]()
    for request in requests:
        flavors: dict[str, str] = {}
        for group in _groups(queue, request):
            options = (request._replace(flavors=_all_in(name, group)) for name in _suitable(queue, group, request))
            totals = ((o, {key: n + taken[key] for key, n in usage_of([o]).items()}) for o in options)
            fitting = [(option, total) for option, total in totals if not queue.shortfall(total)]
            if not fitting:
                return None
            if queue.spec.flavor_fungibility.when_can_borrow == "TryNextFlavor":
                fitting.sort(key=lambda found: queue.would_borrow(found[1]))
            flavors |= fitting[0][0].flavors
        assigned.append(request._replace(flavors=flavors))
        taken.update(usage_of(assigned[-1:]))
    return assigned


def choices(queue: QueueState, requests: Sequence[KueueRequest]) -> Iterator[list[KueueRequest]]:
    """Ways to give them flavors, whatever is free, in the queue's order of preference."""

    def chosen(request: KueueRequest, preferred: Mapping[int, str]) -> KueueRequest:
        flavors: dict[str, str] = {}
        for group in _groups(queue, request):
            names = _suitable(queue, group, request)
            flavors |= _all_in(preferred[id(group)] if preferred[id(group)] in names else names[0], group)
        return request._replace(flavors=flavors)

    suitable: dict[int, dict[str, None]] = {}
    for request in requests:
        for group in _groups(queue, request):
            suitable.setdefault(id(group), {}).update(dict.fromkeys(_suitable(queue, group, request)))
    for names in islice(product(*suitable.values()), _MOST_CHOICES):
        yield [chosen(request, dict(zip(suitable, names, strict=True))) for request in requests]


def _groups(queue: QueueState, request: KueueRequest) -> list[ResourceGroup]:
    return [group for group in queue.spec.resource_groups if request.each.keys() & group.covered_resources]


def _suitable(queue: QueueState, group: ResourceGroup, request: KueueRequest) -> list[str]:
    return [flavor.name for flavor in group.flavors if suits(queue.flavors[flavor.name], request.template.spec)]


def _all_in(flavor: str, group: ResourceGroup) -> dict[str, str]:
    return dict.fromkeys(group.covered_resources, flavor)
