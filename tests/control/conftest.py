import logging

import pytest

from autoscaler.control.loop import Loop
from autoscaler.control.timing import Timing
from autoscaler.model.settings import Settings
from autoscaler.sources.kube.client import connect
from tests.control.running import Process, Running
from tests.sources.kube.conftest import proxy

__all__ = ["proxy"]


@pytest.fixture
def run(live, caplog):
    """Starts the loop on a thread. Keywords are those of `Timing`."""
    caplog.set_level(logging.INFO, "autoscaler")
    started = []

    def start(kubeconfig=None, *, apply=True, cooldown=0, lease=None, **timing):
        api = connect(kubeconfig or live.kubeconfig, None)
        started.append(Running(Loop(api, Settings(cooldown=cooldown), Timing(**timing), apply=apply, lease=lease)))
        return started[-1]

    yield start
    for running in started:
        running.stop()


@pytest.fixture
def spawn(tmp_path):
    started = []

    def start(kubeconfig, *arguments):
        started.append(Process(tmp_path / f"process-{len(started)}", kubeconfig, *arguments))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()
