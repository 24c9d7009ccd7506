"""One job while the plan is made: its target so far, and the room that it holds."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from autoscaler.lifecycle.saves import saves
from autoscaler.model.job import Job
from autoscaler.model.quantity import CPU, MEMORY, devices
from autoscaler.model.reasons import ANY_SIZE, Code, Reason, Refusal
from autoscaler.model.status import Curve
from autoscaler.planning.capacity import Capacity, PodSet
from autoscaler.planning.job_reasons import GrowthLimits, JobReasons, StepCheck
from autoscaler.planning.node_labels import pinned
from autoscaler.planning.owners import protected_until, settled_at
from autoscaler.planning.policies.policy import policy_named
from autoscaler.planning.replicas import JobPods, PlannedReplica, PodOnNode, planned_replicas, uncertain_room
from autoscaler.speed.curve import as_measured

Standing = Callable[[Job, Capacity], Iterable[Refusal]]
"""What is refused a job however much room there is. Asked of every job before the plan begins."""
GrowthCheck = Callable[["JobState"], Refusal | StepCheck | None]
"""Asked once, of a job that could grow: sizes that it is refused, a check for each step, or None."""


class JobState(JobPods):
    """A job's target so far, the replicas that make it up, and the reasons for it."""

    def __init__(
        self, job: Job, capacity: Capacity, refusals: Sequence[Refusal] = (), checks: Sequence[GrowthCheck] = ()
    ) -> None:
        self.observed, self.refusals, self._checks = job, refusals, checks
        """The job as it is, with its status advanced. `job` is as the plan goes by it."""
        self.account = capacity.kueue.of_job.get(job.key) if capacity.kueue else None
        if self.account and self.account.flavors:
            job = self.account.with_flavors(job)
        if left_alone := next((refusal for refusal in refusals if refusal.sizes == ANY_SIZE), None):
            job = replace(job, skip=left_alone.reason)
        super().__init__(job := as_measured(pinned(job, capacity), capacity.now), capacity)
        self.floor = job.minimum if job.sizes else 0
        """The least size that it may shrink to."""
        for refusal in refusals:
            if not refusal.sizes.start and refusal.sizes != ANY_SIZE:
                self.floor = max(self.floor, min(job.size_above(refusal.sizes.stop - 1) or job.size, job.size))
        self.saves = saves(self.observed, capacity.now)
        self.resize_cost = job.restart_cost + self.saves.unsaved
        """The seconds of training that a resize would cost it now."""
        self.unhealthy = any(refusal.reason.code == "unhealthy" for refusal in refusals)
        self.target = job.size
        self.cooling = capacity.now < job.cooldown_ends
        back_off = job.status.back_off("taken-back")
        self.may_take = not back_off or capacity.now >= back_off.until + capacity.moment.timing.longest_back_off
        """Whether others restart for its growth. They do not while its new pods may well be refused, or not bind."""
        self.reasons = JobReasons(job.key)
        self.has_pending = False
        """Whether some of its pods have no node."""
        self.needed = job.minimum if job.sizes else 0
        """The size that others give way for: its minimum, or that of a gang which has yet to start."""
        self.donors: dict[JobState, None] = {}
        """The jobs that shrink for its growth."""
        self.donor_priority = self.priority - 0.5 * self.unhealthy
        """An unhealthy job gives way before the others of its priority, whatever its score or its team's share."""
        self.policy = policy_named(capacity.settings.policy)(job, [a.pod for a in self.admitted], capacity)
        self.team = capacity.teams.of_job.get(job.key) if capacity.teams else None

    def __str__(self) -> str:
        return str(self.job.key)

    @cached_property
    def limits(self) -> GrowthLimits:
        """Found on first use, since they cost more than all else about a job."""
        found = filter(None, (check(self) for check in self._checks))
        return GrowthLimits(self.job, [*self.refusals, *found], self.misfit)

    @property
    def declared_throughput(self) -> Curve:
        return self.observed.throughput

    @property
    def shrunk(self) -> bool:
        return self.target < self.job.size

    @property
    def added(self) -> list[PlannedReplica]:
        """The replicas by which it grows."""
        return self.replicas[self.job.size : self.target]

    @property
    def removed(self) -> list[PlannedReplica]:
        """The replicas by which it shrinks."""
        return self.replicas[self.target :] if self.shrunk else []

    @property
    def may_grow(self) -> bool:
        return not (self.reasons.growth_stop or self.shrunk or self.target >= self.job.maximum or self.limits.stops)

    @property
    def unsettled(self) -> bool:
        """It was resized recently, and this plan does not restart it yet."""
        return self.target == self.job.size and self.capacity.now < settled_at(self.job, self.capacity.settings)

    @property
    def team_score(self) -> float:
        return self.team.score(self.requests) if self.team else 0

    def cooldown_protects(self, *, for_guarantee: bool) -> bool:
        """Whether its cooldown keeps it from a rebalance. One that keeps shrinking must not put off a guarantee."""
        if not self.cooling or (for_guarantee and self.shrunk):
            return False
        return self.capacity.now < protected_until(self.job, self.capacity.settings, for_guarantee=for_guarantee)

    @cached_property
    def worker_size(self) -> Hashable:
        """Workers with the same one can take each other's places."""
        return self.gpus or frozenset(self.requests.items())

    @cached_property
    def tie_break(self) -> tuple[object, ...]:
        """Of jobs that are equally well off, the one with the smallest workers grows first."""
        return devices(self.requests), self.requests.get(CPU, 0), self.requests.get(MEMORY, 0), self.job.key

    def next_size(self) -> int | None:
        """The size that it would grow to next. None if its policy would have it stay."""
        return step if isinstance(step := self._next_step(), int) else None

    def _next_step(self) -> int | Reason:
        size = self.job.minimum if self.target < self.job.minimum else self.policy.next_size(self.target)
        for refusal in self.limits.too_small if isinstance(size, int) else ():
            size = refusal.sizes.stop if size in refusal.sizes else size
        return size

    def refuse(self, refusal: Refusal) -> None:
        """One more, before the steps begin. A shrink passes over the sizes just below its own if those are refused."""
        self.refusals, sizes = [*self.refusals, refusal], refusal.sizes
        if not sizes.start:
            self.floor = self.job.size
        elif sizes.stop == self.job.size:
            self.job = replace(self.job, sizes=[size for size in self.job.sizes if size not in sizes])

    def no_growth(self, reason: Reason | None) -> Refusal | None:
        """The refusal of every growth, if there is a reason."""
        return reason and Refusal.above(self.job.size, reason)

    def at_most(self, size: int) -> int:
        """The size that it comes down to if it may have no more than this."""
        return max(self.job.size_at_most(size) or 0, self.floor)

    def growth_stops(self) -> Iterator[Reason]:
        """What stops it at any size."""
        if self.reasons.growth_stop:
            yield self.reasons.growth_stop
        if self.target >= self.job.maximum:
            yield Reason("at-max", f"at its maximum of {self.job.maximum}")
        yield from self.limits.stops

    def obstacles(self, size: int | None = None) -> Iterator[Reason]:
        """All that stops its next step, or one to `size`. The plan gives the first, and `explain` all."""
        yield from self.growth_stops()
        if self.target >= self.job.maximum:
            return
        if not isinstance(step := size or self._next_step(), int):
            yield step
            return
        least, too_small = self.job.size_above(self.job.size) or step, self.limits.too_small
        # Where not even the least growth has room, that is the better reason.
        if too_small and self.target < least and not any(self.misfit(least)) and any(self.misfit(step)):
            yield from (refusal.reason for refusal in too_small if refusal.sizes.stop == step)
        yield from self.limits.against(step)

    @cached_property
    def replicas(self) -> list[PlannedReplica]:
        """Those from `target` on have been removed."""
        return planned_replicas(self.job, self.capacity.node_state.index)

    def step_to(self, size: int) -> list[PodSet]:
        return self.pod_sets_at(self.target) if size == self.target + 1 else self.pod_sets_between(self.target, size)

    def grow(self, size: int, despite: Code | None = None) -> bool:
        """Take the whole step, or change nothing. A check that refuses with the code `despite` is passed over."""
        capacity, pod_sets = self.capacity, self.step_to(size)
        if pod_sets and pod_sets[0].fit.known_to_lack_room():
            return False
        if not self.limits.allow(size, despite) or (placed := capacity.place(pod_sets)) is None:
            return False
        capacity.charge(pod_sets)
        if self.team:
            self.team.charge(self.requests, size - self.target)
        grown = self.new_replicas(range(self.target, size), pod_sets, placed)
        # A copy at each step would make a large growth quadratic.
        self._set(size, self.replicas[: self.target] if len(self.replicas) > self.target else self.replicas)
        self.replicas += grown
        return True

    def take_step(self) -> bool:
        """Grow to its next size, or change nothing."""
        return (size := self.next_size()) is not None and self.grow(size)

    def misfit(self, size: int) -> Iterator[Reason]:
        if refusal := self.capacity.misfit(self.step_to(size), "one more"):
            yield Reason("no-node-fits", refusal)

    def resize(self, size: int, order: Sequence[PlannedReplica] | None = None) -> None:
        """Remove the last replicas, or put them back. `order` is a new guess at, or choice of, their order."""
        replicas = self.replicas if order is None else list(order)
        sign = 1 if size > self.target else -1
        for replica in replicas[min(size, self.target) : max(size, self.target)]:
            for pod, node in replica.room:
                self.capacity.node_state.add(pod, node, sign)
                self.capacity.volcano.charge(pod, sign)
                if self.team:
                    self.team.charge(pod.requests, sign)
            for pod in replica.charged:
                self.capacity.quotas.charge(pod, sign)
        self._set(size, replicas)

    def postpone(self, size: int) -> list[PlannedReplica]:
        """Drop its growth beyond `size`, but leave the room taken, so that it is there for the next plan."""
        grown = self.replicas[size : self.target]
        self._set(size, self.replicas[:size])
        if self.account:
            self.account.keep(len(grown))
        return grown

    def size_below(self, floor: int) -> int | None:
        size = self.job.size_at_most(self.target - 1)
        return size if size is not None and size >= max(floor, self.floor) else None

    def uncertain_room(self) -> list[PodOnNode]:
        """The room that it is only guessed to free."""
        return uncertain_room(self.replicas, self.target) if self.shrunk else []

    def _set(self, size: int, replicas: list[PlannedReplica]) -> None:
        self.capacity.undo.record(self._restore, self.target, self.replicas, len(self.replicas))
        self._restore(size, replicas, len(replicas))

    def _restore(self, size: int, replicas: list[PlannedReplica], length: int) -> None:
        del replicas[length:]
        self.target, self.replicas = size, replicas
        if self.account:
            self.account.resize(size)
        self.capacity.resized.append(self.job.key)
