"""Plans written by hand, so that each format is tested apart from the planner."""

import random
from typing import Any

from autoscaler.model.plan import Action, JobPlan, Load, NodePlan, Plan, Waiting
from tests.support.builders import GPU

GI = 2**30
MARKUP = (
    "<script>alert(1)</script></script><img src=x onerror=alert(2)> [red]x[/red] [link](http://example.invalid) "
    "| `code` **bold** _it_ ~~gone~~ $x$ @team #12 :smile: www.example.invalid &amp; ]]> \"'\\"
)
CONTROLS = "\x1b[2J\x1b]0;title\x07\x9b1m\x00\x7f\r\n# heading\u202e\u2028\uffff"


def job(name: str, current: int = 2, target: int | None = None, **fields: Any) -> JobPlan:
    target = current if target is None else target
    action: Action = "hold" if target == current else "grow" if target > current else "shrink"
    usual = {
        "kind": "Job",
        "namespace": "ml",
        "min": 1,
        "max": 16,
        "action": action,
        "reason": "no-node-fits",
        "message": "0/3 nodes fit one more: 3 Insufficient nvidia.com/gpu",
        "requests": {"cpu": 4000, "memory": 16 * GI, GPU: 1},
    }
    return JobPlan(name=name, current=current, target=target, **usual | fields)


def node(name: str, free: int = 2, free_after: int | None = None, **fields: Any) -> NodePlan:
    def amounts(gpus: int) -> dict[str, int]:
        return {"cpu": 4000 * gpus, "memory": 16 * GI * gpus, GPU: gpus, "pods": 100 + gpus}

    after = amounts(free if free_after is None else free_after)
    usual = {"usable": fields.get("state", "ready") == "ready", "allocatable": amounts(8), "free_after": after}
    return NodePlan(name=name, free=amounts(free), **usual | fields)


def waiting(name: str, count: int = 1, status: Any = "unplaceable", **fields: Any) -> Waiting:
    usual = {"namespace": "ml", "requests": {GPU: 16}, "reason": "no-node-fits", "message": "no node is large enough"}
    return Waiting(name=name, count=count, priority=0, status=status, **usual | fields)


def plan(*jobs: JobPlan, **fields: Any) -> Plan:
    usual = {"load": {"cpu": Load(0.52, 0.91, 0.97), GPU: Load(0.5, 0.75, 1)}, "nodes": [node("gpu-1")]}
    return Plan(jobs=list(jobs), **usual | fields)


def saying(text: str, times: int = 1) -> Plan:
    """With the text in every place where a cluster's strings end up, and with something for each gate to find."""
    names = [f"{text}{i or ''}" for i in range(times)]
    strings = {"kind": text, "namespace": text, "part": text, "reason": text, "message": text, "warnings": [text]}
    resource = {f"example.com/{text}": 1}
    return Plan(
        taken_at=text,
        load={f"example.com/{name}": Load(1, 1, 0.5, over=True) for name in names},
        nodes=[node(name, allocatable=resource, stranded=resource) for name in names],
        jobs=[
            job(name + end, 4, size, requests=resource, placements={name: 1}, **strings)
            for name in names
            for end, size in (("a", 2), ("b", 4))
        ],
        waiting=[waiting(name, namespace=text, message=text, requests=resource) for name in names],
        warnings=names,
        hints=names,
    )


def large(nodes: int = 5000, jobs: int = 1000) -> Plan:
    """Of the jobs, the last 5 shrink, and every fiftieth before them grows."""
    rng = random.Random(0)
    listed = []
    for i in range(nodes):
        free = rng.choice([0, 0, 1, 2, 4, 8])
        stuck = {GPU: free} if i % 40 == 7 and free else {}
        state = "cordoned" if i % 500 == 3 else "ready"
        after = free if stuck or state != "ready" else rng.choice([0, free])
        listed.append(node(f"node-{i:04}", free, after, stranded=stuck, state=state))
    targets = [2 if i >= jobs - 5 else 4 + (i // 50 + 1) * (i % 50 == 0) for i in range(jobs)]
    return plan(*(job(f"job-{i:04}", 4, target, max=64) for i, target in enumerate(targets)), nodes=listed)
