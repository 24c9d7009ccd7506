"""What each policy gains over `static`, on the Pollux workloads and on traces drawn here at several loads.

python -m benchmarks.simulation FOLDER
"""

import math
import random
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import click

from autoscaler.cluster import Cluster
from autoscaler.model.settings import Settings
from autoscaler.planning.policies.curve import expected_speed
from autoscaler.simulation.compare import compare
from autoscaler.simulation.results import PolicyResult
from autoscaler.simulation.trace import TraceJob, read_trace
from autoscaler.sources.decode import collect
from autoscaler.sources.snapshot.read import read_snapshot
from tests.support.builders import node

SETTINGS = Settings(restart_cost=30, cooldown=60)
MOST_OF_STATIC = {"fair": 0.60, "throughput": 0.50}
MOST_RESIZES, MOST_SECONDS = 4, 20
LOADS = (0.3, 0.6, 0.9, 1.2)
NODES, GPUS_A_NODE = 8, 8


class Measured(NamedTuple):
    result: PolicyResult
    seconds: float


def drawn_trace(seed: int, load: float, jobs: int = 100) -> list[TraceJob]:
    """Poisson arrivals, so spaced that the jobs at their fixed sizes ask for `load` of the cluster's GPU time.

    Lengths are log-normal. Curves follow the universal scalability law, with noise that makes dips. Each owner asks for
    a power of two at which the job is still at least half efficient.
    """
    rng, drawn = random.Random(seed), []
    for _ in range(jobs):
        gpu = rng.choice([1, 1, 1, 2])
        maximum = rng.choice([8, 16, 32]) // gpu
        contention, crosstalk = rng.uniform(0.005, 0.08), 1 / rng.uniform(8, 60) ** 2
        curve = tuple(
            (n, n / (1 + contention * (n - 1) + crosstalk * n * (n - 1)) * rng.uniform(0.88, 1.12))
            for n in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
            if n <= maximum
        )
        efficient = [n for n, speed in curve if n.bit_count() == 1 and speed >= n * curve[0][1] / 2]
        replicas = rng.choice(efficient[-3:])
        seconds = min(rng.lognormvariate(math.log(900), 1.3), 8 * 3600)
        drawn.append((gpu, maximum, curve, replicas, seconds, rng.choice([1, 1, min(2, replicas)]), rng.random()))
    span = sum(gpu * replicas * seconds for gpu, _, _, replicas, seconds, _, _ in drawn) / (NODES * GPUS_A_NODE * load)
    trace = [
        TraceJob(f"job-{i}", round(at * span), s * expected_speed(curve, n), n, low, high, "4", "16Gi", gpu, curve)
        for i, (gpu, high, curve, n, s, low, at) in enumerate(drawn)
    ]
    return sorted(trace, key=lambda job: job.submit)


def measure(trace: Sequence[TraceJob], cluster: Cluster, policy: str) -> Measured:
    started = time.process_time()
    result = compare(trace, cluster, SETTINGS, [policy]).policies[policy]
    return Measured(result, time.process_time() - started)


def report(name: str, traces: Sequence[Sequence[TraceJob]], cluster: Cluster) -> dict[str, list[Measured]]:
    measured = {p: [measure(trace, cluster, p) for trace in traces] for p in ("static", *MOST_OF_STATIC)}
    for policy in measured:
        line(name, policy, measured)
    return measured


def line(name: str, policy: str, measured: dict[str, list[Measured]]) -> bool:
    """Returns whether the figures meet the targets."""
    results = [result for result, _ in measured[policy]]
    mean = fmean(result.mean_completion_s for result in results)
    ratio = mean / fmean(result.mean_completion_s for result, _ in measured["static"])
    resizes, seconds = fmean(r.resizes_per_job for r in results), max(seconds for _, seconds in measured[policy])
    click.echo(
        f"{name:<14}{policy:<11}{mean:>7,.0f}{ratio:>11.3f}{fmean(r.p99_completion_s for r in results):>9,.0f}"
        f"{resizes:>15.2f}{max(r.worst_slowdown for r in results):>16.2f}{seconds:>7.1f}"
    )
    return ratio <= MOST_OF_STATIC.get(policy, 1) and resizes <= MOST_RESIZES and seconds < MOST_SECONDS


@click.command(help="FOLDER holds the Pollux workloads; without it only drawn traces run. Exits 1 on a missed target.")
@click.argument("folder", required=False, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--draws", default=3, show_default=True, type=click.IntRange(0), help="Drawn traces at each load.")
@click.option("--seed", default=1001, show_default=True, help="Of the first draw.")
def main(folder: Path | None, draws: int, seed: int) -> None:
    click.echo("Trace         Policy      Mean s  Of static    p99 s  Resizes a job  Worst slowdown  CPU s")
    missed = []
    if folder:
        cluster = read_snapshot([folder / "nodes.yaml"], SETTINGS)
        each = [report(path.stem, [read_trace(path)], cluster) for path in sorted(folder.glob("workload-*.csv"))]
        together = {policy: [measured[policy][0] for measured in each] for policy in each[0]}
        missed = [policy for policy in together if not line("all workloads", policy, together)]
    cluster = collect([node(f"node-{i}", "64", "512Gi", GPUS_A_NODE) for i in range(NODES)], SETTINGS)
    for load in LOADS if draws else ():
        report(f"drawn at {load:.0%}", [drawn_trace(seed + draw, load) for draw in range(draws)], cluster)
    for policy in missed:
        click.echo(
            f"{policy} misses a target: {MOST_OF_STATIC.get(policy, 1):.2f} of static, "
            f"{MOST_RESIZES} resizes a job, {MOST_SECONDS} s a workload"
        )
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
