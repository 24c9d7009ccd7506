"""The size of a week's recording of 1,000 jobs, and the time to report on it.

python -m benchmarks.recording [FILE]
"""

import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from itertools import count
from pathlib import Path

import click

from autoscaler.recording.samples import ResizeSample, WaitingPod, row_id
from tests.recording.recordings import DAY, START, cluster, job_at, recorder, wait_for_writes

JOBS, MOST_MEGABYTES, MOST_SECONDS = 1000, 200, 5
MESSAGE = "gives way to notebooks/jupyter-researcher-0, notebooks/cron-eval-29311234-x7k2p and vision/resnet-sweep-17"


def record_week(path: Path) -> int:
    """1,000 jobs at any time, each lasting a day and resized hourly, on average. Returns the number of resizes.

    A resize's workers bind a minute later. Other decisions change faster than the recorder keeps them.
    """
    rng, numbers, resizes = random.Random(0), count(), 0

    def arrival():
        number = next(numbers)
        return job_at(f"finetune-{number}", 4, submitted=4, most=32, team=f"team-{number % 20}", measured="4=10 16=31")

    jobs, binding = [arrival() for _ in range(JOBS)], []
    with closing(recorder(path)) as writer:
        for minute in range(7 * DAY // 60 + 1):
            for slot, holding in binding:
                jobs[slot] = jobs[slot]._replace(holding=holding)
            if rng.random() < JOBS * 60 / DAY:
                jobs[rng.randrange(JOBS)] = arrival()
            for slot in rng.choices(range(JOBS), k=100):
                reason = rng.choice(("cooldown", "no-node-fits", "small-gain", "team-limit"))
                jobs[slot] = jobs[slot]._replace(decision=jobs[slot].decision._replace(reason=reason))
            made, binding = [], []
            for slot in rng.sample(range(JOBS), round(JOBS / 60)):
                (facts, before, _), size = jobs[slot], rng.randint(2, 16)
                after = job_at(facts.name, size, submitted=4)
                jobs[slot] = after._replace(facts=facts, holding=before._replace(size=size))
                binding.append((slot, after.holding))
                made.append(ResizeSample(row_id(facts.name), before.size, size, "make-room", MESSAGE, 30 * size))
            waiting = {row_id(f"{minute}-{n}"): WaitingPod("notebooks", "notebooks", None) for n in range(5)}
            writer.record(START + minute * 60, cluster(*jobs, waiting=waiting, nodes=1250), made)
            resizes += len(made)
            if minute % 100 == 0:
                wait_for_writes(writer)
    return resizes


@click.command()
@click.argument("keep", required=False, type=click.Path(path_type=Path))
def main(keep: Path | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = keep or Path(folder, "week.db")
        resizes = record_week(path)
        megabytes, slowest = path.stat().st_size / 1e6, 0.0
        print(f"{megabytes:.0f} MB (target {MOST_MEGABYTES}), with {resizes:,} resizes")
        for output in ("table", "html", "json"):
            command = [Path(sys.executable).with_name("autoscale"), "report", path, "-o", output]
            started, before = time.monotonic(), resource.getrusage(resource.RUSAGE_CHILDREN)
            printed = subprocess.run(command, capture_output=True, check=True).stdout
            seconds, after = time.monotonic() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
            cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
            print(f"{output}: {seconds:.1f} s (target {MOST_SECONDS}), {cpu:.1f} s of CPU")
            slowest = max(slowest, seconds)
    report = json.loads(printed)
    assert (report["total"]["resizes"], report["recorded_s"]) == (resizes, 7 * DAY)
    print(f"{len(report['jobs']):,} jobs; at most {after.ru_maxrss / 1024:.0f} MiB of memory")
    sys.exit(megabytes >= MOST_MEGABYTES or slowest >= MOST_SECONDS)


if __name__ == "__main__":
    main()
