"""The map of the nodes in the HTML report. The page's script draws it from the data that is worked out here."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from autoscaler.model.plan import NodePlan, Plan
from autoscaler.model.quantity import CPU, MEMORY, format_amount, is_extended, resource_order
from autoscaler.reports.html.occupants import Occupants
from autoscaler.reports.text import change, counted, plain


def node_map(plan: Plan, occupants: Mapping[str, Occupants]) -> dict[str, Any]:
    found = {name for node in plan.nodes for name in node.allocatable if name in (CPU, MEMORY) or is_extended(name)}
    resources = sorted(found, key=lambda name: ("gpu" not in name, resource_order(name)))
    planned: dict[str, list[str]] = defaultdict(list)
    for name, placements in (
        *((str(job.key), job.placements) for job in plan.jobs),
        *((f"{pods.namespace}/{pods.name} (waiting)", pods.placements) for pods in plan.waiting),
        *((f"reserve {reserve.name} (kept free)", reserve.placements) for reserve in plan.reserves),
    ):
        for node, count in placements.items():
            planned[node].append(f"+{count} {plain(name)}")
    teams = {str(job.key): job.team for job in plan.jobs if job.team not in (None, job.namespace)}
    return {
        "resources": [{"name": plain(name), "device": is_extended(name)} for name in resources],
        "nodes": [
            {
                "name": plain(node.name),
                "state": node.state,
                "amounts": [_amounts(node, name) for name in resources],
                "planned": planned[node.name],
                **_running(occupants.get(node.name), teams),
            }
            for node in plan.nodes
        ],
    }


def _running(found: Occupants | None, teams: Mapping[str, str | None]) -> dict[str, Any]:
    if found is None:
        return {"model": "", "running": []}
    rows = [
        [
            plain(name + (f" (team {teams[name]})" if name in teams else "")),
            counted(found.pods[name], "pod") + (f", {counted(found.gpus[name], 'GPU')}" if found.gpus[name] else ""),
        ]
        for name in sorted(found.pods, key=lambda name: (-found.gpus[name], name))
    ]
    return {"model": plain(found.model), "running": rows}


def _amounts(node: NodePlan, resource: str) -> dict[str, Any] | None:
    total = node.allocatable.get(resource, 0)
    if not total:
        return None
    free, free_after = node.free.get(resource, 0), (node.free_after or node.free).get(resource, 0)
    before, after = max(free, 0), max(free_after, 0)
    idle = min(before, after)
    stranded = min(node.stranded.get(resource, 0), idle)
    words = change(format_amount(resource, free), format_amount(resource, free_after))
    return {
        # In the legend's order.
        "parts": [total - max(before, after), before - idle, after - idle, stranded, idle - stranded],
        "free": f"{words} of {format_amount(resource, total)} free",
        "stranded": node.stranded.get(resource, 0),
    }
