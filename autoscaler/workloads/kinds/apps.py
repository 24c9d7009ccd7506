"""StatefulSet and Deployment."""

import msgspec
from msgspec.structs import replace

from autoscaler.model.job import OwnClaims
from autoscaler.model.kinds import KindSpec
from autoscaler.model.kube.meta import Owner, Workload
from autoscaler.model.kube.pod import Pod
from autoscaler.model.kube.pod_spec import EphemeralVolumeSource, PodTemplate, Volume
from autoscaler.model.kube.storage import ClaimTemplate
from autoscaler.model.reasons import Reason
from autoscaler.workloads.fields.paths import Body, Unreadable, count, get, steps, text
from autoscaler.workloads.fields.templates import with_labels
from autoscaler.workloads.findings import SetField
from autoscaler.workloads.kind import Kind
from autoscaler.workloads.part import Part

ROLLOUT = Reason("rollout", "a rollout is under way; it is managed again once all its pods are of one revision")
_REVISION = "controller-revision-hash"
_PARTITION = "spec.updateStrategy.rollingUpdate.partition"
_TEMPLATE_HASH = "pod-template-hash"


def read_claim_templates(part: Part, path: str) -> dict[str, ClaimTemplate]:
    """The `volumeClaimTemplates` at a path, by the name of their volume."""
    kept = get(part.body, path) or []
    if isinstance(kept, str):
        raise Unreadable(f"{path} is not a list of claims: {kept}")
    found = msgspec.convert(kept, list[ClaimTemplate])
    if not all(claim.metadata.name for claim in found):  # The first release saved only that there are some.
        part.no_growth = Reason("cannot-judge", "its volumeClaimTemplates are not in the snapshot; take a new one")
        return {}
    return {claim.metadata.name: replace(claim, metadata=replace(claim.metadata, name="")) for claim in found}


def mounting(template: PodTemplate, claims: dict[str, ClaimTemplate]) -> PodTemplate:
    """The template, with these claims as ephemeral volumes, which is how one is judged until it exists."""
    own = tuple(Volume(name, ephemeral=EphemeralVolumeSource(claim)) for name, claim in claims.items())
    others = tuple(volume for volume in template.spec.volumes if volume.name not in claims)
    return replace(template, spec=replace(template.spec, volumes=own + others))


class StatefulSet(Kind):
    """A StatefulSet's ordinals, revisions and claim templates."""

    reads = (
        "spec.ordinals.start",
        "spec.podManagementPolicy",
        _PARTITION,
        "status.currentRevision",
        "status.updateRevision",
    )
    claim_templates = "spec.volumeClaimTemplates"
    validated = True
    owns_pods = True
    stopped_by = ("spec.replicas", 0)

    def adjust(self, part: Part) -> None:
        part.first_index = count(part.body, "spec.ordinals.start") or 0
        if claims := read_claim_templates(part, self.claim_templates):
            part.templates = tuple(mounting(template, claims) for template in part.templates)
            part.own_claims = OwnClaims(tuple(claims), part.workload.name, part.first_index, _is_ordered(part))
        if part.launch and _is_ordered(part):
            message = "its pods start one at a time, and each may restart training or wait for the next"
            edit = SetField(steps("spec.podManagementPolicy"), "Parallel")
            part.needs("unsafe", message, "create it with podManagementPolicy: Parallel", edit)
        if count(part.body, _PARTITION) and self.told_size(part) is not None:
            message = f"its pods below {_PARTITION} would keep the old size after a restart"
            part.needs("not-elastic", message, "remove that", SetField(steps(_PARTITION), None))

    def live(self, part: Part, pods: list[Pod]) -> list[Pod]:
        """Its controller adopts a pod that has no owner only if the pod is named as one of its own."""
        name = part.workload.name
        return [pod for pod in super().live(part, pods) if pod.owner or pod.name.rpartition("-")[0] == name]

    def check_pods(self, part: Part, pods: list[Pod]) -> Reason | None:
        # Under OnDelete currentRevision stays behind for good, so the pods have the last word.
        update = text(part.body, "status.updateRevision")
        if update != (text(part.body, "status.currentRevision") or update) and any(
            pod.labels.get(_REVISION) != update for pod in pods
        ):
            return ROLLOUT
        if _is_ordered(part) and (unready := [pod.name for pod in pods if not pod.ready]):
            first = min(unready, key=_by_ordinal)
            if any(pod.ready and _by_ordinal(pod.name) > _by_ordinal(first) for pod in pods):
                return Reason(
                    "stalled",
                    f"its controller neither adds nor removes pods until {first} is Ready; "
                    "mend that pod, or set podManagementPolicy: Parallel",
                )
        return None

    def next_templates(self, part: Part, pods: list[Pod]) -> tuple[PodTemplate, ...]:
        (template,) = super().next_templates(part, pods)
        revision = text(part.body, "status.updateRevision") or (pods[0].labels.get(_REVISION) if pods else None)
        return (with_labels(template, {_REVISION: revision}) if revision else template,)


def _is_ordered(part: Part) -> bool:
    return text(part.body, "spec.podManagementPolicy") != "Parallel"


def _by_ordinal(name: str) -> tuple[int, str]:
    return len(name), name


class Deployment(Kind):
    """A Deployment's rollouts, and the ReplicaSets through which it owns its pods."""

    reads = ("spec.paused",)
    validated = True
    owns_pods = True
    kueue = "per-pod"

    def trim(self, obj: Body) -> Body:
        """The counts change with every pod, so they are kept only while they show pods of an old revision."""
        body = super().trim(obj)
        total, updated = get(obj, "status.replicas"), get(obj, "status.updatedReplicas")
        if updated is None and get(obj, "status.observedGeneration"):
            updated = 0
        if type(total) is int and type(updated) is int and updated < total:
            body["status"] = {"replicas": total, "updatedReplicas": updated}
        return body

    def adjust(self, part: Part) -> None:
        part.elastic_kind = True
        if get(part.body, "spec.paused") is True:
            part.refuse("paused", "its rollouts are paused; run kubectl rollout resume to have it managed again")

    def owns(self, workload: Workload, owner: Owner) -> bool:
        if owner.kind != "ReplicaSet":
            return super().owns(workload, owner)
        # A ReplicaSet is named after its Deployment, cut to leave room for a hash.
        return owner.name.rsplit("-", 1)[0] in (workload.name, workload.name[:242])

    def check_pods(self, part: Part, pods: list[Pod]) -> Reason | None:
        revisions = {pod.owner.name for pod in pods if pod.owner}
        return ROLLOUT if len(revisions) > 1 or "status" in part.body else None

    def next_templates(self, part: Part, pods: list[Pod]) -> tuple[PodTemplate, ...]:
        (template,) = super().next_templates(part, pods)
        revision = max(pods, key=lambda pod: pod.created).labels.get(_TEMPLATE_HASH) if pods else None
        return (with_labels(template, {_TEMPLATE_HASH: revision}) if revision else template,)


STATEFUL_SET = StatefulSet(
    KindSpec(
        api_version="apps/v1",
        kind="StatefulSet",
        plural="statefulsets",
        replicas="spec.replicas",
        template="spec.template",
        selector="spec.selector",
        removal_order="highest-index",
    )
)
DEPLOYMENT = Deployment(
    KindSpec(
        api_version="apps/v1",
        kind="Deployment",
        plural="deployments",
        replicas="spec.replicas",
        template="spec.template",
        selector="spec.selector",
        removal_order="replica-set",
    )
)
