"""When a new pod joins, against a real store. test_run_command.py has the same under torchrun."""

import threading
from types import SimpleNamespace

import pytest
from autoscale_train import rendezvous
from torch.distributed import TCPStore

from tests.jobs import TIMEOUT_S, annotate, free_port, wait_for


@pytest.fixture
def pod(tmp_path, monkeypatch):
    """A new pod of a job that is training."""
    store = TCPStore("127.0.0.1", free_port(), is_master=True, wait_for_workers=False)
    endpoint, file = f"127.0.0.1:{store.port}", tmp_path / "annotations"
    environment = {"AUTOSCALE_ANNOTATIONS": str(file), "TORCHELASTIC_RUN_ID": "a", rendezvous.ENDPOINT: endpoint}
    for name, value in (environment | {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}).items():
        monkeypatch.setenv(name, value)
    # Longer than the test waits, so that only the rule under test lets the pod in.
    monkeypatch.setattr(rendezvous, "NO_REQUEST_S", 2 * TIMEOUT_S)
    annotate(file)
    heartbeat = rendezvous.Heartbeat()
    wait_for(lambda: store.check(["autoscale/a/training"]), "the first beat")
    config = SimpleNamespace(min_nodes=1, max_nodes=3, rdzv_backend="c10d", rdzv_endpoint=endpoint, run_id="a")
    thread = threading.Thread(target=rendezvous.before_joining, args=[config], daemon=True)

    def joins(seconds=TIMEOUT_S):
        if not thread.ident:
            thread.start()
        thread.join(seconds)
        return not thread.is_alive()

    yield SimpleNamespace(file=file, heartbeat=heartbeat, config=config, joins=joins)
    heartbeat.stop()


def test_it_waits_through_the_request_until_the_job_is_ready(pod):
    assert not pod.joins(0.5)
    annotate(pod.file, workers=3)
    assert not pod.joins(0.5)
    pod.heartbeat.stop()
    assert pod.joins()


def test_it_joins_when_the_request_is_withdrawn(pod):
    annotate(pod.file, workers=3)
    assert not pod.joins(1)
    annotate(pod.file)
    assert pod.joins()


def test_it_joins_when_no_request_comes(pod, monkeypatch):
    monkeypatch.setattr(rendezvous, "NO_REQUEST_S", 0.2)
    assert pod.joins()


def test_it_joins_at_once_with_no_annotations_mounted(pod):
    pod.file.unlink()
    assert pod.joins()


@pytest.mark.parametrize("change", [{"run_id": "another"}, {"min_nodes": 3}, {"rdzv_endpoint": "127.0.0.1:{free}"}])
def test_it_joins_at_once_if_no_such_job_is_training(pod, change):
    vars(pod.config).update(change)
    pod.config.rdzv_endpoint = pod.config.rdzv_endpoint.format(free=free_port())
    assert pod.joins()
