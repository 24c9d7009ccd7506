"""`keep_together` under the real scheduler: `python -m tests.planning.together.differential [CASES [FIRST_SEED]]`."""

import json
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from click.testing import CliRunner

from autoscaler.cli import main
from tests.support.controlplane import ControlPlane
from tests.support.mixed_nodes import MODEL, mixed_cluster

BATCH = 10


def run(live, seeds, folder, keys=(MODEL,)):
    """Counts the jobs, those that grew, that were held back and that ended on several models, and unbound workers."""
    clusters = [mixed_cluster(seed) for seed in seeds]
    for stage in range(3):
        live.create_all(manifest for cluster in clusters for manifest in cluster[stage])
    live.settle()
    (config := folder / "config.json").write_text(json.dumps({"keep_together": keys, "cooldown": "0s"}))
    arguments = ["plan", "--apply", "-o", "json", f"--config={config}", f"--kubeconfig={live.kubeconfig}"]
    jobs = json.loads(CliRunner().invoke(main, arguments, catch_exceptions=False).stdout)["jobs"]
    live.settle()
    model_of = {node["metadata"]["name"]: node["metadata"]["labels"][MODEL] for node in live.list("Node")}
    counts = Counter(jobs=len(jobs))
    for job in jobs:
        own = live.list("Pod", job["namespace"], f"app={job['name']}")
        models = [model_of.get(pod["spec"].get("nodeName")) for pod in own]
        counts["grew"] += len(own) > 1
        counts["held"] += job["reason"] == "mixed-nodes"
        counts["mixed"] += len(set(models) - {None}) > 1
        counts["unbound"] += len(own) > 1 and None in models
    return counts


if __name__ == "__main__":
    cases, first = (int(word) for word in [*sys.argv[1:], *["100", "0"][len(sys.argv) - 1 :]])
    with ControlPlane() as plane, TemporaryDirectory() as scratch:
        for keys in ((), (MODEL,)):
            total = Counter()
            for start in range(first, first + cases, BATCH):
                plane.reset()
                total.update(run(plane, range(start, min(start + BATCH, first + cases)), Path(scratch), keys))
            print(f"keep_together {list(keys)}: {dict(total)}")
    sys.exit(bool(total["mixed"] or total["unbound"]))
