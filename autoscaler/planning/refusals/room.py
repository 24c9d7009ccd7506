"""What stops a growth because its new pods would not be admitted or get a node, or because we cannot tell."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from autoscaler.fit.admission.template import Admitted
from autoscaler.fit.devices.pods import devices_of
from autoscaler.fit.fit import Fit
from autoscaler.fit.guarantee.pinned import sure_replicas
from autoscaler.fit.node_index import Positions
from autoscaler.fit.node_state import NodeState
from autoscaler.fit.volumes.claims import unusable
from autoscaler.model.kube.dra import MOST_CONSUMERS
from autoscaler.model.kube.shape import Shape
from autoscaler.model.reasons import Reason, Refusal, listed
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

_TPU = "google.com/tpu"
# Set by NVIDIA's GPU feature discovery, and by GKE.
_SHARING_LABELS = (
    "nvidia.com/gpu.sharing-strategy",
    "nvidia.com/gpu.replicas",
    "cloud.google.com/gke-gpu-sharing-strategy",
    "cloud.google.com/gke-max-shared-clients-per-gpu",
)
_NOT_SHARED = ("", "none", "0", "1")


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
            waiting = (pod for replica in planned.replicas[: planned.target] for pod, _ in replica.room if not pod.node)
            if all(replica is planned.pod_sets for replica in replicas) and not any(p.shape.claims for p in waiting):
                most = job.maximum
            elif planned.has_pending:
                most = planned.target
            else:
                sure = sure_replicas(replicas, len(replicas) * len(job.templates), in_order=own.in_order)
                most = planned.target + sure
        return [_IN_ORDER] if size > most else []

    return check


def unlisted_resources(planned: JobState) -> Refusal | StepCheck | None:
    """Its workers use something that the nodes' amounts do not show."""
    reason = planned.unjudged
    if not reason or any(pod.gpu_share for pod in planned.job.workers):
        return planned.no_growth(reason)
    # Room that nodes do list is real. Only the lack of it is unsure.
    return lambda size: [reason for _ in planned.misfit(size)]


def added_rules(planned: JobState) -> Refusal | None:
    """Its workers have rules that the template lacks, and that differ from pod to pod or select on such a label."""
    return planned.no_growth(planned.job.memo.call(_added_rules, planned.admitted, planned.job.shapes))


def _added_rules(admitted: Sequence[Admitted], shapes: Collection[Shape]) -> Reason | None:
    pods = [one.pod for one in admitted]
    expected = max((len(_topology_keys(pod.shape)) for pod in pods), default=0)
    if keys := sorted({key for found in map(_topology_keys, shapes) if len(found) > expected for key in found}):
        message = f"its pods are given placement rules on {listed(keys)}, and those of the next are not known"
        return Reason("cannot-judge", message)
    if not expected and sum(_TPU in pod.requests for pod in pods) > 1:
        return Reason("cannot-judge", "each replica needs one whole TPU slice, which is not modelled")
    return None


def shared_gpus(planned: JobState) -> Refusal | StepCheck | None:
    """A node lists each time slice as a GPU, so more workers could mean more slices of the same card."""
    node_state = planned.capacity.node_state
    shared, fits = node_state.shared(_nodes_with_shared_gpus), _gpu_pods_near_shared(planned)
    if not fits or asks_for_shared_gpus(planned):
        return None

    def check(size: int) -> Iterator[Reason]:
        for fit in fits:
            if names := [node_state.index.nodes[node].name for node in fit.feasible_among(shared).tolist()]:
                fix = "select nodes with whole GPUs, or select these by their sharing label"
                yield Reason("cannot-judge", f"the GPUs of {listed(names)} are time slices or other shares; {fix}")

    # Such a node may be full now, and get room from a shrink later in the plan.
    return planned.no_growth(next(check(planned.target), None)) or check


def asks_for_shared_gpus(planned: JobState) -> bool:
    return bool(fits := _gpu_pods_near_shared(planned)) and all(_asks_for_sharing(fit.pod.shape) for fit in fits)


def _gpu_pods_near_shared(planned: JobState) -> list[Fit]:
    """Its pods that ask for GPUs, if any node shares its own."""
    if not len(planned.capacity.node_state.shared(_nodes_with_shared_gpus)):
        return []
    return [fit for fit, _ in planned.pod_sets if any(map(_is_gpu, fit.pod.requests))]


def _is_gpu(resource: str) -> bool:
    return resource.startswith("nvidia.com/")


def _topology_keys(shape: Shape) -> list[str]:
    return [term.topology_key for term in shape.affinity + shape.anti_affinity] + [c.topology_key for c in shape.spread]


def _asks_for_sharing(shape: Shape) -> bool:
    return any(name.endswith(".shared") for name in shape.requests) or any(
        value.endswith("-SHARED") or (key in _SHARING_LABELS and value not in _NOT_SHARED)
        for key, value in shape.spec.node_selector.items()
    )


def _nodes_with_shared_gpus(node_state: NodeState) -> Positions:
    labelled = (item for key in _SHARING_LABELS for item in node_state.index.by_label(key).items())
    return np.array(sorted({n for value, nodes in labelled if value not in _NOT_SHARED for n in nodes}), dtype=np.intp)
