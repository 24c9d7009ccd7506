"""What the steps decided, as a `Plan`."""

from collections import Counter

from autoscaler.fit.node_state import Layout
from autoscaler.fit.unread import unchecked
from autoscaler.model.job import Reason
from autoscaler.model.plan import Action, JobPlan, Load, NodePlan, Plan
from autoscaler.model.quantity import CPU, MEMORY, PODS, is_extended, resource_order
from autoscaler.model.settings import MaxLoad
from autoscaler.model.times import format_duration, format_time
from autoscaler.planning.job_state import Draft
from autoscaler.planning.pending.results import Line, merged
from autoscaler.planning.replicas import split_tie
from autoscaler.planning.state import Board
from autoscaler.planning.stranded import stranded

_AFTER_SHRINKS = Reason("terminating-pods", "more may fit once this plan's shrinks have happened")


class Outcome:
    """Made before the steps run, since the plan also tells how things stood."""

    def __init__(self, board: Board, max_load: MaxLoad) -> None:
        self._board, self._max_load = board, max_load
        layout = board.room.layout
        self._used = dict(layout.used)
        self._free = {name: list(amounts) for name, amounts in layout.free.items()}
        self._stranded = stranded(layout, [a.pod for draft in board.all_drafts for a in draft.admitted])

    def plan(self, lines: list[Line]) -> Plan:
        board, cluster = self._board, self._board.room.cluster
        jobs = [self._job(draft) for draft in board.all_drafts if draft.job.opted_in]
        board.settle()
        gap = unchecked(cluster, [admitted.pod for draft in board.drafts for admitted in draft.admitted])
        return Plan(
            taken_at=None if cluster.taken_at is None else format_time(cluster.taken_at),
            load=self._load(board.room.layout),
            nodes=self._nodes(board.room.layout),
            jobs=jobs,
            waiting=merged(lines, board.room.layout.index),
            warnings=[*cluster.warnings, *([gap] if gap else [])],
        )

    def _load(self, layout: Layout) -> dict[str, Load]:
        over = self._board.room.ceiling.excess()
        return {
            name: Load(
                before=used / capacity if capacity else 0.0,
                after=layout.used[name] / capacity if capacity else 0.0,
                max=float(self._max_load.of(name)),
                allocatable=capacity,
                over=name in over,
            )
            for name, used in sorted(self._used.items(), key=lambda item: resource_order(item[0]))
            for capacity in [layout.capacity[name]]
            # Every node lists hugepages and storage; they are worth a line only once something asks for them.
            if name in (CPU, MEMORY)
            or (capacity and (is_extended(name) or name in self._max_load.by_resource))
            or (name != PODS and (used or layout.used[name]))
        }

    def _nodes(self, layout: Layout) -> list[NodePlan]:
        names = sorted(self._free, key=resource_order)
        columns = [(n, layout.allocatable[n], self._free[n], layout.free[n]) for n in names]
        nodes = []
        for i, node in enumerate(layout.index.nodes):
            allocatable, free, free_after = {}, {}, {}
            for name, capacity, before, after in columns:
                if name in node.allocatable or before[i]:
                    allocatable[name], free[name], free_after[name] = capacity[i], before[i], after[i]
            nodes.append(
                NodePlan(
                    node.name,
                    node.usable,
                    free,
                    allocatable,
                    free_after,
                    self._stranded.get(i, {}),
                    "cordoned" if node.cordoned else "ready" if node.ready else "not-ready",
                )
            )
        return nodes

    def _job(self, draft: Draft) -> JobPlan:
        job, nodes = draft.job, self._board.room.layout.index.nodes
        action: Action = "skip" if job.skip else "hold"
        placements, removes = Counter[int](), []
        if draft.target > job.size:
            action = "grow"
            placements.update(node for slot in draft.slots[job.size : draft.target] for _, node in slot.held)
        elif draft.shrunk:
            action = "shrink"
            guessed = set(split_tie(draft.slots, draft.target)[1])
            removes = [pod.name for slot in draft.slots[draft.target :] if slot not in guessed for pod in slot.pods]
        reason = self._reason(draft)
        return JobPlan(
            kind=job.key.kind,
            namespace=job.key.namespace,
            name=job.key.name,
            min=job.minimum if job.sizes else None,
            max=job.maximum if job.sizes else None,
            current=job.size,
            target=draft.target,
            action=action,
            reason=reason.code,
            message=reason.message,
            placements={nodes[node].name: count for node, count in sorted(placements.items())},
            warnings=draft.warnings,
            group=job.key.group,
            part=job.key.part,
            priority=draft.priority,
            requests={name: amount for name, amount in draft.requests.items() if name != PODS},
            removes=sorted(removes),
            gives_way_to=draft.gives_way_to if draft.shrunk else [],
        )

    def _reason(self, draft: Draft) -> Reason:
        job = draft.job
        if settled := job.skip or (draft.cause if draft.shrunk else draft.pending):
            return settled
        if draft.target >= job.maximum:
            return Reason("at-max", f"at its maximum of {job.maximum}")
        if held := draft.hold or draft.blocked:
            return held
        if draft.cooling:
            cooldown, ends = format_duration(job.cooldown), format_time(job.cooldown_ends)
            return Reason("cooldown", f"in its {cooldown} cooldown until {ends}")
        size = job.minimum if draft.target < job.minimum else self._board.policy.next_size(job, draft.target)
        return (draft.obstacle(size) or _AFTER_SHRINKS) if isinstance(size, int) else size
