import pytest

from tests.support.proxy import Proxy


@pytest.fixture
def proxy(live, tmp_path):
    server = Proxy(live, tmp_path)
    yield server
    server.close()
