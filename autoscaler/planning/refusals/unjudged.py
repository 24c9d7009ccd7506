"""What stops a job from growing because we cannot tell whether a new worker would run."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from autoscaler.fit.admission.template import Admitted
from autoscaler.fit.fit import Fit
from autoscaler.fit.node_index import Positions
from autoscaler.fit.node_state import NodeState
from autoscaler.model.kube.pods.shape import Shape
from autoscaler.model.reasons import Reason, Refusal, listed
from autoscaler.planning.job_reasons import StepCheck
from autoscaler.planning.job_state import JobState

_TPU = "google.com/tpu"
# Set by NVIDIA's GPU feature discovery, and by GKE.
_SHARING_LABELS = (
    "nvidia.com/gpu.sharing-strategy",
    "nvidia.com/gpu.replicas",
    "cloud.google.com/gke-gpu-sharing-strategy",
    "cloud.google.com/gke-max-shared-clients-per-gpu",
)
_NOT_SHARED = ("", "none", "0", "1")


def resources(planned: JobState) -> Refusal | StepCheck | None:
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
