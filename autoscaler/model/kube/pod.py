"""Pods: the fields that are read, and the value that is kept."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec import field

from autoscaler.model.kube.admission import PAUSED
from autoscaler.model.kube.disruption import DO_NOT_DISRUPT, SAFE_TO_EVICT
from autoscaler.model.kube.meta import Condition, Fields, Labels, ObjectMeta, Owner
from autoscaler.model.kube.pod_spec import GpuShare, PodSpec, ResourceRequirements
from autoscaler.model.kube.shape import WHOLE_POD, Shape, Thousandths, largest, pod_requests, shape_of
from autoscaler.model.quantity import ResourceList, Resources, parse_list
from autoscaler.model.times import parse_time

REQUEST, IGNORED_UNTIL = "autoscale/request", "autoscale/ignored-until"
"""The annotations that we write on pods."""
UNEXPECTED_ADMISSION_ERROR = "UnexpectedAdmissionError"
_REFUSALS = (UNEXPECTED_ADMISSION_ERROR, "TopologyAffinityError", "SMTAlignmentError", "OutOf")
"""How the `status.reason` of a pod starts if its kubelet could not give it what the scheduler had counted on."""
MARKS = {DO_NOT_DISRUPT: "true", SAFE_TO_EVICT: "false", PAUSED: "true"}
"""The annotations by which a pod asks to be left running, with their usual values."""
STUCK_AFTER = 300
"""Seconds past the end of its grace period. By then the kubelet has killed any pod that it can."""
# A message that counts nodes by cause is about nodes, whatever their taints are called.
_QUEUED = re.compile(r"(?!0/\d+ nodes are (un)?available: \d).{0,1000}?(\bqueue\b|quota|OverLimit)", re.I | re.S)
CRASH_LOOP = "CrashLoopBackOff"
_CANNOT_START = (
    "CreateContainerConfigError",
    "CreateContainerError",
    "ErrImageNeverPull",
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "RunContainerError",
)


class StateDetails(Fields, frozen=True):
    """The fields of a container's state, whichever that is."""

    reason: str = ""
    exit_code: int = 0
    started_at: str | None = None
    finished_at: str | None = None


class ContainerState(Fields, frozen=True):
    """A container's state. At most one of these is set."""

    waiting: StateDetails | None = None
    running: StateDetails | None = None
    terminated: StateDetails | None = None


class ContainerStatus(Fields, frozen=True):
    """A container's state and restarts, and the resources that it has been given."""

    name: str = ""
    restart_count: int = 0
    resources: ResourceRequirements | None = None
    allocated_resources: ResourceList = {}
    state: ContainerState | None = None
    last_state: ContainerState | None = None


class PodFaults(NamedTuple):
    """Why a pod may be unhealthy, going by its worst container. A time is empty where the pod does not give it."""

    unready: bool = False
    """It says that it is not Ready, which is more than not saying that it is."""
    unready_since: str = ""
    waiting: str = ""
    """The reason, if a container waits because of a fault."""
    started: str = ""
    """When its last container first started, while none has restarted."""
    restarts: int = 0
    failed_run: tuple[str, str] | None = None
    """The start and the end of the container's last run, if that failed."""

    def as_status(self) -> ContainerStatus:
        """One that `faults_of` reads back to this."""
        state = ContainerState(
            waiting=StateDetails(self.waiting) if self.waiting else None,
            running=StateDetails(started_at=self.started) if self.started else None,
        )
        last = ContainerState(terminated=StateDetails("", 1, *self.failed_run)) if self.failed_run else None
        return ContainerStatus(
            restart_count=self.restarts, state=state if self.waiting or self.started else None, last_state=last
        )


def faults_of(containers: Sequence[ContainerStatus], unready_since: str | None) -> PodFaults | None:
    """`unready_since` is None for a pod that does not say that it is unready."""
    worst: tuple[bool, str, tuple[str, str], int] = (False, "", ("", ""), 0)
    failed, starts = None, [""]
    for container in containers:
        state, last = container.state or ContainerState(), container.last_state or ContainerState()
        waiting = state.waiting.reason if state.waiting else ""
        waiting = waiting if waiting == CRASH_LOOP or waiting in _CANNOT_START else ""
        ended = state.terminated or last.terminated
        run = (ended.started_at or "", ended.finished_at or "") if ended and ended.exit_code else None
        rank = (waiting == CRASH_LOOP, waiting, (run[1], run[0]) if run else ("", ""), container.restart_count)
        if (waiting or run) and (rank > worst or not (worst[1] or failed)):
            worst, failed = rank, run
        if state.running:
            starts.append(state.running.started_at or "")
    _, waiting, _, restarts = worst
    if unready_since is None and not waiting and not failed:
        return None
    first_run = unready_since is not None and not any(container.restart_count for container in containers)
    return PodFaults(
        unready_since is not None, unready_since or "", waiting, max(starts) if first_run else "", restarts, failed
    )


