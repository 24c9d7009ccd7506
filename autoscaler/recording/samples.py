"""What is recorded of a cluster at one moment. Nothing here comes from a pod's command, environment or volumes."""

from collections.abc import Callable, Mapping
from hashlib import blake2b
from typing import NamedTuple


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
    """A resize that was made, and the GPU time that its restart is taken to cost."""

    job: int
    before: int
    after: int
    reason: str
    message: str
    lost_gpu_seconds: float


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
    """Usable nodes that are alike in size, and in what pods other than the jobs' workers hold there."""

    nodes: int
    millicores: int
    memory: int
    gpus: int
    pods: int
    held_millicores: int
    held_memory: int
    held_gpus: int


class ClusterSample(NamedTuple):
    """The unfinished jobs and the pods that wait for room, each by its `row_id`, and the load."""

    jobs: Mapping[int, JobSample]
    waiting: Mapping[int, WaitingPod]
    load: LoadSample
    nodes: Callable[[], list[NodeGroupSample]]
    """Worked out only when it is stored."""


def row_id(*names: str) -> int:
    """The same in every process, so that a job is still one job after a restart."""
    return int.from_bytes(blake2b("/".join(names).encode(), digest_size=7).digest())


def parse_curve(text: str) -> tuple[tuple[int, float], ...]:
    return tuple((int(size), float(speed)) for size, _, speed in (pair.partition("=") for pair in text.split()))
