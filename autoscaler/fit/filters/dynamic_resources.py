"""DynamicResources, beyond room: where a pod's claims let it run, and why they may not be judged."""

import numpy as np

from autoscaler.fit.check import Check
from autoscaler.fit.devices.pods import unread_kind
from autoscaler.fit.devices.quota import claim_over_quota
from autoscaler.fit.devices.requests import NOT_EXCLUSIVE
from autoscaler.fit.filters import node_affinity
from autoscaler.fit.node_index import Positions
from autoscaler.fit.node_state import NodeState
from autoscaler.model.kube.pods.pod import Pod
from autoscaler.model.reasons import Reason

REASON_REACH = "could not reach the devices of an allocated ResourceClaim"
REASON_UNJUDGED = f"had devices that cannot be judged ({NOT_EXCLUSIVE}, or a device plugin beside them)"


def blocked(node_state: NodeState, pod: Pod, eligible: Positions) -> Reason | None:
    cluster, free = node_state.cluster, node_state.devices
    if free is None:
        if not pod.shape.spec.resource_claims:
            return None
        kind = unread_kind(cluster)
        cause = f"no {kind} was read ({cluster.unread[kind]})" if kind else "no ResourceSlice publishes any"
        return Reason("cannot-judge", f"it asks for devices through resourceClaims (DRA), and {cause}")
    _, wants, _, cause = free.devices.of(pod)
    if wants and wants.failing and not cause:
        cause = next((wants.failing[node] for node in eligible.tolist() if node in wants.failing), "")
    if cause:
        return Reason("cannot-judge", f"its devices (DRA) cannot be judged: {cause}")
    return claim_over_quota(cluster, free.devices, pod) if pod.exists and wants else None


def checks(node_state: NodeState, pod: Pod) -> list[Check]:
    if node_state.devices is None:
        return []
    _, wants, reach, _ = node_state.devices.devices.of(pod)
    index, found = node_state.index, []
    for selector in reach:
        mask = np.isin(index.everywhere, node_affinity.matching(index, {}, selector))
        found.append(Check(REASON_REACH, mask.__getitem__))
    if wants and wants.unjudged:
        found.append(Check(REASON_UNJUDGED, (~np.isin(index.everywhere, list(wants.unjudged))).__getitem__))
    return found
