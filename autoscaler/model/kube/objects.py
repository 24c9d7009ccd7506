"""The kinds that planning reads beside workloads, and the fields that it reads of each."""

from autoscaler.model.kube.admission import LimitRange, Namespace, PriorityClass, ResourceQuota, RuntimeClass
from autoscaler.model.kube.disruption import PodDisruptionBudget
from autoscaler.model.kube.dra import DeviceClass, DeviceTaintRule, ResourceClaim, ResourceClaimTemplate, ResourceSlice
from autoscaler.model.kube.kueue import ClusterQueue, Cohort, LocalQueue, ResourceFlavor
from autoscaler.model.kube.meta import ApiResource, KeptObject, Workload
from autoscaler.model.kube.node import Node, NodeObject
from autoscaler.model.kube.pod import Pod, PodObject
from autoscaler.model.kube.pod_groups import KaiPodGroup, NativePodGroup, PodGroup, VolcanoPodGroup, VolcanoQueue
from autoscaler.model.kube.storage import (
    CSIDriver,
    CSINode,
    CSIStorageCapacity,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    VolumeAttachment,
)

Auxiliary = KeptObject | PersistentVolumeClaim
"""Every kind but nodes, pods and workloads. A source may lack any of them."""

Object = Node | Pod | Workload | Auxiliary
"""What a `Cluster` takes in."""

NODES = ApiResource("v1", "Node", "nodes", namespaced=False)
PODS = ApiResource("v1", "Pod", "pods")
NAMESPACES = ApiResource("v1", "Namespace", "namespaces", namespaced=False)

FIELDS: dict[ApiResource, type[NodeObject | PodObject | Auxiliary]] = {
    NODES: NodeObject,
    PODS: PodObject,
    NAMESPACES: Namespace,
    ApiResource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets"): PodDisruptionBudget,
    ApiResource("v1", "LimitRange", "limitranges"): LimitRange,
    ApiResource("v1", "ResourceQuota", "resourcequotas"): ResourceQuota,
    ApiResource("v1", "PersistentVolume", "persistentvolumes", namespaced=False): PersistentVolume,
    ApiResource("v1", "PersistentVolumeClaim", "persistentvolumeclaims"): PersistentVolumeClaim,
    ApiResource("storage.k8s.io/v1", "StorageClass", "storageclasses", namespaced=False): StorageClass,
    ApiResource("storage.k8s.io/v1", "CSIDriver", "csidrivers", namespaced=False): CSIDriver,
    ApiResource("storage.k8s.io/v1", "CSINode", "csinodes", namespaced=False): CSINode,
    ApiResource("storage.k8s.io/v1", "CSIStorageCapacity", "csistoragecapacities"): CSIStorageCapacity,
    ApiResource("storage.k8s.io/v1", "VolumeAttachment", "volumeattachments", namespaced=False): VolumeAttachment,
    ApiResource("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", namespaced=False): PriorityClass,
    ApiResource("node.k8s.io/v1", "RuntimeClass", "runtimeclasses", namespaced=False): RuntimeClass,
    ApiResource("resource.k8s.io/v1", "DeviceClass", "deviceclasses", namespaced=False): DeviceClass,
    ApiResource("resource.k8s.io/v1", "ResourceSlice", "resourceslices", namespaced=False): ResourceSlice,
    ApiResource("resource.k8s.io/v1", "ResourceClaim", "resourceclaims"): ResourceClaim,
    ApiResource("resource.k8s.io/v1", "ResourceClaimTemplate", "resourceclaimtemplates"): ResourceClaimTemplate,
    ApiResource("resource.k8s.io/v1", "DeviceTaintRule", "devicetaintrules", namespaced=False): DeviceTaintRule,
    ApiResource("scheduling.k8s.io/v1beta1", "PodGroup", "podgroups"): NativePodGroup,
    ApiResource("scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups"): PodGroup,
    ApiResource("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups"): VolcanoPodGroup,
    ApiResource("scheduling.run.ai/v2alpha2", "PodGroup", "podgroups"): KaiPodGroup,
    ApiResource("scheduling.volcano.sh/v1beta1", "Queue", "queues", namespaced=False): VolcanoQueue,
    ApiResource("kueue.x-k8s.io/v1beta2", "ClusterQueue", "clusterqueues", namespaced=False): ClusterQueue,
    ApiResource("kueue.x-k8s.io/v1beta2", "LocalQueue", "localqueues"): LocalQueue,
    ApiResource("kueue.x-k8s.io/v1beta2", "ResourceFlavor", "resourceflavors", namespaced=False): ResourceFlavor,
    ApiResource("kueue.x-k8s.io/v1beta2", "Cohort", "cohorts", namespaced=False): Cohort,
}
"""A cluster need not serve a kind that has an API group. The chart's `autoscale.read` lists them all again."""

_OTHER_VERSIONS: dict[type, tuple[str, ...]] = {
    **dict.fromkeys((ClusterQueue, LocalQueue, ResourceFlavor, Cohort), ("v1beta1", "v1alpha1")),
    DeviceTaintRule: ("v1beta2", "v1alpha3"),
    NativePodGroup: ("v1", "v1alpha3", "v1alpha2"),
}
FIELDS_IN_ANY_VERSION = FIELDS | {
    resource._replace(api_version=f"{resource.group}/{version}"): fields
    for resource, fields in FIELDS.items()
    for version in _OTHER_VERSIONS.get(fields, ())
}
"""With the other versions that are read from a cluster which does not serve ours."""
