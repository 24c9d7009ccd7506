"""One job while the plan is made: its target so far, and the room that it holds."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice

from autoscaler.model.job import Job
from autoscaler.model.limits import JobLimits
from autoscaler.model.quantity import CPU, MEMORY, devices
from autoscaler.model.reasons import Code, Reason
from autoscaler.planning.capacity import Capacity, PodSet
from autoscaler.planning.evidence.verdicts import as_measured, judge
from autoscaler.planning.job_pods import JobPods
from autoscaler.planning.job_reasons import JobReasons
from autoscaler.planning.policies.policy import policy_named
from autoscaler.planning.replicas import PlannedReplica, PodOnNode, planned_replicas, uncertain_room

StepCheck = Callable[[int], Iterable[Reason | None]]
"""Why a job may not go from its target to this size."""
Obstacle = Callable[["JobState"], Reason | StepCheck | None]
"""Asked once for each job: why it may not grow at all, a check for each step, or None if it does not apply."""

_SOON = 10  # In restart costs.
_NO_LIMITS = JobLimits()


def better_off(score: float, factor: float) -> float:
    """Scores may be negative."""
    return score * factor if score > 0 else score / factor


class JobState(JobPods):
    """A job's target so far, the replicas that make it up, and the reasons for it."""

    def __init__(
        self, job: Job, capacity: Capacity, obstacles: Sequence[Obstacle] = (), limits: JobLimits | None = None
    ) -> None:
        self.limits = limits or _NO_LIMITS
        self.account = capacity.kueue.of_job.get(job.key) if capacity.kueue else None
        if self.account and self.account.flavors:
            job = self.account.with_flavors(job)
        self.declared_throughput = job.throughput
        job = as_measured(self.limits.applied_to(job), capacity.now)
        super().__init__(job, capacity)
        self.verdicts = judge(job, capacity.settings, capacity.now)
        capacity.replan_times += self.verdicts.replan_times
        self._obstacles = obstacles
        self.target = job.size
        self.cooling = capacity.now < job.cooldown_ends
        self.reasons = JobReasons(job.key)
        self.has_pending = False
        """Whether some of its pods have no node."""
        self.needed = job.minimum if job.sizes else 0
        """The size that others give way for: its minimum, or that of a gang which has yet to start."""
        self.least_growth = 0
        """An obstacle may set the least size that is worth growing to."""
        self.goes_last = True
        """Whether it lets others go first if it was resized recently."""
        self.penalty = 1.0
        """The factor by which it counts as better off than it is, when turns are taken."""
        self._donors: dict[JobState, None] = {}

        self.warnings = list(dict.fromkeys([*job.warnings, *(w for a in self.admitted for w in a.warnings)]))
        if job.kueue and not job.skip and capacity.kueue and capacity.kueue.warning:
            self.warnings.append(capacity.kueue.warning)
        self.donor_priority = self.priority - 0.5 * bool(self.verdicts.unhealthy)
        """An unhealthy job gives way before the others of its priority, whatever its score or its team's share."""
        self.policy = policy_named(capacity.settings.policy)(job, [a.pod for a in self.admitted], capacity)
        self.team = capacity.teams.of_job.get(job.key) if capacity.teams else None
        self.tie_break = 0
        """Its place among all jobs by `size_and_name`. One number is faster to compare."""

    def __str__(self) -> str:
        return str(self.job.key)

    @property
    def shrunk(self) -> bool:
        return self.target < self.job.size

    @property
    def may_grow(self) -> bool:
        return not (self.reasons.held or self.shrunk or self.target >= self.job.maximum or self._holds)

    @property
    def may_grow_soon(self) -> bool:
        """Only a cooldown stops it, and that ends before others could repay the restart of giving its share back."""
        job = self.job
        if not self.cooling or job.cooldown_ends > self.capacity.now + _SOON * job.restart_cost:
            return False
        wants = job.minimum <= job.size == self.target < job.maximum
        return wants and not self.reasons.held and [reason.code for reason in self._holds] == ["cooldown"]

    @property
    def unsettled(self) -> bool:
        """It was resized recently, and this plan does not restart it yet."""
        return self.target == self.job.size and self.capacity.now < self.job.settled_at

    @property
    def team_score(self) -> float:
        return self.team.score(self.requests) if self.team else 0

    def size_and_name(self) -> tuple[object, ...]:
        return devices(self.requests), self.requests.get(CPU, 0), self.requests.get(MEMORY, 0), self.job.key

    def growth_order(self) -> tuple[object, ...]:
        return -self.priority, self.team_score, *self.order_in_team()

    def order_in_team(self) -> tuple[object, ...]:
        score = self.policy.score(self.target)
        return self.grows_last, score if self.penalty == 1 else better_off(score, self.penalty), self.tie_break

    @property
    def grows_last(self) -> bool:
        return self.goes_last and self.policy.recently_resized(self.target)

    def scores(self, sizes: Sequence[int]) -> list[float]:
        """Those that `order_in_team` would go by."""
        scores = self.policy.scores(sizes)
        return scores if self.penalty == 1 else [better_off(score, self.penalty) for score in scores]

    def steps(self, most: int, count: int) -> list[int]:
        """The sizes up to `most` that it would take, turn by turn. At most `count` of them."""
        first = self.next_size()
        return [first, *self.policy.next_sizes(first, most, count - 1)] if isinstance(first, int) else []

    def next_size(self) -> int | Reason:
        size = self.job.minimum if self.target < self.job.minimum else self.policy.next_size(self.target)
        return self.least_growth if isinstance(size, int) and size < self.least_growth else size

    def holds(self) -> Iterator[Reason]:
        """What stops it at any size."""
        if self.reasons.held:
            yield self.reasons.held
        if self.target >= self.job.maximum:
            yield Reason("at-max", f"at its maximum of {self.job.maximum}")
        yield from self._holds

    def obstacles(self, size: int | None = None) -> Iterator[Reason]:
        """All that stops its next step, or one to `size`. The plan gives the first, and `explain` all."""
        yield from self.holds()
        if self.target < self.job.maximum:
            step = size or self.next_size()
            if not isinstance(step, int):
                yield step
                return
            for found in self._prepared:
                yield from filter(None, found(step)) if callable(found) else ()

    @cached_property
    def replicas(self) -> list[PlannedReplica]:
        """Those from `target` on have been removed."""
        return planned_replicas(self.job, self.capacity.node_state.index)

    def step_to(self, size: int) -> list[PodSet]:
        return self.pod_sets_at(self.target) if size == self.target + 1 else self.pod_sets_between(self.target, size)

    def load_to(self, size: int) -> dict[str, int]:
        return {name: amount * (size - self.target) for name, amount in self.requests.items()}

    def may_step(self, size: int) -> bool:
        """By every check but that for fit, which is made by placing the pods and costs most."""
        return not any(reason for check in self._checks_but_fit for reason in check(size))

    def grow(self, size: int) -> bool:
        """Take the whole step, or change nothing."""
        capacity, pod_sets = self.capacity, self.step_to(size)
        if pod_sets and pod_sets[0].fit.known_to_lack_room():
            return False
        if not self.may_step(size) or (placed := capacity.place(pod_sets)) is None:
            return False
        capacity.charge(pod_sets)
        if self.team:
            self.team.charge(self.requests, size - self.target)
        grown = self._new_replicas(size, pod_sets, placed)
        self._set(size, self.replicas[: self.target] + grown if len(self.replicas) > self.target else None, grown)
        return True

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

    def size_below(self, floor: int) -> int | None:
        size = self.job.size_at_most(self.target - 1)
        return size if size is not None and size >= floor else None

    def uncertain_room(self) -> list[PodOnNode]:
        """The room that it is only guessed to free."""
        return uncertain_room(self.replicas, self.target) if self.shrunk else []

    @cached_property
    def _prepared(self) -> list[Reason | StepCheck]:
        return [found for obstacle in self._obstacles if (found := obstacle(self))]

    @cached_property
    def _holds(self) -> list[Reason]:
        return [found for found in self._prepared if isinstance(found, Reason)]

    @cached_property
    def _checks_but_fit(self) -> list[StepCheck]:
        return [found for found in self._prepared if callable(found) and found != self.misfit]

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
