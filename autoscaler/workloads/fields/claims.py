"""`volumeClaimTemplates`: each pod gets a claim from each, named after the pod."""

from typing import Any

import msgspec
from msgspec.structs import replace

from autoscaler.model.kube.pods.spec import EphemeralVolumeSource, PodTemplate, Volume
from autoscaler.model.kube.storage.claim import ClaimTemplate
from autoscaler.model.reasons import Reason
from autoscaler.workloads.fields.paths import Body, Unreadable, get
from autoscaler.workloads.fields.templates import without_nulls

NOT_SAVED = Reason("cannot-judge", "its volumeClaimTemplates are not in the snapshot; take a new one")


def trim_claim_templates(value: Any) -> Any:
    """Templates of the wrong form are kept as the complaint about them, for `claim_templates` to report."""
    if isinstance(value, str):
        return value
    try:
        return msgspec.json.decode(msgspec.json.encode(msgspec.convert(without_nulls(value), list[ClaimTemplate])))
    except msgspec.ValidationError as error:
        return str(error)


def claim_templates(body: Body, path: str) -> dict[str, ClaimTemplate]:
    """By the name of their volume. Snapshots of the first release show only that there are some, with no name."""
    kept = get(body, path) or []
    if isinstance(kept, str):
        raise Unreadable(f"{path} is not a list of claims: {kept}")
    found = msgspec.convert(kept, list[ClaimTemplate])
    return {claim.metadata.name: replace(claim, metadata=replace(claim.metadata, name="")) for claim in found}


def mounting(template: PodTemplate, claims: dict[str, ClaimTemplate]) -> PodTemplate:
    """Until a claim exists it is judged as that of an ephemeral volume is. It replaces a volume of the same name."""
    own = tuple(Volume(name, ephemeral=EphemeralVolumeSource(claim)) for name, claim in claims.items())
    others = tuple(volume for volume in template.spec.volumes if volume.name not in claims)
    return replace(template, spec=replace(template.spec, volumes=own + others))