class PodKey(NamedTuple):
    """A pod's identity. Never equal to a job's, though the two may print alike."""

    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class Pod(msgspec.Struct, frozen=True, gc=False):
    """A pod that exists or, with no name, one that a template would make."""

    namespace: str
    name: str
    labels: Labels
    shape: Shape
    requests: Resources
    """What the scheduler charges. It differs from the shape's during an in-place resize."""
    node: str = ""
    phase: str = "Pending"
    terminating: bool = False
    owner: Owner | None = None
    created: str = ""
    ready: bool = False
    ready_since: str = ""
    restarts: int = 0
    unschedulable: bool = False
    """The scheduler has tried it and found no node."""
    nominated_node: str = ""
    deletion_cost: str = ""
    completion_index: str = ""
    resized: dict[str, Thousandths] | None = None
    """By container, the charges that make `requests` differ from the shape's."""
    stuck_at: float = math.inf
    """From then on, a terminating pod is not expected to free its room."""
    seen_by_scheduler: bool = False
    """It has a PodScheduled condition, whatever that says."""
    queued: bool = False
    """Its scheduler says that it waits for a queue or a quota."""
    group: str = ""
    """Its gang, where an annotation names that."""
    uid: str = ""
    """Kept only while it has no node, for the Events that we leave on it."""
    refusal: str = ""
    """Why its node's kubelet refused it."""
    gpu_share: GpuShare | None = None
    faults: PodFaults | None = None
    marks: tuple[str, ...] = ()
    """Its annotations that ask for it to be left running."""
    request: str = ""
    """Its `autoscale/request`."""
    ignored_until: str = ""
    """Its `autoscale/ignored-until`: it had room and did not bind, so none is kept or made for it until then."""
    grace: int = 0
    """The seconds that it was given to end, if it is terminating."""

    @property
    def key(self) -> PodKey:
        return PodKey(self.namespace, self.name)

    @property
    def exists(self) -> bool:
        return bool(self.name)

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")


class PodAnnotations(GpuShare, frozen=True):
    """The annotations of a pod that planning reads."""

    deletion_cost: str = field(default="", name="controller.kubernetes.io/pod-deletion-cost")
    completion_index: str = field(default="", name="batch.kubernetes.io/job-completion-index")
    volcano_group: str = field(default="", name="scheduling.k8s.io/group-name")
    kai_group: str = field(default="", name="pod-group-name")
    koordinator_group: str = field(default="", name="gang.scheduling.koordinator.sh/name")
    request: str = field(default="", name=REQUEST)
    ignored_until: str = field(default="", name=IGNORED_UNTIL)
    do_not_disrupt: str = field(default="", name=DO_NOT_DISRUPT)
    safe_to_evict: str = field(default="", name=SAFE_TO_EVICT)
    paused: str = field(default="", name=PAUSED)

    def marks(self) -> tuple[str, ...]:
        if not (self.do_not_disrupt or self.safe_to_evict or self.paused):
            return ()
        return marks_in({DO_NOT_DISRUPT: self.do_not_disrupt, SAFE_TO_EVICT: self.safe_to_evict, PAUSED: self.paused})


def marks_in(annotations: Mapping[str, object]) -> tuple[str, ...]:
    """Those of MARKS that a pod or its template sets. Any value but the opposite one counts, such as a duration."""
    given = {mark: str(annotations[mark]).strip().lower() for mark in MARKS if annotations.get(mark) is not None}
    return tuple(mark for mark, value in given.items() if value not in {"", "true", "false"} - {MARKS[mark]})


class PodMeta(ObjectMeta, frozen=True):
    """A pod's metadata."""

    annotations: PodAnnotations = PodAnnotations()
    owner_references: tuple[Owner, ...] = ()
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    deletion_grace_period_seconds: int | None = None
    uid: str = ""


class PodStatus(Fields, frozen=True):
    """A pod's status."""

    phase: str = "Pending"
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    nominated_node_name: str = ""
    reason: str = ""
    resources: ResourceRequirements | None = None
    allocated_resources: ResourceList = {}


