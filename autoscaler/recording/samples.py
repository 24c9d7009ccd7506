"""What is recorded of a cluster at one moment, and its totals over time. No pod's command or environment is."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from hashlib import blake2b
from typing import Generic, NamedTuple, TypeVar

from autoscaler.model.kube.pod_spec import Affinity, PodSpec, Taint


class JobFacts(NamedTuple):
    """What seldom changes about a job: a row of `jobs`."""

    namespace: str
    name: str
    kind: str
    part: str
    team: str
    created: float
    submitted: int
    minimum: int
    maximum: int
    pods: int
    """This and the next three are of one worker."""
    millicores: int
    memory: int
    gpus: int
    declared: str = ""
    """This and the next are curves, in the form of `autoscale/throughput`."""
    measured: str = ""
    selectors: str = ""
    """The JSON of a PodSpec with only a worker's selectors and tolerations. Empty if they were not recorded."""
    warnings: str = ""
    """One a line, the dangers first."""
    resize_seconds: float = 0
    """What a resize at no chosen moment would cost it: its restart, and half the time between its saves."""

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}:{self.part}".removesuffix(":")


class Holding(NamedTuple):
    """A job's size, and what its workers hold."""

    size: int
    workers: int
    """Those that have a node."""
    gpus: int
    extra_gpus: int
    """Of those, the ones above its submitted size."""
    yielded_gpus: int
    """What it was shrunk by, below its submitted size."""


class Decision(NamedTuple):
    """What the plan does with a job."""

    action: str
    target: int
    reason: str
    planned_gpus: int
    """What a dry run would add, or take if negative. Otherwise 0."""


class JobSample(NamedTuple):
    """One job at one moment."""

    facts: JobFacts
    holding: Holding
    decision: Decision


class ResizeSample(NamedTuple):
    """A resize that was made, and the GPU time that it is taken to cost until that is measured."""

    job: int
    before: int
    after: int
    reason: str
    message: str
    lost_gpu_seconds: float


class MeasuredCost(NamedTuple):
    """What a job's last resize turned out to cost, by its status lines."""

    stall_s: float
    lost_s: float
    lost_gpu_seconds: float
    job: int


class WaitingPod(NamedTuple):
    """Whose a pod is that waits for room."""

    team: str
    namespace: str
    job: int | None


class LoadSample(NamedTuple):
    """What is requested on the usable nodes."""

    gpus: int
    allocatable_gpus: int
    cpu_share: float
    memory_share: float


class NodeGroupSample(NamedTuple):
    """Usable nodes that are alike in size, labels and taints, and in what pods other than the jobs' workers hold."""

    nodes: int
    millicores: int
    memory: int
    gpus: int
    pods: int
    held_millicores: int
    held_memory: int
    held_gpus: int
    labels: tuple[tuple[str, str], ...] = ()
    """Those of the sample's `label_keys`."""
    taints: tuple[Taint, ...] = ()


class ClusterSample(NamedTuple):
    """The unfinished jobs and the pods that wait for room, each by its `row_id`, and the load."""

    jobs: Mapping[int, JobSample]
    waiting: Mapping[int, WaitingPod]
    load: LoadSample
    nodes: Callable[[], list[NodeGroupSample]]
    """Worked out only when it is stored."""
    label_keys: frozenset[str] = frozenset()
    """The node labels that are recorded: those that any job so far has selected by, and those of GPU models."""


NODE_NAME = "metadata.name"
"""Among the labels, it stands for the node's name, which a node affinity can match too."""


def selectors_of(spec: PodSpec) -> PodSpec:
    """Only its nodeSelector, required node affinity and tolerations."""
    nodes = spec.affinity and spec.affinity.node_affinity
    affinity = Affinity(nodes) if nodes and nodes.required else None
    return PodSpec(node_selector=spec.node_selector, affinity=affinity, tolerations=spec.tolerations)


def selected_keys(spec: PodSpec) -> set[str]:
    """The node labels that its selectors read."""
    nodes = spec.affinity and spec.affinity.node_affinity
    terms = nodes.required.node_selector_terms if nodes and nodes.required else ()
    return {
        *spec.node_selector,
        *(rule.key for term in terms for rule in (*term.match_expressions, *term.match_fields)),
    }


def row_id(*names: str) -> int:
    """The same in every process, so that a job is still one job after a restart."""
    return int.from_bytes(blake2b("/".join(names).encode(), digest_size=7).digest())


def parse_curve(text: str) -> tuple[tuple[int, float], ...]:
    return tuple((int(size), float(speed)) for size, _, speed in (pair.partition("=") for pair in text.split()))


Key = TypeVar("Key", bound=Hashable)


@dataclass(slots=True)
class Totals:
    """What a job, a team or the cluster has had."""

    gpu_seconds: float = 0
    extra_gpu_seconds: float = 0
    yielded_gpu_seconds: float = 0
    planned_gpu_seconds: float = 0
    lost_gpu_seconds: float = 0
    planned_lost_gpu_seconds: float = 0
    resizes: int = 0
    planned_resizes: int = 0
    waited_pods: int = 0
    wait_seconds: float = 0
    longest_wait: float = 0
    measured_seconds: float = 0
    """At sizes whose speed was measured."""
    speedup_seconds: float = 0
    """The same time, each second multiplied by its speed-up."""


class Ledger(Generic[Key]):
    """The totals of each job, of each team, and of all."""

    def __init__(self) -> None:
        self.jobs, self.teams, self.all = (
            defaultdict[int, Totals](Totals),
            defaultdict[Key, Totals](Totals),
            Totals(),
        )

    def add(self, job: int | None, team: Key, longest_wait: float = 0, **amounts: float) -> None:
        """`amounts` are named as the fields of `Totals`."""
        for totals in (self.all, self.teams[team], *([] if job is None else [self.jobs[job]])):
            totals.longest_wait = max(totals.longest_wait, longest_wait)
            for name, amount in amounts.items():
                setattr(totals, name, getattr(totals, name) + amount)
