"""The limits on amounts, beside the room on nodes: the ceiling, ResourceQuota, a team's limit, and a queue's.

Each says how far a request would take it over, and which jobs could lessen that by a shrink.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from autoscaler.model.quantity import Resources, format_amount
from autoscaler.model.reasons import Reason, Refusal
from autoscaler.planning.capacity import Capacity, PodSet, uncreated
from autoscaler.planning.job_reasons import StepCheck
from autoscaler.planning.job_state import JobState
from autoscaler.planning.kueue.growth import may_move_quota, refusal, shortfall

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
    """One limit, as it bears on one request. It reads the plan as that changes, and changes nothing."""

    def __init__(self, capacity: Capacity, request: RoomRequest) -> None:
        self.capacity, (self.pod_sets, self.each, self.replicas, self.job) = capacity, request

    @staticmethod
    @abstractmethod
    def binds(planned: JobState) -> bool:
        """Whether it can ever stop this job's growth."""

    @staticmethod
    def closed_to(planned: JobState) -> Reason | None:
        """Why it admits none of this job's pods, whatever is free."""
        return None

    @abstractmethod
    def excess(self) -> Excess:
        """Empty if the request is within it."""

    @abstractmethod
    def reasons(self) -> Iterator[Reason]:
        """Why the request is refused, if it is."""

    @abstractmethod
    def charges(self, donor: JobState, excess: Excess) -> bool:
        """Whether this job's workers count towards the excess, and may be taken for it."""

    def passes_on(self, excess: Excess) -> bool:
        """Whether the request would get what others gave up for this excess."""
        return True

    @classmethod
    def check(cls, planned: JobState) -> Refusal | StepCheck | None:
        """As a `GrowthCheck`."""
        if reason := cls.closed_to(planned):
            return planned.no_growth(reason)
        if not cls.binds(planned):
            return None
        return lambda size: cls(planned.capacity, RoomRequest.to_grow(planned, size)).reasons()


class NamespaceQuota(Quota):
    """The ResourceQuotas of the pods' namespace."""

    @staticmethod
    def binds(planned: JobState) -> bool:
        return planned.job.key.namespace in planned.capacity.quotas.by_namespace

    def excess(self) -> Excess:
        return self.capacity.quotas.excess(uncreated(self.pod_sets))

    def reasons(self) -> Iterator[Reason]:
        return filter(None, [self.capacity.quotas.refusal(uncreated(self.pod_sets))])

    def charges(self, donor: JobState, excess: Excess) -> bool:
        return donor.job.key.namespace == self.pod_sets[0].fit.pod.namespace


class CeilingQuota(Quota):
    """`max_load_desired`."""

    @staticmethod
    def binds(planned: JobState) -> bool:
        return True

    def excess(self) -> Excess:
        return self.capacity.ceiling.excess(self.each, self.replicas)

    def reasons(self) -> Iterator[Reason]:
        nodes = self.capacity.node_state
        for name in self.excess():
            # Load above 100% is only another way of saying that no node has room.
            if nodes.used[name] + (extra := self.each[name] * self.replicas) <= nodes.total[name]:
                more, load = "one" if self.replicas == 1 else self.replicas, self.capacity.ceiling.describe(name, extra)
                yield Reason("max-load", f"{more} more would bring {name} to {load}")

    def charges(self, donor: JobState, excess: Excess) -> bool:
        return bool(excess.keys() & donor.requests)


class TeamQuota(Quota):
    """The `limit` of the job's team."""

    @staticmethod
    def binds(planned: JobState) -> bool:
        return bool(planned.team and planned.team.share.limit)

    def excess(self) -> Excess:
        return self.job.team.excess(self.each, self.replicas) if self.job and self.job.team else {}

    def reasons(self) -> Iterator[Reason]:
        if self.job and (team := self.job.team):
            for name in self.excess():
                used, limit = format_amount(name, team.use[name]), format_amount(name, team.share.limit[name])
                yield Reason("team-limit", f"team {team.name} has {used} of its limit of {limit} {name}")

    def charges(self, donor: JobState, excess: Excess) -> bool:
        return bool(self.job and donor.team is self.job.team)


class KueueQuota(Quota):
    """What the job's ClusterQueue would admit now."""

    def __init__(self, capacity: Capacity, request: RoomRequest) -> None:
        super().__init__(capacity, request)
        self._accounts, self._account = capacity.kueue, self.job.account if self.job else None
        self._borrowing = capacity.settings.kueue_borrowing

    @staticmethod
    def binds(planned: JobState) -> bool:
        return bool(planned.account)

    @staticmethod
    def closed_to(planned: JobState) -> Reason | None:
        account = planned.account
        return Reason("kueue-quota", account.no_growth) if account and account.no_growth else None

    def excess(self) -> Excess:
        if not (self._accounts and self._account):
            return {}
        return shortfall(self._accounts, self._account, self.replicas, self._borrowing)

    def reasons(self) -> Iterator[Reason]:
        accounts, account = self._accounts, self._account
        if accounts and account and (message := refusal(accounts, account, self.replicas, self._borrowing)):
            yield Reason("kueue-quota", message)

    def charges(self, donor: JobState, excess: Excess) -> bool:
        own = self._account
        return bool(own and own.queue and donor.account and donor.account.gives_to(own.queue, own.priority, excess))

    def passes_on(self, excess: Excess) -> bool:
        if not (self._accounts and (account := self._account) and account.queue):
            return True
        # A queue that has borrowed more than it may would see the donors take the difference again.
        within = all(lack <= account.cost[key] * self.replicas for key, lack in excess.items())
        return within and may_move_quota(self._accounts, account.queue)


class VolcanoQuota(Quota):
    """The limits of the pods' Queue in Volcano, and of those above it."""

    @staticmethod
    def binds(planned: JobState) -> bool:
        return any(queue.limit for queue in planned.capacity.volcano.lineage(planned.admitted[0].pod))

    @staticmethod
    def closed_to(planned: JobState) -> Reason | None:
        message = planned.capacity.volcano.not_open(planned.admitted[0].pod)
        return Reason("quota", message) if message else None

    def excess(self) -> Excess:
        return self.capacity.volcano.excess([(fit.pod, pods) for fit, pods in self.pod_sets], growth=bool(self.job))

    def reasons(self) -> Iterator[Reason]:
        return self.capacity.volcano.refusals([(fit.pod, pods) for fit, pods in self.pod_sets], growth=bool(self.job))

    def charges(self, donor: JobState, excess: Excess) -> bool:
        own = self.capacity.volcano.lineage(donor.admitted[0].pod)
        return any(queue in own and name in donor.requests for queue, name in excess)

    def passes_on(self, excess: Excess) -> bool:
        return not (self.job and any(queue.unseen[name] for queue, name in excess))


QUOTAS: tuple[type[Quota], ...] = (NamespaceQuota, CeilingQuota, TeamQuota, KueueQuota, VolcanoQuota)
"""In the order in which jobs shrink for them."""
