"""Volumes against the real scheduler and volume controllers: `python -m tests.fit.volumes.differential [CASES [SEED]]`.

The promised workers are offered together. Once they are bound, one more is.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from tests.fit import differential
from tests.fit.cases import MAXIMUM, unowned
from tests.fit.volumes.cases import VolumeCase
from tests.support.controlplane import ApiError
from tests.support.controlplane.provisioner import Provisioner
from tests.support.controlplane.settling import condition, scheduler_sees

EQUAL = 0.95
_STILL = 2.5
"""Seconds. The scheduler looks at a claim that is being bound once a second, and backs off for one."""


def run(live, seeds, kind=VolumeCase):
    live.reset()
    live.kubelet.pause()
    cases = [kind(seed) for seed in seeds]

    def create(manifest):
        created = live.create(unowned(manifest))
        owners = manifest["metadata"].get("ownerReferences", [])
        return created | {"metadata": created["metadata"] | {"ownerReferences": owners}}

    def has_node(case, name):
        return "nodeName" in live.get("Pod", name, case.name)["spec"]

    def offer(case, start, count):
        names = []
        for *claims, pod in case.next_objects(start, count):
            try:
                for claim in claims:
                    if (case.name, claim["metadata"]["name"]) not in existing:
                        live.create(claim)
                names.append(live.create(pod)["metadata"]["name"])
                if case.in_order and len(names) < count:
                    with suppress(TimeoutError):
                        live.wait_until(partial(has_node, case, names[-1]), "the worker before it", 10)
            except ApiError as error:
                if "exceeded quota" not in str(error):
                    raise
        return names

    def workers(offered):
        pods = {(p["metadata"]["namespace"], p["metadata"]["name"]): p for p in live.list("Pod", labels="app=worker")}
        return [[pods[case.name, name] for name in names] for case, names in zip(cases, offered, strict=True)]

    def bound(offered):
        return [sum("nodeName" in pod["spec"] for pod in some) for some in workers(offered)]

    def versions():
        return [claim["metadata"]["resourceVersion"] for claim in live.list("PersistentVolumeClaim")]

    def still():
        before = bound(extra), versions()
        time.sleep(_STILL)
        tried = all(condition(pod, "PodScheduled") for some in workers(extra) for pod in some)
        return tried and (bound(extra), versions()) == before

    with ThreadPoolExecutor(16) as pool, Provisioner(live):
        stored = list(pool.map(lambda case: [create(manifest) for manifest in case.objects], cases))
        existing = {(c["metadata"]["namespace"], c["metadata"]["name"]) for c in live.list("PersistentVolumeClaim")}
        live.wait_until(lambda: scheduler_sees(live, sum(len(case.nodes) for case in cases)), "every node")
        promises, lines = zip(*map(VolumeCase.promise, cases, stored), strict=True)
        promised = list(pool.map(offer, cases, [0] * len(cases), promises))
        with suppress(TimeoutError):
            live.wait_until(lambda: time.sleep(0.5) or bound(promised) == list(promises), "the promised workers", 45)
        kept = bound(promised)
        more = [count == p and line.target < MAXIMUM for count, p, line in zip(kept, promises, lines, strict=True)]
        extra = list(pool.map(offer, cases, promises, more))
        live.wait_until(still, "the scheduler to try one more", 90)
        counts = map(int.__add__, kept, bound(extra))
    rows = zip(cases, promises, counts, lines, strict=True)
    return [differential.Result(case.seed, promise, count, line.message) for case, promise, count, line in rows]


if __name__ == "__main__":
    count, first = [*map(int, sys.argv[1:]), 0][:2] if sys.argv[1:] else (1000, 0)
    sys.exit(differential.main(count, first, VolumeCase, EQUAL, run, batch_size=125))
