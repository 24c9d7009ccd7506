"""Seeded clusters of every removal order, with controllers that break ties at random. It shares no planner code."""

import random
from collections import Counter
from copy import deepcopy
from dataclasses import dataclass, field

from autoscaler.model.times import format_time
from tests.planning.world import NOW, PRIORITIES, plan_of
from tests.support import builders


@dataclass(eq=False)
class Pod:
    name: str
    asks: tuple
    node: str | None = None
    priority: int = 0
    job: "Job | None" = None
    index: int = 0
    terminating: bool = False

    @property
    def alone(self):
        """The label of the pods that it will not share a node with."""
        return self.job.name if self.job and self.job.apart else None


@dataclass(eq=False)
class Job:
    name: str
    kind: str
    asks: tuple
    sizes: list
    priority: int
    width: int
    apart: bool
    recent: bool
    size: int = 0


@dataclass
class Mixed:
    rng: random.Random
    nodes: dict
    quota: int | None
    settings: dict
    jobs: list = field(default_factory=list)
    pods: list = field(default_factory=list)
    made: int = 0

    def live(self, job):
        return [pod for pod in self.pods if pod.job is job and not pod.terminating]

    def fits(self, pod, node):
        here = [other for other in self.pods if other.node == node]
        return not (pod.alone and any(other.alone == pod.alone for other in here)) and all(
            not ask or ask + sum(other.asks[i] for other in here) <= self.nodes[node][i]
            for i, ask in enumerate(pod.asks)
        )

    def bind_all(self, pods):
        """Whether there is any way to bind them all; if so they are bound."""
        if not pods:
            return True
        for node in self.nodes:
            if self.fits(pods[0], node):
                pods[0].node = node
                if self.bind_all(pods[1:]):
                    return True
                pods[0].node = None
        return False

    def gpus(self):
        return sum(pod.asks[1] for pod in self.pods)

    def create(self, job):
        """Its controller makes the pods that it is due, as far as the quota admits them."""
        have, new = Counter(pod.index for pod in self.live(job)), []
        indexes = range(job.size) if job.kind in ("indexed", "lws") else list(have)
        fresh = range(self.made + 100, self.made + 100 + job.size - len(indexes))
        for index in [*indexes, *fresh]:
            for _ in range(job.width - have[index]):
                if self.quota is None or not job.asks[1] or self.gpus() + job.asks[1] <= self.quota:
                    self.made += 1
                    new.append(Pod(f"{job.name}-x{self.made}", job.asks, None, job.priority, job, index))
                    self.pods.append(new[-1])
        return new

    def shrink(self, job, size, named):
        """Returns the pods that its controller deletes."""
        pods, job.size = self.live(job), size
        if job.kind == "ray":
            going = [pod for pod in pods if pod.name in named]
        elif job.kind in ("indexed", "lws"):
            going = [pod for pod in pods if pod.index >= size]
        else:
            crowd = Counter(pod.node for pod in pods if job.kind == "deployment")
            pods.sort(key=lambda pod: (bool(pod.node), -crowd[pod.node], self.rng.random()))
            going = pods[: max(len(pods) - size, 0)]
        for pod in going:
            pod.terminating = True
        self.pods = [pod for pod in self.pods if pod.node or not pod.terminating]
        return going

    def shrunk(self, plan):
        """A copy in which the plan's shrinks have begun, and the names of the pods that go."""
        world, going = deepcopy(self), set()
        world.rng.seed(self.rng.random())
        for job, planned in zip(world.jobs, plan.jobs, strict=True):
            if planned.action == "shrink":
                going |= {pod.name for pod in world.shrink(job, planned.target, planned.removes)}
        return world, going

    def finish(self, plan):
        """Terminating pods end and jobs grow. Returns the pods that the plan has room for, with the node it drew."""
        self.pods = [pod for pod in self.pods if not pod.terminating]
        drawn = []
        for job in self.jobs:
            self.create(job)
        for line in sorted(plan.waiting, key=lambda line: line.above_minimum):
            taken = [pod for pod, _ in drawn]
            pods = [p for p in self.pods if not p.node and p not in taken and (p.job or p).name in line.name]
            drawn += zip(sorted(pods, key=lambda p: p.index), Counter(line.placements).elements(), strict=False)
        for job, planned in zip(self.jobs, plan.jobs, strict=True):
            if planned.action == "grow":
                job.size = planned.target
                drawn += zip(self.create(job), Counter(planned.placements).elements(), strict=False)
        return drawn

    def carried_out(self, plan):
        world, _ = self.shrunk(plan)
        for pod, node in world.finish(plan):
            if world.fits(pod, node):
                pod.node = node
        for pod in sorted(world.pods, key=lambda pod: -pod.priority):
            if not pod.node:
                world.bind_all([pod])
        return world

    def manifests(self):
        manifests = [builders.priority_class(f"p{value}", value) for value in PRIORITIES]
        manifests += [builders.node(name, cpu, "64Gi", gpu) for name, (cpu, gpu) in self.nodes.items()]
        if self.quota is not None:
            manifests.append(builders.quota("team", {f"requests.{builders.GPU}": self.quota}))
            del manifests[-1]["status"]
        manifests += [_workload(job) for job in self.jobs]
        leaders = {(pod.job, pod.index): pod for pod in reversed(self.pods) if not pod.terminating}
        for pod in self.pods:
            labels = _labels(pod.job) if pod.job else {}
            if pod.job:
                labels |= dict.fromkeys(_INDEX_LABELS, str(pod.index))
                labels["leaderworkerset.sigs.k8s.io/worker-index"] = str(int(leaders.get((pod.job, pod.index)) != pod))
            manifest = builders.pod(pod.name, pod.node, labels=labels, terminating=pod.terminating)
            manifest["spec"] |= _spec(pod.job or pod)
            manifests.append(manifest)
        return manifests

    def plan(self, manifests=None):
        return plan_of(manifests or self.manifests(), **self.settings)


