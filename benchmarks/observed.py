"""The same as `reaction`, while `watch` measures 1,000 jobs through a real Prometheus and reads their logs.

python -m benchmarks.observed
"""

import json
import random
import sys
import time
from statistics import median

import click

from benchmarks.reaction import GPUS, TARGET, WORKER_GPUS, leading, one_reaction
from tests.support.builders import job, node
from tests.support.controlplane import ControlPlane
from tests.support.speed import pod_logs, prometheus

LINE = "train:  25%|###  | 50/200 [00:40<02:00,  1.25it/s]"


def measured(live: ControlPlane) -> int:
    return sum("autoscale/observed-throughput" in item["metadata"]["annotations"] for item in live.list("Job"))


@click.command(help="Exits 1 if the median misses its target, or a job that kept its size was not measured.")
@click.option("--jobs", default=1000, show_default=True, type=click.IntRange(100))
@click.option("--pods", default=15, show_default=True, type=click.IntRange(1, 60), help="How many to time.")
def main(jobs: int, pods: int) -> None:
    with ControlPlane() as live:
        live.create_all(node(f"gpu-{i}", 64, "512Gi", GPUS) for i in range(jobs * 2 * WORKER_GPUS // GPUS))
        live.create_all(job(f"train-{i}", 2, 1, 2, gpu=WORKER_GPUS) for i in range(jobs))
        live.settle()
        names = [worker["metadata"]["name"] for worker in live.list("Pod")]

        def metrics() -> str:
            return "".join(f'speed{{namespace="default",pod="{name}"}} {random.gauss(100, 2)}\n' for name in names)

        with prometheus(metrics, "1s") as url, pod_logs(live, lambda _: [(time.time(), LINE)] * 64):
            # A sample every 2 s, where the default is 15, so that the pods arrive while speeds are being written.
            speed = {"settle": "24s", "logs": True, "prometheus": {"url": url, "query": "speed"}}
            (config := live.servers.directory / "autoscale.json").write_text(json.dumps({"speed": speed}))
            with leading(live, f"--config={config}"):
                times = []
                for i in range(pods):
                    time.sleep(2)
                    times.append(one_reaction(live, f"urgent-{i}"))
                live.wait_until(lambda: time.sleep(2) or measured(live) >= jobs - pods, "every job's speed")
        click.echo(
            f"{pods} pods while {measured(live)} of {jobs} jobs were measured: median {median(times):.3f} s "
            f"(target under {TARGET:g} s), slowest {max(times):.3f} s"
        )
    sys.exit(median(times) >= TARGET)


if __name__ == "__main__":
    main()
