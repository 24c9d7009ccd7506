"""Which pods a controller removes first. Where its choice cannot be known, replicas share a rank."""

from collections import Counter
from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import Any, NamedTuple

from autoscaler.model.job import Replica
from autoscaler.model.kinds import RemovalOrder
from autoscaler.model.kube.pod import Pod

_PHASES = {"Running": 0, "Unknown": 1}
_NEWEST = "~"
"""Sorts after every timestamp: the controllers take a missing time for the latest."""

ReplicaPods = tuple[Pod, ...]
Missing = Callable[[ReplicaPods], tuple[int, ...]]
"""The templates of the pods that a replica still lacks."""


# A NamedTuple's own constructor is a Python function, and would run once for each worker in the cluster.
_new = tuple.__new__


class Ranked(NamedTuple):
    """A job's replicas, first to be removed first, and its pods beyond its size."""

    replicas: tuple[Replica, ...]
    surplus: tuple[Pod, ...]


def _job_key(pod: Pod) -> tuple[Any, ...]:
    """`ActivePods` in the controller manager. The greatest goes first."""
    return (
        not pod.node,
        _PHASES.get(pod.phase, 2),
        not pod.ready,
        pod.ready_since or _NEWEST,
        pod.restarts,
        pod.created or _NEWEST,
    )


def _job_keys(pods: list[Pod]) -> list[tuple[Any, ...]]:
    keys = [_job_key(pod) for pod in pods]
    if any(c.is_sidecar for shape in {pod.shape for pod in pods} for c in shape.spec.init_containers):
        # The restarts of sidecars, which are not read, come before age.
        return [key[:-1] for key in keys]
    return keys


def _replica_set_keys(pods: list[Pod]) -> list[tuple[Any, ...]]:
    """`ActivePodsWithRanks`, as far as it is sure.

    It goes on to compare ages by their power of two, and within one by UID. Any two ages come to share a power of two
    in time, so age never gives an order that can be relied on.
    """
    on_node = Counter([pod.node for pod in pods])
    return [
        (
            not pod.node,
            _PHASES.get(pod.phase, 2),
            not pod.ready,
            -_deletion_cost(pod.deletion_cost) if pod.deletion_cost else 0,
            on_node[pod.node],
            0 if pod.ready else pod.restarts,
        )
        for pod in pods
    ]


def _deletion_cost(text: str) -> int:
    """What the controller cannot parse counts as 0."""
    digits = text.removeprefix("-")
    valid = text.isascii() and digits.isdigit() and len(digits) <= 10 and text[0] != "0"
    return int(text) if valid and -(2**31) <= int(text) < 2**31 else 0


def by_state(pods: list[Pod], size: int, order: RemovalOrder, missing: Missing) -> Ranked:
    """Replicas of one pod, in the order of the Job or ReplicaSet controller. `pods` is sorted by name."""
    keys = _job_keys(pods) if order == "job" else _replica_set_keys(pods)
    ranks = {key: rank for rank, key in enumerate(sorted(set(keys), reverse=True), 1)}
    replicas = [_new(Replica, ((pod,), (), ranks[key])) for pod, key in zip(pods, keys, strict=True)]
    replicas.sort(key=itemgetter(2))
    return _fit_to(size, replicas, missing)


def unordered(groups: Iterable[ReplicaPods], size: int, missing: Missing) -> Ranked:
    """Replicas of which any may go, even a running one in place of one that is not yet made."""
    return _fit_to(size, [Replica(group, missing(group), 0) for group in groups], missing)


def by_preference(groups: Iterable[ReplicaPods], size: int, missing: Missing) -> Ranked:
    """For a kind that lets us pick: replicas that have done the least work first."""
    newest_first = sorted(groups, key=lambda group: max(map(_job_key, group)), reverse=True)
    return _fit_to(size, [Replica(group, missing(group), i) for i, group in enumerate(newest_first, 1)], missing)


def _fit_to(size: int, replicas: list[Replica], missing: Missing) -> Ranked:
    """Exactly `size` replicas: those beyond it become surplus, and those that it lacks are added as due."""
    extra = len(replicas) - size
    if extra > 0:
        return Ranked(tuple(replicas[extra:]), tuple(pod for replica in replicas[:extra] for pod in replica.pods))
    return Ranked((Replica((), missing(()), 0),) * -extra + tuple(replicas), ())


def by_index(pods: list[Pod], indexes: list[int], size: int, width: int, missing: Missing) -> Ranked:
    """Highest index first. A replica has `width` pods."""
    groups: list[ReplicaPods] = [()] * size
    surplus = []
    for pod, index in zip(pods, indexes, strict=True):
        if 0 <= index < size:
            groups[index] += (pod,)
        else:
            surplus.append(pod)
    replicas = []
    for rank, group in enumerate(reversed(groups)):
        if len(group) > width:
            # Of pods that share an index, the controller keeps the one that is furthest along.
            ordered = sorted(group, key=_job_key)
            group = tuple(ordered[:width])
            surplus += ordered[width:]
        replicas.append(_new(Replica, (group, () if len(group) == width else missing(group), rank)))
    return Ranked(tuple(replicas), tuple(surplus))


def in_groups(pods: list[Pod], width: int, label: str) -> list[ReplicaPods]:
    """Pods as replicas of `width`: by a label that names the replica where they have it, else as they come."""
    named: dict[str, list[Pod]] = {}
    for pod in pods:
        named.setdefault(pod.labels.get(label, ""), []).append(pod)
    return [tuple(alike[i : i + width]) for alike in named.values() for i in range(0, len(alike), width)]
