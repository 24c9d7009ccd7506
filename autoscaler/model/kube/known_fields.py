"""The fields of pods, claims and devices that we know, up to Kubernetes 1.37: those that are read, and those that
never keep a pod off a node.

Any other field may be a new rule of the scheduler's, so what has one is not judged. A few of today's are left out on
purpose, because they do bear on scheduling and are not modelled. `tests/model/kube/test_known_fields.py` lists those.
"""

import re
from typing import Any

import msgspec

UNKNOWN_FIELD = "autoscale/unknown-field"
"""The key under which a kept object, and so a snapshot, names the first field that is not known."""

_REFUSED = re.compile(r"Object contains unknown field `(.*?)`(?: - at `\$\.?(.*)`)?", re.DOTALL)


def _only(names: str, **nested: Any) -> Any:
    """A type that refuses any other field. What is under `names` is skipped unseen, and `nested` is looked into."""
    types = dict.fromkeys([*names.split(), UNKNOWN_FIELD], msgspec.Raw) | {k: v | None for k, v in nested.items()}
    fields = [(f"f{i}", kind, msgspec.field(default=None, name=key)) for i, (key, kind) in enumerate(types.items())]
    return msgspec.defstruct("Known", fields, forbid_unknown_fields=True, gc=False)


def _each(item: Any) -> Any:
    return list[item | None]


def _with_spec(spec: Any) -> Any:
    """An object, of which only the spec is looked at."""
    return msgspec.defstruct("Object", [("spec", spec | None, None)], gc=False)


_RESOURCES = _only("claims limits requests")
_CONTAINERS = _each(
    _only(
        """args command env envFrom image imagePullPolicy lifecycle livenessProbe name readinessProbe resizePolicy
        restartPolicy securityContext startupProbe stdin stdinOnce terminationMessagePath terminationMessagePolicy tty
        volumeDevices workingDir""",
        ports=_each(_only("containerPort hostIP hostPort name protocol")),
        resources=_RESOURCES,
        restartPolicyRules=_each(_only("action exitCodes")),
        volumeMounts=_each(_only("mountPath mountPropagation name readOnly recursiveReadOnly subPath subPathExpr")),
    )
)
_EXPRESSIONS = _each(_only("key operator values"))
_LABEL_SELECTOR = _only("matchLabels", matchExpressions=_EXPRESSIONS)
_NODE_SELECTOR = _only("", nodeSelectorTerms=_each(_only("", matchExpressions=_EXPRESSIONS, matchFields=_EXPRESSIONS)))
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_POD_AFFINITY = _only(
    _PREFERRED,
    requiredDuringSchedulingIgnoredDuringExecution=_each(
        _only(
            "matchLabelKeys mismatchLabelKeys namespaces topologyKey",
            labelSelector=_LABEL_SELECTOR,
            namespaceSelector=_LABEL_SELECTOR,
        )
    ),
)
_TOLERATIONS = _each(_only("effect key operator tolerationSeconds value"))
_POD_SPEC = _only(
    """activeDeadlineSeconds automountServiceAccountToken dnsConfig dnsPolicy enableServiceLinks ephemeralContainers
    evictionResponders hostAliases hostIPC hostNetwork hostPID hostUsers hostname hostnameOverride imagePullSecrets
    nodeName nodeSelector os overhead preemptionPolicy priority priorityClassName readinessGates restartPolicy
    runtimeClassName schedulerName schedulingGates securityContext serviceAccount serviceAccountName setHostnameAsFQDN
    shareProcessNamespace subdomain terminationGracePeriodSeconds""",
    affinity=_only(
        "",
        nodeAffinity=_only(_PREFERRED, requiredDuringSchedulingIgnoredDuringExecution=_NODE_SELECTOR),
        podAffinity=_POD_AFFINITY,
        podAntiAffinity=_POD_AFFINITY,
    ),
    containers=_CONTAINERS,
    initContainers=_CONTAINERS,
    resourceClaims=_each(_only("name resourceClaimName resourceClaimTemplateName")),
    resources=_RESOURCES,
    schedulingGroup=_only("podGroupName"),
    tolerations=_TOLERATIONS,
    topologySpreadConstraints=_each(
        _only(
            "matchLabelKeys maxSkew minDomains nodeAffinityPolicy nodeTaintsPolicy topologyKey whenUnsatisfiable",
            labelSelector=_LABEL_SELECTOR,
        )
    ),
    volumes=_each(
        _only(
            """awsElasticBlockStore azureFile cephfs configMap csi downwardAPI emptyDir ephemeral fc flexVolume flocker
            gcePersistentDisk gitRepo glusterfs hostPath image iscsi name nfs persistentVolumeClaim
            photonPersistentDisk projected quobyte rbd scaleIO secret storageos"""
        )
    ),
    workloadRef=_only("name podGroup podGroupReplicaKey"),
)

_SELECTORS = _each(_only("", cel=_only("expression")))
_REQUEST = _only(
    "adminAccess allocationMode capacity count deviceClassName name", selectors=_SELECTORS, tolerations=_TOLERATIONS
)
_CLAIM_SPEC = _only(
    "",
    devices=_only(
        "config",
        constraints=_each(_only("distinctAttribute matchAttribute requests")),
        requests=_each(_only("name", exactly=_REQUEST, firstAvailable=_each(_REQUEST))),
    ),
)
_SLICE_SPEC = _only(
    "allNodes driver nodeName nodeSelector partitionTypeAttribute perDeviceNodeSelection sharedCounters",
    devices=_each(
        _only(
            """allNodes allowMultipleAllocations attributes bindingConditions bindingFailureConditions bindsToNode
            capacity consumesCounters name nodeName nodeSelector""",
            taints=_each(_only("effect key timeAdded value")),
        )
    ),
    pool=_only("generation name resourceSliceCount"),
)
_POD_GROUP_SPEC = _only(
    "disruptionMode podGroupTemplateRef preemptionPolicy priority priorityClassName workloadRef",
    schedulingConstraints=_only(""),
    schedulingPolicy=_only("", basic=_only(""), gang=_only("minCount")),
)

KNOWN: dict[str, Any] = {
    "Pod": _with_spec(_POD_SPEC),
    "PodGroup": _with_spec(_POD_GROUP_SPEC),
    "DeviceClass": _with_spec(_only("config extendedResourceName", selectors=_SELECTORS)),
    "ResourceClaim": _with_spec(_CLAIM_SPEC),
    "ResourceClaimTemplate": _with_spec(_only("metadata", spec=_CLAIM_SPEC)),
    "ResourceSlice": _with_spec(_SLICE_SPEC),
}
"""By kind. A pod template is read as a Pod."""


def unknown_field(kind: str, data: bytes | msgspec.Raw) -> str:
    """The path of the first such field in an object's JSON, like `spec.containers[0].foo`. Empty if there is none."""
    try:
        msgspec.json.decode(data, type=KNOWN[kind])
    except msgspec.ValidationError as error:
        if found := _REFUSED.fullmatch(str(error)):
            return f"{found[2]}.{found[1][:100]}"
        return str(error).rpartition("`$.")[2].rstrip("`")  # A known name, with a value of a type that is not.
    return ""


def not_modelled(owner: str, path: str) -> str:
    """Why whatever depends on `owner`, which has such a field, cannot be judged."""
    return f"{owner} sets {path}, whose effect on scheduling is not modelled"
