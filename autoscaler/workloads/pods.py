"""Which of a cluster's pods belong to a part."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from autoscaler.cluster import Cluster
from autoscaler.model.kube.meta import Workload
from autoscaler.model.kube.pod import Pod
from autoscaler.model.kube.selectors import LabelSelector
from autoscaler.model.reasons import Reason
from autoscaler.workloads.kind import Kind
from autoscaler.workloads.part import Part


class PartPods(NamedTuple):
    """The pods of one part, as they were found. Terminating pods are among them."""

    workers: list[Pod]
    fixed: list[list[Pod]]
    """Those of each of `Part.fixed`."""
    succeeded: list[Pod]
    failed: list[Pod]
    """Workers that have crashed, and are kept only for their logs."""
    mislabelled: Reason | None
    """Set if it owns pods that its selector misses, which would otherwise pass for missing workers."""


class PodFinder:
    """A cluster's pods, found by a part's selector or else by their owner."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._by_owner: dict[str, dict[tuple[str, str], list[Pod]]] = {}
        self._finished: dict[tuple[str, str], dict[tuple[str, str], list[Pod]]] = {}

    def find(self, kind: Kind, part: Part, parts: Sequence[Part]) -> PartPods | None:
        """The pods of a part, or None if it is not running. `parts` are all those of its workload."""
        if not part.running or (selector := part.selector) is None:
            return None
        namespace, mislabelled = part.workload.namespace, None
        workers = self._cluster.select(namespace, selector)
        if not workers and part.size:
            # Pods in a file that was written by hand may have only an owner, or the old job-name label.
            workers = self._owned(part.workload) if kind.owns_pods else []
            mislabelled = None if workers else self._mislabelled(kind, part, selector, parts)
        succeeded, failed = [], []
        if namespace in self._cluster.finished:
            # A worker that has succeeded is not replaced, so a part that has all its workers has none.
            if kind.spec.succeeded and sum(not pod.terminating for pod in workers) < part.size * len(part.templates):
                succeeded = self._ended(kind, part, selector, "Succeeded")
            failed = [pod for pod in self._ended(kind, part, selector, "Failed") if pod.faults]
        fixed = [self._cluster.select(namespace, fixed.selector) for fixed in part.fixed]
        return PartPods(workers, fixed, succeeded, failed, mislabelled)

    def stuck_at(self, part: Part, found: PartPods | None) -> float | None:
        """When to give up waiting for the pods of a stopped job to go. None if they have gone.

        An operator takes a pod that has ended for the end of the job, and cannot reuse its name. A Job does neither.
        """
        selectors = [*filter(None, [part.selector]), *(fixed.selector for fixed in part.fixed)]
        ended = self._cluster.finished.get(part.workload.namespace, {}).values()
        pods = [pod for pod in ended if any(selector.matches(pod.labels) for selector in selectors)]
        pods += chain(found.workers, *found.fixed) if found else ()
        times = []
        for pod in pods:
            of_job = pod.owner is not None and pod.owner.kind == "Job"
            if not (pod.terminating or pod.finished):
                times.append(0.0)
            elif pod.terminating or not of_job:
                times.append(pod.stuck_at if of_job else math.inf)
        return max(times, default=None)

    def _ended(self, kind: Kind, part: Part, selector: LabelSelector, phase: str) -> list[Pod]:
        namespace = part.workload.namespace
        if (namespace, phase) not in self._finished:
            index = self._finished[namespace, phase] = defaultdict(list)
            for pod in self._cluster.finished[namespace].values():
                if pod.phase == phase:
                    for label in pod.labels.items():
                        index[label].append(pod)
                    if pod.owner:
                        index["", f"{pod.owner.kind}/{pod.owner.name}"].append(pod)
        by_label = self._finished[namespace, phase]
        pools = [by_label.get(label, []) for label in selector.match_labels.items()]
        found = [pod for pod in min(pools, key=len, default=[]) if selector.matches(pod.labels)]
        if not found and kind.owns_pods:
            found = by_label.get(("", f"{kind.spec.kind}/{part.workload.name}"), [])
        return kind.live(part, found)

    def _mislabelled(self, kind: Kind, part: Part, selector: LabelSelector, parts: Sequence[Part]) -> Reason | None:
        fixed = [fixed.selector for other in parts for fixed in other.fixed]
        for pod in kind.live(part, self._owned(part.workload)):
            lacks = sorted(key for key in selector.label_keys() if key not in pod.labels)
            if lacks and not any(other.matches(pod.labels) for other in fixed):
                message = f"its workers cannot be told, for its pod {pod.name} lacks the label {lacks[0]}"
                return Reason("invalid", f"{message}; check how its controller labels them")
        return None

    def _owned(self, workload: Workload) -> list[Pod]:
        namespace = workload.namespace
        if namespace not in self._by_owner:
            owned = self._by_owner[namespace] = defaultdict(list)
            for pod in self._cluster.pods.get(namespace, {}).values():
                if (owner := pod.owner) is None:
                    owned["Job", pod.labels.get("job-name", "")].append(pod)
                elif owner.kind == "ReplicaSet":
                    owned["Deployment", owner.name.rpartition("-")[0]].append(pod)
                else:
                    owned[owner.kind, owner.name].append(pod)
        return self._by_owner[namespace].get((workload.resource.kind, workload.name), [])
