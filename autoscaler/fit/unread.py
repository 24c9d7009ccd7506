"""What a plan could not check, because its source said nothing of an optional kind."""

from collections.abc import Callable, Iterable

from autoscaler.cluster import Cluster
from autoscaler.model.kube.dra import DEVICE_KINDS
from autoscaler.model.kube.objects import FIELDS
from autoscaler.model.kube.pods.pod import Pod
from autoscaler.model.kube.pods.shape import Shape


def _selects_namespaces(shape: Shape) -> bool:
    selectors = (term.namespace_selector for term in shape.affinity + shape.anti_affinity)
    return any(selector and selector.label_keys() for selector in selectors)


# What each kind decides, and the pods for which it can.
_KINDS: dict[str, tuple[str, Callable[[Shape], object]]] = {
    "ResourceQuota": ("quotas", lambda shape: True),
    "LimitRange": ("limit ranges", lambda shape: True),
    "PriorityClass": ("priorities", lambda shape: shape.spec.priority_class_name),
    "RuntimeClass": ("runtime classes", lambda shape: shape.spec.runtime_class_name),
    "PersistentVolumeClaim": ("volumes", lambda shape: shape.claims or shape.claim_templates),
    "PersistentVolume": ("volumes", lambda shape: shape.claims or shape.claim_templates),
    **dict.fromkeys(DEVICE_KINDS, ("devices", lambda shape: shape.spec.resource_claims)),
    "CSIDriver": ("storage capacity", lambda shape: shape.claim_templates),
    "CSINode": ("attach limits", lambda shape: shape.claim_templates),
    "VolumeAttachment": ("attach limits", lambda shape: shape.claim_templates),
    "Namespace": ("namespace selectors", _selects_namespaces),
}
_PLURALS = {resource.kind: resource.plural for resource in FIELDS}


def unread_warning(cluster: Cluster, pods: Iterable[Pod]) -> str | None:
    """One sentence on the unread kinds that could matter to these pods."""
    shapes = {pod.shape for pod in pods}
    kinds = [kind for kind, (_, matters) in _KINDS.items() if kind in cluster.unread and any(map(matters, shapes))]
    if not kinds:
        return None
    *others, last = dict.fromkeys(_KINDS[kind][0] for kind in kinds)
    subject = f"{', '.join(others)} and {last}" if others else last
    causes = "; ".join(dict.fromkeys(cluster.unread[kind] for kind in kinds))
    plurals = ",".join(_PLURALS[kind] for kind in kinds)
    return (
        f"{subject} went unchecked ({causes}): to check them, plan from a login that may list {plurals}, "
        "or from its `autoscale snapshot`"
    )
