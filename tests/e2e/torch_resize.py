"""Runs examples/elastic-job.yaml for real: a torchrun process for each bound pod, resized by `autoscale watch --apply`.

`make e2e-torch` runs it. It needs PyTorch and a few minutes, so its name keeps it out of the ordinary test run.
"""

import re
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple

import pytest
import yaml

from tests.e2e.containers import Containers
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


class Workers(Containers):
    """The example's workers, and the starts and saves that they have printed."""

    def __init__(self, live, folder):
        self.lines = []
        saving = lambda own: {"CHECKPOINT_DIR": str(own), "CHECKPOINT_EVERY": "20"}  # noqa: E731
        super().__init__(live, folder, {"/script": EXAMPLES}, saving, self._note)

    def _note(self, line):
        if said := re.match(r"(start|saved) step=(\d+) workers=(\d+)", line):
            self.lines.append(Line(time.monotonic(), said[1], int(said[2]), int(said[3])))

    def training_on(self, workers):
        """Whether the last few checkpoints came from this many workers."""
        self.check()
        return [(line.event, line.workers) for line in self.lines[-5:]] == [("saved", workers)] * 5


def test_training_carries_on_through_growths_and_shrinks(live, tmp_path):
    containers = Workers(live, tmp_path)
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
                watch = subprocess.Popen(
                    [
                        *command,
                        "--cooldown",
                        "0s",
                        "--checkpoint-interval",
                        "0s",
                        "--restart-cost",
                        "0s",
                        "--listen",
                        "off",
                    ]
                )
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
        containers.close()
        if watch:
            watch.kill()
            watch.wait()
    for resize, rounds in costs.items():
        idle, total = zip(*rounds, strict=True)
        print(
            f"{resize}: training stood still for {median(idle):.1f} s ({min(idle):.1f} to {max(idle):.1f}); "
            f"{median(total):.1f} s from the cause to the first checkpoint at the new size"
        )


def test_watch_learns_the_speed_from_what_the_workers_print(live, tmp_path):
    containers = Workers(live, tmp_path)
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
            watch.kill()
            watch.wait()
            containers.close()
    saved = [line for line in containers.lines if line.event == "saved"]
    first, last = saved[len(saved) // 2], saved[-1]
    real = (last.step - first.step) / (last.at - first.at)
    print(f"learnt {learnt} steps a second on {size} workers; the second half of the run made {real:.1f}")
    assert (size, float(learnt)) == ("2", pytest.approx(real, rel=0.25))
