"""The values of a node label that a job's new workers have to agree with."""

from typing import NamedTuple

from autoscaler.fit.node_state import NodeState
from autoscaler.model.job import Job
from autoscaler.model.kube.node import GPU_MODEL_LABELS
from autoscaler.model.kube.pods.pod import Pod
from autoscaler.model.quantity import devices
from autoscaler.planning.together.labels import NodeLabel, node_label


class Agreement(NamedTuple):
    """A label, and the numbers of its values on the nodes of one job's workers. Empty until one has a node."""

    label: NodeLabel
    own: frozenset[int]

    def binds(self, pod: Pod) -> bool:
        """A pod that uses no GPU runs as fast beside any model."""
        return self.label.key not in GPU_MODEL_LABELS or devices(pod.requests) > 0


def agreement_of(node_state: NodeState, job: Job, key: str) -> Agreement:
    position, blank = node_state.index.position, Agreement(node_label(node_state, key), frozenset())
    nodes = [position[p.node] for p in job.workers if p.node in position and blank.binds(p)]
    # A master trains with its workers, and a launcher, which has no GPU, does not.
    nodes = nodes or [position[pod.node] for pod in job.fixed_pods if pod.node in position and devices(pod.requests)]
    return blank._replace(own=frozenset(blank.label.number_of[nodes].tolist()))
