"""What a pod's status says of its health: the fields that are read, and the value that is kept."""

from collections.abc import Sequence
from typing import NamedTuple

from autoscaler.model.kube.meta import Fields
from autoscaler.model.kube.pods.spec import ResourceRequirements
from autoscaler.model.quantity import ResourceList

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


class Trouble(NamedTuple):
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
        """One that `trouble_of` reads back to this."""
        state = ContainerState(
            waiting=StateDetails(self.waiting) if self.waiting else None,
            running=StateDetails(started_at=self.started) if self.started else None,
        )
        last = ContainerState(terminated=StateDetails("", 1, *self.failed_run)) if self.failed_run else None
        return ContainerStatus(
            restart_count=self.restarts, state=state if self.waiting or self.started else None, last_state=last
        )


def trouble_of(containers: Sequence[ContainerStatus], unready_since: str | None) -> Trouble | None:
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
    return Trouble(
        unready_since is not None, unready_since or "", waiting, max(starts) if first_run else "", restarts, failed
    )
