"""The kinds that planning reads beside workloads, and the fields that it reads of each."""

from autoscaler.model.kube.admission import LimitRange, Namespace, PriorityClass, ResourceQuota, RuntimeClass
from autoscaler.model.kube.meta import ApiResource
from autoscaler.model.kube.node import Node, NodeObject
from autoscaler.model.kube.pod import Pod, PodObject
from autoscaler.model.kube.storage import PersistentVolume, PersistentVolumeClaim
from autoscaler.model.kube.workload import Workload

Auxiliary = (
    Namespace | PriorityClass | RuntimeClass | LimitRange | ResourceQuota | PersistentVolume | PersistentVolumeClaim
)
"""Kept just as they are decoded. A source may lack any of them."""

Object = Node | Pod | Workload | Auxiliary
"""What a `Cluster` takes in."""

NODES = ApiResource("v1", "Node", "nodes", namespaced=False)
PODS = ApiResource("v1", "Pod", "pods")

FIELDS: dict[ApiResource, type[NodeObject | PodObject | Auxiliary]] = {
    NODES: NodeObject,
    PODS: PodObject,
    ApiResource("v1", "Namespace", "namespaces", namespaced=False): Namespace,
    ApiResource("v1", "LimitRange", "limitranges"): LimitRange,
    ApiResource("v1", "ResourceQuota", "resourcequotas"): ResourceQuota,
    ApiResource("v1", "PersistentVolume", "persistentvolumes", namespaced=False): PersistentVolume,
    ApiResource("v1", "PersistentVolumeClaim", "persistentvolumeclaims"): PersistentVolumeClaim,
    ApiResource("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", namespaced=False): PriorityClass,
    ApiResource("node.k8s.io/v1", "RuntimeClass", "runtimeclasses", namespaced=False): RuntimeClass,
}
