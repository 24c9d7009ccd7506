"""The kinds of Dynamic Resource Allocation, `resource.k8s.io/v1`."""

DEVICE_KINDS = ("DeviceClass", "ResourceSlice", "ResourceClaim", "ResourceClaimTemplate")
