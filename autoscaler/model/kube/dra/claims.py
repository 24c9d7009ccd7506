"""What pods ask of DRA, and what the scheduler has allocated to them."""

from msgspec import field

from autoscaler.model.kube.dra.slices import CreatedMeta, DeviceSelector
from autoscaler.model.kube.known_fields import UNKNOWN_FIELD
from autoscaler.model.kube.meta import Fields, Int64
from autoscaler.model.kube.pods.pod import Owner
from autoscaler.model.kube.pods.spec import Present, Toleration
from autoscaler.model.kube.selectors import NodeSelector

MOST_DEVICES, MOST_CONSUMERS = 32, 256
"""Of one claim."""


class ExactDeviceRequest(Fields, frozen=True):
    """Some devices of one class: a request's `exactly`, or one entry of its `firstAvailable`."""

    name: str = ""
    device_class_name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: Int64 = 1
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()
    capacity: Present | None = None


class DeviceRequest(Fields, frozen=True):
    """One request of a claim."""

    name: str = ""
    exactly: ExactDeviceRequest | None = None
    first_available: tuple[ExactDeviceRequest, ...] = ()

    @property
    def alternatives(self) -> tuple[ExactDeviceRequest, ...]:
        return (self.exactly,) if self.exactly else self.first_available


class DeviceConstraint(Fields, frozen=True):
    """An attribute on which the devices of some requests must agree. No requests means all."""

    requests: tuple[str, ...] = ()
    match_attribute: str = ""


class DeviceClaim(Fields, frozen=True):
    """A claim's requests, and the constraints among them."""

    requests: tuple[DeviceRequest, ...] = ()
    constraints: tuple[DeviceConstraint, ...] = ()
    unknown_field: str = field(default="", name=UNKNOWN_FIELD)


class ResourceClaimSpec(Fields, frozen=True):
    """What a claim asks for."""

    devices: DeviceClaim = DeviceClaim()


class AllocatedDevice(Fields, frozen=True):
    """One device that a claim has been given."""

    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool = False


class AllocatedDevices(Fields, frozen=True):
    """All the devices that a claim has been given."""

    results: tuple[AllocatedDevice, ...] = ()


class AllocationResult(Fields, frozen=True):
    """A claim's devices, and the nodes from which they can be used."""

    devices: AllocatedDevices = AllocatedDevices()
    node_selector: NodeSelector | None = None


class ClaimConsumer(Fields, frozen=True):
    """An object, nearly always a pod, for which a claim is reserved."""

    resource: str = "pods"
    name: str = ""


class ResourceClaimStatus(Fields, frozen=True):
    """A claim's allocation, and who uses it."""

    allocation: AllocationResult | None = None
    reserved_for: tuple[ClaimConsumer, ...] = ()


class ResourceClaimAnnotations(Fields, frozen=True):
    """The entry of its pod's `resourceClaims` for which a claim was made."""

    pod_claim_name: str = field(default="", name="resource.kubernetes.io/pod-claim-name")


class ResourceClaimMeta(CreatedMeta, frozen=True):
    """A claim's name, the pod that it was made for, and whether it is being deleted."""

    annotations: ResourceClaimAnnotations = ResourceClaimAnnotations()
    owner_references: tuple[Owner, ...] = ()
    finalizers: tuple[str, ...] = ()
    deletion_timestamp: str | None = None


class ResourceClaim(Fields, frozen=True):
    """A request for devices, which one pod owns or several share."""

    kind: str = ""
    metadata: ResourceClaimMeta = ResourceClaimMeta()
    spec: ResourceClaimSpec = ResourceClaimSpec()
    status: ResourceClaimStatus = ResourceClaimStatus()


class ResourceClaimTemplateSpec(Fields, frozen=True):
    """The spec of each claim that a template makes."""

    spec: ResourceClaimSpec = ResourceClaimSpec()


class ResourceClaimTemplate(Fields, frozen=True):
    """What gives each pod a claim of its own."""

    kind: str = ""
    metadata: CreatedMeta = CreatedMeta()
    spec: ResourceClaimTemplateSpec = ResourceClaimTemplateSpec()
