"""One resizable part of a workload, as far as the object itself tells: no pods, and no settings."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from autoscaler.model.job import OwnClaims
from autoscaler.model.kinds import RemovalOrder
from autoscaler.model.kube.meta import Workload
from autoscaler.model.kube.pod_spec import PodTemplate
from autoscaler.model.kube.selectors import LabelSelector
from autoscaler.model.reasons import Code, Reason
from autoscaler.model.times import parse_time
from autoscaler.workloads.fields.paths import Body, Entry, Steps, get, text
from autoscaler.workloads.findings import Edit, Finding
from autoscaler.workloads.launchers.command import Launch
from autoscaler.workloads.launchers.signs import TORCHFT, Signs

START_TIME = "status.startTime"
JOB_DEADLINE, RUN_POLICY_DEADLINE = "spec.activeDeadlineSeconds", "spec.runPolicy.activeDeadlineSeconds"
LOOPBACK = ("localhost", "127")


class Limit(NamedTuple):
    """Bounds that the job has of its own, which annotations may narrow and never widen."""

    source: str
    low: int | None = None
    high: int | None = None
    is_range: bool = True
    """Whether it states how far the job wants to go, and so can stand in for `max-replicas`."""
    only: tuple[int, ...] | None = None
    """The sizes that it allows, ascending, where they are a list."""
    states_minimum: bool = False
    """Its owner wrote `low` as the job's minimum, so it can stand in for `min-replicas`."""


class Fixed(NamedTuple):
    """A part that is never resized, such as a master: how to find its pods, and how many it should have."""

    selector: LabelSelector
    template: PodTemplate | None
    expected: int


class Backoff(NamedTuple):
    """How many failures of its workers a job survives, and how many it has had."""

    path: Steps
    """Of the map that holds `backoffLimit`."""
    limit: int | None
    limit_per_index: int | None = None
    failures: int = 0
    """Those that its status has counted."""
    counts_restarts: bool = True
    """Its containers' restarts count against `limit`."""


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

    # How it trains, as far as its commands and its operator show.
    launch: Launch | None = None
    launcher_seen: bool = True
    """False where `launch` is only what its operator expects it to run."""
    other_launches: tuple[Launch, ...] = ()
    """Those of the fixed parts that train with it."""
    given_sizes: tuple[str, ...] = ()
    """The variables in which its operator tells a new pod the job's size, as they are written in `launch`."""
    first_host: str = ""
    """The name in DNS that its controller gives worker 0, where no master trains with it."""
    is_given_hosts: bool = False
    """Its operator lists its workers for the launcher."""
    signs: Signs = field(default_factory=dict)
    """What its commands show of the training."""
    elastic_kind: bool = False
    """Its kind runs at any size, as a Deployment does, unless a launcher ties its pods together."""
    own_store: bool = False
    """Its torchrun makes a new store for its workers in each round."""
    restarts_field: str = ""
    """Where its users set the restarts, if not in the launcher's flag."""
    other_pods: int = 0
    """Pods of fixed parts that take one of the launcher's places."""

    # Its state, and what its kind has to say against a resize.
    backoff: Backoff | None = None
    """For a kind that fails once its workers have failed too often."""
    running: bool = True
    """False when it has no workers here, and is due none."""
    replenished: bool = True
    """Whether its controller makes up for missing workers."""
    skip: Reason | None = None
    """A state in which it is left alone, such as being finished."""
    no_growth: Reason | None = None
    findings: list[Finding] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def body(self) -> Body:
        return self.workload.body

    @property
    def annotations(self) -> Mapping[str, str]:
        annotations: Mapping[str, str] = self.body["metadata"].get("annotations", {})
        return annotations

    def refuse(self, code: Code, message: str) -> None:
        """Has the part skipped, though its pods still count. The first reason stands."""
        self.skip = self.skip or Reason(code, message)

    def needs(self, code: Code, message: str, change: str, *edits: Edit, in_place: bool = False) -> None:
        """Adds a `Finding`."""
        self.findings.append(Finding(code, message, change, edits, in_place))

    def pods_at(self, size: int) -> int:
        """How many pods train at this size."""
        return size * len(self.templates) + self.other_pods

    def sizes_of(self, pod_counts: Iterable[int]) -> tuple[int, ...]:
        """The sizes, ascending, at which so many pods train. Those of a master are among them."""
        own, width = {pods - self.other_pods for pods in pod_counts}, len(self.templates)
        return tuple(sorted(pods // width for pods in own if pods > 0 and pods % width == 0))

    @property
    def seen_launch(self) -> Launch | None:
        """Its launcher, if its command shows one."""
        return self.launch if self.launcher_seen else None

    @property
    def lacks_ranks(self) -> bool:
        """Its operator expects a launcher that is not seen, and gives a plain script ranks only beside a master."""
        return not (self.launcher_seen or self.other_pods)

    @property
    def shows_elastic(self) -> bool:
        """Whether its command shows a way to train at several sizes."""
        return TORCHFT in self.signs or (self.seen_launch is not None and self.seen_launch.is_elastic)

    @property
    def deadline(self) -> float | None:
        """When a controller will stop it. A JobSet has none of its own, and fails with the first of its Jobs."""
        times = []
        for workload in (self.workload, *self.children):
            for path in (JOB_DEADLINE, RUN_POLICY_DEADLINE):
                if type(seconds := get(workload.body, path)) is int and 0 <= seconds < 2**63:
                    with suppress(ValueError):  # It has not started.
                        times.append(parse_time(text(workload.body, START_TIME)) + seconds)
        return min(times, default=None)

    def check_managed_by(self, path: str, own: str) -> None:
        """Stops a part whose `managedBy`, at `path`, names another controller than its `own`."""
        if (manager := text(self.body, path)) not in ("", own):
            self.stop("managed-elsewhere", f"{path} hands it to {manager}; resize it where that controller runs it")

    def stop(self, code: Code, message: str) -> None:
        """Has the part skipped as one that is not running at all, which comes before any other reason."""
        if self.running:
            self.skip, self.running = Reason(code, message), False


def shared_run(part: Part) -> Launch | None:
    """Its launcher, unless that runs within each pod."""
    run = part.launch
    if run is None or (run.is_elastic and run.get("standalone") is None):
        return run
    if not (run.launcher.nodes or run.launcher.one_size):
        return run if run.has_hosts else None
    meet = run.get("rdzv-endpoint") not in (None, *LOOPBACK) or run.has_hosts
    one_node = run.get("standalone") is not None or (run.get(run.launcher.nodes) in (None, "1", "1:1") and not meet)
    # Such pods are copies, as of a server or of a worker on a queue, or torchft's groups, which meet at a lighthouse.
    return None if one_node and (part.elastic_kind or TORCHFT in part.signs) else run


def runs_alone(part: Part) -> bool:
    """Whether its kind lets pods come and go, and no launcher ties them together."""
    return part.elastic_kind and shared_run(part) is None
