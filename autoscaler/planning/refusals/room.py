"""What stops a growth because its new pods would not be admitted, or might not get a node."""

from collections import Counter
from collections.abc import Iterator

from autoscaler.fit.devices.pods import devices_of
from autoscaler.fit.fit import Fit
from autoscaler.fit.guarantee.pinned import sure_replicas
from autoscaler.fit.volumes.claims import unusable
from autoscaler.model.kube.dra import MOST_CONSUMERS
from autoscaler.model.reasons import Reason, Refusal
from autoscaler.planning.job_reasons import StepCheck
from autoscaler.planning.job_state import JobState

_MOST_NEW_PODS = 5000
"""Controllers take minutes to create as many, and a job of tiny pods would otherwise cost every plan seconds."""
_TOO_MANY = Reason(
    "workers-pending", f"one resize adds up to {_MOST_NEW_PODS:,} pods; more follow once those have bound"
)

_LOOK_AHEAD = 5000
_IN_ORDER = Reason(
    "volume",
    "claims left by a shrink tie its next workers to some nodes, and others could take that room first; "
    "more follow once the workers before them have bound",
)


def admission(planned: JobState) -> Refusal | None:
    return planned.no_growth(next((admitted.refusal for admitted in planned.admitted if admitted.refusal), None))


def unschedulable(planned: JobState) -> Refusal | None:
    """A new pod would wait on a scheduling gate or a volume, or on something that is not modelled."""
    return planned.no_growth(next((fit.blocked for fit, _ in planned.pod_sets if fit.blocked), None))


def failing_node(planned: JobState) -> Refusal | StepCheck | None:
    """We set only the size, so a job must not grow while the scheduler could send a worker to such a node."""
    node_state = planned.capacity.node_state
    if not len(node_state.index.failing):
        return None
    fits = [Fit(node_state, fit.pod, growth=False) for fit, _ in planned.pod_sets]

    def check(size: int) -> Iterator[Reason]:
        return filter(None, (fit.failing_node() for fit in fits))

    # Such a node may be full now, and get room from a shrink later in the plan.
    return planned.no_growth(next(check(planned.target), None)) or check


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
            # Where the next replica has its claims already, `pinned_order` counts the new ones.
            new = planned.pod_sets_at(planned.target) is planned.pod_sets
            limits[:] = sorted(
                (planned.target + sure[0] // pods, sure[1])
                for fit, pods in planned.pod_sets
                if (sure := fit.guaranteed((planned.job.maximum - planned.target) * pods, new_volumes=new))
            )
        return [limits[0][1]] if limits and size > limits[0][0] else []

    return check


def left_over_claims(planned: JobState) -> StepCheck | None:
    """Ordinals cannot be skipped, so the first that cannot use its claims ends the growth."""
    job, node_state = planned.job, planned.capacity.node_state
    if not (own := job.own_claims):
        return None

    def check(size: int) -> Iterator[Reason | None]:
        for index in range(planned.target, size):
            for pod in range(len(job.templates)):
                yield from (unusable(node_state, job.key.namespace, name) for name in own.names(index, pod).values())
            yield from (fit.blocked for fit, _ in planned.pod_sets_at(index))

    return check


def pinned_order(planned: JobState) -> StepCheck | None:
    """Claims that a shrink left behind tie some workers to nodes, which the workers before them must not fill."""
    if not (own := planned.job.own_claims):
        return None
    job, most = planned.job, 0

    def check(size: int) -> list[Reason]:
        nonlocal most
        if planned.target <= job.size:  # Later on, our own placements would pass for pods that are bound.
            end = min(job.maximum, planned.target + _LOOK_AHEAD)
            replicas = [planned.pod_sets_at(index) for index in range(planned.target, end)]
            waiting = (pod for replica in planned.replicas[: planned.target] for pod, _ in replica.held if not pod.node)
            if all(replica is planned.pod_sets for replica in replicas) and not any(p.shape.claims for p in waiting):
                most = job.maximum
            elif planned.has_pending:
                most = planned.target
            else:
                sure = sure_replicas(replicas, len(replicas) * len(job.templates), in_order=own.in_order)
                most = planned.target + sure
        return [_IN_ORDER] if size > most else []

    return check
