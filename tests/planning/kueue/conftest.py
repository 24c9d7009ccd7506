import pytest

from tests.control.conftest import spawn
from tests.support.controlplane.kueue import Kueue

__all__ = ["spawn"]
pytest.register_assert_rewrite("tests.planning.kueue.cohorts", "tests.planning.kueue.preemption")


@pytest.fixture(scope="session")
def kueue_release(controller, shared_data):
    """Of session scope, so that a test is skipped before the control plane is reset for it."""
    program, manifests = controller("kueue"), shared_data / "kueue"
    if not manifests.is_dir():
        pytest.skip("needs Kueue's CRDs and webhooks, in ../shared/data/kueue")
    return program, manifests


@pytest.fixture
def real_kueue(kueue_release, live):
    with Kueue(live, *kueue_release) as kueue:
        yield kueue
