"""The cluster on which a recording's jobs are replayed."""

import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from autoscaler.cluster import Cluster
from autoscaler.model.kube.pods.spec import PodSpec, Toleration
from autoscaler.model.settings import Settings
from autoscaler.recording.samples import NODE_NAME, NodeGroupSample, selectors_of
from autoscaler.simulation.recorded.jobs import RecordedJob
from autoscaler.simulation.replay import Background
from autoscaler.sources.decode import collect
from autoscaler.workloads import find_jobs


def recorded_nodes(db: sqlite3.Connection, wanted: set[str]) -> tuple[list[NodeGroupSample], set[str]]:
    """The nodes of one hour, and the label keys that were recorded of them.

    Of the hours that have most of the `wanted` keys, it is the median, by the GPUs that other pods left.
    """
    rows = db.execute("SELECT hour, label_keys FROM nodes ORDER BY free_gpus, hour")
    keys = {hour: wanted & msgspec.json.decode(text or "[]", type=set[str]) for hour, text in rows}
    most = max(map(len, keys.values()), default=0)
    if not (hours := [hour for hour, found in keys.items() if len(found) == most]):
        return [], set()
    (packed,) = db.execute("SELECT groups FROM nodes WHERE hour = ?", [hour := hours[len(hours) // 2]]).fetchone()
    return msgspec.json.decode(zlib.decompress(packed), type=list[NodeGroupSample]), keys[hour]


def cluster_of(groups: Sequence[NodeGroupSample], settings: Settings) -> Cluster:
    """One pod on each node stands for all the other pods there."""

    def manifests() -> Iterator[dict[str, Any]]:
        for number, group in enumerate(alike for alike in groups for _ in range(alike.nodes)):
            labels = dict(group.labels)
            name = labels.pop(NODE_NAME, f"node-{number:05}")
            allocatable = _amounts(group.millicores, group.memory, group.gpus) | {"pods": str(group.pods)}
            node = {"spec": {"taints": msgspec.to_builtins(group.taints)}, "status": {"allocatable": allocatable}}
            yield {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, **node}
            if held := _amounts(group.held_millicores, group.held_memory, group.held_gpus):
                spec = {"nodeName": name, "containers": [{"resources": {"requests": held}}]}
                yield {
                    "apiVersion": "v1",
                    "kind": "Pod",
                    "metadata": {"name": name, "namespace": "other"},
                    "spec": spec,
                }

    return collect(manifests(), settings)


def moved_to(snapshot: Cluster, settings: Settings, jobs: Sequence[RecordedJob]) -> tuple[Cluster, list[RecordedJob]]:
    """The cluster without the jobs' workers, which would be there twice, and the jobs as they are to run on it.

    A job that runs there keeps its room from the pods that wait, and has the selectors and requests of its pods. One
    whose tolerations are not known gets those that let it onto any usable node.
    """
    keys = {(job.facts.namespace, job.facts.name, job.facts.kind, job.facts.part) for job in jobs}
    workers = {
        key: job.workers
        for job in find_jobs(snapshot, settings)[0]
        if (key := (job.key.namespace, job.key.name, job.key.kind, job.key.part)) in keys and job.workers
    }
    background = Background(snapshot)
    cluster = background.cluster
    if background.left_out:
        cluster.warnings.append(f"Waiting pods of the cluster that fit no node were left out: {background.left_out:,}.")
    for pod in (pod for pods in workers.values() for pod in pods):
        cluster.remove(cluster.pod(pod.namespace, pod.name) or pod)
    taints = {taint.key for node in cluster.nodes.values() if node.usable for taint in node.taints}
    anywhere = PodSpec(tolerations=tuple(Toleration(key, "Exists") for key in sorted(taints)))

    def spec_of(job: RecordedJob) -> PodSpec:
        if not (pods := workers.get((job.facts.namespace, job.facts.name, job.facts.kind, job.facts.part))):
            return job.spec or anywhere
        spec = max(pods, key=lambda pod: bool(pod.node)).shape.spec
        # A replay allocates no claims, and gives a replica of several pods their mean.
        containers = () if spec.resource_claims or job.facts.pods > 1 else spec.containers
        return replace(selectors_of(spec), containers=tuple(replace(each, ports=()) for each in containers))

    return cluster, [job._replace(spec=spec_of(job)) for job in jobs]


def _amounts(millicores: int, memory: int, gpus: int) -> dict[str, str]:
    amounts = ("cpu", millicores, "m"), ("memory", memory, ""), ("nvidia.com/gpu", gpus, "")
    return {name: f"{amount}{unit}" for name, amount, unit in amounts if amount}
