"""Runs examples/elastic-job.yaml for real: a torchrun process for each bound pod, resized by `autoscale watch --apply`.

`make e2e-torch` runs it. It needs PyTorch and a few minutes, so its name keeps it out of the ordinary test run.
"""

import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple

import pytest
import yaml

from tests.support.builders import node, pod
from tests.support.speed import pod_logs

EXAMPLES = Path(__file__).parents[2] / "examples"
ROUNDS = 3
PATIENCE = 240


class Line(NamedTuple):
    at: float
    event: str
    step: int
    workers: int


class Containers:
    """Runs each pod's own command, changed only as far as pods that share one host need."""

    def __init__(self, folder):
        self.folder, self.running, self.lines, self.started = folder, {}, [], 0
        self.logs = defaultdict(list)
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]

    def start(self, manifest):
        container, name = manifest["spec"]["containers"][0], manifest["metadata"]["name"]
        if "command" not in container:
            return
        line = " ".join(container["command"][1:])
        host = re.search(r"--rdzv-endpoint=([\w-]+)\S+", line)
        line = line.replace(host[0], f"--rdzv-endpoint=127.0.0.1:{self.port} --local-addr=127.0.0.1")
        line = line.replace("--rdzv-conf=", f"--rdzv-conf=is_host={int(host[1] == manifest['spec']['hostname'])},")
        words = [word.replace("/script", str(EXAMPLES)) for word in line.split()]
        (own := self.folder / name).mkdir()
        env = {variable["name"]: variable["value"] for variable in container.get("env", ()) if "value" in variable}
        env |= {"CHECKPOINT_DIR": str(own), "TMPDIR": str(own), "CHECKPOINT_EVERY": "20", "PATH": os.defpath}
        env |= {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
        with (own / "stderr").open("w") as errors:
            command = [os.environ["TORCHRUN"], *words]
            process = subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=errors, text=True)
        self.running[name] = process
        self.started += 1
        threading.Thread(target=self._follow, args=(name, process), daemon=True).start()

    def _follow(self, name, process):
        for line in process.stdout:
            self.logs[name].append((time.time(), line.rstrip()))
            if said := re.match(r"(start|saved) step=(\d+) workers=(\d+)", line):
                self.lines.append(Line(time.monotonic(), said[1], int(said[2]), int(said[3])))

    def stop(self, manifest):
        if process := self.running.pop(manifest["metadata"]["name"], None):
            end(process)

    def training_on(self, workers):
        """Whether the last few checkpoints came from this many workers."""
        dead = [name for name, process in list(self.running.items()) if process.poll() is not None]
        assert not dead, f"torchrun exited in {dead}; see {self.folder}"
        return [(line.event, line.workers) for line in self.lines[-5:]] == [("saved", workers)] * 5


def end(process):
    process.send_signal(signal.SIGTERM)
    try:
        process.wait(40)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def test_training_carries_on_through_growths_and_shrinks(live, tmp_path):
    containers = Containers(tmp_path)
    live.kubelet.on_start, live.kubelet.on_stop = containers.start, containers.stop
    job = next(yaml.safe_load_all((EXAMPLES / "elastic-job.yaml").read_text()))
    live.create_all([node("gpu-1", cpu="16", gpu=4), job])
    command = [Path(sys.executable).with_name("autoscale"), "watch", "--apply", "--kubeconfig", live.kubeconfig]
    watch, costs = None, {"2 to 4": [], "4 to 2": []}

    def resized_to(workers, since, asked):
        live.wait_until(lambda: containers.training_on(workers), f"training on {workers} workers", PATIENCE)
        lines = containers.lines[since - 1 :]
        first = next(i for i, line in enumerate(lines) if line.workers == workers)
        assert lines[first].event == "start"
        assert lines[first].step >= lines[0].step > 0, "it went back behind a checkpoint"
        assert lines[-1].step > lines[first].step
        saved = [line for line in lines if line.event == "saved"]
        # All that is not ordinary time between checkpoints, however many restarts the resize took.
        gaps = [b.at - a.at for a, b in pairwise(saved)]
        idle = sum(gap for gap in gaps if gap > 1)
        restarts = sum(line.event == "start" for line in lines)
        costs["2 to 4" if workers == 4 else "4 to 2"].append((idle, lines[first + 1].at - asked))
        print(f"{workers} workers: resumed at step {lines[first].step} after {restarts} restart, idle {idle:.1f} s")

    try:
        live.wait_until(lambda: containers.training_on(2), "training on 2 workers", PATIENCE)
        for _ in range(ROUNDS):
            since, asked = len(containers.lines), time.monotonic()
            if watch:
                live.delete("Pod", "service")
            else:
                watch = subprocess.Popen([*command, "--cooldown", "0s", "--listen", "off"])
            resized_to(4, since, asked)

            since, asked = len(containers.lines), time.monotonic()
            live.create(pod("service", gpu=2))
            resized_to(2, since, asked)
            assert live.get("Pod", "service")["spec"]["nodeName"] == "gpu-1"

        status = live.get("Job", "train")["status"]
        assert (status["active"], status.get("failed", 0)) == (2, 0)
        assert containers.started == 2 + 2 * ROUNDS, "indexes 0 and 1 must never be replaced"
        steps = [line.step for line in containers.lines]
        assert steps == sorted(steps)
    finally:
        live.kubelet.on_start = None
        for process in filter(None, (watch, *list(containers.running.values()))):
            end(process)
    for resize, rounds in costs.items():
        idle, total = zip(*rounds, strict=True)
        print(
            f"{resize}: training stood still for {median(idle):.1f} s ({min(idle):.1f} to {max(idle):.1f}); "
            f"{median(total):.1f} s from the cause to the first checkpoint at the new size"
        )


def test_watch_learns_the_speed_from_what_the_workers_print(live, tmp_path):
    containers = Containers(tmp_path)
    live.kubelet.on_start, live.kubelet.on_stop = containers.start, containers.stop
    job = next(yaml.safe_load_all((EXAMPLES / "elastic-job.yaml").read_text()))
    live.create_all([node("gpu-1", cpu="16", gpu=2), job])
    # The example keeps its batch at any size, so each of its steps is the same amount of work.
    speed = {"settle": "12s", "logs": True, "patterns": [{"pattern": r"saved step=(?P<work>\d+)"}]}
    (config := tmp_path / "config.yaml").write_text(yaml.safe_dump({"speed": speed}))
    command = [Path(sys.executable).with_name("autoscale"), "watch", "--apply", "--kubeconfig", live.kubeconfig]

    def observed():
        return live.get("Job", "train")["metadata"]["annotations"].get("autoscale/observed-throughput")

    with pod_logs(live, lambda name: list(containers.logs[name])):
        watch = subprocess.Popen([*command, "--config", config, "--listen", "off"])
        try:
            size, _, learnt = live.wait_until(observed, "a measured speed", PATIENCE).partition("=")
        finally:
            live.kubelet.on_start = None
            for process in (watch, *list(containers.running.values())):
                end(process)
    saved = [line for line in containers.lines if line.event == "saved"]
    first, last = saved[len(saved) // 2], saved[-1]
    real = (last.step - first.step) / (last.at - first.at)
    print(f"learnt {learnt} steps a second on {size} workers; the second half of the run made {real:.1f}")
    assert (size, float(learnt)) == ("2", pytest.approx(real, rel=0.25))
