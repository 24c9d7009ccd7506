"""One resizable part of a workload, as far as the object itself tells: no pods, and no settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from autoscaler.model.job import OwnClaims
from autoscaler.model.kinds import RemovalOrder
from autoscaler.model.kube.pods.pod import Pod
from autoscaler.model.kube.pods.spec import PodTemplate
from autoscaler.model.kube.selectors import LabelSelector
from autoscaler.model.kube.workload import Workload, WorkloadKey
from autoscaler.model.reasons import Code, Reason
from autoscaler.workloads.fields.paths import Body, Entry, text
from autoscaler.workloads.launchers.command import Launch


class Objects(Protocol):
    """What this package reads of a `Cluster`."""

    @property
    def workloads(self) -> Mapping[WorkloadKey, Workload]: ...

    @property
    def pods(self) -> Mapping[str, Mapping[str, Pod]]: ...

    @property
    def finished(self) -> Mapping[str, Mapping[str, Pod]]: ...

    def select(self, namespace: str, selector: LabelSelector) -> list[Pod]: ...


class Limit(NamedTuple):
    """Bounds that the job has of its own, which annotations may narrow and never widen."""

    source: str
    low: int | None = None
    high: int | None = None
    is_range: bool = True
    """Whether it states how far the job wants to go, and so can stand in for `max-replicas`."""


class Hazard(NamedTuple):
    """A way in which a resize could harm a job, with what to do about it."""

    message: str
    fatal: bool = False
    """It is known to kill the job, whatever the versions of its programs."""


class Fixed(NamedTuple):
    """A part that is never resized, such as a master: how to find its pods, and how many it should have."""

    selector: LabelSelector
    template: PodTemplate | None
    expected: int


@dataclass(slots=True)
class Part:
    """The size, templates and limits of one resizable part, and what its kind has to say against resizing it."""

    workload: Workload
    """The object that holds the size."""
    name: str = ""
    entry: Entry = None
    children: tuple[Workload, ...] = ()
    size: int = 0
    templates: tuple[PodTemplate, ...] = ()
    selector: LabelSelector | None = None
    order: RemovalOrder = "unknown"
    first_index: int = 0
    own_claims: OwnClaims | None = None
    limits: list[Limit] = field(default_factory=list)
    fixed: list[Fixed] = field(default_factory=list)
    launch: Launch | None = None
    own_store: bool = False
    """Its torchrun makes a new store for its workers in each round."""
    restarts_field: str = ""
    """Where its users set the restarts, if not in the launcher's flag."""
    other_agents: int = 0
    """Pods of fixed parts that take one of the launcher's places."""
    backoff_limit: int | None = None
    """How many failed workers fail the job, where a resize can make workers fail."""
    running: bool = True
    """False when it has no workers here, and is due none."""
    replenished: bool = True
    """Whether its controller makes up for missing workers."""
    skip: Reason | None = None
    no_growth: Reason | None = None
    last_resize: float | None = None
    hazards: list[Hazard] = field(default_factory=list)

    @property
    def body(self) -> Body:
        return self.workload.body

    def refuse(self, code: Code, message: str) -> None:
        """The first reason stands."""
        self.skip = self.skip or Reason(code, message)

    def warn(self, message: str) -> None:
        self.hazards.append(Hazard(message))

    def check_managed_by(self, path: str, own: str) -> None:
        if (manager := text(self.body, path)) not in ("", own):
            self.stop("managed-elsewhere", f"{path} hands it to {manager}; resize it where that controller runs it")

    def stop(self, code: Code, message: str) -> None:
        """That it is not running at all comes before any other reason."""
        if self.running:
            self.skip, self.running = Reason(code, message), False
