"""Each pod's devices: those that it holds, and those that it has yet to get."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from autoscaler.cluster import Cluster
from autoscaler.fit.devices.claims import EXTENDED, ClaimUsers
from autoscaler.fit.devices.inventory import CannotJudgeError, Inventory, ResourceNames, without_implicit
from autoscaler.fit.devices.requests import DeviceRequests, Extended
from autoscaler.model.job import Job
from autoscaler.model.kube.dra import DEVICE_KINDS, DeviceClaim, ResourceClaim, ResourceClaimTemplate, ResourceSlice
from autoscaler.model.kube.meta import Key
from autoscaler.model.kube.pod import Pod
from autoscaler.model.kube.pod_spec import PodResourceClaim, PodSpec
from autoscaler.model.kube.selectors import NodeSelector
from autoscaler.model.kube.shape import Shape, pod_requests, shape_of, total
from autoscaler.model.quantity import Resources

_MOST_KINDS_OF_POD = 64
"""In one namespace. Each is judged again whenever a pod is put on a node, at a cost to every other job."""


class PodDevices(NamedTuple):
    """What DRA adds to one pod."""

    held: int = 0
    """The devices of its node that come free when it goes."""
    wants: DeviceRequests | None = None
    reach: tuple[NodeSelector, ...] = ()
    """Where its allocated claims can be used."""
    unjudged: str = ""
    """Why there is no telling whether it gets its devices."""


NO_DEVICES = PodDevices()


class Devices:
    """The devices of a cluster, and their use by its pods and by those that a plan adds."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.inventory = inventory = Inventory(cluster)
        self.names = ResourceNames(inventory)
        self.free = list(self.names.counted)
        """By node, the devices that no claim has."""
        self.unallocated: list[tuple[DeviceRequests, int]] = []
        """The requests and the node of each assigned pod whose allocation has not been seen."""
        self.requests: dict[str, DeviceRequests] = {}
        """All that have been met so far, by their resource."""
        self._extended: dict[Shape, Extended] = {}
        self._by_content: dict[object, DeviceRequests] = {}
        self._by_namespace: dict[str, dict[object, DeviceRequests | str]] = {}
        self._templates: dict[tuple[str, Shape], PodDevices] = {}
        self._amounts: dict[object, Resources] = {}
        self._pods: dict[Key, PodDevices] = {}

        every = (pod for pods in cluster.pods.values() for pod in pods.values())
        self.pods = [p for p in every if p.shape.spec.resource_claims or self._serves(p.shape)]
        """Those that have to do with DRA, and a terminating one for each claim that has outlived its pods."""
        self.pods.sort(key=lambda pod: (pod.namespace, pod.name))
        self.claims = ClaimUsers(cluster, self.pods)
        held, released = self._allocated()
        for pod in self.pods:
            self._add(pod, held.get((pod.namespace, pod.name), 0))
        for pod, bits in released:
            self._pods[pod.namespace, pod.name] = PodDevices(bits)
            self.pods.append(pod)

    def of(self, pod: Pod) -> PodDevices:
        if pod.name:
            return self._pods.get((pod.namespace, pod.name), NO_DEVICES)
        if (key := (pod.namespace, pod.shape)) not in self._templates:
            self._templates[key] = self._judge(pod, {})
        return self._templates[key]

    def counted(self, pod: Pod) -> Pod:
        """The pod, with its devices among its requests."""
        held, wants, _, _ = self.of(pod)
        if not (held or wants):
            return pod
        node = self.inventory.position[pod.node] if held else 0
        on_node = self.names.on_node[node].items() if held else ()
        # A search for a shrink takes pods that share their requests to free the same devices.
        key = pod.shape, wants, held, *on_node
        if pod.resized or key not in self._amounts:
            amounts = total(pod_requests(pod.shape.spec, pod.resized) if pod.resized else pod.shape.requests)
            amounts = without_implicit(amounts)
            own = self.claims.own.get((pod.namespace, pod.name), {})
            for name, bits in on_node:
                if count := (bits & held).bit_count():
                    amounts[name] = count + (0 if EXTENDED in own else amounts.get(name, 0))
            amounts = total(amounts, wants.amounts if wants else {})
            if pod.resized:
                return replace(pod, requests=amounts)
            self._amounts[key] = amounts
        return replace(pod, requests=self._amounts[key])

    def _allocated(self) -> tuple[dict[Key, int], list[tuple[Pod, int]]]:
        """Takes the allocated devices out of `free`. Returns those of each pod, and those about to be released."""
        held: dict[Key, int] = {}
        released, empty = [], shape_of(PodSpec())
        for claim in self._cluster.all(ResourceClaim).values():
            if claim.status.allocation is None:
                continue
            by_node: dict[int, int] = {}
            for result in claim.status.allocation.devices.results:
                place = self.inventory.place.get((result.driver, result.pool, result.device))
                if place and not result.admin_access:
                    by_node[place[0]] = by_node.get(place[0], 0) | place[1]
            pod, is_released = self.claims.holder(claim)
            for node, bits in by_node.items():
                self.free[node] &= ~bits
                name = self.inventory.nodes[node].name
                if pod and pod.node == name:
                    held[pod.namespace, pod.name] = held.get((pod.namespace, pod.name), 0) | bits
                elif is_released:
                    # With no namespace, so that no job or quota takes it for its own.
                    label = f"{claim.metadata.namespace}/{claim.metadata.name}@{name}"
                    released.append((Pod("", label, {}, empty, {}, name, "Running", terminating=True), bits))
        return held, released

    def _add(self, pod: Pod, held: int) -> None:
        key, node = (pod.namespace, pod.name), self.inventory.position.get(pod.node)
        found = self._judge(pod, self.claims.own.get(key, {}))
        if node is not None and found.unjudged and not found.wants:
            # It has devices, and we cannot tell which. Those that a device plugin gave it are known.
            if pod.shape.spec.resource_claims or not self._from_plugin(pod.shape, node):
                self.free[node] = 0
        elif node is not None and found.wants:
            self.unallocated.append((found.wants, node))
        self._pods[key] = PodDevices(held, *found[1:]) if held else found

    def _judge(self, pod: Pod, own: dict[str, ResourceClaim]) -> PodDevices:
        claims, reach, unjudged = [], [], ""
        try:
            for entry in dict.fromkeys(pod.shape.spec.resource_claims):
                claim = self._claim(pod, entry, own)
                if isinstance(claim, DeviceClaim):
                    claims.append(claim)
                elif allocation := claim.status.allocation:
                    reach += [allocation.node_selector] if allocation.node_selector and not pod.node else []
                    if pod.exists and entry.resource_claim_name and self.claims.is_idle(claim):
                        unjudged = f"no pod uses ResourceClaim {claim.metadata.name}, so it may be allocated anew"
                else:
                    claims.append(claim.spec.devices)
                    users = self.claims.users.get((pod.namespace, claim.metadata.name), [])
                    if entry.resource_claim_name and (not pod.exists or len(users) > 1):
                        unjudged = f"it shares ResourceClaim {claim.metadata.name}, whose node has yet to be picked"
            made = own.get(EXTENDED)
            extended = () if made and made.status.allocation else self._serves(pod.shape)
            if not pod.namespace:  # It stands for a reserve, which may name any device as load does.
                extended = tuple((name, n) for name, n in pod.shape.requests.items() if self.names.class_of(name))
            if pod.node and (node := self.inventory.position.get(pod.node)) is not None:
                extended = () if self._from_plugin(pod.shape, node) else extended
            claims = [claim for claim in claims if claim.requests or claim.unknown_field]
            wants = self._requests(pod.namespace, tuple(claims), extended) if claims or extended else None
        except CannotJudgeError as error:
            return PodDevices(unjudged=str(error))
        return PodDevices(0, wants, tuple(reach), unjudged)

    def _claim(self, pod: Pod, entry: PodResourceClaim, own: dict[str, ResourceClaim]) -> ResourceClaim | DeviceClaim:
        """The claim, or what it will ask for once it has been made."""
        if name := entry.resource_claim_name:
            claim = self._cluster.all(ResourceClaim).get((pod.namespace, name))
            if claim is None or (claim.metadata.deletion_timestamp and not pod.node):
                raise CannotJudgeError(f"ResourceClaim {name} {'is being deleted' if claim else 'does not exist'}")
            return claim
        if entry.name in own:
            return own[entry.name]
        template = self._cluster.all(ResourceClaimTemplate).get((pod.namespace, entry.resource_claim_template_name))
        if template is None:
            raise CannotJudgeError(f"ResourceClaimTemplate {entry.resource_claim_template_name} does not exist")
        return template.spec.spec.devices

    def _requests(self, namespace: str, claims: tuple[DeviceClaim, ...], extended: Extended) -> DeviceRequests:
        known, key = self._by_namespace.setdefault(namespace, {}), (claims, extended)
        if key not in known:
            if len(known) >= _MOST_KINDS_OF_POD:
                raise CannotJudgeError(f"its namespace asks for devices in more than {_MOST_KINDS_OF_POD} ways")
            try:
                known[key] = self._by_content.get(key) or self._new_requests(namespace, claims, extended)
            except CannotJudgeError as error:
                known[key] = str(error)
        if isinstance(found := known[key], str):
            raise CannotJudgeError(found)
        return found

    def _new_requests(self, namespace: str, claims: tuple[DeviceClaim, ...], extended: Extended) -> DeviceRequests:
        resource = f"devices {len(self.requests):06}"
        made = DeviceRequests(resource, self.inventory, self.names, claims, extended, f"namespace {namespace}")
        self.requests[made.resource] = self._by_content[claims, extended] = made
        return made

    def _serves(self, shape: Shape) -> Extended:
        """The extended resources of a pod that DRA serves. Each container gets its own devices, init containers too."""
        if shape not in self._extended:
            amounts = Counter[str]()
            if not self.names.served.keys().isdisjoint(shape.requests):
                for container in shape.spec.containers + shape.spec.init_containers:
                    amounts.update(pod_requests(PodSpec(containers=(container,))))
            self._extended[shape] = tuple((name, amounts[name]) for name in self.names.served if amounts[name])
        return self._extended[shape]

    def _from_plugin(self, shape: Shape, node: int) -> bool:
        return all(self.inventory.nodes[node].allocatable.get(name) for name, _ in self._serves(shape))


