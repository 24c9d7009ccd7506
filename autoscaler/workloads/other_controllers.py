"""Others who write a job's size, or would undo a resize: an HPA, Kueue, a parent object, a GitOps tool."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import msgspec

from autoscaler.model.job import InKueue
from autoscaler.model.kube.kueue import KUEUE_GROUP, KueueWorkload
from autoscaler.model.kube.meta import ApiResource, Workload
from autoscaler.workloads.fields.metadata import (
    ARGO_TRACKING,
    FIELD_MANAGER,
    KUEUE_ELASTIC,
    KUEUE_PARTIAL,
    controller_of,
    trim_identity,
)
from autoscaler.workloads.fields.paths import Body, get, items, text
from autoscaler.workloads.findings import Finding, SetField
from autoscaler.workloads.kind import Kind
from autoscaler.workloads.part import Part
from autoscaler.workloads.recorded import submitted_replicas

HPA = ApiResource("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers")
KUEUE_WORKLOAD = ApiResource("kueue.x-k8s.io/v1beta2", "Workload", "workloads")
CONTROLLERS = (HPA, KUEUE_WORKLOAD)

QUEUE_NAME = "kueue.x-k8s.io/queue-name"
_GITOPS = {
    ARGO_TRACKING: "Argo CD",
    "argocd.argoproj.io/instance": "Argo CD",
    "kustomize.toolkit.fluxcd.io/name": "Flux",
    "helm.toolkit.fluxcd.io/name": "Flux",
}


def trim_controller(resource: ApiResource, obj: Body) -> Body:
    """The fields that are kept of an HPA or of a Kueue Workload."""
    kept: Body = {"metadata": trim_identity(obj.get("metadata"))}
    if resource.group == KUEUE_GROUP:
        workload = msgspec.convert(obj, KueueWorkload)
        if not workload.spec.pod_sets or workload.condition("Finished"):
            return kept  # Finished ones pile up, and hold no quota.
        fields: Body = msgspec.json.decode(msgspec.json.encode(workload))
        return fields | {"metadata": fields.get("metadata", {}) | kept["metadata"]}
    target = get(obj, "spec.scaleTargetRef")
    if isinstance(target, dict):
        kept["spec"] = {"scaleTargetRef": {k: target[k] for k in ("apiVersion", "kind", "name") if text(target, k)}}
    return kept


class Others(NamedTuple):
    """What other objects of the cluster say of who controls one workload."""

    hpa: str = ""
    """The name of the HorizontalPodAutoscaler that scales it."""
    queued: bool = False
    """Kueue has made a Workload for it, or for its parent. It may do so for a job that has no queue label."""
    parent_is_resizable: bool = False
    """Its controlling owner is of a kind that may opt in."""


class OtherControllers:
    """The HPAs and Kueue Workloads of a cluster, by the object that each is about."""

    def __init__(self, workloads: Iterable[Workload], resizable_kinds: Collection[str]) -> None:
        self._resizable_kinds = resizable_kinds
        self._scaled: dict[tuple[str, str, str], list[tuple[str, str]]] = {}
        self._queued: dict[tuple[str, str, str], list[Body]] = {}
        for workload in workloads:
            if target := get(workload.body, "spec.scaleTargetRef"):
                key = workload.namespace, text(target, "kind"), text(target, "name")
                self._scaled.setdefault(key, []).append((workload.name, text(target, "apiVersion")))
            elif workload.resource.kind == KUEUE_WORKLOAD.kind:
                for owner in workload.body["metadata"].get("ownerReferences", ()):
                    key = workload.namespace, text(owner, "kind"), text(owner, "name")
                    self._queued.setdefault(key, []).append(owner)

    def of(self, workload: Workload) -> Others:
        key, meta = (workload.namespace, workload.resource.kind, workload.name), workload.body["metadata"]
        hpa = min((name for name, version in self._scaled.get(key, ()) if _in_group(version, workload)), default="")
        queued = any(
            _in_group(text(owner, "apiVersion"), workload)
            and ("uid" not in meta or owner.get("uid") in (None, meta["uid"]))
            for owner in self._queued.get(key, ())
        )
        if (parent := controller_of(workload.body)) is None:
            return Others(hpa, queued)
        queued |= (workload.namespace, text(parent, "kind"), text(parent, "name")) in self._queued
        return Others(hpa, queued, parent.get("kind") in self._resizable_kinds)


def _in_group(api_version: str, workload: Workload) -> bool:
    """Two kinds are called Job. A reference that names no group is taken to mean either."""
    return api_version.rpartition("/")[0] in ("", workload.resource.group)


def has_queue_label(workload: Workload) -> bool:
    return QUEUE_NAME in workload.body["metadata"].get("labels", {})


def place_in_kueue(kind: Kind, part: Part, others: Others) -> InKueue | None:
    """How Kueue admits it, if it does. It admits pods one by one where only their template names a queue."""
    workload = part.workload
    whole = others.queued or has_queue_label(workload)
    labels = [workload.body["metadata"].get("labels", {}), *(template.metadata.labels for template in part.templates)]
    queue = next((found[QUEUE_NAME] for found in labels if QUEUE_NAME in found), "")
    if not (whole or queue):
        return None
    return InKueue(queue, kind.kueue == "per-pod" or not whole, (workload.resource.kind, workload.name))


@contextmanager
def resize_while_queued(kind: Kind, part: Part) -> Iterator[None]:
    """Takes a job that Kueue has evicted at its grown size to be running, so that it can be shrunk.

    Any other reason to leave it alone must be found within the block.
    """
    grown = submitted_replicas(part.annotations).get(kind.listed_as(part), part.size) < part.size
    by_kueue = get(part.body, "spec.suspend") is True and part.annotations.get(KUEUE_ELASTIC) == "true"
    suspended = part.skip if grown and by_kueue and part.skip and part.skip.code == "suspended" else None
    if suspended:
        part.skip, part.running = None, True
    yield
    if suspended:
        part.no_growth, part.replenished = suspended, False


def has_kueue_gate(kind: Kind, body: Body) -> bool:
    """Whether Kueue's webhook took it for elastic. It then adds a scheduling gate, named like the annotation."""
    path = f"{kind.spec.template}.spec.schedulingGates"
    return any(text(gate, "name") == KUEUE_ELASTIC for e in kind.part_names(body) for gate in items(body, path, e))


