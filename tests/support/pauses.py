"""Namespaces with pauses, and reserves."""

import json

from autoscaler.model.settings import Reserve
from tests.support.builders import GPU


def namespace(name, **annotations):
    """`cluster_pause={...}` becomes `autoscale/cluster-pause`, as JSON."""
    texts = {
        f"autoscale/{key.replace('_', '-')}": value if isinstance(value, str) else json.dumps(value)
        for key, value in annotations.items()
    }
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "annotations": texts}}


def gpus(count, each=1, **fields):
    return Reserve(count, {GPU: each}, **fields)
