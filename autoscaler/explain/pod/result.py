"""These structs are `explain pod/NAME -o json`, field for field, so a field is never renamed or removed."""

from typing import Literal

import msgspec

from autoscaler.explain.result import Loss, Nodes
from autoscaler.model.pause import Pause
from autoscaler.model.plan import JobPlan, ReservePlan, Waiting
from autoscaler.model.quantity import Resources

PodState = Literal["waiting", "assigned", "running", "terminating", "finished"]


class Holder(msgspec.Struct, frozen=True):
    """A job or other owner whose pods hold what the pod lacks, on nodes that it could use."""

    kind: str
    name: str
    pods: int
    requests: Resources
    """Of the resources that it lacks there."""
    reason: str
    """The plan's, for a job that shrinks or is skipped."""
    message: str


class PodExplanation(msgspec.Struct, frozen=True, kw_only=True):
    """All that `explain` says of one pod."""

    schema_version: int = 1
    taken_at: str | None
    pauses: list[Pause] = []
    namespace: str
    name: str
    state: PodState
    node: str | None
    priority: int
    requests: Resources
    reason: str | None
    """That of the first of `waiting`, or of the shrink that removes the pod."""
    message: str
    job: JobPlan | None
    """The elastic job that it belongs to."""
    waiting: list[Waiting] = []
    """Its rows of the plan. There are several where only some of the pods like it get room."""
    shrinks: list[Loss] = []
    """The jobs that give way to it."""
    holders: list[Holder] = []
    reserves: list[ReservePlan] = []
    nodes: Nodes | None = None
    """As they are before the plan. Null unless it waits, and its fit can be judged."""
    warnings: list[str]
