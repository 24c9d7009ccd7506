"""`--demo`: a made-up cluster, small enough to check by eye, in which each job has a different story."""

from collections.abc import Iterator
from typing import Any

from autoscaler.cluster import Cluster
from autoscaler.model.settings import Settings
from autoscaler.model.times import parse_time
from autoscaler.sources.decode import collect

TAKEN_AT = "2025-06-02T09:30:00Z"
_STARTED = "2025-06-02T06:00:00Z"
_GPU = "nvidia.com/gpu"
_PRIORITIES = {"serving": 1000}

_Manifest = dict[str, Any]


def demo_cluster(settings: Settings) -> Cluster:
    cluster = collect(_manifests(), settings)
    cluster.taken_at = parse_time(TAKEN_AT)
    return cluster


def _manifests() -> Iterator[_Manifest]:
    for name, value in _PRIORITIES.items():
        yield _object("scheduling.k8s.io/v1", "PriorityClass", name) | {"value": value}
    for number in range(1, 5):
        yield _node(f"a100-{number}", cpu=96, memory=768, gpus=8)
    for number in range(1, 3):
        yield _node(f"l4-{number}", cpu=48, memory=192, gpus=4)

    # The A100 pool has plenty of free GPUs, but they are spread over three nodes. On one of those, data loading has
    # taken the CPUs and stranded them.
    yield _pod("research/notebook-ada", _spec("a100", cpu=8, memory=64, gpus=1), "a100-2")
    yield _pod("research/notebook-lin", _spec("a100", cpu=8, memory=64, gpus=2), "a100-3")
    yield _pod("data/tokenize", _spec("a100", cpu=92, memory=128), "a100-4")
    # So a job that needs whole nodes is held back, while one with small workers grows into the gaps.
    yield from _job("research/llama", 1, 4, _spec("a100", cpu=48, memory=384, gpus=8), ["a100-1"])
    yield from _job("vision/resnet", 2, 16, _spec("a100", cpu=8, memory=48, gpus=1), ["a100-2", "a100-3"])

    # The L4 pool is full, and a pod that serves customers is waiting. A job gives way to it.
    yield from _job("speech/whisper", 2, 8, _spec("l4", cpu=8, memory=32, gpus=1), ["l4-1"] * 4 + ["l4-2"] * 4)
    yield _pod("shop/search", _spec("l4", cpu=12, memory=48, gpus=2, priority="serving"), None)


def _object(api_version: str, kind: str, full_name: str, **metadata: Any) -> _Manifest:
    namespace, _, name = full_name.rpartition("/")
    metadata |= {"name": name, "namespace": namespace, "creationTimestamp": _STARTED}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata}


def _node(name: str, cpu: int, memory: int, gpus: int) -> _Manifest:
    labels = {"kubernetes.io/hostname": name, "pool": name.partition("-")[0]}
    allocatable = {"cpu": str(cpu), "memory": f"{memory}Gi", _GPU: str(gpus), "pods": "110"}
    return _object("v1", "Node", name, labels=labels) | {"status": {"allocatable": allocatable}}


def _spec(pool: str, cpu: int, memory: int, gpus: int = 0, priority: str = "") -> _Manifest:
    limits = {_GPU: str(gpus)} if gpus else {}
    resources = {"requests": {"cpu": str(cpu), "memory": f"{memory}Gi"}, "limits": limits}
    spec = {"containers": [{"name": "main", "resources": resources}], "nodeSelector": {"pool": pool}}
    return spec | ({"priorityClassName": priority, "priority": _PRIORITIES[priority]} if priority else {})


def _pod(full_name: str, spec: _Manifest, node: str | None, **metadata: Any) -> _Manifest:
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": _STARTED}
    refused = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    return _object("v1", "Pod", full_name, **metadata) | {
        "spec": spec | {"nodeName": node or ""},
        "status": {"phase": "Running" if node else "Pending", "conditions": [ready if node else refused]},
    }


def _job(full_name: str, low: int, high: int, spec: _Manifest, nodes: list[str]) -> Iterator[_Manifest]:
    """An Elastic Indexed Job, and a worker on each of `nodes`."""
    name = full_name.rpartition("/")[2]
    uid = f"demo-{name}"
    bounds = {"autoscale/min-replicas": str(low), "autoscale/max-replicas": str(high), "autoscale/resize": "in-place"}
    selector = {"batch.kubernetes.io/controller-uid": uid}
    labels = selector | {"batch.kubernetes.io/job-name": name}
    yield _object("batch/v1", "Job", full_name, uid=uid, annotations=bounds) | {
        "spec": {
            "completionMode": "Indexed",
            "parallelism": len(nodes),
            "completions": len(nodes),
            "selector": {"matchLabels": selector},
            "template": {"metadata": {"labels": labels}, "spec": spec},
        },
        "status": {"active": len(nodes), "ready": len(nodes), "startTime": _STARTED},
    }
    owner = {"kind": "Job", "name": name, "uid": uid, "controller": True}
    for number, node in enumerate(nodes):
        index = {"batch.kubernetes.io/job-completion-index": str(number)}
        yield _pod(
            f"{full_name}-{number}", spec, node, labels=labels | index, annotations=index, ownerReferences=[owner]
        )
