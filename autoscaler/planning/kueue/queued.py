"""Workloads that have no pods yet, because they wait in a queue or have just been admitted, and the pods they need."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from autoscaler.fit.admission.template import admit
from autoscaler.fit.fit import Fit
from autoscaler.model.kube.kueue import KueueWorkload
from autoscaler.model.kube.pod import PodKey
from autoscaler.model.kube.shape import shape_of
from autoscaler.model.times import parse_time
from autoscaler.planning.capacity import Capacity, PodSet, largest_first
from autoscaler.planning.kueue.accounts import Accounts
from autoscaler.planning.kueue.queues import QueueState, assign, on_flavor, unassignable
from autoscaler.planning.kueue.requests import KueueRequest, job_name, name_of, requests_of, usage_of
from autoscaler.planning.kueue.tree import QuotaHolder
from autoscaler.planning.pending.groups import PendingGroup
from autoscaler.planning.state import PlanState

# The reasons that Kueue gives a Workload which lacks more than quota.
_NOT_FOR_QUOTA = ("AdmissionGated", "Inadmissible", "Misconfigured", "OnHold", "Waiting", "WaitingForPodsReady")


@dataclass(eq=False)
class Queued:
    """A Workload and its ClusterQueue."""

    workload: KueueWorkload
    queue: QueueState
    capacity: Capacity

    @cached_property
    def key(self) -> PodKey:
        return PodKey(self.workload.metadata.namespace, job_name(self.workload))

    @property
    def priority(self) -> int:
        return self.workload.spec.priority

    @property
    def local_queue(self) -> tuple[str, str]:
        return self.workload.metadata.namespace, self.workload.spec.queue_name

    @property
    def since(self) -> float:
        """When it was given quota or, failing that, created."""
        reserved = self.workload.condition("QuotaReserved")
        stamp = reserved.last_transition_time if reserved else self.workload.metadata.creation_timestamp
        return parse_time(stamp) if stamp else 0

    @cached_property
    def requests(self) -> list[KueueRequest]:
        return [request for request in requests_of(self.capacity.cluster, self.workload) if request.pods]

    @cached_property
    def equivalence_key(self) -> object:
        """Equal for Workloads that would get the same answer."""
        pods = [(r.pods, shape_of(r.template.spec), r.needs_topology, *r.each.items()) for r in self.requests]
        return self.queue, self.local_queue, self.priority, self.refusal, *pods

    @cached_property
    def refusal(self) -> str | None:
        """Why free quota would not get it admitted."""
        workload = self.workload
        if (tried := workload.condition("QuotaReserved", "False")) and tried.reason in _NOT_FOR_QUOTA:
            return f"Kueue holds it for another cause than quota ({tried.reason})"
        if backing_off := workload.condition("Requeued", "False"):
            return f"Kueue has yet to queue it again ({backing_off.reason})"
        assert self.capacity.kueue
        return unassignable(self.queue, self.requests, self.capacity.kueue.queues.ignored_resources)

    def is_displaced_by(self, other: "Queued", theirs: Sequence[KueueRequest]) -> bool:
        """Whether it would lack quota once the other Workload had been admitted with these flavors."""
        other.queue.charge(usage_of(theirs))
        fits = assign(self.queue, self.requests)
        other.queue.charge(usage_of(theirs), -1)
        return not fits

    def pending_pods(self, requests: Sequence[KueueRequest]) -> PendingGroup:
        """The pods of these requests, on the nodes of their flavors."""
        capacity, pod_sets, refusal = self.capacity, [], None
        for request in requests:
            template = request.template
            for name in dict.fromkeys(request.flavors.values()):
                template = on_flavor(template, self.queue.flavors[name]) if name in self.queue.flavors else template
            admitted = admit(capacity.cluster, self.key.namespace, template)
            refusal = refusal or admitted.refusal
            pod_sets.append(PodSet(Fit(capacity.node_state, admitted.pod, growth=False), request.pods))
        owner = f"Workload/{name_of(self.workload)}"
        return PendingGroup(self.key, largest_first(pod_sets), owner, whole=True, refusal=refusal)


def just_admitted(
    state: PlanState, accounts: Accounts, roots: Collection[QuotaHolder]
) -> Iterator[tuple[Queued, list[KueueRequest]]]:
    """Each such Workload beneath these roots, and those of its pods that its controller has yet to make."""
    capacity = state.capacity
    due = {planned.job.key[:2] for planned in state.all_jobs if planned.job.workers or planned.job.lacks_nodes}
    made: dict[str, Counter[str]] = {}
    for workload in accounts.workloads:
        admission = workload.status.admission
        queue = accounts.queues.by_name.get(admission.cluster_queue) if admission else None
        if not queue or queue.root not in roots or workload.condition("Evicted"):
            continue
        admitted = Queued(workload, queue, capacity)
        (namespace, name), until = admitted.key, admitted.since + state.context.timing.bind_timeout
        of_pods = any(owner.kind == "Pod" for owner in workload.metadata.owner_references)
        if until <= capacity.now or of_pods or admitted.key in due:
            continue
        if namespace not in made:
            pods = capacity.cluster.pods.get(namespace, {}).values()
            made[namespace] = Counter(p.owner.name for p in pods if p.owner and not p.shape.spec.scheduling_gates)
        # What a controller makes in between, such as a JobSet's Job, is named after the job.
        existing = sum(count for owner, count in made[namespace].items() if f"{owner}-".startswith(f"{name}-"))
        missing = []
        for request in admitted.requests:
            if request.pods > existing:
                missing.append(request._replace(pods=request.pods - existing))
            existing = max(0, existing - request.pods)
        if missing:
            state.replan_times.append(until)
            yield admitted, missing
