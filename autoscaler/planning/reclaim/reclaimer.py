"""Shrinks jobs to make room: on nodes, within quota and under the ceiling."""

import heapq
import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from itertools import combinations

import numpy as np

from autoscaler.fit.fit import Fit
from autoscaler.fit.node_index import Mask
from autoscaler.lifecycle.saves import JUST_SAVED, LONGEST_PAYBACK, WAITING_MARGIN
from autoscaler.model.quantity import devices
from autoscaler.model.reasons import Code
from autoscaler.planning.capacity import Capacity, PodSet
from autoscaler.planning.job_state import JobState
from autoscaler.planning.quotas import QUOTAS, Excess, RoomRequest
from autoscaler.planning.reclaim.candidates import Candidates
from autoscaler.planning.reclaim.constraints import Constraints, Shrink, apply
from autoscaler.planning.reclaim.many_pods import extend_shrink, worst_removal_order
from autoscaler.planning.reclaim.search import Search, least_shrinks
from autoscaler.planning.reclaim.team_floors import DonorTeams

_BUDGET = 2_000_000
"""In rows of candidates looked at: a count and not a time, so that the plan depends on its input alone."""
_SEARCH_EFFORT = 2_000
_GANG_DONORS = 5
_LARGE_GANG = 256  # Beyond it no other donors are tried, for each try places the whole gang many times.
_MANY_PODS = 16  # Up to here, each pod gets a search of its own.
_FAR_AHEAD = 4
"""How many times the receiver's score a donor must have, for a move that restarts a job which was resized recently."""


