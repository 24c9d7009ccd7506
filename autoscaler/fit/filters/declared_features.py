"""NodeDeclaredFeatures: a pod that uses a new feature of the kubelet needs a node that declares it."""

from collections.abc import Iterator

import numpy as np

from autoscaler.fit.check import Check
from autoscaler.fit.node_state import NodeState
from autoscaler.model.kube.pods.pod import Pod
from autoscaler.model.kube.pods.spec import PodSpec

REASON = "didn't match Pod's required features"


def checks(node_state: NodeState, pod: Pod) -> list[Check]:
    needed = frozenset(_features(pod.shape.spec))
    return [node_state.shared(_declares, needed)] if needed else []


def _declares(node_state: NodeState, features: frozenset[str]) -> Check:
    allowed = np.array([features.issubset(node.declared_features) for node in node_state.index.nodes], dtype=np.bool_)
    return Check(REASON, allowed.__getitem__)


def _features(spec: PodSpec) -> Iterator[str]:
    for container in spec.containers + spec.init_containers:
        for rule in container.restart_policy_rules:
            if rule.action == "RestartAllContainers":
                yield "RestartAllContainersOnContainerExits"
    if spec.host_network and not spec.host_users:
        yield "UserNamespacesHostNetworkSupport"
