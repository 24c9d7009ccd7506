"""What each policy gains over `static`, on the Pollux workloads and on traces drawn here at several loads.

python -m benchmarks.simulation FOLDER
"""

import math
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import click

from autoscaler.cluster import Cluster
from autoscaler.model.settings import Settings
from autoscaler.simulation.compare import compare
from autoscaler.simulation.results import PolicyResult
from autoscaler.simulation.trace import TraceJob, read_trace
from autoscaler.sources.decode import collect
from autoscaler.sources.snapshot.read import read_snapshot
from benchmarks.traces import drawn_trace, nodes

SETTINGS = Settings(checkpoint_interval=0)
MOST_WITH_SAVES = 1.2
LOADS = (0.3, 0.6, 0.9, 1.2)


class Case(NamedTuple):
    """A policy, what it is told, and its targets on the Pollux workloads."""

    policy: str
    signals: str
    of_static: float
    resizes: float = math.inf
    seconds: float = math.inf
    saves: float = 0
    """Seconds between each job's saves. With 0, as under the library, a resize loses no work."""


STATIC = Case("static", "declared", 1)
CASES = (
    STATIC,
    Case("fair", "declared", 0.57, 4, 20),
    Case("throughput", "declared", 0.487, 4, 20),
    Case("throughput", "observed", 0.48),
    Case("fair", "declared", math.inf, 4, saves=1800),
    Case("throughput", "declared", math.inf, 4, saves=1800),
)


class Measured(NamedTuple):
    result: PolicyResult
    seconds: float


def measure(trace: Sequence[TraceJob], cluster: Cluster, case: Case) -> Measured:
    started = time.process_time()
    settings = replace(SETTINGS, checkpoint_interval=case.saves)
    result = compare(trace, cluster, settings, [case.policy], signals=case.signals).policies[case.policy]
    return Measured(result, time.process_time() - started)


def report(name: str, traces: Sequence[Sequence[TraceJob]], cluster: Cluster) -> dict[Case, list[Measured]]:
    measured = {case: [measure(trace, cluster, case) for trace in traces] for case in CASES}
    list(lines(name, measured))
    return measured


def lines(name: str, measured: dict[Case, list[Measured]]) -> Iterator[str]:
    """Prints a line for each case, and yields the targets that it misses."""
    static = fmean(result.mean_completion_s for result, _ in measured[STATIC])
    for case, runs in measured.items():
        results = [result for result, _ in runs]
        mean, p99 = fmean(r.mean_completion_s for r in results), fmean(r.p99_completion_s for r in results)
        resizes, seconds = fmean(r.resizes_per_job for r in results), max(seconds for _, seconds in runs)
        click.echo(
            f"{name:<14}{case.policy:<11}{case.signals:<9}{case.saves:>7.0f}"
            f"{mean:>7,.0f}{mean / static:>11.3f}{p99:>9,.0f}"
            f"{resizes:>15.2f}{max(r.worst_slowdown for r in results):>16.2f}{seconds:>7.1f}"
        )
        figures = round(mean / static, 3), resizes, seconds  # The target of 0.487 is itself a rounded measurement.
        free = next(runs for other, runs in measured.items() if other[:2] == case[:2] and not other.saves)
        if (ratio := mean / fmean(result.mean_completion_s for result, _ in free)) > MOST_WITH_SAVES:
            yield f"{case.policy} takes {ratio:.2f} times as long with saves, against {MOST_WITH_SAVES}"
        for what, figure, most in zip(("of static", "resizes a job", "s a workload"), figures, case[2:5], strict=True):
            if figure > most:
                yield f"{case.policy} with {case.signals} signals misses a target: {figure:.3g} {what}, against {most}"


@click.command(help="FOLDER holds the Pollux workloads; without it only drawn traces run. Exits 1 on a missed target.")
@click.argument("folder", required=False, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--draws", default=3, show_default=True, type=click.IntRange(0), help="Drawn traces at each load.")
@click.option("--seed", default=2001, show_default=True, help="Of the first draw.")
def main(folder: Path | None, draws: int, seed: int) -> None:
    click.echo(
        "Trace         Policy     Signals  Saves s Mean s  Of static    p99 s  Resizes a job  Worst slowdown  CPU s"
    )
    missed = []
    if folder:
        cluster = read_snapshot([folder / "nodes.yaml"], SETTINGS)
        each = [report(path.stem, [read_trace(path)], cluster) for path in sorted(folder.glob("workload-*.csv"))]
        missed = list(lines("all workloads", {case: [measured[case][0] for measured in each] for case in CASES}))
    cluster = collect(nodes(), SETTINGS)
    for load in LOADS if draws else ():
        report(f"drawn at {load:.0%}", [drawn_trace(seed + draw, load) for draw in range(draws)], cluster)
    for line in missed:
        click.echo(line)
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
