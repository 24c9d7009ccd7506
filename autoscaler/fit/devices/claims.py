"""Which pods use which claims, and so who holds each device that is allocated."""

from collections.abc import Iterable
from typing import NamedTuple

from autoscaler.cluster import Cluster
from autoscaler.model.kube.dra import ResourceClaim
from autoscaler.model.kube.meta import Key
from autoscaler.model.kube.pod import Pod

EXTENDED = ""
"""In place of an entry's name, for the claim that the scheduler makes for a pod's extended resources."""
_PROTECTION = "resource.kubernetes.io/delete-protection"


class ClaimHolder(NamedTuple):
    """When an allocated claim gives its devices back."""

    pod: Pod | None = None
    """Once this pod has gone."""
    released: bool = False
    """In a moment, for its pods have gone."""


class ClaimUsers:
    """The claims that were made for each pod, and the pods that use each claim."""

    def __init__(self, cluster: Cluster, pods: Iterable[Pod]) -> None:
        """`pods` are all that may have claims."""
        self._cluster = cluster
        self.own: dict[Key, dict[str, ResourceClaim]] = {}
        """By pod, and then by the entry of its `resourceClaims`."""
        self.users: dict[Key, list[Pod]] = {}
        made_for: dict[Key, list[ResourceClaim]] = {}
        for (namespace, _), claim in cluster.all(ResourceClaim).items():
            owners = [owner.name for owner in claim.metadata.owner_references if owner.kind == "Pod"]
            for name in owners or _reserved_for(claim):
                made_for.setdefault((namespace, name), []).append(claim)
        for pod in pods:
            names = {entry.resource_claim_name for entry in pod.shape.spec.resource_claims} - {""}
            if made := made_for.get(key := (pod.namespace, pod.name)):
                self.own[key] = own = _own(pod, [claim for claim in made if claim.metadata.name not in names])
                names.update(claim.metadata.name for claim in own.values())
            for name in names:
                self.users.setdefault((pod.namespace, name), []).append(pod)

    def is_idle(self, claim: ResourceClaim) -> bool:
        """Whether no assigned pod uses a claim. The scheduler may then take its allocation back."""
        users = self.users.get((claim.metadata.namespace, claim.metadata.name), [])
        return not (claim.status.reserved_for or any(pod.node for pod in users))

    def holder(self, claim: ResourceClaim) -> ClaimHolder:
        """When a claim gives its devices back. Never, if several pods share it: no one shrink is sure to free it."""
        meta = claim.metadata
        users = self.users.get((meta.namespace, meta.name), [])
        others = set(_reserved_for(claim)) - {pod.name for pod in users}
        # A pod of the same name has taken the place of the one that a claim was made for.
        replaced = bool(meta.annotations.pod_claim_name)
        if len(_reserved_for(claim)) < len(claim.status.reserved_for) or (
            not replaced and any(self._cluster.pod(meta.namespace, name) for name in others)
        ):
            return ClaimHolder()
        if not users:
            # The controller takes back only an allocation that the scheduler made.
            return ClaimHolder(released=bool(others or _PROTECTION in meta.finalizers))
        if len(users) == 1 or all(pod.terminating for pod in users):
            return ClaimHolder(max(users, key=lambda pod: (pod.stuck_at, pod.name)))
        return ClaimHolder()


def _reserved_for(claim: ResourceClaim) -> list[str]:
    return [consumer.name for consumer in claim.status.reserved_for if consumer.resource == "pods"]


def _own(pod: Pod, claims: list[ResourceClaim]) -> dict[str, ResourceClaim]:
    entries = [entry.name for entry in pod.shape.spec.resource_claims if not entry.resource_claim_name]
    own: dict[str, ResourceClaim] = {}
    unnamed = []
    for claim in sorted(claims, key=lambda claim: (claim.metadata.creation_timestamp or "", claim.metadata.name)):
        if not pod.node and (claim.metadata.creation_timestamp or pod.created) < pod.created:
            continue
        if name := claim.metadata.annotations.pod_claim_name:
            own[name] = claim
        else:
            unnamed.append(claim)
    # A file that was written by hand may lack the annotation.
    return own | dict(zip([*(name for name in entries if name not in own), EXTENDED], unnamed, strict=False))
