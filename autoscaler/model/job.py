"""A job as the planner sees it, whatever its kind: a size, bounds, and the pods of each replica."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

from autoscaler.model.kube.meta import WorkloadKey
from autoscaler.model.kube.pod import Pod
from autoscaler.model.kube.pod_spec import PodTemplate
from autoscaler.model.kube.shape import Shape
from autoscaler.model.memo import Memo
from autoscaler.model.reasons import Reason
from autoscaler.model.status import NO_STATUS, Curve, JobStatus, Stored

OVERDUE = 900
"""Seconds past its finish time after which that says nothing of a job."""
_YOUNG = 4  # In restart costs.
_SETTLING = 60  # In restart costs, so that evening out small differences takes under 2% of a job's time.

Method = Literal["in-place", "restart"]


class JobKey(NamedTuple):
    """What tells one job from every other. It sorts as the plan lists jobs."""

    namespace: str
    name: str
    kind: str
    group: str = ""
    part: str = ""
    """Which of an object's resizable parts, such as a Ray worker group; empty for a kind that has just one."""

    @property
    def workload(self) -> WorkloadKey:
        return WorkloadKey(self.group, self.kind, self.namespace, self.name)

    @property
    def local_name(self) -> str:
        """Within its namespace, as the plan's waiting pods name it."""
        return f"{self.name}:{self.part}" if self.part else self.name

    def __str__(self) -> str:
        return f"{self.namespace}/{self.local_name}"


class Replica(NamedTuple):
    """One unit of a job's size."""

    pods: tuple[Pod, ...] = ()
    """Those that exist, and are neither finished nor terminating."""
    due: tuple[int, ...] = ()
    """Those that its controller has yet to create, as indexes into `Job.templates`."""
    rank: int = 0
    """Lower ranks are removed first. Among equal ranks the order is not known."""

    @property
    def bound(self) -> bool:
        return not self.due and all(pod.node for pod in self.pods)


class OwnClaims(NamedTuple):
    """How the claims that come from `volumeClaimTemplates` are named."""

    volumes: tuple[str, ...]
    name: str
    """Of the StatefulSet or LeaderWorkerSet."""
    first_ordinal: int = 0
    in_order: bool = False
    """Each pod is made only once those before it are Ready."""

    def names(self, replica: int, pod: int) -> dict[str, str]:
        """One pod's claims, by volume. A leader is pod 0, and its workers are a StatefulSet that is named after it."""
        owner = f"{self.name}-{self.first_ordinal + replica}" + (f"-{pod}" if pod else "")
        return {volume: f"{volume}-{owner}" for volume in self.volumes}


class InKueue(NamedTuple):
    """How Kueue admits a job."""

    queue: str
    """Its LocalQueue, by its label."""
    per_pod: bool
    """Each replica has a Workload of its own."""
    owner: tuple[str, str]
    """The kind and name of the object that Kueue makes Workloads for."""


