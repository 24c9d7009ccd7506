"""Made-up traces for `simulate`, and the cluster that they are drawn for."""

import math
import random
from collections.abc import Sequence
from pathlib import Path

from autoscaler.simulation.trace import COLUMNS, TraceJob
from autoscaler.speed.curve import expected_speed
from tests.support.builders import Manifest, node

NODES, GPUS_A_NODE = 8, 8


def nodes() -> list[Manifest]:
    return [node(f"node-{i}", "96", "512Gi", GPUS_A_NODE) for i in range(NODES)]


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


def burst_trace(jobs: int) -> list[TraceJob]:
    """Jobs of some hours arrive every ten seconds, so that most of them wait."""
    rng, curve = random.Random(1), ((1, 10.0), (4, 36.0), (16, 90.0))
    return [
        TraceJob(f"job-{i}", 10 * i, rng.lognormvariate(10.6, 1), rng.choice([1, 2, 4]), 1, 16, "8", "32Gi", 1, curve)
        for i in range(jobs)
    ]


def write_trace(path: Path, trace: Sequence[TraceJob]) -> Path:
    lines = [",".join(COLUMNS)]
    for job in trace:
        curve = " ".join(f"{size}={speed:.4f}" for size, speed in job.throughput)
        cells = job.name, job.submit, round(job.work), job.replicas, job.minimum, job.maximum, job.cpu, job.memory
        lines.append(",".join(map(str, (*cells, job.gpu, curve))))
    path.write_text("\n".join(lines))
    return path
