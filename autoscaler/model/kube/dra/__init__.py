"""The kinds of Dynamic Resource Allocation, `resource.k8s.io/v1`."""

DEVICE_KINDS = ("DeviceClass", "ResourceSlice", "ResourceClaim", "ResourceClaimTemplate", "DeviceTaintRule")
IMPLICIT_RESOURCE = "deviceclass.resource.kubernetes.io/"
"""With the name of any DeviceClass after it, a resource by which a container asks for devices of that class."""
