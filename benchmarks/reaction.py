"""How long `watch --apply` takes from a pod that needs room being created to its shrink, on the real control plane.

python -m benchmarks.reaction
"""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median

import click

from tests.support.builders import job, node, pod
from tests.support.controlplane import ControlPlane

TARGET = 1.0
GPUS, WORKER_GPUS, JOBS = 8, 2, 10


def one_reaction(live: ControlPlane, name: str) -> float:
    """From just before the pod is sent until a watch of the jobs brings a smaller one."""
    path = live.path("Job")
    jobs = live.request("GET", path)
    sizes = {item["metadata"]["name"]: item["spec"]["parallelism"] for item in jobs["items"]}
    started = time.monotonic()
    live.create(pod(name, gpu=WORKER_GPUS))
    with closing(live.watch(path, jobs["metadata"]["resourceVersion"])) as events:
        changed = (event["object"] for event in events)
        next(item for item in changed if item["spec"]["parallelism"] < sizes[item["metadata"]["name"]])
    seconds = time.monotonic() - started
    live.wait_until(lambda: "nodeName" in live.get("Pod", name)["spec"], f"pod {name} to bind")
    return seconds


@contextmanager
def leading(live: ControlPlane, *flags: str) -> Iterator[None]:
    """Runs `watch --apply`, and afterwards prints its warnings."""
    command = [Path(sys.executable).with_name("autoscale"), "watch", "--apply", "--listen=off", *flags]
    with subprocess.Popen(
        [*command, f"--kubeconfig={live.kubeconfig}"], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as watch:
        try:
            if not any("Leading" in line for line in watch.stderr):
                raise click.ClickException("watch ended before it led")
            yield
        finally:
            watch.terminate()
            click.echo("".join(line for line in watch.stderr if " INFO " not in line), nl=False, err=True)


@click.command(help="Exits 1 if the median misses its target.")
@click.option("--nodes", default=120, show_default=True, type=click.IntRange(20))
@click.option("--pods", default=21, show_default=True, type=click.IntRange(1, 60), help="How many to time.")
def main(nodes: int, pods: int) -> None:
    size = nodes * GPUS // WORKER_GPUS // JOBS
    with ControlPlane() as live:
        live.create_all(node(f"gpu-{i}", 64, "512Gi", GPUS) for i in range(size * JOBS * WORKER_GPUS // GPUS))
        live.create_all(job(f"train-{i}", size, 1, size, gpu=WORKER_GPUS) for i in range(JOBS))
        live.settle()
        with leading(live):
            times = [one_reaction(live, f"urgent-{i}") for i in range(pods)]
    click.echo(
        f"{pods} pods on a full cluster of {nodes} nodes and {size * JOBS} workers: median {median(times):.3f} s "
        f"(target under {TARGET:g} s), slowest {max(times):.3f} s"
    )
    sys.exit(median(times) >= TARGET)


if __name__ == "__main__":
    main()
