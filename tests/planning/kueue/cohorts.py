"""Seeded cohorts, on which the planner's predictions are put to the real Kueue.

Each case has a namespace and a tree of cohorts of its own, so that one Kueue runs them side by side.
"""

import random
from collections import Counter

from autoscaler import dryrun
from autoscaler.model.settings import Settings
from autoscaler.sources.kube.client import connect
from autoscaler.sources.kube.list_once import read_cluster
from tests.support import kueue
from tests.support.builders import node

MAXIMUM = 40


def _quota(rng, least=0, limited=True):
    nominal = rng.randint(least, 5)
    borrowing, lending = rng.choice([None, rng.randint(0, 4)]), rng.choice([None, rng.randint(0, nominal)])
    return (nominal, borrowing, lending) if limited else nominal


def _case(seed):
    """Queues in one cohort or a tree of them, fixed jobs in some, an elastic job in the first, and a later job."""
    rng, name = random.Random(seed), f"case{seed}"
    cohorts, queues, jobs = [name], [], []
    if rng.random() < 0.5:
        cohorts += [f"{name}-left", f"{name}-right"]
        queues.append(kueue.cohort(name, _quota(rng, limited=False)))
        queues += (kueue.cohort(child, _quota(rng), parentName=name) for child in cohorts[1:])
    names = [f"{name}-{letter}" for letter in "abc"]
    for queue in names:
        quota = _quota(rng, least=2 if queue == names[0] else 0)
        queues.append(kueue.cluster_queue(queue, quota, cohortName=rng.choice(cohorts)))
        queues.append(kueue.local_queue(queue, name))
        if queue == names[0]:
            jobs.append(kueue.queued_job("elastic", queue, 1, rng.choice([1, 1, 2]), max=MAXIMUM, namespace=name))
        elif quota[0] and rng.random() < 0.7:
            jobs.append(kueue.queued_job(queue, queue, 1, rng.randint(1, quota[0]), namespace=name))
    return queues, jobs, kueue.queued_job("later", rng.choice(names), 1, rng.randint(1, 7), namespace=name)


def plan_now(live):
    live.settle()
    settings = Settings(cooldown=0)
    cluster = read_cluster(connect(live.kubeconfig, None), settings)
    return dryrun.plan(cluster, settings, cluster.planning_time())


def resize(live, real, sizes):
    """Returns, for each namespace, whether Kueue admits its elastic job at that size."""
    for namespace, size in sizes.items():
        body, path = {"spec": {"parallelism": size, "completions": size}}, live.path("Job", namespace, "elastic")
        live.request("PATCH", path, body, {"Content-Type": "application/merge-patch+json"})
    return {namespace: real.decided("elastic", namespace) for namespace in sizes}


def _stays_queued(real, namespace):
    real.tried_again("later", namespace)
    return not real.decided("later", namespace)


def check(live, real, seeds):
    """Returns how often each outcome was seen."""
    cases, seen = {f"case{seed}": _case(seed) for seed in seeds}, Counter()
    live.create_all([node(f"n{i}", 500, "4Ti", 500) for i in range(len(cases) // 3 + 1)])
    real.create_all([kueue.flavor(), *(m for part in (0, 1) for case in cases.values() for m in case[part])])

    # Kueue admits the size that we plan, and not one worker more.
    grown = {job.namespace: job.target for job in plan_now(live).jobs}
    assert resize(live, real, grown) == dict.fromkeys(cases, True)
    plan = plan_now(live)
    assert {(job.action, job.reason) for job in plan.jobs} == {("hold", "kueue-quota")}
    seen["borrow"] = sum(any(q.after > q.nominal for q in queue.quotas) for queue in plan.queues)
    assert resize(live, real, {name: size + 1 for name, size in grown.items()}) == dict.fromkeys(cases, False)
    resize(live, real, grown)
    for name in cases:  # The refused Workload is made smaller, and has its old answer for a moment.
        live.wait_until(lambda name=name: real.decided("elastic", name), f"{name} to be admitted again")

    # A later job is admitted by the shrink that we plan, and not by one worker less.
    real.create_all(later for *_, later in cases.values())
    waiting = [name for name in cases if not real.admitted("later", name)]
    shrunk = {job.namespace: job.target for job in plan_now(live).jobs if job.target != job.current}
    assert all(name in waiting and size < grown[name] for name, size in shrunk.items())
    resize(live, real, {name: size + 1 for name, size in shrunk.items()})
    assert [name for name in shrunk if not _stays_queued(real, name)] == []
    resize(live, real, shrunk)
    for name in shrunk:
        live.wait_until(lambda name=name: real.admitted("later", name), f"the later job of {name} to be admitted")
    assert [job.namespace for job in plan_now(live).jobs if job.target < job.current] == []

    # Where we plan none, giving back all that the job has borrowed, or all it can in its own queue, admits nothing.
    floors = {}
    for name in set(waiting) - shrunk.keys():
        queues, (elastic, *_), later = cases[name]
        own = next(q for q in queues if q["kind"] == "ClusterQueue")
        nominal = int(own["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0]["nominalQuota"])
        each = int(elastic["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"][kueue.GPU])
        if later["metadata"]["labels"] == elastic["metadata"]["labels"]:
            floors[name] = 1
        elif not own["spec"]["cohortName"].endswith(("-left", "-right")):
            floors[name] = min(grown[name], nominal // each)
    resize(live, real, floors)
    assert [name for name in floors if not _stays_queued(real, name)] == []
    assert real.evictions() == []
    outcomes = {"admitted at once": len(cases) - len(waiting), "admitted by a shrink": len(shrunk)}
    return seen + Counter(outcomes | {"left waiting": len(waiting) - len(shrunk)})
