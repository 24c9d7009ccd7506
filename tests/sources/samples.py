"""A small cluster with one of everything, and the ways in which the tests save and compare it."""

import json
from pathlib import Path

import yaml

from autoscaler.cluster import Cluster
from autoscaler.model.settings import Settings
from autoscaler.sources.files.manifests import identity
from autoscaler.sources.snapshot.read import read_snapshot
from tests.support import builders as b

SETTINGS = Settings()


def sample() -> list[b.Manifest]:
    job = b.job("bert", 2, 1, 8, cpu="2", memory="4Gi", gpu=1, nodeSelector={"cuda": "12.10"})
    return [
        b.node("gpu-1", gpu=4, labels={"cuda": "12.10", "spot": "true", "rack": "007"}),
        b.node(
            "gpu-2", gpu=4, labels={"cuda": "12.10"}, taints=[{"key": "tier", "value": "1", "effect": "NoSchedule"}]
        ),
        b.pod("web", "gpu-1", cpu="500m", labels={"version": "2", "canary": "no", "team": "données"}),
        *b.workers(job, ["gpu-1", "gpu-1"]),
        b.pod("batch", "gpu-2", tolerations=[{"key": "tier", "value": "1"}]),
        job,
        b.quota("team", {"pods": 20}, used={"pods": 4}),
    ]


def listed(items, kind="List", api_version="v1"):
    """In kubectl's order of keys."""
    return {"apiVersion": api_version, "items": items, "kind": kind, "metadata": {"resourceVersion": ""}}


def as_json(value) -> str:
    return json.dumps(value, indent=4, ensure_ascii=False) + "\n"


def as_yaml(*documents) -> str:
    return yaml.dump_all(documents, Dumper=yaml.CSafeDumper, allow_unicode=True)


def save(path: Path, content: str | bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read(*paths) -> Cluster:
    return read_snapshot(paths, SETTINGS)


def contents(cluster: Cluster) -> dict:
    return {identity(obj): obj for obj in cluster.objects()}