@dataclass(frozen=True)
class Job:
    """One resizable part of a workload, as it was observed. Plans share it until it or one of its pods changes."""

    key: JobKey
    size: int
    sizes: Sequence[int] = ()
    """Every size that it may be given, ascending. Empty only when it is skipped."""
    bounds_from: str = ""
    """Where the bounds came from, in words."""
    templates: tuple[PodTemplate, ...] = ()
    """One for each pod of a replica, with the labels that its controller adds. Equal pods share one object."""
    replicas: tuple[Replica, ...] = ()
    """`size` of them, sorted by rank. Empty for a job that is finished or suspended, or cannot be read."""
    own_claims: OwnClaims | None = None
    picks_pods: bool = False
    """The resize names the pods that go, so the planner may choose any; rank is then only a preference."""
    surplus: tuple[Pod, ...] = ()
    """Pods beyond `size` that its controller is about to delete."""
    fixed_pods: tuple[Pod, ...] = ()
    """The pods of its fixed parts, such as a master."""
    fixed_due: tuple[PodTemplate, ...] = ()
    """Pods of fixed parts that its controller has yet to create."""
    resize: Method = "in-place"
    stopped: bool = False
    """We have stopped it for a restart. `size` is what it will start at, and its pods so far are `surplus`."""
    pods_stuck_at: float | None = None
    """While it is stopped and some of its pods still exist: the earliest that it may be started beside them."""
    skip: Reason | None = None
    """Why it must not be resized."""
    no_growth: Reason | None = None
    """Why it must not grow, though it may shrink."""
    unconfirmed: Reason | None = None
    """Why it is not resized yet, though a plan that is not applied counts on it: it has yet to name its sizes."""
    allow_unsafe: bool = False
    """`allow-unsafe` is set, so nothing in its log stops a resize."""
    submitted: int = 0
    """Its size before we first resized it. Workers beyond that are borrowed."""
    opted_in: bool = True
    """False for a proposed workload that is here only for the pods that it is due. It is skipped, and not listed."""
    cooldown: float = 0
    ruled_cooldown: float | None = None
    """The cooldown of its `jobs` rule, whatever its owner says."""
    ruled_sizes: Sequence[int] = ()
    """`sizes`, and the smaller ones that its enforced rule allows. Empty unless its annotations take some away."""
    last_resize: float | None = None
    created: float | None = None
    throughput: Curve = ()
    """Its speed as declared. In a plan's state, this is what is expected, with the measured speeds in it."""
    observed_throughput: Curve = ()
    restart_cost: float = 0
    checkpoint_interval: float = 0
    """How often it saves, until that is measured. With 0, a resize loses no work."""
    last_checkpoint: float | None = None
    save_timeout: float = 0
    other_pods: int = 0
    """How many pods of its fixed parts train too, such as a master."""
    finishes_at: float | None = None
    """When it would finish at its present size, by its owner's word or our measure. See `time_left`."""
    deadline: float | None = None
    """When its controller stops it, done or not."""
    hold_until: float | None = None
    """Until when its owner asks that it be left alone. Less may be granted."""
    size_writer: str = ""
    """Who else has set its size, by its managed fields."""
    status: JobStatus = NO_STATUS
    faulty_pods: tuple[Pod, ...] = ()
    """The workers that may be unhealthy, with those that have failed."""
    warnings: tuple[str, ...] = ()
    dangers: tuple[str, ...] = ()
    """Those of the warnings which say that a resize could kill it, or change its training."""
    team: str = ""
    """Given by a trace. In a cluster it follows from the settings."""
    kueue: InKueue | None = None
    replaces: int | None = None
    """Its live size, where `--with` gave it another."""
    memo: Memo = field(default_factory=Memo, compare=False, repr=False)

    @property
    def restarts(self) -> bool:
        return self.resize == "restart"

    @property
    def was_restarted(self) -> bool:
        """Whether we have ever stopped it, so that any room which it lacks may have been lost by that."""
        return self.restarts and self.status.after is not None and self.status.cause not in ("", "set-by-hand")

    @cached_property
    def minimum(self) -> int:
        return self.sizes[0]

    @cached_property
    def maximum(self) -> int:
        return self.sizes[-1]

    @cached_property
    def workers(self) -> tuple[Pod, ...]:
        """The pods of all its replicas."""
        return tuple([pod for replica in self.replicas for pod in replica.pods])

    @cached_property
    def shapes(self) -> frozenset[Shape]:
        """The shapes of its workers."""
        return frozenset([pod.shape for pod in self.workers])

    @cached_property
    def has_requests(self) -> bool:
        return any(pod.request for pod in (*self.fixed_pods, *self.workers))

    @property
    def lacks_pods(self) -> bool:
        """Whether its controller has yet to create some pod."""
        return bool(self.fixed_due) or any(replica.due for replica in self.replicas)

    @cached_property
    def lacks_nodes(self) -> bool:
        """Whether some worker has no node, or has yet to be created."""
        return not all(pod.node for pod in self.workers) or any(replica.due for replica in self.replicas)

    @cached_property
    def assigned(self) -> int:
        """How many replicas have all their pods, each on a node."""
        return sum(all(pod.node for pod in r.pods) for r in self.replicas if r.pods and not r.due)

    @property
    def stored(self) -> Stored:
        return Stored(self.status, self.observed_throughput, self.finishes_at, self.last_checkpoint)

    def with_stored(self, stored: Stored) -> "Job":
        status, speeds, finish, saved = stored
        if stored == self.stored:
            return self
        return replace(self, status=status, observed_throughput=speeds, finishes_at=finish, last_checkpoint=saved)

    def with_status(self, status: JobStatus) -> "Job":
        return self if status is self.status else self.with_stored(self.stored._replace(status=status))

    @property
    def cooldown_ends(self) -> float:
        resized = self.last_resize if self.status.by_hand is None else max(self.status.by_hand, self.last_resize or 0)
        return resized + self.cooldown if self.cooldown and resized is not None else float("-inf")

    @property
    def settled_at(self) -> float:
        """When its last restart has been spread over enough training for another to be a small cost."""
        if not self.cooldown or self.last_resize is None:
            return float("-inf")
        return self.last_resize + _SETTLING * self.restart_cost

    @property
    def established_at(self) -> float:
        """When it is no longer new. Many jobs end, or fail, within moments of their start."""
        if not self.cooldown or self.created is None:
            return float("-inf")
        return self.created + _YOUNG * self.restart_cost

    def time_left(self, now: float) -> float | None:
        """Seconds until it finishes at its present size. None if that is not known, or is long overdue."""
        if self.finishes_at is None or now > self.finishes_at + OVERDUE:
            return None
        return max(self.finishes_at - now, 0)

    def ends_in(self, now: float) -> tuple[float, str] | None:
        """Seconds until it finishes or is stopped, and what says so."""
        ends = [] if (left := self.time_left(now)) is None else [(left, "autoscale/finishes-at")]
        if self.deadline is not None and now <= self.deadline + OVERDUE:
            ends.append((max(self.deadline - now, 0), "activeDeadlineSeconds"))
        return min(ends, default=None)

    def training_pods(self, size: int) -> int:
        """How many pods train at a size, which is how status lines and requests give one."""
        return size * len(self.templates) + self.other_pods

    def size_above(self, size: int) -> int | None:
        i = bisect_right(self.sizes, size)
        return self.sizes[i] if i < len(self.sizes) else None

    def size_at_most(self, size: int) -> int | None:
        i = bisect_right(self.sizes, size)
        return self.sizes[i - 1] if i else None
