"""The cluster on which a recording's jobs are replayed."""

import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from autoscaler.cluster import Cluster
from autoscaler.model.settings import Settings
from autoscaler.recording.samples import JobFacts, NodeGroupSample
from autoscaler.sources.decode import collect
from autoscaler.workloads import find_jobs


def recorded_nodes(db: sqlite3.Connection) -> list[NodeGroupSample]:
    """Those of the median hour, by the GPUs that other pods left."""
    query = "SELECT groups FROM nodes ORDER BY free_gpus, hour LIMIT 1 OFFSET (SELECT count(*) / 2 FROM nodes)"
    row = db.execute(query).fetchone()
    return msgspec.json.decode(zlib.decompress(row[0]), type=list[NodeGroupSample]) if row else []


def cluster_of(groups: Sequence[NodeGroupSample], settings: Settings) -> Cluster:
    """One pod on each node stands for all the other pods there."""

    def manifests() -> Iterator[dict[str, Any]]:
        for number, group in enumerate(alike for alike in groups for _ in range(alike.nodes)):
            metadata = {"name": f"node-{number:05}", "namespace": "other-pods"}
            allocatable = _amounts(group.millicores, group.memory, group.gpus) | {"pods": str(group.pods)}
            yield {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": {"allocatable": allocatable}}
            if held := _amounts(group.held_millicores, group.held_memory, group.held_gpus):
                spec = {"nodeName": metadata["name"], "containers": [{"resources": {"requests": held}}]}
                yield {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}

    return collect(manifests(), settings)


def remove_workers(cluster: Cluster, settings: Settings, replayed: Sequence[JobFacts]) -> None:
    """A job that is still running would otherwise be there twice."""
    keys = {(job.namespace, job.name, job.kind, job.part) for job in replayed}
    for job in find_jobs(cluster, settings)[0]:
        if (job.key.namespace, job.key.name, job.key.kind, job.key.part) in keys:
            for pod in (pod for replica in job.replicas for pod in replica.pods):
                cluster.remove(pod)


def _amounts(millicores: int, memory: int, gpus: int) -> dict[str, str]:
    amounts = ("cpu", millicores, "m"), ("memory", memory, ""), ("nvidia.com/gpu", gpus, "")
    return {name: f"{amount}{unit}" for name, amount, unit in amounts if amount}
