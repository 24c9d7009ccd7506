"""Waves against one plan applied all at once, on the real scheduler and a cluster drawn from the Alibaba trace.

python -m benchmarks.waves FOLDER
"""

import subprocess
import sys
import time
from collections.abc import Callable
from functools import cache
from operator import sub
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import click

from autoscaler.dryrun import plan
from autoscaler.fit.node_state import NodeState
from autoscaler.model.quantity import CPU, MEMORY
from autoscaler.model.settings import Settings
from autoscaler.sources.decode import collect
from autoscaler.sources.kube.client import connect
from autoscaler.sources.kube.list_once import read_cluster
from autoscaler.workloads.patch import resize_patch
from tests.control.running import resizes as resized
from tests.support import alibaba
from tests.support.builders import GPU, Manifest
from tests.support.controlplane import ControlPlane

LEAST_IN_USE, MEAN_IN_USE, MOST_RESIZES = 0.96, 0.97, 2


class Result(NamedTuple):
    pending: float
    in_use: float
    resizes: float
    """For each job."""
    seconds: float

    def __str__(self) -> str:
        return f"{self.pending:>7}  {self.in_use:>11.1%}  {self.resizes:>13.2f}  {self.seconds:>7.1f}"


def in_waves(live: ControlPlane) -> None:
    command = [Path(sys.executable).with_name("autoscale"), "plan", "--apply", "--cooldown=0s"]
    done = subprocess.run([*command, f"--kubeconfig={live.kubeconfig}"], capture_output=True, text=True)
    if done.returncode:
        raise click.ClickException(done.stderr)


def all_at_once(live: ControlPlane) -> None:
    api, settings, now = connect(live.kubeconfig, None), Settings(cooldown=0), time.time()
    cluster = read_cluster(api, settings)
    for job in plan(cluster, settings, now).jobs:
        if job.target != job.current:
            patch = resize_patch(cluster, settings, [(job.key, job.target, job.removes)], now, {})
            api.request("resize", "PATCH", patch.path, body=patch.body, content_type=patch.content_type)


def set_up(live: ControlPlane, manifests: list[Manifest]) -> None:
    live.reset()
    live.create_all(manifests)
    live.settle()


def measure(live: ControlPlane, scale: Callable[[ControlPlane], None]) -> Result:
    """Every figure comes from the API server, and none from what `autoscale` says of itself."""
    before, started = {pod["metadata"]["uid"] for pod in live.list("Pod")}, time.monotonic()
    scale(live)
    live.settle()
    seconds, pods = time.monotonic() - started, live.list("Pod")
    bound = [pod for pod in pods if "nodeName" in pod["spec"]]
    used = sum(int(pod["spec"]["containers"][0]["resources"]["requests"].get(GPU, 0)) for pod in bound)
    return Result(
        sum("nodeName" not in pod["spec"] and pod["metadata"]["uid"] not in before for pod in pods),
        used / sum(int(node["status"]["allocatable"].get(GPU, 0)) for node in live.list("Node")),
        len(resized(live)) / len(live.list("Job")),
        seconds,
    )


def best_possible(manifests: list[Manifest]) -> float:
    """The share of GPUs in use if each node had the mix of workers that fills it best, whatever the jobs' sizes."""
    cluster, names = collect(manifests, Settings()), (GPU, CPU, MEMORY)
    jobs, node_state = plan(cluster, Settings(), time.time()).jobs, NodeState(cluster)
    workers = {tuple(job.requests[name] for name in names) for job in jobs if GPU in job.requests}

    @cache
    def idle(*free: int) -> int:
        after = (tuple(map(sub, free, worker)) for worker in workers)
        return min((idle(*left) for left in after if min(left) >= 0), default=free[0])

    for name in names:
        node_state.count(name)
    return 1 - sum(map(idle, *(node_state.free[name] for name in names))) / node_state.total[GPU]


@click.command(help="FOLDER holds the Alibaba trace. Exits 1 if waves miss a target.")
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--draws", default=10, show_default=True, type=click.IntRange(1))
@click.option("--seed", default=1, show_default=True, help="Of the first draw.")
def main(folder: Path, draws: int, seed: int) -> None:
    at_once, waves, again, possible = [], [], [], []
    methods = {"all at once": at_once, "waves": waves, "waves again": again}
    click.echo("Draw  Method       Pending  GPUs in use  Resizes a job  Seconds")
    with ControlPlane() as live:
        for draw in range(seed, seed + draws):
            manifests = alibaba.manifests(folder, draw)
            set_up(live, manifests)
            at_once.append(measure(live, all_at_once))
            set_up(live, manifests)
            waves.append(measure(live, in_waves))
            again.append(measure(live, in_waves))
            for name, results in methods.items():
                click.echo(f"{draw:>4}  {name:<11}  {results[-1]}")
            possible.append(best_possible(manifests))
            click.echo(f"{draw:>4}  best possible         {possible[-1]:>11.1%}")
    for name, results in methods.items():
        click.echo(f"mean  {name:<11}  {Result(*(round(mean(column), 4) for column in zip(*results, strict=True)))}")
    pending, in_use = sum(result.pending for result in waves), min(result.in_use for result in waves)
    resizes, overall = mean(result.resizes for result in waves), mean(result.in_use for result in waves)
    click.echo(
        f"Waves: {pending} pods Pending (target 0), {overall:.2%} of GPUs in use "
        f"(target {MEAN_IN_USE:.0%}, best possible {mean(possible):.2%}) "
        f"and {in_use:.1%} in the worst draw (target {LEAST_IN_USE:.0%}), "
        f"{resizes:.2f} resizes a job (target {MOST_RESIZES} at most)"
    )
    sys.exit(bool(pending or in_use < LEAST_IN_USE or overall < MEAN_IN_USE or resizes > MOST_RESIZES))


if __name__ == "__main__":
    main()
