"""A ResourceClaim can be reserved for only so many pods."""

from collections import Counter

from autoscaler.fit.devices.view import devices_of
from autoscaler.model.kube.dra.claims import MOST_CONSUMERS
from autoscaler.model.reasons import Reason
from autoscaler.planning.job_state import JobState, StepCheck


def consumers(planned: JobState) -> StepCheck | None:
    devices, job = devices_of(planned.capacity.cluster), planned.job
    if devices is None:
        return None
    entries = (entry for admitted in planned.admitted for entry in admitted.pod.shape.spec.resource_claims)
    shared = Counter(entry.resource_claim_name for entry in entries if entry.resource_claim_name)
    if not shared:
        return None
    due = sum(len(replica.due) for replica in job.replicas)
    more, name = min(
        ((MOST_CONSUMERS - due - len(devices.claims.users.get((job.key.namespace, name), ()))) // pods, name)
        for name, pods in shared.items()
    )
    reason = Reason("no-node-fits", f"ResourceClaim {name} can be shared by no more than {MOST_CONSUMERS} pods")
    return lambda size: [reason] if size > job.size + more else []
