"""One job while the plan is made: its target so far, and the room that it holds."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice

from autoscaler.lifecycle.saves import saves
from autoscaler.model.job import Job
from autoscaler.model.quantity import CPU, MEMORY, devices
from autoscaler.model.reasons import ANY_SIZE, Code, Reason, Refusal
from autoscaler.model.status import Curve
from autoscaler.planning.capacity import Capacity, PodSet
from autoscaler.planning.job_reasons import GrowthLimits, JobReasons, StepCheck
from autoscaler.planning.owners import believed_cost, settled_at, spared_until
from autoscaler.planning.policies.policy import policy_named
from autoscaler.planning.replicas import JobPods, PlannedReplica, PodOnNode, planned_replicas, uncertain_room
from autoscaler.planning.together.labels import pinned
from autoscaler.speed.curve import as_measured

Standing = Callable[[Job, Capacity], Iterable[Refusal]]
"""What is refused a job however much room there is. Asked of every job before the plan begins."""
GrowthCheck = Callable[["JobState"], Refusal | StepCheck | None]
"""Asked once, of a job that could grow: sizes that it is refused, a check for each step, or None."""

_SOON = 10  # In restart costs.
_LEAST_COST = 2**-10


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
        if stopped := next((refusal for refusal in refusals if refusal.sizes == ANY_SIZE), None):
            job = replace(job, skip=stopped.reason)
        super().__init__(job := as_measured(pinned(job, capacity), capacity.now), capacity)
        self.floor = job.minimum if job.sizes else 0
        """The least size that it may shrink to."""
        for sizes in (refusal.sizes for refusal in refusals if not refusal.sizes.start and refusal.sizes != ANY_SIZE):
            self.floor = max(self.floor, min(job.size_above(sizes.stop - 1) or job.size, job.size))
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
        self._donors: dict[JobState, None] = {}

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
    def may_grow(self) -> bool:
        return not (self.reasons.held or self.shrunk or self.target >= self.job.maximum or self.limits.stops)

    @property
    def may_grow_soon(self) -> bool:
        """Only a cooldown stops it, and that ends before others could repay the restart of giving its share back."""
        job, settings = self.job, self.capacity.settings
        soon = self.capacity.now + _SOON * min(job.restart_cost, settings.restart_cost)
        if not self.cooling or job.cooldown_ends > min(soon, spared_until(job, settings, for_guarantee=False)):
            return False
        wants = job.minimum <= job.size == self.target < job.maximum
        return wants and not self.reasons.held and [reason.code for reason in self.limits.stops] == ["cooldown"]

    @property
    def unsettled(self) -> bool:
        """It was resized recently, and this plan does not restart it yet."""
        return self.target == self.job.size and self.capacity.now < settled_at(self.job, self.capacity.settings)

    @property
    def team_score(self) -> float:
        return self.team.score(self.requests) if self.team else 0

    def is_spared(self, *, for_guarantee: bool) -> bool:
        """Whether its cooldown keeps it from a rebalance. One that keeps shrinking must not put off a guarantee."""
        if not self.cooling or (for_guarantee and self.shrunk):
            return False
        return self.capacity.now < spared_until(self.job, self.capacity.settings, for_guarantee=for_guarantee)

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
        return reason and Refusal.above(self.job.size, reason)

    def at_most(self, size: int) -> int:
        """The size that it comes down to if it may have no more than this."""
        return max(self.job.size_at_most(size) or 0, self.floor)

    def holds(self) -> Iterator[Reason]:
        """What stops it at any size."""
        if self.reasons.held:
            yield self.reasons.held
        if self.target >= self.job.maximum:
            yield Reason("at-max", f"at its maximum of {self.job.maximum}")
        yield from self.limits.stops

    def obstacles(self, size: int | None = None) -> Iterator[Reason]:
        """All that stops its next step, or one to `size`. The plan gives the first, and `explain` all."""
        yield from self.holds()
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
        grown = self._new_replicas(size, pod_sets, placed)
        self._set(size, self.replicas[: self.target] + grown if len(self.replicas) > self.target else None, grown)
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
            for pod, node in replica.held:
                self.capacity.node_state.add(pod, node, sign)
                self.capacity.volcano.charge(pod, sign)
                if self.team:
                    self.team.charge(pod.requests, sign)
            for pod in replica.charged:
                self.capacity.quotas.charge(pod, sign)
        self._set(size, replicas)

    def credit(self, donors: Sequence["JobState"], code: Code) -> None:
        """Record that these jobs shrank for its growth. One whose own growth was undone names those that gave to it."""
        for donor in donors:
            for source in [donor, *(donor._forget_donors() if donor.target <= donor.job.size else ())]:
                if source.shrunk:
                    source.reasons.give_way(self.job.key, code)
                    self._donors[source] = None

    def postpone(self, size: int) -> list[PlannedReplica]:
        """Drop its growth beyond `size`, but leave the room taken, so that it is there for the next plan."""
        grown = self.replicas[size : self.target]
        self._set(size, self.replicas[:size])
        if self.account:
            self.account.keep(len(grown))
        return grown

    def shrink_cost(self, size: int) -> float:
        """The GPU-seconds that a shrink to this size loses. 0 only if the job is not restarted, or is so anyway."""
        if not size < self.job.size <= self.target:
            return 0
        if self.job.status.phase in ("Requested", "Stopping"):  # A resize has interrupted it already.
            return _LEAST_COST
        seconds = believed_cost(self.resize_cost, self.capacity.settings)
        return max(round(seconds), 1) * self.job.size * max(self.gpus, _LEAST_COST)

    def size_below(self, floor: int) -> int | None:
        size = self.job.size_at_most(self.target - 1)
        return size if size is not None and size >= max(floor, self.floor) else None

    def uncertain_room(self) -> list[PodOnNode]:
        """The room that it is only guessed to free."""
        return uncertain_room(self.replicas, self.target) if self.shrunk else []

    def _new_replicas(self, size: int, pod_sets: list[PodSet], placed: list[list[int]]) -> list[PlannedReplica]:
        rank = self.job.replicas[0].rank - 1 if self.job.replicas else -1
        if len(self.admitted) == len(pod_sets) == 1:
            charged = (pod := pod_sets[0].fit.pod,)
            on_node = {node: ((pod, node),) for node in set(placed[0])}
            return [PlannedReplica(rank, on_node[node], charged, (), True) for node in placed[0]]
        nodes = {fit: iter(some) for (fit, _), some in zip(pod_sets, placed, strict=True)}
        grown = []
        for index in range(self.target, size):
            held = [(fit.pod, node) for fit, pods in self.pod_sets_at(index) for node in islice(nodes[fit], pods)]
            grown.append(PlannedReplica(rank, tuple(held), tuple(pod for pod, _ in held), chosen=True))
        return grown

    def _forget_donors(self) -> list["JobState"]:
        donors, self._donors = list(self._donors), {}
        if not self.has_pending:  # Or else they may give way to its pending pods too.
            for donor in donors:
                donor.reasons.forget(self.job.key)
        return donors

    def _set(self, size: int, replicas: list[PlannedReplica] | None, grown: Sequence[PlannedReplica] = ()) -> None:
        self.capacity.undo.record(self._restore, self.target, self.replicas, len(self.replicas))
        if replicas is None:
            self.replicas.extend(grown)
        else:
            self.replicas = replicas
        self.target = size
        if self.account:
            self.account.resize(size)
        self.capacity.resized.append(self.job.key)

    def _restore(self, size: int, replicas: list[PlannedReplica], length: int) -> None:
        del replicas[length:]
        self.target, self.replicas = size, replicas
        if self.account:
            self.account.resize(size)
        self.capacity.resized.append(self.job.key)
