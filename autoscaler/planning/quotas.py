"""The limits on amounts, beside the room on nodes: the ceiling, ResourceQuota, a team's limit, and a queue's.

Each says how far a request would take it over, and which jobs could lessen that by a shrink.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from autoscaler.fit.admission.quota import Quotas
from autoscaler.model.quantity import Resources, format_amount
from autoscaler.model.reasons import Reason, Refusal
from autoscaler.planning.capacity import Capacity, PodSet, uncreated
from autoscaler.planning.job_reasons import StepCheck
from autoscaler.planning.job_state import JobState
from autoscaler.planning.kueue.accounts import Account, Accounts, may_move_quota, refusal, shortfall
from autoscaler.planning.kueue.queues import QueueState
from autoscaler.planning.teams import Team
from autoscaler.planning.volcano import VolcanoQueues

Excess = Mapping[Any, int]
"""By how much each amount is over."""


class RoomRequest(NamedTuple):
    """Pods that need room. Those that are not Pending already also add `replicas` times `each` to the load."""

    pod_sets: Sequence[PodSet] = ()
    each: Resources = {}
    replicas: int = 1
    job: JobState | None = None
    """The job that grows, if one does."""

    @classmethod
    def to_grow(cls, planned: JobState, size: int) -> "RoomRequest":
        return cls(planned.step_to(size), planned.requests, size - planned.target, planned)


class Quota(ABC):
    """One limit. It reads the plan as that changes, and changes nothing."""

    @classmethod
    @abstractmethod
    def of(cls, capacity: Capacity, planned: JobState | None) -> Self | None:
        """The one that bears on a job's growth or, with no job, on other pods. None if there is none."""

    @staticmethod
    def closed_to(planned: JobState) -> Reason | None:
        """Why it admits none of this job's pods, whatever is free."""
        return None

    @abstractmethod
    def excess(self, request: RoomRequest) -> Excess:
        """Empty if the request is within it."""

    @abstractmethod
    def reasons(self, request: RoomRequest) -> Iterator[Reason]:
        """Why the request is refused, if it is."""

    @abstractmethod
    def charges(self, request: RoomRequest, donor: JobState, excess: Excess) -> bool:
        """Whether this job's workers count towards the excess, and may be taken for it."""

    def passes_on(self, request: RoomRequest, excess: Excess) -> bool:
        """Whether the request would get what others gave up for this excess."""
        return True

    @classmethod
    def check(cls, planned: JobState) -> Refusal | StepCheck | None:
        """As a `GrowthCheck`."""
        if reason := cls.closed_to(planned):
            return planned.no_growth(reason)
        if not (quota := cls.of(planned.capacity, planned)):
            return None
        return lambda size: quota.reasons(RoomRequest.to_grow(planned, size))


@dataclass
class NamespaceQuota(Quota):
    """The ResourceQuotas of the pods' namespace."""

    quotas: Quotas

    @classmethod
    def of(cls, capacity: Capacity, planned: JobState | None) -> Self | None:
        quotas = capacity.quotas
        return cls(quotas) if not planned or planned.job.key.namespace in quotas.by_namespace else None

    def excess(self, request: RoomRequest) -> Excess:
        return self.quotas.excess(uncreated(request.pod_sets))

    def reasons(self, request: RoomRequest) -> Iterator[Reason]:
        return filter(None, [self.quotas.refusal(uncreated(request.pod_sets))])

    def charges(self, request: RoomRequest, donor: JobState, excess: Excess) -> bool:
        return donor.job.key.namespace == request.pod_sets[0].fit.pod.namespace


@dataclass
class CeilingQuota(Quota):
    """`max_load_desired`."""

    capacity: Capacity

    @classmethod
    def of(cls, capacity: Capacity, planned: JobState | None) -> Self:
        return cls(capacity)

    def excess(self, request: RoomRequest) -> Excess:
        return self.capacity.ceiling.excess(request.each, request.replicas)

    def reasons(self, request: RoomRequest) -> Iterator[Reason]:
        nodes, more = self.capacity.node_state, "one" if request.replicas == 1 else request.replicas
        for name in self.excess(request):
            # Load above 100% is only another way of saying that no node has room.
            if nodes.used[name] + (extra := request.each[name] * request.replicas) <= nodes.total[name]:
                load = self.capacity.ceiling.describe(name, extra)
                yield Reason("max-load", f"{more} more would bring {name} to {load}")

    def charges(self, request: RoomRequest, donor: JobState, excess: Excess) -> bool:
        return bool(excess.keys() & donor.requests)


