"""Dynamic resource allocation: the devices that drivers publish, their classes, and the claims that pods make."""

from msgspec import field

from autoscaler.model.kube.known_fields import UNKNOWN_FIELD
from autoscaler.model.kube.meta import CreatedMeta, Fields, Int64, KeptObject, Owner, Present
from autoscaler.model.kube.pod_spec import Taint, Toleration
from autoscaler.model.kube.selectors import NodeSelector
from autoscaler.model.quantity import Quantity

DEVICE_KINDS = ("DeviceClass", "ResourceSlice", "ResourceClaim", "ResourceClaimTemplate", "DeviceTaintRule")
IMPLICIT_RESOURCE = "deviceclass.resource.kubernetes.io/"
"""With the name of any DeviceClass after it, a resource by which a container asks for devices of that class."""


class DeviceAttribute(Fields, frozen=True):
    """One value, in the field of its type."""

    string: str | None = None
    integer: Int64 | None = field(default=None, name="int")
    boolean: bool | None = field(default=None, name="bool")
    version: str | None = None


class DeviceCapacity(Fields, frozen=True):
    """How much a device has of something, such as memory."""

    value: Quantity = 0


class Device(Fields, frozen=True):
    """One device: what selectors see of it, its taints, and the signs that it is not simply free or taken."""

    name: str = ""
    attributes: dict[str, DeviceAttribute] = {}
    capacity: dict[str, DeviceCapacity] = {}
    node_name: str = ""
    taints: tuple[Taint, ...] = ()
    consumes_counters: tuple[Present, ...] = ()
    allow_multiple_allocations: bool = False
    binding_conditions: tuple[str, ...] = ()


class ResourcePool(Fields, frozen=True):
    """The pool that a slice is part of, and how many slices that has."""

    name: str = ""
    generation: Int64 = 0
    resource_slice_count: Int64 = 1


class ResourceSliceSpec(Fields, frozen=True):
    """Some devices of one driver, and their node if they have one."""

    driver: str = ""
    pool: ResourcePool = ResourcePool()
    node_name: str = ""
    devices: tuple[Device, ...] = ()
    unknown_field: str = field(default="", name=UNKNOWN_FIELD)


class ResourceSlice(KeptObject, frozen=True):
    """Part of a pool of devices."""

    metadata: CreatedMeta = CreatedMeta()
    spec: ResourceSliceSpec = ResourceSliceSpec()


class CelSelector(Fields, frozen=True):
    """A CEL expression about one device."""

    expression: str = ""


class DeviceSelector(Fields, frozen=True):
    """A condition that a device must meet."""

    cel: CelSelector = CelSelector()


class DeviceClassSpec(Fields, frozen=True):
    """The devices of a class, and the resource by which a container may ask for them with no claim."""

    selectors: tuple[DeviceSelector, ...] = ()
    extended_resource_name: str = ""
    unknown_field: str = field(default="", name=UNKNOWN_FIELD)


class DeviceClass(KeptObject, frozen=True):
    """A named set of devices, which every request starts from."""

    metadata: CreatedMeta = CreatedMeta()
    spec: DeviceClassSpec = DeviceClassSpec()


class DeviceTaintSelector(Fields, frozen=True):
    """The devices that a rule taints. A field that is not set matches all.

    Up to 1.34 it could also name a class or have selectors. Those are not read, so such a rule taints too many here.
    """

    driver: str = ""
    pool: str = ""
    device: str = ""


class DeviceTaintRuleSpec(Fields, frozen=True):
    """A taint and its devices. With no selector it has none."""

    device_selector: DeviceTaintSelector | None = None
    taint: Taint = Taint()


class DeviceTaintRule(KeptObject, frozen=True):
    """A taint that an administrator puts on devices, as if their driver had published it."""

    metadata: CreatedMeta = CreatedMeta()
    spec: DeviceTaintRuleSpec = DeviceTaintRuleSpec()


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


class ResourceClaim(KeptObject, frozen=True):
    """A request for devices, which one pod owns or several share."""

    metadata: ResourceClaimMeta = ResourceClaimMeta()
    spec: ResourceClaimSpec = ResourceClaimSpec()
    status: ResourceClaimStatus = ResourceClaimStatus()


class ResourceClaimTemplateSpec(Fields, frozen=True):
    """The spec of each claim that a template makes."""

    spec: ResourceClaimSpec = ResourceClaimSpec()


class ResourceClaimTemplate(KeptObject, frozen=True):
    """What gives each pod a claim of its own."""

    metadata: CreatedMeta = CreatedMeta()
    spec: ResourceClaimTemplateSpec = ResourceClaimTemplateSpec()
