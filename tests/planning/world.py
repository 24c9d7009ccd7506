"""Seeded random clusters in plain numbers, and a plain model of carrying a plan out.

Nothing here shares code with the planner, so that it can judge it.
"""

import random
from dataclasses import dataclass, field, replace
from fractions import Fraction

from autoscaler import dryrun
from autoscaler.lifecycle.phases import after_resize
from autoscaler.model.plan_context import PlanContext
from autoscaler.model.settings import MaxLoad, Settings
from autoscaler.model.times import format_time
from autoscaler.planning.result import reason_for
from autoscaler.sources.decode import collect
from autoscaler.workloads.jobs import find_jobs
from tests.support import builders
from tests.support.builders import GPU

NOW = 1_800_000_000.0
RESOURCES = ("cpu", "memory", GPU)
PRIORITIES = (0, 10, 20)


def plan_of(*manifests, **options):
    return dryrun.plan(*_inputs(*manifests, **options))


def result_of(*manifests, **options):
    cluster, settings, *rest = _inputs(*manifests, **options)
    return dryrun.plan_jobs(cluster, find_jobs(cluster, settings)[0], settings, *rest)


def _inputs(*manifests, now=NOW, refusals=lambda job: (), ceiling=None, **settings):
    """Lists among the manifests are flattened. `ceiling` is one number, or a number for each of some resources."""
    if isinstance(ceiling, dict):
        settings["max_load_desired"] = MaxLoad(None, {name: Fraction(str(n)) for name, n in ceiling.items()})
    elif ceiling is not None:
        settings["max_load_desired"] = MaxLoad(Fraction(str(ceiling)))
    flat = [m for item in manifests for m in (item if isinstance(item, list) else [item])]
    settings = Settings(**settings)
    return collect(flat, settings), settings, now, PlanContext(refusals=refusals)


def stored_after(planned, target):
    """What a resize of a planned job to this size would store on it."""
    return after_resize(planned.job, target, reason_for(planned), planned.capacity.moment)


def running(workload, nodes):
    """The workload and its pods, one on each of `nodes`."""
    return [workload, *builders.workers(workload, nodes)]


def targets(plan):
    return {job.name: job.target for job in plan.jobs}


def entry(plan, name):
    (found,) = [job for job in plan.jobs if job.name == name]
    return found


@dataclass
class Node:
    name: str
    has: tuple
    pool: str
    usable: bool = True


@dataclass
class Pod:
    name: str
    asks: tuple
    node: str | None = None
    priority: int = 0
    pool: str | None = None


@dataclass
class Job:
    """An Indexed Job: its pods go from the end of `nodes`. None is a pod that has no node."""

    name: str
    asks: tuple
    low: int
    high: int
    step: int = 1
    priority: int = 0
    pool: str | None = None
    nodes: list = field(default_factory=list)

    @property
    def sizes(self):
        return range(self.low, self.high + 1, self.step)


