"""VolumeBinding and VolumeZone: each claim needs a volume that the node can reach, whether it exists or is made."""

import numpy as np

from autoscaler.fit.check import Check
from autoscaler.fit.node_index import At, Counts, Mask, Positions
from autoscaler.fit.node_state import NodeState
from autoscaler.fit.volumes.claims import UnboundClaim, claims_of
from autoscaler.fit.volumes.existing import StorageClasses, in_affinity, in_zones, zone_labels
from autoscaler.fit.volumes.supply import Bindings, Supply, VolumeRequest
from autoscaler.model.kube.meta import Labels
from autoscaler.model.kube.pod import Pod
from autoscaler.model.kube.storage import PersistentVolume

REASON_AFFINITY = "didn't match PersistentVolume's node affinity"
REASON_ZONE = "had no available volume zone"
REASON_BIND = "didn't find available persistent volumes to bind"
REASON_SPACE = "did not have enough free storage"


def with_partial_storage(node_state: NodeState, pod: Pod, nodes: Positions) -> Positions:
    """Of these nodes, those with the capacity for each of the pod's new volumes, and not for all of them.

    The scheduler weighs each claim alone. Once one volume is made there, the pod can go nowhere else.
    """
    found = nodes[:0]
    unbound = [claim for claim in claims_of(node_state, pod).unbound if not claim.selected_node]
    for supply, claims in node_state.shared(Bindings).by_class(unbound).items():
        if supply.has_capacity and len(claims) > 1:
            short = nodes[supply.room(tuple(request for _, request in claims), nodes) == 0]
            found = np.union1d(found, short[supply.has_reported_capacity(claims[-1][1], short)])
    return found


def possible_domains(node_state: NodeState, claims: list[UnboundClaim]) -> list[Mask]:
    """Where the volumes of Immediate classes may be made: the nodes of each choice that their provisioners have."""
    classes, choices = node_state.shared(StorageClasses), [np.ones(len(node_state.index), dtype=np.bool_)]
    for _, storage_class, _ in claims:
        if not storage_class.waits_for_pod and (domains := classes.domains(storage_class.driver)) is not None:
            open_to = np.unique(domains[classes.allowed(storage_class) & classes.nodes_with(storage_class.driver)])
            both = (choice & (domains == domain) for choice in choices for domain in open_to)
            choices = list({choice.tobytes(): choice for choice in both}.values())
    return choices


def binding_checks(node_state: NodeState, pod: Pod) -> list[Check]:
    if not pod.shape.has_volumes:
        return []
    claims = claims_of(node_state, pod)
    found = [check for volume in claims.bound for check in _reach(node_state, volume)]
    if claims.unbound:
        for unbound in claims.unbound:
            if unbound.selected_node:
                selected = node_state.index.everywhere == node_state.index.position.get(unbound.selected_node, -1)
                found.append(Check(REASON_BIND, selected.__getitem__))
            elif unbound.name:
                found.append(_follows_first_pod(node_state, pod.namespace, unbound))
        for supply, some in node_state.shared(Bindings).by_class(claims.unbound).items():
            found += _supplied(node_state, pod.namespace, supply, some)
    return found


def _supplied(
    node_state: NodeState, namespace: str, supply: Supply, claims: list[tuple[UnboundClaim, VolumeRequest]]
) -> list[Check]:
    """The checks that one class has the storage for some of a pod's unbound claims."""
    allowed = node_state.shared(StorageClasses).allowed(claims[0][0].storage_class)
    if not supply.limited:
        return [] if allowed.all() else [Check(REASON_BIND, allowed.__getitem__)]
    named = node_state.shared(Bindings).named
    own = tuple(request for unbound, request in claims if not unbound.name)

    def passes(at: At) -> Mask:
        # A volume that is being made may be missing from the capacity already.
        wanted = tuple(r for u, r in claims if not u.selected_node and (namespace, u.name) not in named)
        return supply.room(wanted, at) > 0

    def room(at: At) -> Counts:
        return supply.room(own, at)

    if not supply.has_capacity:
        return [Check(REASON_BIND, passes, room=room)]
    return [Check(REASON_BIND, lambda at: allowed[at] | passes(at)), Check(REASON_SPACE, passes, room=room)]


def _follows_first_pod(node_state: NodeState, namespace: str, unbound: UnboundClaim) -> Check:
    """The check that a shared claim is within reach. The first pod that mounts it decides where its volume is."""
    named, everywhere = node_state.shared(Bindings).named, node_state.index.everywhere
    domains = node_state.shared(StorageClasses).domains(unbound.storage_class.driver)

    def passes(at: At) -> Mask:
        if (binding := named.get((namespace, unbound.name))) is None:
            return np.ones(len(everywhere[at]), dtype=np.bool_)
        same = everywhere if domains is None else domains
        mask: Mask = same[at] == same[binding.node]
        return mask

    return Check(REASON_AFFINITY, passes)


def _reach(node_state: NodeState, volume: PersistentVolume) -> list[Check]:
    """The checks that a node can reach a bound volume."""
    nodes, zones = in_affinity(node_state, volume), zone_labels(volume)
    return node_state.shared(_reach_checks, nodes, zones, key=(id(nodes), *zones.items()))


def _reach_checks(node_state: NodeState, nodes: Positions, zones: Labels) -> list[Check]:
    masks = {
        REASON_AFFINITY: np.isin(node_state.index.everywhere, nodes),
        REASON_ZONE: in_zones(node_state.index, zones),
    }
    return [Check(reason, mask.__getitem__) for reason, mask in masks.items() if not mask.all()]
