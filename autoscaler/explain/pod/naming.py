"""From what a user typed, `pod/[NAMESPACE/]NAME`, to one pod."""

from difflib import get_close_matches

from autoscaler.cluster import Cluster
from autoscaler.model.errors import InputError
from autoscaler.model.kube.pods.pod import Pod
from autoscaler.model.reasons import listed
from autoscaler.model.settings import Settings


def names_a_pod(cluster: Cluster, typed: str) -> bool:
    """`pod/bert` is still the job bert, where that is in a namespace called pod."""
    kind, slash, rest = typed.partition("/")
    is_job = any((key.namespace, key.name) == (kind, rest.partition(":")[0]) for key in cluster.workloads)
    return bool(slash) and kind.lower() in ("pod", "pods", "po") and not is_job


def find_pod(cluster: Cluster, settings: Settings, typed: str) -> Pod:
    *namespace, name = parts = typed.split("/")[1:]
    if len(namespace) > 1 or not all(parts):
        raise InputError(f"{typed!r} is not a pod's name; write it as pod/[NAMESPACE/]NAME")
    named = [pods[name] for pods in (*cluster.pods.values(), *cluster.finished.values()) if name in pods]
    found = [pod for pod in named if namespace in ([], [pod.namespace])]
    found = [pod for pod in found if pod.namespace in settings.namespaces] or found
    if len(found) == 1:
        return found[0]
    if found:
        raise InputError(f"{typed!r} could be {len(found)} pods; name one of {_names(found)}")
    for obj in cluster.unreadable.values():
        if (obj.kind, obj.name) == ("Pod", name) and namespace in ([], [obj.namespace]):
            raise InputError(f"{obj} cannot be read: {obj.problem}")
    close = get_close_matches(name, {key.name for key in cluster.waiting}, n=3)
    near = named or [pod for pod in cluster.waiting.values() if pod.name in close]
    raise InputError(
        f"no unfinished pod is named {'/'.join(parts)!r}" + (f"; did you mean {_names(near)}?" if near else "")
    )


def _names(pods: list[Pod]) -> str:
    return listed(sorted(f"pod/{pod.key}" for pod in pods))
