"""Shrinks jobs to make room: on nodes, within quota and under the ceiling."""

import heapq
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import combinations

import numpy as np

from autoscaler.fit.fit import Fit
from autoscaler.model.reasons import Code
from autoscaler.planning.capacity import Capacity, PodSet
from autoscaler.planning.job_state import JobState
from autoscaler.planning.quotas import QUOTAS, Excess, RoomRequest
from autoscaler.planning.reclaim.constraints import Constraints, Shrink, apply
from autoscaler.planning.reclaim.donors import Donors
from autoscaler.planning.reclaim.many_pods import extend_shrink, worst_removal_order
from autoscaler.planning.reclaim.search import Search, least_shrinks

_BUDGET = 2_000_000
"""In rows of candidates looked at: a count and not a time, so that the plan depends on its input alone."""
_SEARCH_EFFORT = 2_000
_GANG_DONORS = 5
_LARGE_GANG = 256  # Beyond it no other donors are tried, for each try places the whole gang many times.
_MANY_PODS = 16  # Up to here, each pod gets a search of its own.


class Reclaimer:
    """Finds shrinks among some jobs, and counts the effort that it has spent.

    Valid until a job grows onto a node that it is not yet on; after that it only misses some candidates.
    """

    def __init__(self, capacity: Capacity, jobs: Sequence[JobState], effort: int = 0) -> None:
        self._capacity, self.donors, self.effort = capacity, Donors(capacity, jobs), effort
        self._lost: dict[JobState, int] = {}
        """The workers that each job loses by the last shrink that was found for one pod."""

    @property
    def budget_spent(self) -> bool:
        """From here on, work that only improves the plan is left to the next one."""
        return self.effort > _BUDGET

    def make_room(self, request: RoomRequest, constraints: Constraints) -> list[JobState]:
        """Try to make room for all these pods, on the nodes and within each quota. Returns the jobs that shrank.

        Call it in a trial, and keep that only if the pods then go in.
        """
        capacity, pod_sets = self._capacity, request.pod_sets
        constraints = self.donors.with_teams(self.donors.for_pods(pod_sets, constraints))
        if not self.donors.able(constraints).any():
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
        if not self.donors.may_give(constraints):
            return False
        with self._capacity.undo.trial() as trial:
            gave = self.make_room(RoomRequest.to_grow(planned, size), constraints)
            if not gave or not planned.grow(size, despite) or not accept(gave):
                return False
            trial.keep()
        _credit(planned, gave, code)
        return True

    def extend_to_identical(self, gave: Iterable[JobState], pod_set: PodSet, constraints: Constraints) -> None:
        """Jobs that have just made room for one pod make room for more like it, while none costs more than it did."""
        (fit, pods), constraints = pod_set, self.donors.for_pods([pod_set], constraints)
        if pods <= _MANY_PODS or fit.rules:
            return
        # Evening out goes step by step, unless there is only one donor.
        if constraints.evenly and self.donors.able(self.donors.with_teams(constraints)).sum() > 1:
            return
        for donor in gave:
            floor = self.donors.with_teams(constraints).floor(donor)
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
            number = self.donors.numbers[donor.job.key]
            score = donor.policy.donor_score(donor.target, donor.target - 1)
            return donor.donor_priority, -donor.team_score, -score, -number

        constraints = self.donors.with_teams(constraints)
        donors = self.donors.among(self.donors.able(constraints))
        over = excess()
        heap = sorted(entry(donor) for donor in donors if charges(donor, over))
        self.effort += 20 * len(donors)
        gave = []
        while heap and (over := excess()):
            donor = self.donors.jobs[-(popped := heapq.heappop(heap))[-1]]
            if donor.team and entry(donor) > popped:  # Another job of its team has shrunk since.
                heapq.heappush(heap, entry(donor))
                continue
            floor = (self.donors.with_teams(constraints) if constraints.team_rule else constraints).floor(donor)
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
        candidates = self.donors.candidates(able := self.donors.able(constraints))
        for fit, pods in pod_sets:
            rows = candidates.open_to(fit, able)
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
                    shrinks = self._cheapest(fit, self.donors.with_teams(constraints))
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
        highest = max(donor.donor_priority for donor in used)
        others = self.donors.among(self.donors.able(constraints) & (self.donors.priority <= highest))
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
        candidates = self.donors.candidates(able := self.donors.able(constraints))
        rows = candidates.open_to(fit, able)
        self.effort += _SEARCH_EFFORT + len(rows)
        if not len(rows) and not fit.rules:
            return None
        search = Search(self._capacity, candidates, fit, constraints)
        for level in np.unique(self.donors.priority[able]).tolist():
            search.among(able & (self.donors.priority <= level), rows[candidates.priority[rows] <= level])
            if search.best:
                break
        self._lost = {donor: donor.target - size for donor, size, _ in search.best or ()}
        return search.best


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
