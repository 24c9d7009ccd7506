"""Others who write a job's size, or would undo a resize: an HPA, Kueue, a parent object, a GitOps tool."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

import msgspec

from autoscaler.model.job import InKueue
from autoscaler.model.kube.kueue import KUEUE_GROUP, KueueWorkload
from autoscaler.model.kube.meta import ApiResource, Workload
from autoscaler.model.kube.pods.spec import PodTemplate
from autoscaler.workloads.annotations.history import submitted_replicas
from autoscaler.workloads.edits import SetField
from autoscaler.workloads.fields.metadata import (
    ARGO_TRACKING,
    FIELD_MANAGER,
    KUEUE_ELASTIC,
    KUEUE_PARTIAL,
    controller_of,
    trim_identity,
)
from autoscaler.workloads.fields.paths import Body, get, items, text
from autoscaler.workloads.kind import Kind
from autoscaler.workloads.part import Finding, Part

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


class OtherControllers:
    """The HPAs and Kueue Workloads of a cluster, by the object that each is about."""

    def __init__(self, workloads: Iterable[Workload]) -> None:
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

    def hpa(self, workload: Workload) -> str:
        found = self._scaled.get((workload.namespace, workload.resource.kind, workload.name), ())
        return min((name for name, version in found if _in_group(version, workload)), default="")

    def queued(self, workload: Workload) -> bool:
        """Kueue may manage a job that has no queue label. It then makes a Workload for it, or for its parent."""
        if not self._queued:
            return False
        uid = workload.body["metadata"].get("uid")
        for owner in self._queued.get((workload.namespace, workload.resource.kind, workload.name), ()):
            if _in_group(text(owner, "apiVersion"), workload) and (not uid or owner.get("uid", uid) == uid):
                return True
        parent = controller_of(workload.body)
        return parent is not None and (workload.namespace, text(parent, "kind"), text(parent, "name")) in self._queued


def _in_group(api_version: str, workload: Workload) -> bool:
    """Two kinds are called Job. A reference that names no group is taken to mean either."""
    return api_version.rpartition("/")[0] in ("", workload.resource.group)


def in_kueue(workload: Workload, queued: bool) -> bool:
    return queued or QUEUE_NAME in workload.body["metadata"].get("labels", {})


def place_in_kueue(kind: Kind, workload: Workload, templates: Sequence[PodTemplate], queued: bool) -> InKueue | None:
    """Kueue admits pods one by one where only their template names a queue."""
    whole = in_kueue(workload, queued)
    labels = [workload.body["metadata"].get("labels", {}), *(template.metadata.labels for template in templates)]
    queue = next((found[QUEUE_NAME] for found in labels if QUEUE_NAME in found), "")
    if not (whole or queue):
        return None
    return InKueue(queue, kind.kueue == "per-pod" or not whole, (workload.resource.kind, workload.name))


@contextmanager
def resize_while_queued(kind: Kind, part: Part) -> Iterator[None]:
    """Kueue suspends a job that it evicts, at its grown size. Such a job is planned for, so that it can be shrunk.

    Within this block it is taken to run, so that any other reason to leave it alone is found.
    """
    annotations = part.body["metadata"].get("annotations", {})
    grown = submitted_replicas(annotations).get(kind.listed_as(part), part.size) < part.size
    by_kueue = get(part.body, "spec.suspend") is True and annotations.get(KUEUE_ELASTIC) == "true"
    suspended = part.skip if grown and by_kueue and part.skip and part.skip.code == "suspended" else None
    if suspended:
        part.skip, part.running = None, True
    yield
    if suspended:
        part.no_growth, part.replenished = suspended, False


def has_kueue_gate(kind: Kind, body: Body) -> bool:
    """Kueue's webhook puts it on the templates of an elastic job. It has the name of the annotation."""
    path = f"{kind.spec.template}.spec.schedulingGates"
    return any(text(gate, "name") == KUEUE_ELASTIC for e in kind.part_names(body) for gate in items(body, path, e))


def other_controllers(
    kind: Kind, workload: Workload, hpa: str, queued: bool, resizable: Collection[str] = ()
) -> Iterator[Finding]:
    """Why a resize would be undone, or would cost the job its place. `resizable` has the kinds that may opt in."""
    if hpa:
        yield Finding("hpa", f"HorizontalPodAutoscaler {hpa} sets its size", "delete that, or leave the job to it")
    parent = controller_of(workload.body)
    if parent and parent.get("kind") not in kind.passive_owners:
        name = f"{text(parent, 'kind')} {text(parent, 'name')}"
        if parent.get("kind") in resizable:
            yield Finding("owned", f"{name} owns it and would undo a resize", "mark that object instead")
        else:
            yield Finding("owned", f"{name} owns it, and that kind is not resized", "create it without an owner")
    if not in_kueue(workload, queued) or kind.kueue == "per-pod":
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
            change, edit = (
                f'create it with {KUEUE_ELASTIC}: "true"',
                SetField(("metadata", "annotations", KUEUE_ELASTIC), "true"),
            )
            yield Finding("kueue", "Kueue would stop it and queue it again", change, (edit,))
        # A manifest that is yet to be applied has not met the webhook.
        elif not workload.proposed and not has_kueue_gate(kind, workload.body):
            yield Finding(
                "kueue",
                "Kueue did not take it for elastic, and would stop it and queue it again",
                "turn on Kueue's feature gate ElasticJobsViaWorkloadSlices, and create it again",
            )


def other_writer(workload: Workload) -> str | None:
    """Whoever but us last set the size, or else the GitOps tool that tracks the object."""
    meta = workload.body["metadata"]
    managers = sorted({entry["manager"] for entry in meta.get("managedFields", ())} - {FIELD_MANAGER})
    options = meta.get("labels", {}) | meta.get("annotations", {})
    tool = next((tool for key, tool in _GITOPS.items() if key in options), None)
    if managers and tool:
        return f"{', '.join(managers)} ({tool} tracks the object)"
    return ", ".join(managers) or tool
