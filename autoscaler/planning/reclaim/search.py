"""The cheapest shrink that is sure to let one pod in."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from autoscaler.fit.fit import Fit
from autoscaler.fit.node_index import Mask, Positions
from autoscaler.planning.capacity import Capacity
from autoscaler.planning.job_state import JobState
from autoscaler.planning.reclaim.candidates import Candidates
from autoscaler.planning.reclaim.constraints import Constraints, Shrink, ShrinkCost, apply
from autoscaler.planning.replicas import order_to_free, ties

# The table is exact for one donor. These bound the searches for what it cannot tell, in a cluster of any size.
_NODES = 8
_BRANCHES = 200
_TIED_DONORS = 4
_BLOCKERS = 16


class Search:
    """The cheapest shrink found so far for one pod."""

    def __init__(self, capacity: Capacity, table: Candidates, fit: Fit, constraints: Constraints) -> None:
        self._capacity, self._table, self._fit, self._constraints = capacity, table, fit, constraints
        self.best: list[Shrink] | None = None
        self._cost: ShrinkCost | None = None

    def among(self, donors: Mask, rows: Positions) -> None:
        """Look for a shrink of these donors, whose rows these are."""
        table, fit, constraints = self._table, self._fit, self._constraints
        clear = rows[fit.passes_rules(table.node[rows])] if fit.rules else rows
        enough = table.enough_alone(clear, fit)
        self._alone(table.allowed(enough, constraints))
        self._together(table.allowed(clear, constraints))

        # Where the order of removal is not known, these rows would be enough if it went our way.
        uncertain = enough[table.best_case_size[enough] > table.size[enough]]
        tied = {table.donors[number]: size for number, size in self._best_cases(uncertain)}
        if any(check.resolved_by_removing for check in fit.rules):
            blockers = [table.donors[number] for number in (donors & table.in_the_way(fit)).nonzero()[0].tolist()]
            tied |= {donor: donor.target - 1 for donor in blockers}
            self._unblock(blockers, rows[~np.isin(rows, clear)])
        best_cases = sorted((Shrink(*item) for item in tied.items()), key=lambda case: constraints.cost([case]))
        for case in [case for case in best_cases if not case.donor.job.picks_pods][:_TIED_DONORS]:
            if self._beats([case]) and (shrink := self._in_any_order(case.donor)):
                self._consider([shrink])

    def _alone(self, rows: Positions) -> None:
        """One donor frees enough on one node."""
        for _ in range(_NODES):
            if not len(rows):
                return
            row = self._table.cheapest(rows, self._constraints)
            if self._consider(self._freeing([self._shrink(row)], int(self._table.node[row]))):
                return
            rows = rows[rows != row]

    def _together(self, rows: Positions) -> None:
        """Several donors free enough on one node."""
        table = self._table
        if self._cost:
            rows = table.cheaper_than(rows, self._cost, self._constraints)
        if len(rows) < 2:
            return
        for node in table.promising_nodes(rows, self._fit, _NODES):
            if shrinks := self._clear_node(node, rows[table.node[rows] == node]):
                self._consider(self._freeing(shrinks, node))

    def _clear_node(self, node: int, rows: Positions) -> list[Shrink] | None:
        """Branch and bound over how much each donor on one node gives."""
        table, free = self._table, self._capacity.node_state.free
        short = {name: n - free[name][node] for name, n in self._fit.needs.amounts.items() if n > free[name][node]}
        if not short or not short.keys() <= table.freed.keys():
            return None
        by_donor: dict[JobState, list[tuple[Shrink, list[float]]]] = {}
        for row in rows.tolist():
            shrink = self._shrink(row)
            by_donor.setdefault(shrink.donor, []).append((shrink, [float(table.freed[name][row]) for name in short]))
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
            cost = self._constraints.cost(shrinks) if shrinks else None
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

    def _best_cases(self, rows: Positions) -> Iterator[tuple[int, int]]:
        best_cases = np.zeros(len(self._table.donors), dtype=np.int64)
        np.maximum.at(best_cases, self._table.donor[rows], self._table.best_case_size[rows].astype(np.int64))
        return ((number, int(best_cases[number])) for number in best_cases.nonzero()[0].tolist())

    def _in_any_order(self, donor: JobState) -> Shrink | None:
        """Some node will do, even if we cannot say which: suppose that every pod that is no help goes first."""
        floor = self._constraints.floor(donor)
        with self._capacity.undo.trial():
            for start, end in list(ties(donor.replicas, donor.target)):
                helpful = set()
                for replica in donor.replicas[start:end]:
                    # Where only amounts count, what helped once helps again.
                    alike = replica if self._fit.rules else tuple((id(pod.requests), n) for pod, n in replica.room)
                    if alike in helpful:
                        continue
                    with self._capacity.undo.trial() as trial:
                        order = list(donor.replicas)
                        order.remove(replica)
                        order.insert(donor.target - 1, replica)
                        donor.resize(donor.target - 1, order)
                        if len(self._fit.feasible()):
                            helpful.add(alike)
                        else:
                            trial.keep()
                    if donor.target <= floor:
                        return None
                if donor.target > start:
                    size = donor.size_below(floor)
                    return Shrink(donor, size, list(donor.replicas)) if size else None
        return None

    def _unblock(self, blockers: list[JobState], rows: Positions) -> None:
        """For nodes that a rule refuses. The pods in the way may be on another node, such as one of the same zone."""
        if not blockers:
            return
        table, fit = self._table, self._fit
        rows = table.allowed(rows[fit.passes_rules(table.node[rows], after_shrinking=True)], self._constraints)
        hosting = rows[np.isin(table.donor[rows], [table.donors.index(donor) for donor in blockers[:_BLOCKERS]])]
        nodes = table.promising_nodes(rows[np.isin(table.node[rows], table.node[hosting])], fit, _NODES // 2)
        nodes += table.promising_nodes(rows, fit, _NODES // 2)
        for node in [None, *dict.fromkeys(nodes)]:
            local = [table.donors[number] for number in table.donor[rows[table.node[rows] == node]].tolist()]
            shrinks = [Shrink(donor, donor.target) for donor in dict.fromkeys(local + blockers[:_BLOCKERS])]
            shrinks = shrinks if node is None else self._freeing(shrinks, node)
            if least := least_shrinks(self._capacity, shrinks, self._constraints, lambda: len(fit.feasible()) > 0):
                self._consider(least)

    def _shrink(self, row: int) -> Shrink:
        return Shrink(self._table.donors[self._table.donor[row]], int(self._table.size[row]))

    def _freeing(self, shrinks: Sequence[Shrink], node: int) -> list[Shrink]:
        return [Shrink(d, size, order_to_free(d.replicas, d.target, node)) for d, size, _ in shrinks]

    def _beats(self, shrinks: Sequence[Shrink]) -> bool:
        return self._cost is None or self._constraints.cost(shrinks) < self._cost

    def _consider(self, shrinks: list[Shrink]) -> bool:
        """Returns whether the shrinks work. The table knows only amounts, and a shrink can also break an affinity."""
        with self._capacity.undo.trial():
            apply(shrinks)
            if not len(self._fit.feasible()):
                return False
        if self._beats(shrinks):
            self.best, self._cost = shrinks, self._constraints.cost(shrinks)
        return True


def least_shrinks(
    capacity: Capacity, shrinks: Sequence[Shrink], constraints: Constraints, works: Callable[[], bool]
) -> list[Shrink]:
    """Shrink these jobs as far as they may go, then give back all that is not needed. Empty if even that fails."""

    def surely_works() -> bool:
        with capacity.undo.trial():
            for shrink in shrinks:
                for pod, node in shrink.donor.uncertain_room():
                    capacity.node_state.add(pod, node)
            return works()

    def give_back(donor: JobState, size: int) -> bool:
        with capacity.undo.trial() as trial:
            donor.resize(size)
            if surely_works():
                trial.keep()
        return trial.kept

    targets = {shrink.donor: shrink.donor.target for shrink in shrinks}
    dearest_first = sorted(
        targets, key=lambda d: (-d.donor_priority, d.shrunk, d.policy.donor_score(d.target, d.target - 1))
    )
    with capacity.undo.trial():
        for donor, _, order in shrinks:
            lowest = donor.job.size_above(constraints.floor(donor) - 1)
            donor.resize(min(lowest or donor.target, donor.target), order)
        if not surely_works():
            return []
        for donor in dearest_first:
            sizes = donor.job.sizes
            low, high = bisect_right(sizes, donor.target), bisect_left(sizes, targets[donor])
            if donor.target < targets[donor] and not give_back(donor, targets[donor]):
                while low < high:
                    middle = (low + high) // 2
                    low, high = (middle + 1, high) if give_back(donor, sizes[middle]) else (low, middle)
        return [Shrink(donor, donor.target, list(donor.replicas)) for donor in targets if donor.target < targets[donor]]