@dataclass
class TeamQuota(Quota):
    """The `limit` of the job's team."""

    team: Team

    @classmethod
    def of(cls, capacity: Capacity, planned: JobState | None) -> Self | None:
        return cls(planned.team) if planned and planned.team and planned.team.share.limit else None

    def excess(self, request: RoomRequest) -> Excess:
        return self.team.excess(request.each, request.replicas)

    def reasons(self, request: RoomRequest) -> Iterator[Reason]:
        for name in self.excess(request):
            used, limit = format_amount(name, self.team.use[name]), format_amount(name, self.team.share.limit[name])
            yield Reason("team-limit", f"team {self.team.name} has {used} of its limit of {limit} {name}")

    def charges(self, request: RoomRequest, donor: JobState, excess: Excess) -> bool:
        return donor.team is self.team


@dataclass
class KueueQuota(Quota):
    """What the job's ClusterQueue would admit now."""

    accounts: Accounts
    account: Account
    queue: QueueState
    borrowing: str

    @classmethod
    def of(cls, capacity: Capacity, planned: JobState | None) -> Self | None:
        if not (capacity.kueue and planned and planned.account and planned.account.queue):
            return None
        return cls(capacity.kueue, planned.account, planned.account.queue, capacity.settings.kueue_borrowing)

    @staticmethod
    def closed_to(planned: JobState) -> Reason | None:
        account = planned.account
        return Reason("kueue-quota", account.no_growth) if account and account.no_growth else None

    def excess(self, request: RoomRequest) -> Excess:
        return shortfall(self.accounts, self.account, request.replicas, self.borrowing)

    def reasons(self, request: RoomRequest) -> Iterator[Reason]:
        if message := refusal(self.accounts, self.account, request.replicas, self.borrowing):
            yield Reason("kueue-quota", message)

    def charges(self, request: RoomRequest, donor: JobState, excess: Excess) -> bool:
        return bool(donor.account and donor.account.gives_to(self.queue, self.account.priority, excess))

    def passes_on(self, request: RoomRequest, excess: Excess) -> bool:
        # A queue that has borrowed more than it may would see the donors take the difference again.
        within = all(lack <= self.account.cost[key] * request.replicas for key, lack in excess.items())
        return within and may_move_quota(self.accounts, self.queue)


@dataclass
class VolcanoQuota(Quota):
    """The limits of the pods' Queue in Volcano, and of those above it."""

    queues: VolcanoQueues

    @classmethod
    def of(cls, capacity: Capacity, planned: JobState | None) -> Self | None:
        queues = capacity.volcano
        return cls(queues) if not planned or queues.limits(planned.admitted[0].pod) else None

    @staticmethod
    def closed_to(planned: JobState) -> Reason | None:
        message = planned.capacity.volcano.not_open(planned.admitted[0].pod)
        return Reason("quota", message) if message else None

    def excess(self, request: RoomRequest) -> Excess:
        return self.queues.excess([(fit.pod, pods) for fit, pods in request.pod_sets], growth=bool(request.job))

    def reasons(self, request: RoomRequest) -> Iterator[Reason]:
        return self.queues.refusals([(fit.pod, pods) for fit, pods in request.pod_sets], growth=bool(request.job))

    def charges(self, request: RoomRequest, donor: JobState, excess: Excess) -> bool:
        own = self.queues.lineage(donor.admitted[0].pod)
        return any(queue in own and name in donor.requests for queue, name in excess)

    def passes_on(self, request: RoomRequest, excess: Excess) -> bool:
        return not (request.job and any(queue.unseen[name] for queue, name in excess))


QUOTAS: tuple[type[Quota], ...] = (NamespaceQuota, CeilingQuota, TeamQuota, KueueQuota, VolcanoQuota)
"""In the order in which jobs shrink for them."""
