import logging
from contextlib import ExitStack, closing

import pytest

from autoscaler.control.loop import Loop
from autoscaler.model.settings import Settings
from autoscaler.model.timing import Timing
from autoscaler.sources.kube.client import connect
from tests.control.running import Process, Running, Stepped
from tests.sources.kube.conftest import proxy
from tests.support.clock import StoppedClock

__all__ = ["proxy"]


@pytest.fixture
def clock():
    return StoppedClock()


@pytest.fixture
def make_loop(live, clock, caplog):
    """Keywords are those of `Timing`."""
    caplog.set_level(logging.INFO, "autoscaler")

    def make(kubeconfig=None, *, apply=True, cooldown=0, lease=None, settings=None, recorder=None, **timing):
        api, settings = connect(kubeconfig or live.kubeconfig, None), settings or Settings(cooldown=cooldown)
        return Loop(api, settings, Timing(**timing), apply=apply, lease=lease, recorder=recorder, clock=clock)

    return make


@pytest.fixture
def step(make_loop):
    """A loop that runs only inside `until`, so that a test can act between a plan and the wait after it."""
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(closing(Stepped(make_loop(*args, **options))))


@pytest.fixture
def run(make_loop, clock):
    """Starts the loop on a thread."""
    started = []

    def start(*args, **options):
        started.append(Running(make_loop(*args, **options), clock))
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
