"""Fixtures for every test: a real control plane, and a guard against reaching any other."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.controlplane import ControlPlane, Unavailable, find_binary

settings.register_profile(
    "repeatable", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")

# Read here, because every AUTOSCALE_ variable is unset before the first test.
_CONTROLLERS = os.environ.get("AUTOSCALE_TEST_CONTROLLERS")


def pytest_configure(config: pytest.Config) -> None:
    # Before any test module is imported, because the kubernetes package reads KUBECONFIG on import.
    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    _isolate(patch, Path(os.sep, "nonexistent", "kubeconfig"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if "control_plane" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.live)


@pytest.fixture(autouse=True)
def _no_outside_cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """A test that unsets KUBECONFIG must also point HOME at an empty folder."""
    with pytest.MonkeyPatch.context() as patch:
        _isolate(patch, tmp_path_factory.getbasetemp() / "no-kubeconfig")
        yield


def _isolate(patch: pytest.MonkeyPatch, missing: Path) -> None:
    for name in list(os.environ):
        if name.startswith(("KUBERNETES_", "AUTOSCALE_", "HELM_KUBE")):
            patch.delenv(name)
    patch.setenv("KUBECONFIG", str(missing))
    direct = (os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or "").split(",")
    for name in ("no_proxy", "NO_PROXY"):
        patch.setenv(name, ",".join(dict.fromkeys(filter(None, [*direct, "127.0.0.1", "localhost"]))))


@pytest.fixture(scope="session")
def binary() -> Callable[[str], Path]:
    """Finds a program such as "helm". One that cannot be had skips the test, or fails it in CI."""

    def find(name: str) -> Path:
        try:
            return find_binary(name)
        except Unavailable as error:
            give_up = pytest.fail if os.environ.get("CI", "").lower() in ("true", "1") else pytest.skip
            give_up(str(error))

    return find


@pytest.fixture(scope="session")
def controller() -> Callable[[str], Path]:
    """Finds another project's controller, such as "kueue". None is ever installed, so CI skips without it too."""

    def find(name: str) -> Path:
        if not _CONTROLLERS or not (path := Path(_CONTROLLERS, name)).is_file():
            pytest.skip(f"needs the program {name}, in the folder that AUTOSCALE_TEST_CONTROLLERS names")
        return path.resolve()

    return find


@pytest.fixture(scope="session")
def control_plane(binary: Callable[[str], Path]) -> Iterator[ControlPlane]:
    """Holds whatever the last test left. Most tests want `live`."""
    for name in ("etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager", "kubectl"):
        binary(name)
    with ControlPlane() as plane:
        yield plane


@pytest.fixture
def live(control_plane: ControlPlane) -> Iterator[ControlPlane]:
    """An empty cluster."""
    control_plane.reset()
    yield control_plane
    control_plane.kubelet.check()


@pytest.fixture(scope="session")
def shared_data() -> Path:
    path = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not path.is_dir():
        pytest.skip("needs the outside data sets, in ../shared/data beside the checkout")
    return path