def mixed_world(seed):
    rng = random.Random(seed)
    nodes = {f"n{i}": (rng.choice([16, 32]), rng.choice([2, 4, 4, 8])) for i in range(rng.randint(1, 4))}
    settings = {"cooldown": 0, "ceiling": rng.choice([1, 1, 1, 0.8]), "policy": rng.choice(["fair", "throughput"])}
    world = Mixed(rng, nodes, rng.choice([None, None, None, 8, 12]), settings)

    def asks():
        return rng.choice([1, 2, 6]), rng.choice([0, 1, 1, 1, 2])

    for i in range(rng.randint(1, 4)):
        kind = rng.choice(["indexed", "queue", "deployment", "ray", "lws"])
        sizes = rng.choice([[*range(1, 9)], [*range(1, 5)], [*range(2, 7)], [1, 2, 4, 8], [2, 4, 6]])
        width = rng.choice([1, 2]) if kind in ("ray", "lws") else 1
        priority, apart, recent = rng.choice([0, 0, *PRIORITIES]), rng.random() < 0.15, rng.random() < 0.2
        world.jobs.append(Job(f"job{i}", kind, asks(), sizes, priority, width, apart, recent))
    for job in rng.choices(world.jobs, k=rng.choice([5, 15, 30])):
        job.size += 1
        new = world.create(job)
        for pod in new:
            pod.node = rng.choice([node for node in nodes if world.fits(pod, node)] or [None])
        if job.size > job.sizes[-1] + 1 or len(new) < job.width or not all(pod.node for pod in new):
            job.size -= 1
            world.pods = [pod for pod in world.pods if pod not in new]
    for job in world.jobs:
        if not job.size or rng.random() < 0.15:
            job.size += rng.randint(1, 3)
            if rng.random() < 0.7:
                world.create(job)
    if world.pods and rng.random() < 0.2:
        pod = rng.choice(world.pods)
        pod.terminating = bool(pod.node)
    for i in range(rng.choice([0, 1, 1, 2])):
        world.pods.append(Pod(f"web{i}", (rng.choice([1, 4, 12]), rng.randint(0, 4)), None, rng.choice(PRIORITIES)))
    return world


_INDEX_LABELS = (
    "batch.kubernetes.io/job-completion-index",
    "leaderworkerset.sigs.k8s.io/group-index",
    "ray.io/worker-group-replica-name",
)


def _labels(job):
    names = ("app", "batch.kubernetes.io/job-name", "ray.io/cluster", "leaderworkerset.sigs.k8s.io/name")
    return dict.fromkeys(names, job.name) | {"ray.io/group": "gpu", "ray.io/node-type": "worker"}


def _spec(who):
    spec = builders.pod_spec(
        who.asks[0], None, who.asks[1], priorityClassName=f"p{who.priority}", priority=who.priority
    )
    if isinstance(who, Job) and who.apart:
        term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": who.name}}}
        spec["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    return spec


def _workload(job):
    template = {"metadata": {"labels": {"app": job.name}}, "spec": _spec(job)}
    queue = {"parallelism": job.size, "template": template}
    replicas = {"replicas": job.size}
    group = {"groupName": "gpu", "numOfHosts": job.width, "template": template, **replicas}
    version, kind, spec = {
        "queue": ("batch/v1", "Job", queue),
        "indexed": ("batch/v1", "Job", queue | {"completionMode": "Indexed", "completions": job.size}),
        "deployment": (
            "apps/v1",
            "Deployment",
            replicas | {"selector": {"matchLabels": {"app": job.name}}, "template": template},
        ),
        "ray": ("ray.io/v1", "RayCluster", {"workerGroupSpecs": [group]}),
        "lws": (
            "leaderworkerset.x-k8s.io/v1",
            "LeaderWorkerSet",
            replicas | {"leaderWorkerTemplate": {"size": job.width, "workerTemplate": template}},
        ),
    }[job.kind]
    marks = {"min-replicas": job.sizes[0], "max-replicas": job.sizes[-1], "sizes": ",".join(map(str, job.sizes))}
    marks["resize"] = "in-place"
    if job.recent:
        marks |= {"cooldown": "1m", "last-resize": format_time(NOW - 90)}
    annotations = {f"autoscale/{key}": str(value) for key, value in marks.items()}
    metadata = {"name": job.name, "namespace": "default", "annotations": annotations}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}
