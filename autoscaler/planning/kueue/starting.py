"""Keeps the room of a Workload that has just been admitted, until its controller has made the pods."""

from collections import Counter
from collections.abc import Collection, Iterator

from autoscaler.planning.kueue.accounts import Accounts
from autoscaler.planning.kueue.queued import Queued
from autoscaler.planning.kueue.requests import KueueRequest
from autoscaler.planning.kueue.tree import QuotaHolder
from autoscaler.planning.state import PlanState


def starting(
    state: PlanState, accounts: Accounts, roots: Collection[QuotaHolder]
) -> Iterator[tuple[Queued, list[KueueRequest]]]:
    """Each such Workload beneath these roots, and its pods that nothing else in the plan stands for."""
    capacity = state.capacity
    due = {(planned.job.key.namespace, planned.job.key.name) for planned in state.all_jobs if planned.job.replicas}
    made: dict[str, Counter[str]] = {}
    for workload in accounts.workloads:
        admission = workload.status.admission
        queue = accounts.queues.by_name.get(admission.cluster_queue) if admission else None
        if not queue or queue.root not in roots or workload.condition("Evicted"):
            continue
        admitted = Queued(workload, queue, capacity)
        (namespace, name), until = admitted.key, admitted.since + state.limits.timing.bind_timeout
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
            capacity.replan_times.append(until)
            yield admitted, missing
