"""Load and free room for each value of a node label, for `autoscale nodes --by`."""

from collections import Counter
from collections.abc import Iterable, Sequence

import msgspec

from autoscaler.model.plan import NodePlan
from autoscaler.model.quantity import Resources


class NodeGroup(msgspec.Struct, frozen=True):
    """The nodes with one value of a label. The amounts are those of the usable ones, as for the cluster's load."""

    value: str | None
    """Null for the nodes that lack the label."""
    nodes: int
    usable: int
    load: dict[str, float]
    allocatable: Resources
    free: Resources
    most_free: Resources
    """On any one node, which is what a large pod needs."""
    stranded: Resources
    reserved: Resources


def node_groups(nodes: Sequence[NodePlan], values: Iterable[str | None]) -> list[NodeGroup]:
    """`values` has one for each node."""
    members: dict[str | None, list[NodePlan]] = {}
    for node, value in zip(nodes, values, strict=True):
        members.setdefault(value, []).append(node)
    return [_group(value, members[value]) for value in sorted(members, key=lambda value: (value is None, value))]


def _group(value: str | None, nodes: Sequence[NodePlan]) -> NodeGroup:
    usable = [node for node in nodes if node.usable]
    allocatable, free = _total(node.allocatable for node in usable), _total(node.free for node in usable)
    names = [name for name, amount in allocatable.items() if amount]
    return NodeGroup(
        value=value,
        nodes=len(nodes),
        usable=len(usable),
        load={name: 1 - free[name] / allocatable[name] for name in names},
        allocatable={name: allocatable[name] for name in names},
        free={name: free[name] for name in names},
        most_free={name: max(0, *(node.free.get(name, 0) for node in usable)) for name in names},
        stranded=_total(node.stranded for node in usable),
        reserved=_total(node.reserved for node in usable),
    )


def _total(amounts: Iterable[Resources]) -> Resources:
    total = Counter[str]()
    for some in amounts:
        total.update({name: max(amount, 0) for name, amount in some.items()})
    return dict(total)
