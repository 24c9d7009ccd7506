"""The plan as a web page, with its map of the nodes."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from autoscaler.cluster import Cluster
from autoscaler.fit.devices.pods import with_devices
from autoscaler.model.kube.pod import Pod
from autoscaler.model.plan import NodePlan, Plan
from autoscaler.model.quantity import CPU, MEMORY, format_amount, gpus, is_extended, resource_order
from autoscaler.model.settings import Settings
from autoscaler.reports.page import render
from autoscaler.reports.plan import summary, tables
from autoscaler.reports.plan.report import Report
from autoscaler.reports.text import change, counted, plain
from autoscaler.workloads.jobs import find_jobs


def to_html(report: Report, running: "Mapping[str, Occupants] | None" = None, read_from: str = "") -> str:
    """`read_from` says which live cluster was read, and when."""
    return render(
        "plan.html",
        report=report,
        plan=report.plan,
        summary=summary,
        tables=tables,
        node_map=_node_map(report.plan, running or {}),
        headlines=[*report.headlines, read_from, summary.scope(report.plan)],
    )


class Occupants(NamedTuple):
    """What runs on one node before the plan: elastic jobs, and whatever else holds a GPU."""

    pods: Counter[str]
    gpus: Counter[str]


def occupants(cluster: Cluster, settings: Settings) -> dict[str, Occupants]:
    """By node. A plan does not hold this, since only the page needs a pass over every pod."""
    cluster, jobs = with_devices(cluster, find_jobs(cluster, settings)[0])
    job_of = {
        pod.key: str(job.key)
        for job in jobs
        for pods in (job.fixed_pods, *(replica.pods for replica in job.replicas))
        for pod in pods
    }
    pods: dict[str, Counter[str]] = defaultdict(Counter)
    held: dict[str, Counter[str]] = defaultdict(Counter)
    for namespace in cluster.pods.values():
        for pod in namespace.values():
            if pod.node and ((count := gpus(pod.requests)) or pod.key in job_of):
                name = job_of.get(pod.key) or _owner(pod)
                pods[pod.node][name] += 1
                held[pod.node][name] += count
    return {name: Occupants(pods[name], held[name]) for name in pods}


def _owner(pod: Pod) -> str:
    if pod.owner is None:
        return f"{pod.namespace}/{pod.name}"
    # A ReplicaSet is named after its Deployment.
    return f"{pod.namespace}/{pod.owner.name.rsplit('-', 1)[0] if pod.owner.kind == 'ReplicaSet' else pod.owner.name}"


def _node_map(plan: Plan, occupants: Mapping[str, Occupants]) -> dict[str, Any]:
    """The data from which the page's script draws the nodes."""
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
                "model": plain(node.gpu_model),
                "running": _running(occupants[node.name], teams) if node.name in occupants else [],
            }
            for node in plan.nodes
        ],
    }


def _running(found: Occupants, teams: Mapping[str, str | None]) -> list[list[str]]:
    return [
        [
            plain(name + (f" (team {teams[name]})" if name in teams else "")),
            counted(found.pods[name], "pod") + (f", {counted(found.gpus[name], 'GPU')}" if found.gpus[name] else ""),
        ]
        for name in sorted(found.pods, key=lambda name: (-found.gpus[name], name))
    ]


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
