"""A Workload that waits in its queue, and the pods that it would have."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from autoscaler.fit.admission.template import admit
from autoscaler.fit.fit import Fit
from autoscaler.model.kube.kueue.workload import KueueWorkload
from autoscaler.model.kube.pods.pod import PodKey
from autoscaler.model.kube.pods.shape import shape_of
from autoscaler.model.times import parse_time
from autoscaler.planning.capacity import Capacity, PodSet, size_key
from autoscaler.planning.kueue.flavors import on_flavor, unassignable
from autoscaler.planning.kueue.queues import Queue
from autoscaler.planning.kueue.requests import KueueRequest, job_name, name_of, requests_of
from autoscaler.planning.pending.demand import Demand

# The reasons that Kueue gives a Workload which lacks more than quota.
_NOT_FOR_QUOTA = ("AdmissionGated", "Inadmissible", "Misconfigured", "OnHold", "Waiting", "WaitingForPodsReady")


@dataclass(eq=False)
class Queued:
    """A Workload and its ClusterQueue."""

    workload: KueueWorkload
    queue: Queue
    capacity: Capacity

    @cached_property
    def key(self) -> PodKey:
        return PodKey(self.workload.metadata.namespace, job_name(self.workload))

    @property
    def priority(self) -> int:
        return self.workload.spec.priority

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
    def likeness(self) -> object:
        """Equal for Workloads that would get the same answer."""
        pods = [(r.pods, shape_of(r.template.spec), r.needs_topology, *r.each.items()) for r in self.requests]
        return self.queue, self.key.namespace, self.priority, self.refusal, *pods

    @cached_property
    def refusal(self) -> str | None:
        """Why free quota would not get it admitted."""
        workload = self.workload
        if (tried := workload.condition("QuotaReserved", "False")) and tried.reason in _NOT_FOR_QUOTA:
            return f"Kueue holds it for another cause than quota ({tried.reason})"
        if backing_off := workload.condition("Requeued", "False"):
            return f"Kueue has yet to queue it again ({backing_off.reason})"
        return unassignable(self.queue, self.requests)

    def demand(self, requests: Sequence[KueueRequest]) -> Demand:
        """The pods of these requests, on the nodes of their flavors."""
        capacity, pod_sets, refusal = self.capacity, [], None
        for request in requests:
            template = request.template
            for name in dict.fromkeys(request.flavors.values()):
                template = on_flavor(template, self.queue.flavors[name]) if name in self.queue.flavors else template
            admitted = admit(capacity.cluster, self.key.namespace, template)
            refusal = refusal or admitted.refusal
            pod_sets.append(PodSet(Fit(capacity.node_state, admitted.pod, growth=False), request.pods))
        pod_sets.sort(key=lambda pod_set: size_key(pod_set.fit.pod), reverse=True)
        return Demand(self.key, pod_sets, f"Workload/{name_of(self.workload)}", whole=True, refusal=refusal)
