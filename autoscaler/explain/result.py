"""The explanation. These structs are `explain -o json`, field for field, so a field is never renamed or removed."""

from typing import Literal

import msgspec

from autoscaler.model.history import PastResize
from autoscaler.model.pause import Pause
from autoscaler.model.plan import Gpus, JobPlan, QueuePlan, ReservePlan, TeamPlan
from autoscaler.model.quantity import Resources

CostSource = Literal["container", "sidecar", "init-peak", "pod-level", "overhead", "claims"]
ChangeKind = Literal[
    "opt-in", "unpause", "cooldown", "max", "step", "ceiling", "quota", "uncordon", "request", "toleration", "selector",
    "borrowing", "team-limit", "reserve",
]  # fmt: skip


class Obstacle(msgspec.Struct, frozen=True):
    """One thing that stops the next step."""

    reason: str
    message: str


class Cost(msgspec.Struct, frozen=True):
    """One term of a pod's requests. The terms add up to them."""

    source: CostSource
    name: str
    requests: Resources
    note: str = ""


class Miss(msgspec.Struct, frozen=True):
    """A node that narrowly refuses the pod, and why."""

    node: str
    lacks: Resources
    rules: list[str]
    """The other filters that refuse it, in the scheduler's words."""
    stranded: Resources
    """Free devices that such pods cannot use for want of CPU or memory."""
    shrinking_helps: bool


class NodeCount(msgspec.Struct, frozen=True):
    """A number of nodes, and how many of them refuse for each reason."""

    nodes: int
    reasons: dict[str, int]
    """In the scheduler's words. Like the scheduler, it counts a node once for each resource that it lacks."""


class Nodes(msgspec.Struct, frozen=True):
    """One more pod against every node, as the plan leaves them."""

    total: int
    fit: int
    no_room_now: NodeCount
    shrinking_would_not_help: NodeCount
    nearest: list[Miss]


class WorkerPod(msgspec.Struct, frozen=True):
    """One kind of pod in a worker: what it costs, and where it fits."""

    count: int
    """How many of a worker's pods are like this."""
    requests: Resources
    cost: list[Cost]
    nodes: Nodes | None
    """Null when fit cannot be judged."""


class Loss(msgspec.Struct, frozen=True):
    """A job that ends up with fewer workers, or waiting pods of which fewer get room."""

    name: str
    before: int
    after: int
    gpus: Gpus | None = None
    """Null for waiting pods."""

    @classmethod
    def of(cls, job: JobPlan) -> "Loss":
        return cls(str(job.key), job.current, job.target, job.gpus)


class Suggestion(msgspec.Struct, frozen=True):
    """A change that was planned for, and what the job would gain by it."""

    kind: ChangeKind
    message: str
    gain: int
    workers: int
    """How many would have room."""
    speedup: float | None
    """The share by which it would run faster than the plan leaves it. Null if that is with no workers."""
    replaces: int
    """The running workers that the change would replace."""
    takes_from: list[Loss]


class Speed(msgspec.Struct, frozen=True):
    """Expected gains, as shares: 0.25 is a quarter faster. Null where there is nothing to compare."""

    assumed: bool
    """The job has no throughput curve."""
    plan_gain: float | None
    next_size: int | None
    next_gain: float | None


class Explanation(msgspec.Struct, frozen=True, kw_only=True):
    """All that `explain` says of one job."""

    schema_version: int = 1
    taken_at: str | None
    pauses: list[Pause]
    """Those that cover its namespace."""
    job: JobPlan
    team: TeamPlan | None
    queue: QueuePlan | None
    reserves: list[ReservePlan]
    bounds_from: str
    sizes: list[int]
    """The allowed sizes, where they are a list."""
    step: int
    without_room: int
    """Of the target, the workers for which no room was found."""
    takes_from: list[Loss]
    """The jobs that give way to it in this plan."""
    obstacles: list[Obstacle]
    """The plan's reason, then all else that would stop the next step."""
    policy: str
    speed: Speed
    history: list[PastResize]
    """Its last resizes, oldest first."""
    pods: list[WorkerPod]
    changes: list[Suggestion]
    plans_tried: int
    search_complete: bool
    """False if the limit on plans left a change untried, or possibly larger than it need be."""
    warnings: list[str]