def controller_findings(kind: Kind, workload: Workload, others: Others) -> Iterator[Finding]:
    """Why a resize would be undone, or would cost the job its place in a queue."""
    if others.hpa:
        message = f"HorizontalPodAutoscaler {others.hpa} sets its size"
        yield Finding("hpa", message, "delete that, or leave the job to it")
    parent = controller_of(workload.body)
    if parent and parent.get("kind") not in kind.passive_owners:
        name = f"{text(parent, 'kind')} {text(parent, 'name')}"
        if others.parent_is_resizable:
            yield Finding("owned", f"{name} owns it and would undo a resize", "mark that object instead")
        else:
            yield Finding("owned", f"{name} owns it, and that kind is not resized", "create it without an owner")
    if not (others.queued or has_queue_label(workload)) or kind.kueue == "per-pod":
        return
    annotations, outside = workload.body["metadata"].get("annotations", {}), "run it outside Kueue"
    if parent and parent.get("kind") == "RayJob":
        yield Finding("kueue", "Kueue manages its RayJob, and admits no workers beyond those", outside)
    elif kind.kueue != "elastic":
        yield Finding("kueue", f"Kueue manages it, and cannot resize a running {kind.spec.kind}", outside)
    else:
        if KUEUE_PARTIAL in annotations:
            yield Finding("kueue", "Kueue chose its size and refuses a change", f"create it without {KUEUE_PARTIAL}")
        if annotations.get(KUEUE_ELASTIC) != "true":
            change = f'create it with {KUEUE_ELASTIC}: "true"'
            edit = SetField(("metadata", "annotations", KUEUE_ELASTIC), "true")
            yield Finding("kueue", "Kueue would stop it and queue it again", change, (edit,))
        # A manifest that is yet to be applied has not met the webhook.
        elif not workload.proposed and not has_kueue_gate(kind, workload.body):
            yield Finding(
                "kueue",
                "Kueue did not take it for elastic, and would stop it and queue it again",
                "turn on Kueue's feature gate ElasticJobsViaWorkloadSlices, and create it again",
            )


def other_writer(workload: Workload) -> str:
    """Whoever but us last set the size, or else the GitOps tool that tracks the object."""
    meta = workload.body["metadata"]
    managers = sorted({entry["manager"] for entry in meta.get("managedFields", ())} - {FIELD_MANAGER})
    options = meta.get("labels", {}) | meta.get("annotations", {})
    tool = next((tool for key, tool in _GITOPS.items() if key in options), "")
    if managers and tool:
        return f"{', '.join(managers)} ({tool} tracks the object)"
    return ", ".join(managers) or tool
