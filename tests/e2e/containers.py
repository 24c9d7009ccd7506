"""Runs each pod's own command as a process on loopback, with its log and the downward API's file."""

import json
import os
import re
import signal
import socket
import subprocess
import threading
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path


class Containers:
    """`paths` maps the folders in a command to this machine's. `variables` gives a pod's further environment."""

    def __init__(self, live, folder, paths, variables=lambda own: {}, on_line=lambda line: None):
        self.folder, self.running, self.started, self.logs = folder, {}, 0, defaultdict(list)
        self._live, self._paths, self._variables, self._on_line = live, paths, variables, on_line
        self._closed = threading.Event()
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self._port = probe.getsockname()[1]
        live.kubelet.on_start, live.kubelet.on_stop = self._start, self._stop
        threading.Thread(target=self._project_annotations, daemon=True).start()

    def close(self):
        self._closed.set()
        self._live.kubelet.on_start = self._live.kubelet.on_stop = None
        for process in list(self.running.values()):
            _end(process, 40)

    def check(self):
        dead = [name for name, process in list(self.running.items()) if process.poll()]
        assert not dead, f"the command failed in {dead}; see {self.folder}"

    def _start(self, manifest):
        """The command is changed only as far as pods that share one host need."""
        container, name = manifest["spec"]["containers"][0], manifest["metadata"]["name"]
        if "command" not in container:
            return
        line = " ".join(container["command"])
        host = re.search(r"--rdzv-endpoint=([\w-]+)\S+", line)
        line = line.replace(host[0], f"--rdzv-endpoint=127.0.0.1:{self._port} --local-addr=127.0.0.1")
        line = line.replace("--rdzv-conf=", f"--rdzv-conf=is_host={int(host[1] == manifest['spec']['hostname'])},")
        for inside, here in self._paths.items():
            line = line.replace(f" {inside}/", f" {here}/")
        (own := self.folder / name).mkdir()
        (own / "annotations").touch()
        env = {variable["name"]: variable["value"] for variable in container.get("env", ()) if "value" in variable}
        env |= environment(own) | {"AUTOSCALE_ANNOTATIONS": str(own / "annotations")} | self._variables(own)
        with (own / "stderr").open("w") as errors:
            process = subprocess.Popen(line.split(), env=env, stdout=subprocess.PIPE, stderr=errors, text=True)
        self.running[name] = process
        self.started += 1
        threading.Thread(target=self._follow, args=(name, process), daemon=True).start()

    def _follow(self, name, process):
        for line in process.stdout:
            self.logs[name].append((time.time(), line.rstrip()))
            self._on_line(line)

    def _stop(self, manifest):
        if process := self.running.pop(manifest["metadata"]["name"], None):
            _end(process, manifest["spec"]["terminationGracePeriodSeconds"])

    def _project_annotations(self):
        while not self._closed.wait(0.5):
            for pod in self._live.list("Pod"):
                if (own := self.folder / pod["metadata"]["name"]).exists():
                    annotations = sorted(pod["metadata"].get("annotations", {}).items())
                    (own / "next").write_text("\n".join(f"{key}={json.dumps(text)}" for key, text in annotations))
                    (own / "next").replace(own / "annotations")


def environment(scratch):
    """`TRAINING_BIN` is the folder that has torchrun and autoscale-train."""
    paths = {
        "PATH": os.pathsep.join((os.environ["TRAINING_BIN"], os.defpath)),
        "TMPDIR": str(scratch),
        "HOME": str(scratch),
    }
    loopback = {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "HF_HUB_OFFLINE": "1"}
    return paths | loopback | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}


def _end(process, grace):
    """As a kubelet does: after the grace period, every process of the container is killed."""
    members = _descendants(process.pid)
    process.send_signal(signal.SIGTERM)
    try:
        process.wait(grace)
    except subprocess.TimeoutExpired:
        for pid in (process.pid, *members):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        process.wait()


def _descendants(pid):
    children = [int(word) for file in Path(f"/proc/{pid}/task").glob("*/children") for word in file.read_text().split()]
    return [member for child in children for member in (child, *_descendants(child))]
