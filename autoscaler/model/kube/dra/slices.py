"""The devices that drivers publish, and the classes that admins sort them into."""

from msgspec import field

from autoscaler.model.kube.known_fields import UNKNOWN_FIELD
from autoscaler.model.kube.meta import Fields, Int64
from autoscaler.model.kube.pods.spec import Present, Taint
from autoscaler.model.quantity import Quantity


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


class CreatedMeta(Fields, frozen=True):
    """An object's name and age."""

    name: str = ""
    namespace: str = ""
    creation_timestamp: str | None = None


class ResourceSlice(Fields, frozen=True):
    """Part of a pool of devices."""

    kind: str = ""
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


class DeviceClass(Fields, frozen=True):
    """A named set of devices, which every request starts from."""

    kind: str = ""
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


class DeviceTaintRule(Fields, frozen=True):
    """A taint that an administrator puts on devices, as if their driver had published it."""

    kind: str = ""
    metadata: CreatedMeta = CreatedMeta()
    spec: DeviceTaintRuleSpec = DeviceTaintRuleSpec()
