"""The planner against the real kube-scheduler: `python -m tests.fit.differential [CASES [FIRST_SEED]]`."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from tests.fit.cases import MAXIMUM, Case, unowned
from tests.support.controlplane import ApiError, ControlPlane
from tests.support.controlplane.settling import condition, scheduler_sees

BATCH = 50
EQUAL = 0.98
_JOB = "job-name=train"


class Result(NamedTuple):
    seed: int
    promised: int
    bound: int
    """Of one pod more than were promised."""
    why: str

    def __str__(self):
        return f"seed {self.seed}: promised {self.promised}, bound {self.bound} ({self.why})"


def run(live, seeds, kind=Case):
    results = []
    for start in range(0, len(seeds), BATCH):
        live.reset()
        live.kubelet.pause()
        results += _batch(live, [kind(seed) for seed in seeds[start : start + BATCH]])
    return results


def _batch(live, cases):
    def create(manifest):
        created = live.create(unowned(manifest))
        # The planner gets the objects as the API server stored them, and the workers' owner back.
        owners = manifest["metadata"].get("ownerReferences", [])
        return created | {"metadata": created["metadata"] | {"ownerReferences": owners}}

    def offer(case, count):
        """The names of the workers that admission lets in."""
        names = set()
        for pod in case.more_workers(count):
            try:
                names.add(live.create(pod)["metadata"]["name"])
            except ApiError as error:
                if "exceeded quota" not in str(error):
                    raise
        return names

    def answered(expected):
        """Each case's workers, once the scheduler has tried them all and bound at least as many as expected."""
        pods = {(pod["metadata"]["namespace"], pod["metadata"]["name"]): pod for pod in live.list("Pod", labels=_JOB)}
        workers = [[pods[case.name, name] for name in names] for case, names in zip(cases, offered, strict=True)]
        tried = all(condition(pod, "PodScheduled") for some in workers for pod in some)
        return tried and all(map(int.__ge__, map(_bound, workers), expected)) and workers

    with ThreadPoolExecutor(8) as pool:
        stored = list(pool.map(lambda case: [create(manifest) for manifest in case.objects], cases))
        nodes = sum(len(case.nodes) for case in cases)
        live.wait_until(lambda: scheduler_sees(live, nodes), "the scheduler to see every node")
        promises, lines = zip(*map(Case.promise, cases, stored), strict=True)
        extra = [line.target < MAXIMUM for line in lines]
        offered = list(pool.map(offer, cases, map(int.__add__, promises, extra)))

    # Workers are alike, so once one is refused no other changes anything. Only a stale cache can make a retry count.
    with suppress(TimeoutError):
        live.wait_until(lambda: answered(promises), "the promised workers to be bound", timeout=30)
    workers = live.wait_until(lambda: answered([0] * len(cases)), "the scheduler to try every worker")
    return [
        Result(case.seed, promise, _bound(pods), _refusal(pods) if _bound(pods) < promise else line.message)
        for case, promise, pods, line in zip(cases, promises, workers, lines, strict=True)
    ]


def _bound(pods):
    return sum("nodeName" in pod["spec"] for pod in pods)


def _refusal(pods):
    messages = {condition(pod, "PodScheduled").get("message") for pod in pods if "nodeName" not in pod["spec"]}
    return f"the scheduler says: {sorted(filter(None, messages))}"


def main(count=2000, first=0, kind=Case, least_equal=EQUAL, run=run, batch_size=BATCH):
    results = []
    with ControlPlane() as live:
        for start in range(first, first + count, batch_size):
            batch = run(live, range(start, min(start + batch_size, first + count)), kind)
            results += batch
            for result in batch:
                if result.bound != result.promised:
                    print(result, flush=True)
            print(f"{len(results)} of {count}", file=sys.stderr, flush=True)
    over = sum(result.bound < result.promised for result in results)
    equal = sum(result.bound == result.promised for result in results)
    print(
        f"{count} cases, {sum(result.promised > 0 for result in results)} with a promise, "
        f"{sum(result.promised for result in results)} pods promised: "
        f"{equal} equal ({equal / count:.2%}), {count - equal - over} promised fewer, {over} promised more"
    )
    return int(over > 0 or equal < least_equal * count)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