class ClusterWithDevices(Cluster):
    """Another cluster's objects, and its devices. It has its own accounts of the pods, and shares all else."""

    def __init__(self, observed: Cluster) -> None:
        vars(self).update(vars(observed))
        self.devices = Devices(observed)
        self.replace_pods(map(self.devices.counted, self.devices.pods))


def with_devices(cluster: Cluster, jobs: Sequence[Job]) -> tuple[Cluster, Sequence[Job]]:
    """The cluster and the jobs, with each pod's devices among its requests. With no DRA they are left as they are."""
    if isinstance(cluster, ClusterWithDevices) or not cluster.all(ResourceSlice) or unread_kind(cluster):
        return cluster, jobs
    view = ClusterWithDevices(cluster)

    def counted(pods: tuple[Pod, ...]) -> tuple[Pod, ...]:
        return tuple([view.pod(pod.namespace, pod.name) or pod for pod in pods])

    return view, [
        dataclasses.replace(
            job,
            replicas=tuple(replica._replace(pods=counted(replica.pods)) for replica in job.replicas),
            surplus=counted(job.surplus),
            fixed_pods=counted(job.fixed_pods),
        )
        for job in jobs
    ]


def devices_of(cluster: Cluster) -> Devices | None:
    return cluster.devices if isinstance(cluster, ClusterWithDevices) else None


def unread_kind(cluster: Cluster) -> str | None:
    return next((kind for kind in DEVICE_KINDS if kind in cluster.unread), None)
