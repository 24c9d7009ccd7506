"""Every object that planning reads, and what the assigned pods hold on each node.

Files and watch events go through the same `add` and `remove`, each O(1), so the two cannot drift apart.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar, cast

from autoscaler.model.kube.meta import Key, UnreadableObject, Workload, WorkloadKey
from autoscaler.model.kube.node import Node
from autoscaler.model.kube.objects import Auxiliary, Object
from autoscaler.model.kube.pod import Pod, PodKey
from autoscaler.model.kube.selectors import LabelSelector
from autoscaler.model.memo import Memo
from autoscaler.model.quantity import PODS, Resources

NOT_SAVED = "not in the snapshot"
"""Why a kind is unread, where nobody was refused it."""
A = TypeVar("A", bound=Auxiliary)
_PodsByValue = dict[str, dict[str, Pod]]


class Cluster:
    """What was observed of a cluster, with its pods indexed by what planning asks about them."""

    def __init__(self, objects: Iterable[Object] = ()) -> None:
        self.nodes: dict[str, Node] = {}
        self.workloads: dict[WorkloadKey, Workload] = {}
        self.pods: dict[str, dict[str, Pod]] = {}
        """Unfinished pods, by namespace and name."""
        self.finished: dict[str, dict[str, Pod]] = {}
        """Likewise, the finished pods that tell something about a job or a node. They hold no room."""
        self.requested: dict[str, Resources] = {}
        """By node name, known or not: pods and nodes are listed apart, so either may come first."""
        self.waiting: dict[PodKey, Pod] = {}
        self.terminating: dict[PodKey, Pod] = {}
        self.with_host_ports: dict[PodKey, Pod] = {}
        self.with_anti_affinity: dict[PodKey, Pod] = {}
        self.with_claims: dict[PodKey, Pod] = {}
        """The last four hold assigned pods only."""

        self.unread: dict[str, str] = {}
        """The optional kinds that the source could not tell about, each with the cause."""
        self.unreadable: dict[tuple[str, str, str, str], UnreadableObject] = {}
        """By their keys. They are in none of the accounts above."""
        self.warnings: list[str] = []
        self.taken_at: float | None = None
        self.undated = False
        """It is from a file that does not say when it was taken, so our clock says nothing of its age."""
        self.memo = Memo()

        self._auxiliary: dict[type, dict[Key, Auxiliary]] = defaultdict(dict)
        self._by_label: dict[str, dict[str, _PodsByValue]] = {}
        for obj in objects:
            self.add(obj)

    def add(self, obj: Object) -> bool:
        """Take in a new or changed object. Returns whether anything that planning reads has changed."""
        if isinstance(obj, Pod):
            return self._add_pod(obj)
        if isinstance(obj, Node):
            old_node, self.nodes[obj.name] = self.nodes.get(obj.name), obj
            return old_node != obj
        if isinstance(obj, Workload):
            old_workload, self.workloads[obj.key] = self.workloads.get(obj.key), obj
            return old_workload is None or old_workload.body != obj.body
        kept, key = self._auxiliary[type(obj)], _key(obj)
        old, kept[key] = kept.get(key), obj
        return old != obj

    def remove(self, obj: Object) -> bool:
        """Forget the object of this kind and name. Returns whether there was one."""
        if isinstance(obj, Pod):
            old = self.pod(obj.namespace, obj.name)
            if old is not None:
                self._account(old, -1)
            return self._forget_finished(obj) or old is not None
        if isinstance(obj, Node):
            return self.nodes.pop(obj.name, None) is not None
        if isinstance(obj, Workload):
            return self.workloads.pop(obj.key, None) is not None
        return self._auxiliary[type(obj)].pop(_key(obj), None) is not None

    def copy(self) -> "Cluster":
        """A cluster with the same objects, which are shared, for they never change."""
        copy = Cluster(self.objects())
        copy.unread, copy.warnings, copy.taken_at = dict(self.unread), list(self.warnings), self.taken_at
        copy.unreadable = dict(self.unreadable)
        copy.undated = self.undated
        return copy

    def replace_pods(self, pods: Iterable[Pod]) -> None:
        """For a shallow copy: take accounts of its own, and put these pods in. Far cheaper than `copy`."""
        self.pods = {namespace: dict(some) for namespace, some in self.pods.items()}
        self.requested = {node: dict(amounts) for node, amounts in self.requested.items()}
        self.waiting, self.terminating = dict(self.waiting), dict(self.terminating)
        self.with_host_ports, self.with_anti_affinity = dict(self.with_host_ports), dict(self.with_anti_affinity)
        self.with_claims, self._by_label = dict(self.with_claims), {}
        for pod in pods:
            self._add_pod(pod)

    def objects(self) -> Iterator[Object]:
        yield from self.nodes.values()
        yield from self.workloads.values()
        for kept in self._auxiliary.values():
            yield from kept.values()
        for pods in (*self.pods.values(), *self.finished.values()):
            yield from pods.values()

    def all(self, kind: type[A]) -> Mapping[Key, A]:
        """The objects of one auxiliary kind, such as ResourceQuota."""
        return cast(Mapping[Key, A], self._auxiliary[kind])

    def planning_time(self) -> float:
        """The time of the snapshot, so that its plan does not change as it ages, or else the present."""
        return time.time() if self.taken_at is None else self.taken_at

    def pod(self, namespace: str, name: str) -> Pod | None:
        pods = self.pods.get(namespace)
        return pods.get(name) if pods else None

    def free(self, node: Node) -> Resources:
        """Allocatable less requested, pod slots included. Negative where the node is overcommitted."""
        free = dict(node.allocatable)
        for name, amount in self.requested.get(node.name, {}).items():
            free[name] = free.get(name, 0) - amount
        return free

    def select(self, namespace: str, selector: LabelSelector) -> list[Pod]:
        """The unfinished pods of a namespace that match, in no set order."""
        pools: list[dict[str, Pod]] = [self.pods.get(namespace, {})]
        for key, values in selector.anchors():
            index = self._index(namespace, key)
            narrower = [index[value] for value in set(values) if value in index]
            if sum(map(len, narrower)) < sum(map(len, pools)):
                pools = narrower
            if len(selector.match_labels) == 1 and not selector.match_expressions:
                return [pod for pool in narrower for pod in pool.values()]
        return [pod for pool in pools for pod in pool.values() if selector.matches(pod.labels)]

    def _index(self, namespace: str, key: str) -> _PodsByValue:
        """A namespace's pods by one label. It is built on first use, since most labels are never selected on."""
        if namespace not in self.pods:
            return {}
        indexes = self._by_label.setdefault(namespace, {})
        if key not in indexes:
            index = indexes[key] = {}
            for pod in self.pods[namespace].values():
                if (value := pod.labels.get(key)) in index:
                    index[value][pod.name] = pod
                elif value is not None:
                    index[value] = {pod.name: pod}
        return indexes[key]

    def _add_pod(self, pod: Pod) -> bool:
        if pod.finished:
            if not _is_evidence(pod):
                return self.remove(pod)
            changed = self.finished.get(pod.namespace, {}).get(pod.name) != pod
            self.remove(pod)
            _file(self.finished, pod.namespace, pod, +1)
            return changed
        if self.finished:
            self._forget_finished(pod)
        old = self.pod(pod.namespace, pod.name)
        if old is not None:
            if old == pod:
                return False
            self._account(old, -1)
        self._account(pod, +1)
        return True

    def _forget_finished(self, pod: Pod) -> bool:
        if found := pod.name in self.finished.get(pod.namespace, ()):
            _file(self.finished, pod.namespace, pod, -1)
        return found

    def _account(self, pod: Pod, sign: int) -> None:
        """The one place where a pod is counted in or out. Nothing empty is left behind."""
        shape, namespace = pod.shape, pod.namespace
        _file(self.pods, namespace, pod, sign)
        if namespace in self._by_label:
            for key, index in self._by_label[namespace].items():
                if key in pod.labels:
                    _file(index, pod.labels[key], pod, sign)
            if namespace not in self.pods:
                del self._by_label[namespace]

        if not pod.node:
            if not pod.terminating:
                _list(self.waiting, pod, sign)
            return
        if pod.terminating:
            _list(self.terminating, pod, sign)
        if shape.host_ports:
            _list(self.with_host_ports, pod, sign)
        if shape.anti_affinity:
            _list(self.with_anti_affinity, pod, sign)
        if shape.has_volumes:
            _list(self.with_claims, pod, sign)

        requested = self.requested.get(pod.node)
        if requested is None:
            requested = self.requested[pod.node] = {PODS: 0}
        requested[PODS] += sign
        for name, amount in pod.requests.items():
            if total := requested.get(name, 0) + sign * amount:
                requested[name] = total
            else:
                del requested[name]
        if sign < 0 and not requested.get(PODS):
            del self.requested[pod.node]


def _is_evidence(pod: Pod) -> bool:
    """Whether a finished pod is kept: it shows a job that is finishing, crashing or stopping, or a failing node."""
    if pod.refusal or (pod.terminating and pod.owner):
        return True
    return (pod.phase == "Succeeded" or bool(pod.faults)) and not pod.terminating and bool(pod.labels or pod.owner)


def _key(obj: Auxiliary) -> Key:
    return obj.metadata.namespace, obj.metadata.name


def _list(pods: dict[PodKey, Pod], pod: Pod, sign: int) -> None:
    if sign > 0:
        pods[pod.key] = pod
    else:
        del pods[pod.key]


def _file(groups: _PodsByValue, group: str, pod: Pod, sign: int) -> None:
    if sign > 0:
        groups.setdefault(group, {})[pod.name] = pod
    else:
        del groups[group][pod.name]
        if not groups[group]:
            del groups[group]