class PodObject(Fields, frozen=True):
    """A pod as the API server sends it."""

    kind: str = ""
    metadata: PodMeta = field(default_factory=PodMeta)
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = PodStatus()

    def decode(self) -> Pod:
        meta, status = self.metadata, self.status
        try:
            shape = shape_of(self.spec)
        except ValueError as error:
            raise ValueError(f"spec.{error}") from None
        ready, ready_since, unschedulable, infeasible = False, "", False, False
        seen = queued = disrupted = False
        unready_since = None
        for condition in status.conditions:
            if condition.type == "Ready":
                if condition.status == "True":
                    ready, ready_since = True, condition.last_transition_time
                elif condition.status == "False":
                    unready_since = condition.last_transition_time
            elif condition.type == "DisruptionTarget":
                disrupted = condition.status == "True"
            elif condition.type == "PodScheduled":
                seen, unschedulable = True, condition.status == "False" and condition.reason == "Unschedulable"
                queued = condition.status == "False" and bool(_QUEUED.match(condition.message))
            elif condition.reason == "Infeasible":
                infeasible = condition.type == "PodResizePending"
        restarts = 0
        for container in status.container_statuses:
            if container.restart_count > restarts:
                restarts = container.restart_count
        faults = None
        # A pod that was evicted, preempted or refused did not fail by a fault of its own.
        if (restarts or not ready) and not (status.phase == "Failed" and (disrupted or status.reason)):
            faults = faults_of(status.container_statuses + status.init_container_statuses, unready_since)
        owner = None
        for reference in meta.owner_references:
            if reference.controller or owner is None:
                owner = reference
        resized = _resized(shape.spec, status, infeasible) if self.spec.node_name else None
        requests = pod_requests(shape.spec, resized) if resized else shape.requests
        return Pod(
            meta.namespace or "default",
            meta.name,
            meta.labels,
            shape,
            requests,
            self.spec.node_name,
            status.phase,
            bool(meta.deletion_timestamp),
            owner,
            meta.creation_timestamp or "",
            ready,
            ready_since,
            restarts,
            unschedulable,
            status.nominated_node_name,
            meta.annotations.deletion_cost,
            meta.annotations.completion_index,
            resized if resized and requests != shape.requests else None,
            _grace_end(meta.deletion_timestamp) + STUCK_AFTER if meta.deletion_timestamp else math.inf,
            seen,
            queued,
            meta.annotations.volcano_group or meta.annotations.kai_group or meta.annotations.koordinator_group,
            "" if self.spec.node_name else meta.uid,
            refusal=status.reason if status.phase == "Failed" and status.reason.startswith(_REFUSALS) else "",
            gpu_share=meta.annotations.share(),
            faults=faults,
            marks=meta.annotations.marks(),
            request=meta.annotations.request,
            ignored_until=meta.annotations.ignored_until,
            grace=min(max(meta.deletion_grace_period_seconds or 0, 0), 2**32),
        )


def _grace_end(text: str) -> float:
    try:
        return parse_time(text)
    except ValueError as error:
        raise ValueError(f"metadata.deletionTimestamp: {error}") from None


def _resized(spec: PodSpec, status: PodStatus, infeasible: bool) -> dict[str, Thousandths]:
    """The charge for each running container whose status differs from its spec, and for a pod-level request."""
    resized = {}
    running = spec.containers
    if spec.init_containers:
        running += tuple(c for c in spec.init_containers if c.is_sidecar)
    for state in status.container_statuses + status.init_container_statuses:
        if state.resources is None:
            continue
        for container in running:
            wanted = container.resources.requests
            # Not every version of the kubelet reports what is allocated.
            settled = wanted == state.resources.requests == (state.allocated_resources or wanted)
            if container.name == state.name and not settled:
                where = f"status of container {state.name}: "
                resized[state.name] = largest(
                    {} if infeasible else parse_list(wanted, "resources.requests"),
                    parse_list(state.resources.requests, where + "resources.requests"),
                    parse_list(state.allocated_resources, where + "allocatedResources"),
                )
    if spec.resources and spec.resources.requests and status.resources:
        resized[WHOLE_POD] = largest(
            {} if infeasible else parse_list(spec.resources.requests, "resources.requests"),
            parse_list(status.resources.requests, "status.resources.requests"),
            parse_list(status.allocated_resources, "status.allocatedResources"),
        )
    return resized
