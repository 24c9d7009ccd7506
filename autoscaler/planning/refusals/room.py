"""What stops a step for want of room on the nodes."""

from collections import Counter

from autoscaler.fit.devices.pods import devices_of
from autoscaler.model.kube.dra import MOST_CONSUMERS
from autoscaler.model.reasons import Reason, Refusal
from autoscaler.planning.job_reasons import StepCheck
from autoscaler.planning.job_state import JobState

_MOST_NEW_PODS = 5000
"""Controllers take minutes to create as many, and a job of tiny pods would otherwise cost every plan seconds."""
_TOO_MANY = Reason(
    "workers-pending", f"one resize adds up to {_MOST_NEW_PODS:,} pods; more follow once those have bound"
)


def pods_at_once(planned: JobState) -> Refusal | None:
    job = planned.job
    most = max(job.size + _MOST_NEW_PODS // max(len(job.templates), 1), job.size_above(job.size) or 0)
    return Refusal.above(most, _TOO_MANY) if most < job.maximum else None


def node_fit(planned: JobState) -> StepCheck:
    return planned.misfit


def shared_claims(planned: JobState) -> StepCheck | None:
    """A ResourceClaim can be reserved for only so many pods."""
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


def scheduler_choice(planned: JobState) -> StepCheck:
    """The pods fit where we would put them, and must also fit wherever the scheduler does."""
    limits: list[tuple[int, Reason]] = []

    def check(size: int) -> list[Reason]:
        if all(fit.needs_only_room for fit, _ in planned.pod_sets):
            return []
        if planned.target <= planned.job.size:  # Later on, our own placements would pass for pods that are bound.
            # Where the next replica has its claims already, `volumes.pinned_order` counts the new ones.
            new = planned.pod_sets_at(planned.target) is planned.pod_sets
            limits[:] = sorted(
                (planned.target + sure[0] // pods, sure[1])
                for fit, pods in planned.pod_sets
                if (sure := fit.guaranteed((planned.job.maximum - planned.target) * pods, new_volumes=new))
            )
        return [limits[0][1]] if limits and size > limits[0][0] else []

    return check