class Reclaimer:
    """The jobs that are above their minimum, and what each would lose by its first step down.

    Valid until a job grows onto a node that it is not yet on; after that it only misses some candidates.
    """

    def __init__(self, capacity: Capacity, jobs: Sequence[JobState], effort: int = 0) -> None:
        self._capacity = capacity
        self.effort = effort
        self._jobs = [donor for donor in jobs if donor.target > donor.floor]
        self._numbers = {donor.job.key: number for number, donor in enumerate(self._jobs)}
        self._priority = np.array([donor.donor_priority for donor in self._jobs], dtype=np.float64)
        figures = [(donor.job.submitted, donor.job.size, *_waiting_for_save(donor)) for donor in self._jobs]
        self._submitted, self._current, self._unsaved, self._next_save = np.array(figures, np.float64).reshape(-1, 4).T
        self._protected = np.array(
            [donor.cooldown_protects(for_guarantee=False) for donor in self._jobs], dtype=np.bool_
        )
        self._restart_gpus = np.array([devices(donor.requests) * donor.job.restarts for donor in self._jobs])
        # Of each donor's first step down.
        self._able, self._unsettled = np.zeros((2, len(self._jobs)), dtype=np.bool_)
        self._target, self._size, self._before, self._after, self._restarts = np.zeros((5, len(self._jobs)))
        self._teams = DonorTeams(capacity.teams, self._jobs) if capacity.teams and self._jobs else None
        self._stale = np.ones(len(self._jobs), dtype=np.bool_)
        self._lost: dict[JobState, int] = {}
        """The workers that each job loses by the last shrink that was found for one pod."""
        self._seen = len(capacity.resized)
        self._unscored = set(self._numbers)
        self._extremes: dict[object, tuple[float, float]] = {}
        """The lowest priority of any donor, and the best score that one of the receiver's team would keep."""

    @property
    def budget_spent(self) -> bool:
        """From here on, work that only improves the plan is left to the next one."""
        return self.effort > _BUDGET

    def may_find_donors(self, constraints: Constraints) -> bool:
        """A quick test. On a cluster that is evenly shared, it fails for nearly every job."""
        self._rescore()
        rule = constraints.team_rule
        if self._teams and (rule is None or self._teams.others_may_give(rule)):
            return True
        if (key := (constraints.restarts, rule and rule.team)) not in self._extremes:
            able = self._able if constraints.restarts else self._able & (self._restarts == 0)
            own = able & self._teams.members(rule.team) if self._teams and rule else able
            lowest, best = self._priority[able].min(initial=math.inf), self._after[own].max(initial=-math.inf)
            self._extremes[key] = float(lowest), float(best)
        lowest, best = self._extremes[key]
        fair = best >= constraints.min_donor_score and (rule is None or rule.own_team)
        return lowest < constraints.priority or (lowest == constraints.priority and fair)

    def may_give_to(self, planned: JobState) -> bool:
        """A quick test, which needs nothing of the job's pods, for a move of any size to even out shares."""
        step = planned.job.size_above(planned.target)
        if self._teams or step is None:
            return True
        constraints = Constraints.for_share(planned, step, restarts=True)
        return self.may_find_donors(constraints) and bool(self._able_donors(constraints).any())

    def make_room(self, request: RoomRequest, constraints: Constraints) -> list[JobState]:
        """Try to make room for all these pods, on the nodes and within each quota. Returns the jobs that shrank.

        Call it in a trial, and keep that only if the pods then go in.
        """
        pod_sets = request.pod_sets
        capacity, constraints = self._capacity, self._with_teams(self.for_pods(pod_sets, constraints))
        if not self._able_donors(constraints).any():
            return []
        with capacity.undo.trial():
            fits = capacity.place(pod_sets) is not None
        shrinks = [] if fits else self._find_shrinks(pod_sets, constraints)
        if not (fits or shrinks):
            return []
        apply(shrinks)
        gave = [shrink.donor for shrink in shrinks]
        for quota in (kind.of(capacity, request.job) for kind in QUOTAS):
            if quota and (excess := quota.excess(request)):
                gave += self.reduce_excess(constraints, partial(quota.excess, request), partial(quota.charges, request))
                if not quota.passes_on(request, excess):
                    return []
        if constraints.team_rule and not constraints.team_rule.kept_by(gave, constraints.priority):
            return []
        return list(dict.fromkeys(gave))

    def take(
        self,
        planned: JobState,
        size: int,
        constraints: Constraints,
        code: Code,
        *,
        accept: Callable[[list[JobState]], bool] = bool,
        despite: Code | None = None,
    ) -> bool:
        """Grow a job by shrinking others, if `accept` agrees to those that gave, or change nothing."""
        if not self.may_find_donors(constraints):
            return False
        with self._capacity.undo.trial() as trial:
            gave = self.make_room(RoomRequest.to_grow(planned, size), constraints)
            if not gave or not planned.grow(size, despite) or not accept(gave):
                return False
            trial.keep()
        _credit(planned, gave, code)
        return True

    def for_pods(self, pod_sets: Sequence[PodSet], constraints: Constraints) -> Constraints:
        """With the floors for these pods. One that has asked not to preempt others gets only borrowed workers."""
        never = any(fit.pod.shape.spec.preemption_policy == "Never" for fit, _ in pod_sets)
        sizes = np.maximum(self._submitted * never, self._current * (self._protected & constraints.honours_cooldowns))
        if self._restart_gpus.any():
            larger = max((devices(fit.pod.requests) for fit, _ in pod_sets if fit.growth), default=0)
            # A restart scatters the pods that stay, so only a pod that is Pending already gets more than one's room.
            sizes = np.maximum(sizes, self._current * ((self._restart_gpus > 0) & (self._restart_gpus < larger)))
        if constraints.gain < math.inf and self._unsaved.any():
            self._rescore()
            waits = (self._unsaved > constraints.gain * self._next_save) & (self._priority >= constraints.priority)
            sizes = np.maximum(sizes, self._current * (waits & (self._target >= self._current)))
        return constraints._replace(numbers=self._numbers, floors=sizes) if sizes.any() else constraints

    def extend_to_identical(self, gave: Iterable[JobState], pod_set: PodSet, constraints: Constraints) -> None:
        """Jobs that have just made room for one pod make room for more like it, while none costs more than it did."""
        (fit, pods), constraints = pod_set, self.for_pods([pod_set], constraints)
        if pods <= _MANY_PODS or fit.rules:
            return
        # Evening out goes step by step, unless there is only one donor.
        if constraints.evenly and self._able_donors(self._with_teams(constraints)).sum() > 1:
            return
        for donor in gave:
            floor = self._with_teams(constraints).floor(donor)
            if shrink := extend_shrink(donor, fit, pods, floor, self._lost.get(donor, 0)):
                donor.resize(shrink.size, shrink.order)

    def reduce_excess(
        self,
        constraints: Constraints,
        excess: Callable[[], Excess],
        charges: Callable[[JobState, Excess], bool],
    ) -> list[JobState]:
        """Shrink jobs, lowest priority and then best off first, while something is in excess and that lessens it."""

        def entry(donor: JobState) -> tuple[float, float, float, int]:
            number = self._numbers[donor.job.key]
            score = donor.policy.donor_score(donor.target, donor.target - 1)
            return donor.donor_priority, -donor.team_score, -score, -number

        constraints = self._with_teams(constraints)
        donors = [self._jobs[number] for number in self._able_donors(constraints).nonzero()[0].tolist()]
        over = excess()
        heap = sorted(entry(donor) for donor in donors if charges(donor, over))
        self.effort += 20 * len(donors)
        gave = []
        while heap and (over := excess()):
            donor = self._jobs[-(popped := heapq.heappop(heap))[-1]]
            if donor.team and entry(donor) > popped:  # Another job of its team has shrunk since.
                heapq.heappush(heap, entry(donor))
                continue
            floor = (self._with_teams(constraints) if constraints.team_rule else constraints).floor(donor)
            # A pod on a cordoned or overcommitted node frees no load, but the one beneath it may.
            with self._capacity.undo.trial() as trial:
                while not trial.kept and charges(donor, over) and (size := donor.size_below(floor)):
                    self.effort += 200
                    donor.resize(size)
                    if sum(excess().values()) < sum(over.values()):
                        trial.keep()
                        gave.append(donor)
                        heapq.heappush(heap, entry(donor))
        return list(dict.fromkeys(gave))

    def _find_shrinks(self, pod_sets: Sequence[PodSet], constraints: Constraints) -> list[Shrink]:
        if len(pod_sets) == 1 and pod_sets[0].pods == 1:
            return self._cheapest(pod_sets[0].fit, constraints) or []
        candidates = self._fresh_candidates(donors := self._able_donors(constraints))
        for fit, pods in pod_sets:
            rows = candidates.open_to(fit, donors)
            self.effort += _SEARCH_EFFORT + len(rows)
            if candidates.room_for(rows, fit) < pods:
                return []
        shrinks = self._pod_by_pod(pod_sets, constraints, [])
        while shrinks and (short := worst_removal_order(self._capacity, shrinks, pod_sets)):
            shrinks = self._pod_by_pod(pod_sets, constraints, short)
        large = sum(pods for _, pods in pod_sets) > _LARGE_GANG
        final = not shrinks or constraints.evenly or self.budget_spent or large
        return shrinks if final else self._improve(shrinks, pod_sets, constraints)

    def _pod_by_pod(
        self, pod_sets: Sequence[PodSet], constraints: Constraints, so_far: Sequence[Shrink]
    ) -> list[Shrink]:
        gave = dict.fromkeys(shrink.donor for shrink in so_far)
        with self._capacity.undo.trial():
            apply(so_far)
            for fit, pods in pod_sets:
                while pods := pods - sum(count for _, count in fit.place(pods)):
                    shrinks = self._cheapest(fit, self._with_teams(constraints))
                    if not shrinks:
                        return []
                    apply(shrinks)
                    gave |= (donors := dict.fromkeys(shrink.donor for shrink in shrinks))
                    self.extend_to_identical(donors, PodSet(fit, pods), constraints)
            return [Shrink(donor, donor.target, list(donor.replicas)) for donor in gave]

    def _improve(self, best: list[Shrink], pod_sets: Sequence[PodSet], constraints: Constraints) -> list[Shrink]:
        """The cheapest for each pod by itself need not be the cheapest for all of them, so try a few other donors."""
        capacity = self._capacity
        used = {shrink.donor: shrink for shrink in best}
        donors = self._able_donors(constraints) & (self._priority <= max(donor.donor_priority for donor in used))
        others = [self._jobs[number] for number in donors.nonzero()[0].tolist()]
        others.sort(key=lambda donor: (donor not in used, donor.floor - donor.target))
        pool = [used.get(donor) or Shrink(donor, donor.target) for donor in others[:_GANG_DONORS]]
        groups = [group for n in range(1, min(len(best), 3) + 1) for group in combinations(pool, n)]
        for group in [best, *groups] if len(best) > 3 else groups:
            self.effort += 200 * sum(shrink.donor.target for shrink in group)
            shrinks = least_shrinks(capacity, group, constraints, lambda: capacity.place(pod_sets) is not None)
            if shrinks and constraints.cost(shrinks) < constraints.cost(best):
                best = shrinks
        return best

    def _cheapest(self, fit: Fit, constraints: Constraints) -> list[Shrink] | None:
        candidates = self._fresh_candidates(donors := self._able_donors(constraints))
        rows = candidates.open_to(fit, donors)
        self.effort += _SEARCH_EFFORT + len(rows)
        if not len(rows) and not fit.rules:
            return None
        search = Search(self._capacity, candidates, fit, constraints)
        for level in np.unique(self._priority[donors]).tolist():
            search.among(donors & (self._priority <= level), rows[candidates.priority[rows] <= level])
            if search.best:
                break
        self._lost = {donor: donor.target - size for donor, size, _ in search.best or ()}
        return search.best

    def _with_teams(self, constraints: Constraints) -> Constraints:
        """With the floors that the teams' use gives as it is now."""
        if self._teams is None:
            return constraints
        self._rescore()
        receiver, settings = constraints.receiver, self._capacity.settings
        unsettled = self._unsettled | bool(receiver and receiver.unsettled)
        peer = (self._priority == constraints.priority) | (constraints.priority == math.inf)
        margin = 1 + float(settings.min_gain)
        teams = self._teams.floors(constraints.team_rule, self._target, peer, unsettled, margin)
        return constraints._replace(numbers=self._numbers, teams=teams)

    def _able_donors(self, constraints: Constraints) -> Mask:
        """The donors that may come down by at least one step."""
        self._rescore()
        donors: Mask = self._able & constraints.allows(
            slice(None), self._size, self._priority, self._after, self._restarts
        )
        if (receiver := constraints.receiver) and constraints.evenly and not receiver.policy.charges_restarts:
            far_ahead = self._before >= _FAR_AHEAD * receiver.policy.score(receiver.target)
            far_ahead &= self._capacity.now >= receiver.job.established_at
            recent = self._unsettled | receiver.unsettled
            foreign = constraints.teams.foreign if constraints.teams else False
            donors &= far_ahead | ~recent | foreign | (self._priority < constraints.priority)
        if receiver and receiver.job.key in self._numbers:
            donors[self._numbers[receiver.job.key]] = False
        return donors

    def _rescore(self) -> None:
        self._unscored.update(self._capacity.resized[self._seen :])
        self._seen = len(self._capacity.resized)
        while self._unscored:
            if (number := self._numbers.get(self._unscored.pop())) is not None:
                donor = self._jobs[number]
                size = donor.size_below(0)
                self._able[number], self._target[number], self._size[number] = size is not None, donor.target, size or 0
                self._restarts[number] = size is not None and size < donor.job.size <= donor.target
                self._unsettled[number] = donor.unsettled
                self._before[number] = donor.policy.score(donor.target)
                self._after[number] = donor.policy.score(size) if size else -math.inf
                self._stale[number] = True
                self._extremes.clear()

    @cached_property
    def _candidates(self) -> Candidates:
        return Candidates(self._capacity, self._jobs)

    def _fresh_candidates(self, donors: Mask) -> Candidates:
        """Only the rows of these donors can be relied on. Often they are few."""
        candidates = self._candidates
        for number in (self._stale & donors).nonzero()[0].tolist():
            candidates.refresh(number)
            self._stale[number] = False
        return candidates


def _waiting_for_save(donor: JobState) -> tuple[float, float]:
    """Its unsaved seconds, and those for which a receiver would go without its workers if it waited."""
    unsaved, next_in = donor.saves
    if unsaved <= JUST_SAVED:
        return 0, 0
    return unsaved, LONGEST_PAYBACK if next_in is None else next_in / WAITING_MARGIN


def _credit(receiver: JobState, gave: list[JobState], code: Code) -> None:
    """Record that these jobs shrank for its growth. One whose own growth was undone names those that gave to it."""
    for donor in gave:
        earlier: dict[JobState, None] = {}
        if donor.target <= donor.job.size:
            earlier, donor.donors = donor.donors, {}
        for source in () if donor.has_pending else earlier:  # Or else they may give way to its pending pods too.
            source.reasons.forget(donor.job.key)
        for source in (donor, *earlier):
            if source.shrunk:
                source.reasons.give_way(receiver.job.key, code)
                receiver.donors[source] = None