@dataclass
class World:
    nodes: list
    pods: list
    jobs: list
    ceiling: Fraction = Fraction(1)

    def free(self):
        free = {node.name: list(node.has) for node in self.nodes}
        held = [(pod.node, pod.asks) for pod in self.pods] + [(n, job.asks) for job in self.jobs for n in job.nodes]
        for name, asks in held:
            if name:
                free[name] = [left - ask for left, ask in zip(free[name], asks, strict=True)]
        return free

    def load(self):
        free, usable = self.free(), [node for node in self.nodes if node.usable]
        return [
            Fraction(sum(n.has[i] - max(free[n.name][i], 0) for n in usable), sum(n.has[i] for n in usable) or 1)
            for i in range(len(RESOURCES))
        ]

    def fitting(self, who):
        """The nodes with room for one pod of a job, or for a pod."""
        free = self.free()
        return [
            node.name
            for node in self.nodes
            if node.usable
            and who.pool in (None, node.pool)
            and all(ask <= left for ask, left in zip(who.asks, free[node.name], strict=True) if ask)
        ]

    def manifests(self, cooling=()):
        manifests = [builders.priority_class(f"p{value}", value) for value in PRIORITIES]
        for n in self.nodes:
            manifests.append(builders.node(n.name, *_amounts(n.has), labels={"pool": n.pool}, cordoned=not n.usable))
        for pod in self.pods:
            manifests.append(builders.pod(pod.name, pod.node, *_amounts(pod.asks), **_rules(pod)))
        for job in self.jobs:
            marks = {"autoscale/step": str(job.step)}
            if job.name in cooling:
                marks |= {"autoscale/cooldown": "1m", "autoscale/last-resize": format_time(NOW)}
            size = len(job.nodes)
            workload = builders.job(
                job.name, size, job.low, job.high, *_amounts(job.asks), annotations=marks, **_rules(job)
            )
            manifests += running(workload, job.nodes)
        return manifests

    def plan(self, cooling=(), **settings):
        return plan_of(self.manifests(cooling), ceiling=self.ceiling, cooldown=0, **settings)

    def after(self, plan):
        """The world once the plan has been carried out as drawn."""
        pods = {pod.name: replace(pod) for pod in self.pods}
        jobs = {job.name: replace(job, nodes=list(job.nodes)) for job in self.jobs}
        for planned in plan.jobs:
            nodes = jobs[planned.name].nodes
            nodes[:] = nodes[: planned.target] + _spread(planned.placements)
        for line in plan.waiting:
            if line.name in jobs:
                nodes = jobs[line.name].nodes
                for i, name in zip(
                    [i for i, n in enumerate(nodes) if n is None], _spread(line.placements), strict=False
                ):
                    nodes[i] = name
            elif line.placements:
                (pods[line.name].node,) = _spread(line.placements)
        return replace(self, pods=list(pods.values()), jobs=list(jobs.values()))


def random_world(seed, *, nodes=6, jobs=5, waiting=2, full=False, tidy=False):
    """`full` packs the jobs in. `tidy` keeps them within their bounds, on usable nodes, with no ceiling."""
    rng = random.Random(seed)
    world = World([], [], [], Fraction(1) if tidy else Fraction(rng.choice([60, 80, 97, 100, 100]), 100))
    for i in range(rng.randint(2, nodes)):
        has = (rng.choice([16, 32, 48]), rng.choice([64, 128]), rng.choice([0, 4, 4, 8, 8]))
        world.nodes.append(Node(f"n{i}", has, rng.choice("ab")))

    def asks():
        return rng.choice([1, 2, 4, 6, 12]), rng.choice([2, 8, 16, 40]), rng.choice([0, 1, 1, 1, 2, 4])

    def pool():
        return rng.choice([None, None, None, "a", "b"])

    for i in range(rng.randint(0, 3)):
        pod = Pod(f"fixed{i}", asks())
        if fitting := world.fitting(pod):
            world.pods.append(replace(pod, node=rng.choice(fitting)))
    for i in range(rng.randint(1, jobs)):
        step = rng.choice([1, 1, 1, 2])
        low = step * rng.choice([1, 1, 2])
        high = low + step * rng.randint(0, 10)
        world.jobs.append(Job(f"job{i}", asks(), low, high, step, rng.choice([0, 0, 0, *PRIORITIES]), pool()))
    for _ in range(60 if full else rng.choice([5, 10, 30])):
        job = rng.choice(world.jobs)
        if (fitting := world.fitting(job)) and (len(job.nodes) < job.high or (not tidy and rng.random() < 0.1)):
            job.nodes.append(rng.choice(fitting))
    for job in world.jobs:
        if tidy:
            del job.nodes[len(job.nodes) // job.step * job.step :]
        elif not job.nodes or rng.random() < 0.15:
            job.nodes += [None] * rng.randint(1, 3)
    world.jobs = [job for job in world.jobs if not tidy or len(job.nodes) >= job.low]
    for i in range(rng.randint(0, waiting)):
        # Each asks a different amount of memory, so that each has a line of its own in the plan.
        cpu, memory, gpu = asks()
        world.pods.append(Pod(f"waiting{i}", (cpu, memory + i + 1, gpu), None, rng.choice(PRIORITIES), pool()))
    if not tidy and rng.random() < 0.3:
        rng.choice(world.nodes).usable = False
    return world


def _amounts(amounts):
    return str(amounts[0]), f"{amounts[1]}Gi", amounts[2]


def _rules(who):
    rules = {"priorityClassName": f"p{who.priority}", "priority": who.priority}
    return rules | ({"nodeSelector": {"pool": who.pool}} if who.pool else {})


def _spread(placements):
    return [name for name, count in placements.items() for _ in range(count)]
