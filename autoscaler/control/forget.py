"""`autoscale restore --forget`: what we have written in a cluster, and its removal."""

import time
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from autoscaler.cluster import Cluster
from autoscaler.control.restore import Scope, sized_parts
from autoscaler.model.job import JobKey
from autoscaler.model.kube.admission import CLUSTER_PAUSE, PAUSE, Namespace
from autoscaler.model.kube.meta import ApiResource
from autoscaler.model.kube.objects import NAMESPACES, PODS
from autoscaler.model.kube.pod import IGNORED_UNTIL, REQUEST
from autoscaler.model.settings import Settings
from autoscaler.sources.kube.client import Api, ApiError, describe
from autoscaler.sources.kube.lease import APP_LABEL, LEASES
from autoscaler.workloads.jobs import find_jobs
from autoscaler.workloads.options import FINISHES_AT, RECORDED
from autoscaler.workloads.recorded import read_recorded

_LONGEST_WAIT = 60


class Written(NamedTuple):
    """Some annotations of an object, or with none, the whole object."""

    resource: ApiResource
    namespace: str
    name: str
    annotations: tuple[str, ...] = ()

    def __str__(self) -> str:
        whole = f"{self.resource.kind} {self.namespace}{'/' * bool(self.namespace)}{self.name}"
        return f"{', '.join(self.annotations)} on {whole}" if self.annotations else whole

    def remove(self, api: Api) -> None:
        path, body = self.resource.path(self.namespace, self.name), {"annotations": dict.fromkeys(self.annotations)}
        what = f"{describe('patch' if self.annotations else 'delete', self.resource)} {self.name}"
        try:
            if self.annotations:
                api.request(what, "PATCH", path, None, {"metadata": body}, "application/merge-patch+json")
            else:
                api.request(what, "DELETE", path)
        except ApiError as error:
            if error.status != 404:
                raise


def running_controller(api: Api) -> str:
    """Who renews a Lease of ours, if anybody. A dead holder is waited out, so that no two clocks are compared."""
    first, started = {key: spec for key, spec in _leases(api).items() if spec.get("holderIdentity")}, time.monotonic()
    duration = min(max((spec.get("leaseDurationSeconds", 0) for spec in first.values()), default=0), _LONGEST_WAIT)
    while time.monotonic() < started + duration:
        time.sleep(0.25)
        held = {key: spec for key, spec in _leases(api).items() if spec.get("holderIdentity")}
        for (namespace, name), spec in held.items():
            if spec != first.get((namespace, name)):
                return f"{spec['holderIdentity']} holds the Lease {namespace}/{name}"
        if not held:
            break
    return ""


def written(
    api: Api, cluster: Cluster, settings: Settings, scope: Scope, left: Collection[JobKey]
) -> Iterator[Written]:
    """A job that is `left` above its submitted size keeps the annotations that say so, and the pauses that cover it."""
    parts = list(sized_parts(cluster, settings, scope._replace(part="")))
    kept = {part.holder.key for part in parts if part.key in left or (part.borrows and not scope.covers(part.key))}
    for part in {part.holder.key: part for part in parts if part.holder.key not in kept}.values():
        recorded, holder = read_recorded(part.annotations, part.key.part), part.holder
        owners = () if recorded.finishes_at and recorded.finishes_at == recorded.status.finishes_at else (FINISHES_AT,)
        if names := tuple(name for name in RECORDED if name in part.annotations and name not in owners):
            yield Written(holder.resource, holder.namespace, holder.name, names)
    for job in find_jobs(cluster, settings)[0]:
        if scope.covers(job.key) and job.key not in left:
            asked = (pod for pod in (*job.fixed_pods, *job.workers) if pod.request)
            yield from (Written(PODS, pod.namespace, pod.name, (REQUEST,)) for pod in asked)
    if scope.workload:
        return
    for name in scope.namespaces or sorted(cluster.pods):
        ignored = (pod for pod in cluster.pods.get(name, {}).values() if pod.ignored_until)
        yield from (Written(PODS, pod.namespace, pod.name, (IGNORED_UNTIL,)) for pod in ignored)
    whole, paused = not (scope.named or left), {key.namespace for key in left}
    for (_, name), namespace in sorted(cluster.all(Namespace).items()):
        if pauses := namespace.metadata.annotations:
            own = (PAUSE,) * bool(pauses.pause and name in (scope.namespaces or (name,)) and name not in paused)
            if names := own + (CLUSTER_PAUSE,) * bool(pauses.cluster_pause and whole):
                yield Written(NAMESPACES, "", name, names)
    if not scope.named:
        yield from (Written(LEASES, *key) for key in _leases(api))


def _leases(api: Api) -> dict[tuple[str, str], dict[str, Any]]:
    """The spec of each, by namespace and name."""
    query = {"labelSelector": ",".join(f"{key}={value}" for key, value in APP_LABEL.items())}
    items = api.get(describe("list", LEASES), LEASES.path(), dict[str, Any], query)["items"] or ()
    return {(item["metadata"]["namespace"], item["metadata"]["name"]): item.get("spec") or {} for item in items}
