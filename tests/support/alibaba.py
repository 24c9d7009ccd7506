"""A busy GPU cluster with elastic jobs, drawn from a production trace.

The data is cluster-trace-gpu-v2023 of the Alibaba Cluster Trace Program (Weng et al., "Beware of Fragmentation",
USENIX ATC 2023), which is not part of this project. To write the cluster as a snapshot:

    python -m tests.support.alibaba FOLDER --seed 1 > cluster.json
"""

import csv
import json
import math
import random
from pathlib import Path
from typing import NamedTuple

import click

from tests.support.builders import Manifest, job, node, pod

NODE_FILE = "openb_node_list_all_node.csv"
POD_FILE = "openb_pod_list_default.csv"
POD_SLOTS = 110
WORKER_GPUS = (8, 8, 4, 4, 2, 2, 1, 1, 1, 1, 0, 0)
"""One job for each. Largest first, so that small workers do not take the room of large ones as the cluster loads."""
ROOMY = 6
"""A worker must fit this many nodes, or the first workers of other jobs could take them all."""
OVERSUBSCRIPTION = 2
"""At their maximums, the GPU jobs together ask for this many times the cluster's GPUs."""


class Amounts(NamedTuple):
    millicores: int
    mebibytes: int
    gpus: int

    def arguments(self) -> tuple[str, str, int]:
        return f"{self.millicores}m", f"{self.mebibytes}Mi", self.gpus


class Machine:
    def __init__(self, name: str, size: Amounts) -> None:
        self.name, self.size, self.free, self.slots = name, size, size, POD_SLOTS

    def fits(self, request: Amounts) -> bool:
        return self.slots > 0 and all(wanted <= free for wanted, free in zip(request, self.free, strict=True))

    def take(self, request: Amounts) -> None:
        self.free = Amounts(*(free - wanted for wanted, free in zip(request, self.free, strict=True)))
        self.slots -= 1


def manifests(folder: Path, seed: int, *, nodes: int = 120, busy: float = 0.4) -> list[Manifest]:
    """Nodes, then bound pods that hold the share `busy` of their GPUs, then 12 Indexed Jobs of one worker each.

    `folder` holds the trace's files, or a folder alibaba-gpu-2023 that does. The Jobs' pods are left to the controller.
    """
    if not (folder / NODE_FILE).exists() and (folder / "alibaba-gpu-2023").is_dir():
        folder /= "alibaba-gpu-2023"
    rng = random.Random(seed)
    all_nodes, requests = _read(folder / NODE_FILE, "sn", "gpu"), _read(folder / POD_FILE, "name", "num_gpu")
    if not 0 < nodes <= len(all_nodes):
        raise ValueError(f"cannot draw {nodes} nodes from the trace's {len(all_nodes)}")
    machines = [Machine(name, all_nodes[name]) for name in sorted(rng.sample(sorted(all_nodes), nodes))]
    return [
        *(node(machine.name, *machine.size.arguments(), pods=POD_SLOTS) for machine in machines),
        *_background(machines, requests, busy, rng),
        *_jobs(machines, list(requests.values()), rng),
    ]


def _read(path: Path, name: str, gpus: str) -> dict[str, Amounts]:
    with path.open(newline="") as file:
        rows = csv.DictReader(file)
        if missing := {name, "cpu_milli", "memory_mib", gpus} - set(rows.fieldnames or ()):
            raise ValueError(f"{path} has no column {', '.join(sorted(missing))}")
        return {row[name]: Amounts(int(row["cpu_milli"]), int(row["memory_mib"]), int(row[gpus])) for row in rows}


def _background(
    machines: list[Machine], requests: dict[str, Amounts], busy: float, rng: random.Random
) -> list[Manifest]:
    """Each pod goes to a random node that fits it, which leaves the free GPUs fragmented.

    Every third node of 8 GPUs is left empty: by chance alone none would be, and the largest workers could never run.
    """
    wanted = round(busy * sum(machine.size.gpus for machine in machines))
    empty = [machine for machine in machines if machine.size.gpus == max(WORKER_GPUS)][::3]
    machines = [machine for machine in machines if machine not in empty]
    pods = []
    for name, request in rng.sample(list(requests.items()), len(requests)):
        if not wanted:
            break
        if request.gpus <= wanted and (fitting := [machine for machine in machines if machine.fits(request)]):
            machine = rng.choice(fitting)
            machine.take(request)
            wanted -= request.gpus
            pods.append(pod(name, machine.name, *request.arguments(), namespace="background"))
    if wanted:
        raise ValueError(f"the trace's pods cannot keep {busy:.0%} of these GPUs busy")
    return pods


def _jobs(machines: list[Machine], requests: list[Amounts], rng: random.Random) -> list[Manifest]:
    """A worker asks for what some pod of the trace with as many GPUs did."""
    share = OVERSUBSCRIPTION * sum(machine.size.gpus for machine in machines) / sum(map(bool, WORKER_GPUS))
    placeable = {r for r in set(requests) if sum(machine.fits(r) for machine in machines) >= ROOMY}
    jobs = []
    for index, gpus in enumerate(WORKER_GPUS):
        alike = [request for request in requests if request.gpus == gpus and request.mebibytes]
        # A small or very busy cluster may have room for none of them, and then the job may wait.
        worker = rng.choice([request for request in alike if request in placeable] or alike)
        maximum = math.ceil(share / gpus if gpus else len(machines) / 3)
        jobs.append(job(f"train-{index:02}-gpu{gpus}", 1, 1, max(maximum, 2), *worker.arguments(), namespace="ml"))
    return jobs


@click.command(help="Prints the cluster that is drawn from the trace in FOLDER, as a Kubernetes List.")
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--seed", default=1, show_default=True)
@click.option("--nodes", default=120, show_default=True)
def main(folder: Path, seed: int, nodes: int) -> None:
    try:
        items = manifests(folder, seed, nodes=nodes)
    except (OSError, ValueError) as error:
        raise click.ClickException(str(error)) from None
    click.echo(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))


if __name__ == "__main__":
    main()
