"""`autoscale-train run`: starts a command with the library in it, and passes on signals and its exit code."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from autoscale_train.hooks import GLOBAL_BATCH
from autoscale_train.protocol import read_request

PASSED_ON = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
POLL_S = 0.05
# Longer than any save. In a pod, the grace period ends the wait sooner.
SAVE_S = 30 * 60
# How much later than another pod's SIGTERM this pod's may come.
SIGTERM_LAG_S = 10


def environment(global_batch: int | None) -> dict[str, str]:
    """This process's environment, changed so that every Python process that gets it has the library's hooks."""
    paths = [str(Path(__file__).with_name("site")), os.environ.get("PYTHONPATH")]
    given = {GLOBAL_BATCH: str(global_batch)} if global_batch else {}
    return {**os.environ, **given, "PYTHONPATH": os.pathsep.join(filter(None, paths))}


def run(command: list[str], global_batch: int | None) -> int:
    received: list[int] = []
    child: subprocess.Popen[bytes] | None = None

    def pass_on(number: int, _: object = None) -> None:
        received.append(number)
        # To the whole group, since a shell or a wrapper between here and the launcher passes nothing on.
        if child:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, number)

    for number in PASSED_ON:
        signal.signal(number, pass_on)
    child = subprocess.Popen(command, env=environment(global_batch), start_new_session=True)
    for early in list(received):
        pass_on(early)
    while (ended := os.wait())[0] != child.pid:  # As a container's first process, this one inherits the orphans.
        pass
    code = child.returncode = os.waitstatus_to_exitcode(ended[1])

    # In a resize by restart, the workers stop at the first pod's SIGTERM. To exit before this pod's would be a failure.
    deadline = time.monotonic() + SIGTERM_LAG_S
    while code and not received and read_request() and time.monotonic() < deadline:
        time.sleep(POLL_S)
    if signal.SIGTERM in received:
        _wait_for_group(child.pid)
    return code if code >= 0 else 128 - code


def _wait_for_group(group: int) -> None:
    """A shell dies of SIGTERM at once, and the container must last until the workers under it have saved."""
    deadline = time.monotonic() + SAVE_S
    with suppress(ProcessLookupError):
        while time.monotonic() < deadline:
            with suppress(ChildProcessError):
                os.waitpid(-1, os.WNOHANG)
            os.killpg(group, 0)
            time.sleep(POLL_S)
