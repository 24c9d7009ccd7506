"""Fetches the end of a pod's log, bounded in bytes and time."""

import math

from autoscaler.model.kube.objects import PODS
from autoscaler.model.kube.pods.pod import Pod
from autoscaler.model.quantity import CPU, gpus, parse_list
from autoscaler.sources.kube.client import Api
from autoscaler.sources.speed.lines import MOST_LINES

MOST_BYTES = 256 << 10
_TIMEOUT = 5
_SHORT_LINES = 1000
"""A status line must not be lost among the other output of one interval."""
_LONG_LINES = 14
"""As many as fit in MOST_BYTES, of the 16 KiB pieces in which a container runtime stores a bar."""


def log_tail(api: Api, pod: Pod, seconds: float) -> str:
    """What its main container wrote in the last `seconds`. Raises ApiError."""
    query = {"sinceSeconds": str(max(math.ceil(seconds), 1)), "limitBytes": str(MOST_BYTES), "timestamps": "true"}
    if container := _main_container(pod):
        query["container"] = container
    path = f"{PODS.path(pod.namespace, pod.name)}/log"
    # The limit keeps the start of what is selected, and we need the end.
    for lines in (_SHORT_LINES, MOST_LINES, _LONG_LINES):
        data = api.start_of("get pods/log", path, query | {"tailLines": str(lines)}, MOST_BYTES, _TIMEOUT)
        if len(data) < MOST_BYTES:
            return data.decode(errors="replace")
    return data[: max(data.rfind(b"\n"), data.rfind(b"\r"), 0)].decode(errors="replace")


def _main_container(pod: Pod) -> str:
    """The one that asks for most GPUs, or else CPU."""
    sizes = {}
    for container in pod.shape.spec.containers:
        requests = parse_list(container.resources.limits | container.resources.requests, "requests")
        sizes[container.name] = gpus(requests), requests.get(CPU, 0)
    return max(sizes, key=sizes.__getitem__, default="")
