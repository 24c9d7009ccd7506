"""Seeded queues, with a plain model of Kueue that admits whatever the plan leaves room for."""

import random

import pytest

from tests.planning.kueue.cases import planned
from tests.support import kueue
from tests.support.builders import node


def manifests(quotas, jobs, queued):
    found = [node("a", 500, "4Ti", 200)]
    for name, quota in quotas.items():
        found += kueue.queue(name, quota, cohortName="lab")
    for name, job in jobs.items():
        bounds = {"min": 1, "max": job["max"]} if "max" in job else {}
        found += kueue.running(name, job["queue"], ["a"] * job["size"], gpu=job["gpu"], priority=job["rank"], **bounds)
    for name, job in queued.items():
        found += kueue.waiting(name, job["queue"], job["size"], job["rank"], gpu=job["gpu"])
    return found


def within(quotas, jobs):
    use = {name: sum(job["size"] * job["gpu"] for job in jobs.values() if job["queue"] == name) for name in quotas}
    drawn = sum(max(0, use[name] - (nominal - lent)) for name, (nominal, _, lent) in quotas.items())
    limited = all(use[name] <= nominal + borrowing for name, (nominal, borrowing, _) in quotas.items())
    return limited and drawn <= sum(lent for *_, lent in quotas.values())


@pytest.mark.parametrize("seed", range(60))
def test_a_plan_keeps_to_the_quotas_and_needs_no_second_shrink(seed):
    rng = random.Random(seed)
    quotas = {name: (n := rng.randint(4, 10), rng.randint(0, 6), rng.randint(0, n)) for name in "pq"}

    def some(**more):
        return {"queue": rng.choice("pq"), "gpu": rng.choice([1, 1, 2]), "rank": rng.choice([0, 0, 5]), **more}

    jobs = {"e": some(size=1, max=8)}
    for i in range(rng.randint(1, 5)):
        if within(quotas, more := jobs | {f"e{i}": some(size=rng.randint(1, 6), max=rng.randint(6, 12))}):
            jobs = more
    queued = {f"w{i}": some(size=rng.randint(1, 4)) for i in range(rng.randint(0, 3))}

    plan = planned(manifests(quotas, jobs, queued))
    for job in plan.jobs:
        jobs[job.name]["size"] = job.target
    for row in plan.waiting:
        if row.status == "helped" or "has quota for it" in row.message:
            jobs[row.name] = queued.pop(row.name)
    assert within(quotas, jobs)
    assert not any(within(quotas, jobs | {name: job}) for name, job in queued.items())
    assert [job.name for job in planned(manifests(quotas, jobs, queued)).jobs if job.action == "shrink"] == []
