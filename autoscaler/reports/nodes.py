"""`autoscale nodes`: what is free on each node, or for each value of a node label."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
from rich.console import RenderableType

from autoscaler.model.plan import NodePlan, Plan
from autoscaler.model.quantity import (
    CPU,
    MEMORY,
    PODS,
    Resources,
    devices,
    format_amount,
    format_resources,
    is_extended,
)
from autoscaler.reports.console import Labelled, left_out, notes, sections, styled
from autoscaler.reports.plan import summary
from autoscaler.reports.plan.tables import reserve_table
from autoscaler.reports.table import Cell, Table, first_rows
from autoscaler.reports.text import counted, percent

_MOST_NODES = 40
_FIELDS = ("name", "usable", "state", "cause", "gpu_model", "allocatable", "free", "stranded", "reserved")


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
        load={name: 1 - free.get(name, 0) / allocatable[name] for name in names},
        allocatable={name: allocatable[name] for name in names},
        free={name: free.get(name, 0) for name in names},
        most_free={name: max(0, *(node.free.get(name, 0) for node in usable)) for name in names},
        stranded=_total(node.stranded for node in usable),
        reserved=_total(node.reserved for node in usable),
    )


def _total(amounts: Iterable[Resources]) -> Resources:
    total = Counter[str]()
    for some in amounts:
        total.update({name: max(amount, 0) for name, amount in some.items()})
    return dict(total)


def nodes_data(plan: Plan) -> dict[str, Any]:
    return {
        "schema_version": plan.schema_version,
        "taken_at": plan.taken_at,
        "nodes": [{name: getattr(node, name) for name in _FIELDS} for node in plan.nodes],
        "pauses": plan.pauses,
        "reserves": plan.reserves,
        "warnings": plan.warnings,
    }


def nodes_table(plan: Plan, everything: bool = False) -> RenderableType:
    total, kinds = _group(None, plan.nodes), _device_kinds(plan)
    columns = [CPU, MEMORY, *_main_device(kinds, total.allocatable), PODS]
    others = [name for name in kinds if name not in columns]

    shown, rest = plan.nodes, []
    if not everything and len(shown) > _MOST_NODES:
        ordered = sorted(
            shown, key=lambda n: (-devices(n.stranded), not n.usable, -devices(n.free), -n.free.get(CPU, 0))
        )
        shown, rest = ordered[:_MOST_NODES], ordered[_MOST_NODES:]

    headings = (_heading(name, others) for name in columns)
    rows = Table("NODE", *headings, right=range(1, len(columns) + 1), prose="NOTES")
    for node in shown:
        cells = [node.name, *(_share(name, node.free, node.allocatable) for name in columns)]
        remarks = Cell("; ".join(_remarks(node, others)), "yellow" if node.stranded else "")
        rows.add(*cells, remarks, style="" if node.usable else "dim")
    totals = ", ".join(_shares([CPU, MEMORY, *kinds], total.free, total.allocatable)) or "nothing"
    table = [styled("Free/allocatable on each node:", "dim"), rows, *([left_out(_tally(rest))] if rest else [])]
    return _with_notes(plan, table, [Labelled("Free on usable nodes: ", totals + ".", "bold")], everything)


def groups_table(plan: Plan, key: str, groups: Sequence[NodeGroup], everything: bool = False) -> RenderableType:
    allocatable, kinds = _total(group.allocatable for group in groups), _device_kinds(plan)
    columns = [CPU, MEMORY, *_main_device(kinds, allocatable)]
    shown = groups
    if not everything and len(groups) > _MOST_NODES:
        shown = sorted(groups, key=lambda group: (-devices(group.free), -group.free.get(CPU, 0)))[:_MOST_NODES]
    others = [name for name in kinds if name not in columns]
    headings = [_heading(key), "NODES", *(heading for name in columns for heading in (_heading(name, others), "LOAD"))]
    rows = Table(*headings, right=range(1, len(headings)), prose="NOTES")
    for group in shown:
        loads = [
            cell
            for name in columns
            for cell in (
                _share(name, group.free, group.allocatable),
                percent(group.load[name]) if name in group.load else "",
            )
        ]
        value = "(no label)" if group.value is None else group.value or '""'
        remarks = "; ".join(_group_remarks(group, columns[2:], others))
        rows.add(value, f"{group.nodes:,}", *loads, remarks)
    rest = [left_out(counted(len(groups) - len(shown), "more value"))] if shown is not groups else []
    heading = styled(f"Free/allocatable and load on usable nodes, by {key}:", "dim")
    return _with_notes(plan, [heading, rows, *rest], [], everything)


def _with_notes(
    plan: Plan, table: Sequence[RenderableType], totals: Sequence[RenderableType], everything: bool
) -> RenderableType:
    return sections(
        notes("PAUSED", "bold red", summary.pauses(plan), None if everything else _MOST_NODES),
        table,
        first_rows(reserve_table(plan.reserves)),
        notes("Warning", "yellow", plan.warnings, None if everything else _MOST_NODES),
        [*totals, styled(summary.scope(plan), "bold")],
    )


def _device_kinds(plan: Plan) -> list[str]:
    return sorted({name for node in plan.nodes for name in node.allocatable if is_extended(name)})


def _main_device(kinds: Sequence[str], allocatable: Resources) -> list[str]:
    """One kind of device gets a column, a GPU for choice. More would not fit, so they follow in words."""
    return sorted(kinds, key=lambda name: ("gpu" not in name, -allocatable.get(name, 0)))[:1]


def _heading(name: str, others: Sequence[str] = ()) -> str:
    """In full where GPUs come from both a device plugin and DRA, or from two makers."""
    short = name.rpartition("/")[2]
    return name if any(other.endswith(f"/{short}") for other in others) else short.upper()


def _group_remarks(group: NodeGroup, main: Sequence[str], others: Sequence[str]) -> Iterator[str]:
    for name in main:
        most = group.most_free.get(name, 0)
        if most < group.free.get(name, 0) and most * group.usable < group.allocatable[name]:
            yield f"at most {format_amount(name, most)} {name} free on one node"
    if group.usable < group.nodes:
        yield f"{group.nodes - group.usable:,} not usable"
    if group.stranded:
        yield f"{format_resources(group.stranded)} stranded"
    if group.reserved:
        yield f"{format_resources(group.reserved)} reserved"
    yield from _shares(others, group.free, group.allocatable)


def _share(name: str, free: Resources, allocatable: Resources) -> str:
    if not allocatable.get(name) and not free.get(name):
        return "-"
    return f"{format_amount(name, free.get(name, 0))}/{format_amount(name, allocatable.get(name, 0))}"


def _shares(names: Sequence[str], free: Resources, allocatable: Resources) -> Iterator[str]:
    return (f"{_share(name, free, allocatable)} {name}" for name in names if allocatable.get(name))


def _remarks(node: NodePlan, others: Sequence[str]) -> Iterator[str]:
    if node.state != "ready":
        yield node.state.replace("-", " ")
    if node.stranded:
        yield f"{format_resources(node.stranded)} stranded"
    if node.reserved:
        coming = any(amount > node.free.get(name, 0) for name, amount in node.reserved.items())
        yield f"{format_resources(node.reserved)} {'to be freed and ' * coming}reserved"
    if over := [name for name, amount in node.free.items() if amount < 0]:
        yield f"overcommitted on {', '.join(over)}"
    yield from _shares(others, node.free, node.allocatable)


def _tally(nodes: Sequence[NodePlan]) -> str:
    def kind(node: NodePlan) -> str:
        if not node.usable:
            return node.state.replace("-", " ")
        if node.stranded or devices(node.free) > 0:
            return f"with {'stranded' if node.stranded else 'free'} devices"
        return "with no free device"

    counts = Counter(map(kind, nodes))
    return f"{counted(len(nodes), 'more node')}: {', '.join(f'{n:,} {words}' for words, n in counts.most_common())}"
