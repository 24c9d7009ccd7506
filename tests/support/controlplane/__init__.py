"""A real Kubernetes control plane on loopback, for tests and benchmarks. Start at `ControlPlane`."""

from tests.support.controlplane.binaries import Unavailable, find_binary
from tests.support.controlplane.client import ApiError
from tests.support.controlplane.plane import ControlPlane
from tests.support.controlplane.waiting import wait_until

__all__ = ["ApiError", "ControlPlane", "Unavailable", "find_binary", "wait_until"]
