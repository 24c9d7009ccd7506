"""Seeded cohorts with Kueue's preemption policies, in which the planned growths must get no job evicted.

Each case has an elastic job and a fixed one in its first queue, a job that may wait behind them, and two lenders.
"""

import random
import time
from collections import Counter

from tests.planning.kueue.cohorts import plan_now, resize
from tests.support import kueue
from tests.support.builders import node

_PRIORITIES = {"low": -10, "usual": 0, "high": 10}


def _policies(rng, within):
    reclaim = rng.choice(["Never", "Never", "LowerPriority", "Any"])
    borrow = {"borrowWithinCohort": {"policy": rng.choice(["Never", "LowerPriority"])}} if reclaim != "Never" else {}
    return {"withinClusterQueue": within, "reclaimWithinCohort": reclaim, **borrow}


def _case(seed):
    """The queues, the jobs that come before the growth, and those that the lenders submit after it."""
    rng, name = random.Random(seed), f"case{seed}"
    own, *lenders = (f"{name}-{letter}" for letter in "abc")
    quotas = {own: rng.randint(6, 8)} | {lender: rng.randint(1, 3) for lender in lenders}
    within = ["Never", "LowerPriority", "LowerOrNewerEqualPriority"][seed % 3]
    queues = []
    for queue, quota in quotas.items():
        queues.append(kueue.cluster_queue(queue, quota, cohortName=name, preemption=_policies(rng, within)))
        queues.append(kueue.local_queue(queue, name))

    def fixed(job, queue, gpus, priority):
        return kueue.queued_job(job, queue, 1, gpus, priority, namespace=name)

    # The waiting job cannot preempt the first. Once that has ended, it fits beside an elastic job that has not grown.
    elastic = kueue.queued_job("elastic", own, 2, 1, "usual", min=2, max=20, namespace=name)
    jobs = [elastic, fixed("first", own, 3, "high")]
    jobs += [fixed(lender, lender, quotas[lender], "usual") for lender in lenders if seed % 2]
    if seed % 2:
        jobs.append(fixed("waiting", own, quotas[own] - 2, rng.choice(["low", "usual", "high", "high"])))
    later = [fixed("later", lenders[0], quotas[lenders[0]], rng.choice(list(_PRIORITIES)))]
    return queues, jobs, [] if seed % 2 else later


def check(live, real, seeds):
    """Returns how often each outcome was seen."""
    cases = {f"case{seed}": _case(seed) for seed in seeds}
    live.create_all([node(f"n{i}", 500, "4Ti", 500) for i in range(len(cases) // 3 + 1)])
    live.create_all(kueue.priority_class(name, value) for name, value in _PRIORITIES.items())
    real.create_all([kueue.flavor(), *(m for part in (0, 1) for case in cases.values() for m in case[part])])
    assert real.evictions() == []
    time.sleep(1)  # A Workload's age is in whole seconds, and a growth must be newer than those that wait.

    plan = plan_now(live)
    grown = {job.namespace: job.target for job in plan.jobs if job.action == "grow"}
    assert resize(live, real, grown) == dict.fromkeys(grown, True)

    for name in cases:
        live.delete("Job", "first", name)
    for name in cases:
        live.wait_until(lambda name=name: not real.workloads("first", name), f"the first job of {name} to end")
    for name in (job.namespace for job in plan.jobs if "could preempt" in job.message):
        live.wait_until(lambda name=name: real.admitted("waiting", name), f"the waiting job of {name} to be admitted")
    real.create_all(job for *_, later in cases.values() for job in later)
    live.settle()
    assert real.evictions() == []

    words = {"could preempt": "held for a preemptor", "could then evict": "held for a lender"}
    seen = Counter(outcome for job in plan.jobs for said, outcome in words.items() if said in job.message)
    return seen + Counter(grown=len(grown))
