"""The plan. These structs are `-o json`, field for field, so a field is never renamed or removed."""

from typing import Literal

import msgspec

from autoscaler.model.job import JobKey
from autoscaler.model.kube.node import NodeStateName
from autoscaler.model.pause import Pause
from autoscaler.model.quantity import Resources
from autoscaler.model.reasons import as_limit
from autoscaler.model.status import Phase

Action = Literal["grow", "shrink", "hold", "skip"]
WaitingStatus = Literal["fits", "helped", "unplaceable"]


class Load(msgspec.Struct, frozen=True):
    """Requested over allocatable, on usable nodes."""

    before: float
    after: float
    max: float
    """The ceiling."""
    allocatable: int = 0
    over: bool = False
    """Whether `after` is above `max`, compared exactly."""


class NodePlan(msgspec.Struct, frozen=True):
    """One node's free amounts, before the plan and after it."""

    name: str
    usable: bool
    free: Resources
    """Before the plan. Negative on an overcommitted node."""
    allocatable: Resources = {}
    free_after: Resources = {}
    stranded: Resources = {}
    """Free devices that lack the CPU or memory to be used, before the plan."""
    state: NodeStateName = "ready"
    cause: str = ""
    """Why it is no capacity, beside a cordon or readiness, such as `is being deleted`."""
    reserved: Resources = {}
    """What is kept for reserves, of the room that is free after the plan."""
    gpu_model: str = ""
    """By its labels, or by its DRA devices. Empty if neither names one."""


class Gpus(msgspec.Struct, frozen=True):
    """The GPUs of a job's replicas, from device plugins and from DRA, at its current size and at its target."""

    current: int
    target: int


class SpeedPoint(msgspec.Struct, frozen=True):
    """A job's speed at one size. Once any is measured, all are in the measured unit."""

    size: int
    speed: float
    source: Literal["measured", "declared", "estimated"]


class LastGrowth(msgspec.Struct, frozen=True):
    """A job's last growth, and what came of it."""

    before: int
    after: int
    gain: float | None
    """The share by which it was measured to be faster. Null unless both sizes were measured."""
    undone: bool
    probation_ends: str | None
    """Null once it has ended."""


class JobPlan(msgspec.Struct, frozen=True):
    """One job's size, its target, and why."""

    kind: str
    namespace: str
    name: str
    min: int | None
    """Null, like `max`, when its bounds could not be read."""
    max: int | None
    current: int
    target: int
    action: Action
    reason: str
    message: str
    """For people. Its wording may change."""
    placements: dict[str, int] = {}
    """Added pods by node. They show that the pods fit; the scheduler makes its own choice."""
    warnings: list[str] = []
    group: str = ""
    """Its API group."""
    part: str = ""
    """Which of the object's resizable parts, if it has several."""
    priority: int = 0
    requests: Resources = {}
    """What one more replica costs."""
    removes: list[str] = []
    """The pods that are sure to go. Where the controller's choice is not known, fewer than the shrink removes."""
    gives_way_to: list[str] = []
    """The jobs and waiting pods for which it shrinks."""
    gpus: Gpus = Gpus(0, 0)
    speeds: list[SpeedPoint] = []
    last_growth: LastGrowth | None = None
    finishes_at: str | None = None
    """At its current size, where that is known."""
    team: str | None = None
    """Null where there are no teams."""
    queue: str | None = None
    """Its ClusterQueue in Kueue, where that is known."""
    replaces: int | None = None
    """Its live size, where a manifest of `--with` sets another, which is then `current`."""
    phase: Phase = "Steady"
    """How far its last resize has come."""
    resize: str = "in-place"
    """The method by which it is resized."""
    unsaved_s: float = 0
    """The seconds of work that a resize would lose now, known or estimated."""
    dangers: list[str] = []
    """Those of its warnings which say that a resize can fail the job, or change its training."""

    @property
    def key(self) -> JobKey:
        return JobKey(self.namespace, self.name, self.kind, self.group, self.part)

    @property
    def why(self) -> str:
        return as_limit(self.reason, self.message, self.target) if self.target > self.current else self.message


class Waiting(msgspec.Struct, frozen=True):
    """Pods that have no node yet, or that a job is due, and that are alike."""

    namespace: str
    name: str
    """The job that they belong to, or else the first pod's name."""
    count: int
    requests: Resources
    """Of one pod."""
    priority: int
    status: WaitingStatus
    reason: str
    message: str
    placements: dict[str, int] = {}
    helped_by: list[str] = []
    """The jobs that shrink for them."""
    above_minimum: bool = False
    """They are a job's own workers beyond its minimum, for which nobody gives way."""
    held_by: list[str] = []
    """The paused, held or unsafe jobs that could otherwise give way to them."""


class TeamPlan(msgspec.Struct, frozen=True):
    """What one team's pods request, elastic or not, before the plan and after it."""

    name: str
    weight: float
    before: Resources
    after: Resources
    share: Resources = {}
    """What it would have if every team wanted all it could get. Empty unless it is configured or has an elastic job."""
    borrowed: Resources = {}
    """What it has beyond its share, after the plan."""
    guaranteed: Resources = {}
    limit: Resources = {}


class ReservePlan(msgspec.Struct, frozen=True):
    """One reserve, and how many of its pods would have room."""

    name: str
    count: int
    requests: Resources
    nodes: dict[str, str]
    when: str | None
    active: bool
    """Whether the plan is within its hours. If not, no room is kept."""
    changes_at: str | None
    """When its hours next begin or end."""
    before: int
    """Once waiting pods have their room, and before any job shrinks for the reserve."""
    after: int
    placements: dict[str, int]
    """Where that room is. The scheduler may leave it on other nodes."""
    restored_by: list[str]
    """The jobs that shrink for it."""
    message: str


class QuotaPlan(msgspec.Struct, frozen=True):
    """One quota of a ClusterQueue, and how much of it is held."""

    flavor: str
    resource: str
    nominal: int
    before: int
    after: int
    """With what is kept for the Workloads that Kueue is about to admit. Anything beyond `nominal` is borrowed."""
    free: int
    """What Kueue would still admit after the plan, borrowing included."""


class QueuePlan(msgspec.Struct, frozen=True):
    """One of Kueue's ClusterQueues."""

    name: str
    cohort: str | None
    quotas: list[QuotaPlan]
    waiting: int
    """How many Workloads the plan leaves waiting in it."""


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    """What would be done to each job, and how that leaves the nodes and the waiting pods."""

    schema_version: int = 1
    taken_at: str | None = None
    """When the snapshot was taken, if it says."""
    pauses: list[Pause] = []
    """Those in force, the cluster's first."""
    load: dict[str, Load]
    """By resource. Amounts are millicores for CPU, bytes for memory and storage, and whole units for the rest."""
    nodes: list[NodePlan]
    jobs: list[JobPlan]
    """Every job that opted in."""
    teams: list[TeamPlan] = []
    """Empty unless the settings have teams."""
    queues: list[QueuePlan] = []
    """The ClusterQueues that share quota with an elastic job."""
    reserves: list[ReservePlan] = []
    waiting: list[Waiting] = []
    warnings: list[str] = []
    """About the cluster. Each job has its own too."""
    hints: list[str] = []
    """Such as workloads that look elastic and have not opted in."""
