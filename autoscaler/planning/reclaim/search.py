"""The cheapest shrink that is sure to let one pod in."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from autoscaler.fit.fit import Fit
from autoscaler.fit.node_index import Mask
from autoscaler.planning.capacity import Capacity
from autoscaler.planning.job_state import JobState
from autoscaler.planning.policies.policy import Policy
from autoscaler.planning.reclaim.candidates import Candidates, Rows
from autoscaler.planning.reclaim.constraints import Constraints, Shrink, ShrinkCost
from autoscaler.planning.replicas import order_to_free, ties

# The table is exact for one donor. These bound the searches for what it cannot tell, in a cluster of any size.
_NODES = 8
_BRANCHES = 200
_TIED_DONORS = 4
_BLOCKERS = 16


class Search:
    def __init__(
        self, capacity: Capacity, candidates: Candidates, policy: Policy, fit: Fit, constraints: Constraints
    ) -> None:
        self._capacity, self._candidates, self._policy, self._fit, self._constraints = (
            capacity,
            candidates,
            policy,
            fit,
            constraints,
        )
        self.best: list[Shrink] | None = None
        self._cost: ShrinkCost | None = None

    def among(self, donors: Mask, rows: Rows) -> None:
        """Look for a shrink of these donors, whose rows these are."""
        candidates, fit, constraints = self._candidates, self._fit, self._constraints
        clear = rows[fit.passes_rules(candidates.node[rows])] if fit.rules else rows
        enough = candidates.enough_alone(clear, fit)
        self._alone(candidates.allowed(enough, constraints))
        self._together(candidates.allowed(clear, constraints))

        hopeful = enough[candidates.best_case_size[enough] > candidates.size[enough]]
        tied = {candidates.donors[number]: best_case_size for number, best_case_size in self._best_cases(hopeful)}
        if any(check.resolved_by_removing for check in fit.rules):
            minded = [candidates.donors[number] for number in donors.nonzero()[0].tolist()]
            minded = [planned for planned in minded if any(map(fit.resolved_by_removing, planned.own_pods()))]
            tied |= {planned: planned.target - 1 for planned in minded}
            self._unblock(minded, rows[~np.isin(rows, clear)])
        best_cases = sorted(
            (Shrink(planned, size) for planned, size in tied.items()), key=lambda c: constraints.cost([c], self._policy)
        )
        for best_case_size in [
            best_case_size for best_case_size in best_cases if not best_case_size.planned.job.picks_pods
        ][:_TIED_DONORS]:
            if self._beats([best_case_size]) and (shrink := self._whichever_go(best_case_size.planned)):
                self._consider([shrink])

    def _alone(self, rows: Rows) -> None:
        for _ in range(_NODES):
            if not len(rows):
                return
            row = self._candidates.cheapest(rows, self._constraints)
            if self._consider(self._aim([self._shrink(row)], int(self._candidates.node[row]))):
                return
            rows = rows[rows != row]

    def _together(self, rows: Rows) -> None:
        candidates = self._candidates
        if self._cost:
            rows = candidates.cheaper_than(rows, self._cost, self._constraints)
        if len(rows) < 2:
            return
        for node in candidates.promising_nodes(rows, self._fit, _NODES):
            if shrinks := self._clear_node(node, rows[candidates.node[rows] == node]):
                self._consider(self._aim(shrinks, node))

    def _clear_node(self, node: int, rows: Rows) -> list[Shrink] | None:
        """Branch and bound over how much each donor on one node gives."""
        candidates, free = self._candidates, self._capacity.node_state.free
        short = {name: n - free[name][node] for name, n in self._fit.needs.amounts.items() if n > free[name][node]}
        if not short or not short.keys() <= candidates.freed.keys():
            return None
        by_donor: dict[JobState, list[tuple[Shrink, list[float]]]] = {}
        for row in rows.tolist():
            shrink = self._shrink(row)
            by_donor.setdefault(shrink.planned, []).append(
                (shrink, [float(candidates.freed[name][row]) for name in short])
            )
        lack = [float(amount) for amount in short.values()]
        options = sorted(
            by_donor.values(), key=lambda o: -sum(min(f / n, 1) for f, n in zip(o[-1][1], lack, strict=True))
        )
        to_come = np.cumsum([choices[-1][1] for choices in reversed(options)], axis=0)[::-1].tolist()

        best, bound = None, self._cost
        pending: list[tuple[int, list[Shrink], list[float]]] = [(0, [], lack)]
        for _ in range(_BRANCHES + 3 * len(rows)):
            if not pending:
                break
            i, shrinks, lack = pending.pop()
            cost = self._constraints.cost(shrinks, self._policy) if shrinks else None
            if cost and bound and cost >= bound:
                continue
            if max(lack) <= 0:
                best, bound = shrinks, cost
            elif i < len(options) and all(n <= most for n, most in zip(lack, to_come[i], strict=True)):
                pending.append((i + 1, shrinks, lack))
                for shrink, freed in options[i]:
                    pending.append((i + 1, [*shrinks, shrink], [n - f for n, f in zip(lack, freed, strict=True)]))
                    if max(pending[-1][2]) <= 0:
                        break
        return best

    def _best_cases(self, rows: Rows) -> Iterator[tuple[int, int]]:
        best_cases = np.zeros(len(self._candidates.donors), dtype=np.int64)
        np.maximum.at(best_cases, self._candidates.donor[rows], self._candidates.best_case_size[rows].astype(np.int64))
        return ((number, int(best_cases[number])) for number in best_cases.nonzero()[0].tolist())

    def _whichever_go(self, planned: JobState) -> Shrink | None:
        """Some node will do, even if we cannot say which: suppose that every pod that is no help goes first."""
        floor = self._constraints.floor(planned, self._policy)
        with self._capacity.undo.trial():
            for start, end in list(ties(planned.replicas, planned.target)):
                helpful = set()
                for replica in planned.replicas[start:end]:
                    # Where only amounts count, what helped once helps again.
                    alike = (
                        replica if self._fit.rules else tuple((id(pod.requests), node) for pod, node in replica.held)
                    )
                    if alike in helpful:
                        continue
                    with self._capacity.undo.trial() as trial:
                        order = list(planned.replicas)
                        order.remove(replica)
                        order.insert(planned.target - 1, replica)
                        planned.resize(planned.target - 1, order)
                        if len(self._fit.feasible()):
                            helpful.add(alike)
                        else:
                            trial.keep()
                    if planned.target <= floor:
                        return None
                if planned.target > start:
                    size = planned.size_below(floor)
                    return Shrink(planned, size, list(planned.replicas)) if size else None
        return None

    def _unblock(self, minded: list[JobState], rows: Rows) -> None:
        """For nodes that a rule refuses. The pods in the way may be on another node, such as one of the same zone."""
        if not minded:
            return
        candidates, fit = self._candidates, self._fit
        rows = candidates.allowed(
            rows[fit.passes_rules(candidates.node[rows], after_shrinking=True)], self._constraints
        )
        hosting = rows[
            np.isin(candidates.donor[rows], [candidates.donors.index(planned) for planned in minded[:_BLOCKERS]])
        ]
        nodes = candidates.promising_nodes(
            rows[np.isin(candidates.node[rows], candidates.node[hosting])], fit, _NODES // 2
        )
        nodes += candidates.promising_nodes(rows, fit, _NODES // 2)
        for node in [None, *dict.fromkeys(nodes)]:
            local = [
                candidates.donors[number] for number in candidates.donor[rows[candidates.node[rows] == node]].tolist()
            ]
            shrinks = [Shrink(planned, planned.target) for planned in dict.fromkeys(local + minded[:_BLOCKERS])]
            shrinks = shrinks if node is None else self._aim(shrinks, node)
            if least := least_shrinks(
                self._capacity, shrinks, self._constraints, self._policy, lambda: len(fit.feasible()) > 0
            ):
                self._consider(least)

    def _shrink(self, row: int) -> Shrink:
        return Shrink(self._candidates.donors[self._candidates.donor[row]], int(self._candidates.size[row]))

    def _aim(self, shrinks: Sequence[Shrink], node: int) -> list[Shrink]:
        return [Shrink(d, size, order_to_free(d.replicas, d.target, node)) for d, size, _ in shrinks]

    def _beats(self, shrinks: Sequence[Shrink]) -> bool:
        return self._cost is None or self._constraints.cost(shrinks, self._policy) < self._cost

    def _consider(self, shrinks: list[Shrink]) -> bool:
        """Returns whether the cuts work. The table knows only amounts, and a shrink can also break an affinity."""
        with self._capacity.undo.trial():
            for planned, size, order in shrinks:
                planned.resize(size, order)
            if not len(self._fit.feasible()):
                return False
        if self._beats(shrinks):
            self.best, self._cost = shrinks, self._constraints.cost(shrinks, self._policy)
        return True


def least_shrinks(
    capacity: Capacity, shrinks: Sequence[Shrink], constraints: Constraints, policy: Policy, works: Callable[[], bool]
) -> list[Shrink]:
    """Shrink these jobs as far as they may go, then give back all that is not needed. Empty if even that fails."""

    def surely_works() -> bool:
        with capacity.undo.trial():
            for shrink in shrinks:
                for pod, node in shrink.planned.uncertain_room():
                    capacity.node_state.add(pod, node)
            return works()

    def give_back(planned: JobState, size: int) -> bool:
        with capacity.undo.trial() as trial:
            planned.resize(size)
            if surely_works():
                trial.keep()
        return trial.kept

    targets = {shrink.planned: shrink.planned.target for shrink in shrinks}
    dearest_first = sorted(targets, key=lambda d: (-d.priority, d.shrunk, policy.score(d.job, d.target)))
    with capacity.undo.trial():
        for planned, _, order in shrinks:
            lowest = planned.job.size_above(constraints.floor(planned, policy) - 1)
            planned.resize(min(lowest or planned.target, planned.target), order)
        if not surely_works():
            return []
        for planned in dearest_first:
            sizes = planned.job.sizes
            low, high = bisect_right(sizes, planned.target), bisect_left(sizes, targets[planned])
            if planned.target < targets[planned] and not give_back(planned, targets[planned]):
                while low < high:
                    middle = (low + high) // 2
                    low, high = (middle + 1, high) if give_back(planned, sizes[middle]) else (low, middle)
        return [
            Shrink(planned, planned.target, list(planned.replicas))
            for planned in targets
            if planned.target < targets[planned]
        ]
