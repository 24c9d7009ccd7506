"""The README's three steps, run as they are written, with no job in the context's namespace."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import yaml

from tests.control.running import Process, given, size
from tests.docs.pages import ROOT
from tests.support.builders import node

JOBS = ("bert", "nlp"), ("vit", "vision")


def not_opted_in(name, namespace):
    job = next(yaml.safe_load_all((ROOT / "examples/elastic-job.yaml").read_text().split("\n---")[0]))
    # Otherwise it would wait for its first save, if the test were slow.
    job["metadata"] = {"name": name, "namespace": namespace, "annotations": {"autoscale/checkpoint-interval": "0s"}}
    return yaml.safe_load(re.sub(r"[\w-]+-0\.", f"{name}-0.", yaml.safe_dump(job)))


def test_the_three_steps(live, binary, tmp_path, monkeypatch, request):
    def run(line):
        done = subprocess.run(line, shell=True, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done
        return done.stdout

    def watch(line, folder):
        process = Process(tmp_path / folder, live.kubeconfig, *shlex.split(line)[1:], "--listen=off")
        request.addfinalizer(process.wait)
        request.addfinalizer(process.kill)
        live.wait_until(lambda: all(f"{namespace}/{name}" in process.output for name, namespace in JOBS), line)
        return process

    def sizes():
        return [size(live, *job) for job in JOBS]

    monkeypatch.chdir(tmp_path)
    path = os.pathsep.join(map(str, [Path(sys.executable).parent, binary("kubectl").parent]))
    env = os.environ | {"PATH": path, "HOME": str(tmp_path), "KUBECONFIG": str(live.kubeconfig)}
    steps = (ROOT / "README.md").read_text().split("## Try it on your cluster")[1].split("\n## ")[0]
    [see], [record, *read], [apply, *use] = (b.splitlines() for b in re.findall(r"```sh\n(.*?)```", steps, re.S))
    given(live, node("a", cpu=64, memory="256Gi", gpu=8), *(not_opted_in(*job) for job in JOBS))

    opt_in = re.findall(r"kubectl annotate .*", run(see))
    assert len(opt_in) == len(JOBS)
    for line in opt_in:
        run(line)

    dry_run = watch(record, "dry-run")
    dry_run.terminate()
    assert dry_run.wait() == 0
    report, simulation = map(run, read)
    assert "nlp/bert" in report and "vision/vit" in report and "Under fair" in simulation
    assert sizes() == [2, 2]

    watch(apply, "apply")
    live.wait_until(lambda: sizes() == [4, 4], "both jobs to grow")
    live.settle()
    explained, history, paused, _ = map(run, use)
    assert "nlp/bert stays at 4" in explained and "2 → 4" in history and "Paused" in paused
    assert sizes() == [2, 2]
