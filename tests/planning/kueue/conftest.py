import pytest

from tests.control.conftest import spawn
from tests.support.controlplane.kueue import RELEASE, Kueue

__all__ = ["spawn"]
pytest.register_assert_rewrite("tests.planning.kueue.cohorts")


@pytest.fixture
def real_kueue(shared_data, live):
    if not (shared_data / RELEASE).is_dir():
        pytest.skip(f"needs Kueue's controller, in ../shared/data/{RELEASE}")
    with Kueue(live, shared_data / RELEASE) as kueue:
        yield kueue
