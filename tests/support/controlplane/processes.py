"""Child processes that cannot outlive this one."""

import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.support.controlplane.binaries import find_binary

# The read ends when this process does, however it dies. The watchdog leads the process group that it then kills.
WATCHDOG = 'read _; rm -rf "$0"; kill -KILL 0'


class Processes:
    """Programs by name, and a temporary directory that goes when they do."""

    def __init__(self) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="autoscale-control-plane-"))
        self.running: dict[str, subprocess.Popen[bytes]] = {}
        self._watchdog = subprocess.Popen(
            ["sh", "-c", WATCHDOG, self.directory], stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, process_group=0
        )

    def start(self, name: str, *flags: str, program: Path | None = None) -> None:
        with (self.directory / f"{name}.log").open("ab") as log:
            self.running[name] = subprocess.Popen(
                [program or find_binary(name), *flags],
                cwd=self.directory,
                env={key: os.environ[key] for key in ("GOGC", "GOMAXPROCS") if key in os.environ},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=self._watchdog.pid,
            )

    def stop(self, name: str) -> None:
        process = self.running.pop(name)
        process.kill()
        process.wait()

    @contextmanager
    def paused(self, name: str) -> Iterator[None]:
        """The program lags for as long as the block lasts."""
        self.running[name].send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.running[name].send_signal(signal.SIGCONT)

    def check(self) -> None:
        """Raises, with the end of its log, if a program has exited."""
        for name, process in list(self.running.items()):
            if process.poll() is not None:
                log = (self.directory / f"{name}.log").read_text(errors="replace")
                raise RuntimeError(f"{name} exited with status {process.returncode}:\n{log[-3000:]}")

    def close(self) -> None:
        for name in list(self.running):
            self.stop(name)
        shutil.rmtree(self.directory, ignore_errors=True)
        self._watchdog.communicate()


def free_ports(count: int) -> list[int]:
    """From below the ephemeral range, so that no outgoing connection takes one while its server is down."""
    ports: set[int] = set()
    while len(ports) < count:
        port = random.SystemRandom().randrange(15000, 32000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        ports.add(port)
    return list(ports)
