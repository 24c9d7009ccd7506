"""One job with a hidden speed, alone on a cluster, under the real estimator and planner."""

import random
from dataclasses import replace

from autoscaler.dryrun import plan_jobs
from autoscaler.model.settings import Settings, SpeedSettings
from autoscaler.model.status import JobStatus, Measuring
from autoscaler.sources.decode import collect
from autoscaler.speed.curve import is_slower
from autoscaler.speed.estimator import Estimator
from autoscaler.workloads.jobs import find_jobs
from tests.planning.world import NOW, running, stored_after
from tests.support.builders import job, node

PEAKS_AT_6 = {
    "contention": lambda n: n / (1 + 0.02 * (n - 1) + 0.027 * n * (n - 1)),
    "sharp": lambda n: n if n <= 6 else 6 * 0.9 ** (n - 6),
    "cliff": lambda n: n if n <= 6 else 18 / n,
    "gentle": lambda n: n if n <= 6 else 6 - 0.15 * (n - 6),
    "inverse": lambda n: n if n <= 6 else 36 / n,
    "parabola": lambda n: max(n * (12 - n), 3),
    "bell": lambda n: n * 2.718 ** (-n / 6),
}
SCALES_WELL = {"linear": lambda n: n, "power": lambda n: n**0.8, "serial part": lambda n: n / (1 + 0.05 * (n - 1))}


def near_the_peak(speed):
    """The sizes within one worker of one that gives 95% of the peak."""
    best = max(map(speed, range(1, 17)))
    return {n + off for n in range(1, 17) if speed(n) >= 0.95 * best for off in (-1, 0, 1)}


def resizes_of(speed, start, seed, policy="fair", noise=0.05, hours=3):
    """Each size that it is given, with the reason."""
    rng, settings, made = random.Random(seed), Settings(policy=policy, speed=SpeedSettings(logs=True)), []
    estimator, record, size, resized = Estimator(180), JobStatus(measuring=Measuring("test", NOW)), start, None
    planned_for = None
    for now in range(int(NOW), int(NOW) + hours * 3600, 15):
        estimator.at_size(now, size, (resized or NOW) + 30)
        estimator.add_speed(now, 100 * speed(size) * rng.gauss(1, noise))
        if planned_for == (planned_for := (estimator.curve, size, now // 1200)):
            continue
        cluster = collect([node("a", 64, gpu=16), *running(job("bert", size, max=16, gpu=1), ["a"] * size)], settings)
        (found,) = find_jobs(cluster, settings)[0]
        found = replace(found, observed_throughput=estimator.curve, status=record, last_resize=resized)
        result = plan_jobs(cluster, [found], settings, now)
        if (decided := result.plan.jobs[0]).target != size:
            record = stored_after(result.state.jobs[0], decided.target).status
            size, resized = decided.target, now
            made.append((size, decided.reason))
    return made


def run(estimator, size, start, speeds):
    """Feeds a sample every 15 s from when the size has settled, until it is measured. Returns the time."""
    estimator.at_size(start, size, start)
    for i, speed in enumerate(speeds):
        estimator.add_speed(at := estimator.settled_at + 15 * i, speed)
        if size in dict(estimator.curve):
            break
    return at


def undone_share(gain, runs=1000):
    """The job grows on its first speed, which is mostly a rough one. Any later verdict of slower undoes the growth."""
    undone = 0
    for seed in range(runs):
        rng, estimator = random.Random(seed), Estimator(180)
        at = run(estimator, 4, 0, (100 * rng.gauss(1, 0.1) for _ in range(200)))
        estimator.at_size(at, 8, at)
        for i in range(100):
            estimator.add_speed(estimator.settled_at + 15 * i, 100 * (1 + gain) * rng.gauss(1, 0.1))
            if is_slower(estimator.curve, 4, 8):
                break
        assert dict(estimator.curve).keys() >= {4, 8}
        undone += is_slower(estimator.curve, 4, 8)
    return undone / runs
