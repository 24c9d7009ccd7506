"""The plan's list of waiting pods, with those that are alike on one line."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from autoscaler.fit.node_index import NodeIndex
from autoscaler.model.job import Reason, listed
from autoscaler.model.plan import Waiting, WaitingStatus
from autoscaler.planning.capacity import Part
from autoscaler.planning.pending.demand import Demand


class Line(NamedTuple):
    demand: Demand
    part: Part
    status: WaitingStatus
    reason: Reason
    nodes: Sequence[int] = ()
    helped_by: Sequence[str] = ()


def merged(lines: Iterable[Line], index: NodeIndex) -> list[Waiting]:
    alike: dict[object, list[Line]] = {}
    kept = {}
    for line in lines:
        demand, pod = line.demand, line.part.fit.pod
        if demand.draft and demand.above_minimum and line.nodes:
            # A later step may have taken the worker away, and given its room to another.
            if demand.draft not in kept:
                kept[demand.draft] = set(demand.draft.slots[: demand.draft.target])
            if demand.slots[0] not in kept[demand.draft]:
                continue
        key = pod.namespace, demand.owner, *pod.requests.items(), pod.shape.priority, line.reason, demand.above_minimum
        alike.setdefault(key, []).append(line)
    return sorted((_merge(same, index) for same in alike.values()), key=lambda w: (-w.priority, w.namespace, w.name))


def _merge(lines: list[Line], index: NodeIndex) -> Waiting:
    first, pod = lines[0], lines[0].part.fit.pod
    helped_by = sorted({name for line in lines for name in line.helped_by})
    nodes = Counter(node for line in lines for node in line.nodes)
    return Waiting(
        namespace=pod.namespace,
        name=min(line.demand.name for line in lines),
        count=sum(line.part.pods for line in lines),
        requests=pod.requests,
        priority=pod.shape.priority,
        status=first.status,
        reason=first.reason.code,
        message=first.reason.message or f"{listed(helped_by)} {'gives' if len(helped_by) == 1 else 'give'} way",
        placements={index.nodes[node].name: count for node, count in sorted(nodes.items())},
        helped_by=helped_by,
        above_minimum=first.demand.above_minimum,
    )
