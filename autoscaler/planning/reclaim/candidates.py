"""What each job could free on each node, as a table, so that the whole cluster is weighed at once.

A row says: for this job to be sure to free this much on this node, it has to come down to this size.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np

from autoscaler.fit.fit import Fit
from autoscaler.fit.node_index import Mask, Positions
from autoscaler.model.quantity import PODS
from autoscaler.planning.capacity import Capacity
from autoscaler.planning.job_state import JobState
from autoscaler.planning.reclaim.constraints import Column, Constraints, ShrinkCost, restart_cost
from autoscaler.planning.replicas import room_of, ties

_FEW_NODES = 16  # Up to here, looking up each node's rows beats a pass over the table.


class Candidates:
    """The table: one column for each figure, and one row for each donor, node and amount."""

    def __init__(self, capacity: Capacity, donors: Sequence[JobState]) -> None:
        """A donor's rows are empty until `refresh`."""
        self._capacity, self.donors = capacity, donors
        # Rows keep their places for good: by donor, then node, then amount. Only what they say changes.
        self._places: list[dict[int, range]] = []
        self._on_node: dict[int, list[int]] = {}
        self._in_the_way: dict[tuple[Fit, int], Mask] = {}
        nodes: list[int] = []
        devices = capacity.node_state.devices
        resources = {PODS, *(devices.devices.requests if devices else ())}
        for donor in donors:
            room = room_of(donor.replicas)
            counts = Counter(node for _, node in room)
            resources.update(*{id(pod.requests): pod.requests for pod, _ in room}.values())
            self._places.append({})
            for node, count in counts.items():
                places = self._places[-1][node] = range(len(nodes), len(nodes) + count)
                self._on_node.setdefault(node, []).extend(places)
                nodes += [node] * count
        lengths = [sum(map(len, places.values())) for places in self._places]
        self._starts = [0, *accumulate(lengths)]
        self.node: Positions = np.array(nodes, dtype=np.intp)
        self.donor: Positions = np.repeat(np.arange(len(donors)), lengths)
        self.priority: Column = np.array([donor.donor_priority for donor in donors], dtype=np.float64)[self.donor]
        self._resources = sorted(resources)
        self._table: Column = np.zeros((6 + len(resources), len(nodes)))
        self.size, self.best_case_size, self._restarts, self._lost, self._before, self._after, *freed = self._table
        """`size` is 0 where the room can never be sure. `best_case_size` is the size if that node's pods go first."""
        self.freed = dict(zip(self._resources, freed, strict=True))

    def refresh(self, number: int) -> None:
        donor, start = self.donors[number], self._starts[number]
        job = donor.job
        rows: list[Sequence[float]] = [[0.0] * len(self._table)] * (self._starts[number + 1] - start)
        places = {node: iter(places) for node, places in self._places[number].items()}
        for node, sure, best_case_size, freed in self._walk(donor):
            # A node that the job has grown onto since the table was made has no place in it.
            if node in places and (place := next(places[node], None)) is not None:
                size = job.size_at_most(sure) or 0
                size = size if size >= donor.floor else 0
                before = donor.policy.donor_score(donor.target, size)
                after = donor.policy.score(size) if size else -math.inf
                restarts = restart_cost(donor, size)
                rows[place - start] = (size, best_case_size, restarts, donor.target - size, before, after, *freed)
        if rows:
            self._table[:, start : start + len(rows)] = np.array(rows, dtype=np.float64).T

    def _walk(self, donor: JobState) -> Iterator[tuple[int, int, int, list[int]]]:
        """In order of removal: a node, the sure and the best-case size, and all that is then freed there."""
        freed: dict[int, list[int]] = {}
        takes = self._capacity.node_state.takes
        nothing, minimum = [0] * len(self._resources), donor.floor
        for start, end in ties(donor.replicas, donor.target):
            if end <= minimum:
                return
            by_node: dict[int, list[list[int]]] = {}
            for replica in donor.replicas[start:end]:
                here: dict[int, list[int]] = {}
                for pod, node in replica.room:
                    amounts = [takes(pod, node, name) for name in self._resources]
                    here[node] = _plus(here[node], amounts) if node in here else amounts
                for node, amounts in here.items():
                    by_node.setdefault(node, []).append(amounts)
            for node, replicas in by_node.items():
                for i, amounts in enumerate(sorted(replicas)[: end - minimum], 1):
                    freed[node] = _plus(freed.get(node, nothing), amounts)
                    sure = end - i if donor.replicas[start].chosen else start + len(replicas) - i
                    yield node, sure, end - i, freed[node]

    def in_the_way(self, fit: Fit) -> Mask:
        """The donors whose pods a rule of this pod objects to."""
        if (key := (fit, len(fit.rules))) not in self._in_the_way:
            found = [any(map(fit.resolved_by_removing, donor.own_pods)) for donor in self.donors]
            self._in_the_way[key] = np.array(found, dtype=np.bool_)
        return self._in_the_way[key]

    def open_to(self, fit: Fit, donors: Mask) -> Positions:
        """The rows of these donors on nodes that the pod is eligible for."""
        nodes = fit.eligible.nodes
        if len(nodes) <= _FEW_NODES:
            rows = np.array(sorted(r for node in nodes.tolist() for r in self._on_node.get(node, ())), dtype=np.intp)
            return rows[donors[self.donor[rows]] & (self.best_case_size[rows] > 0)]
        mask = donors[self.donor] & (self.best_case_size > 0)
        if len(nodes) < len(self._capacity.node_state.index):
            eligible = np.zeros(len(self._capacity.node_state.index), dtype=np.bool_)
            eligible[nodes] = True
            mask &= eligible[self.node]
        return mask.nonzero()[0]

    def allowed(self, rows: Positions, constraints: Constraints) -> Positions:
        rows = rows[self.size[rows] > 0]
        plain = constraints.restarts and constraints.floors is None and not constraints.teams
        if plain and constraints.min_donor_score == -math.inf:
            return rows
        columns = self.size, self.priority, self._after, self._restarts
        return rows[constraints.allows(self.donor[rows], *(column[rows] for column in columns))]

    def enough_alone(self, rows: Positions, fit: Fit) -> Positions:
        for name, amount in reversed(fit.needs.amounts.items()):
            free = self._capacity.node_state.free_array[name][self.node[rows]]
            rows = rows[(free + self.freed[name][rows] if name in self.freed else free) >= amount]
        return rows

    def cheapest(self, rows: Positions, constraints: Constraints) -> int:
        for column, sign in self._cost_columns(constraints):
            values = sign * column[rows]
            rows = rows[values == values.min()]
        return int(rows[0])

    def cheaper_than(self, rows: Positions, cost: ShrinkCost, constraints: Constraints) -> Positions:
        """The rows that could be one of several in a cheaper shrink."""
        less, equal = np.zeros(len(rows), dtype=np.bool_), np.ones(len(rows), dtype=np.bool_)
        for (column, sign), bound in zip(self._cost_columns(constraints)[:-1], cost, strict=False):
            values = sign * column[rows]
            less |= equal & (values < bound)
            equal &= values == bound
        return rows[less]

    def room_for(self, rows: Positions, fit: Fit) -> int:
        """How many such pods there could be room for at the very most."""
        nodes, last = fit.eligible.nodes, self._last(rows)
        room = np.full(len(nodes), np.inf)
        for name, amount in fit.needs.amounts.items():
            free = self._capacity.node_state.free_array[name] + self._per_node(last, self.freed.get(name))
            room = np.minimum(room, free[nodes] // amount)
        return int(np.maximum(room, 0).sum())

    def promising_nodes(self, rows: Positions, fit: Fit, most: int) -> list[int]:
        """Nodes on which these rows together free enough, the likely cheapest first."""
        last = self._last(rows)
        nodes = np.unique(self.node[last])
        share = np.full(len(nodes), 0.01)
        for name, amount in fit.needs.amounts.items():
            lack = amount - self._capacity.node_state.free_array[name][nodes].astype(np.float64)
            share = np.maximum(share, lack / np.maximum(self._per_node(last, self.freed.get(name))[nodes], 0.5))
        nodes, share = nodes[share <= 1], share[share <= 1]
        restarts, lost = (self._per_node(last, column)[nodes] * share for column in (self._restarts, self._lost))
        best: list[int] = nodes[np.lexsort((lost, np.ceil(restarts)))[:most]].tolist()
        return best

    def _cost_columns(self, constraints: Constraints) -> list[tuple[Column, int]]:
        team = constraints.teams.score[self.donor] if constraints.teams else self.priority
        return constraints.cost_terms(self.priority, team, self._restarts, self._lost, self._before, self._after)

    def _last(self, rows: Positions) -> Positions:
        """Of each donor's rows on each node, the one that frees most."""
        donor, node = self.donor[rows], self.node[rows]
        last = np.ones(len(rows), dtype=np.bool_)
        last[:-1] = (donor[1:] != donor[:-1]) | (node[1:] != node[:-1])
        return rows[last]

    def _per_node(self, rows: Positions, column: Column | None) -> Column:
        weights = np.zeros(len(rows)) if column is None else column[rows]
        return np.bincount(self.node[rows], weights, len(self._capacity.node_state.index)).astype(np.float64)


def _plus(a: list[int], b: list[int]) -> list[int]:
    return [x + y for x, y in zip(a, b, strict=True)]
