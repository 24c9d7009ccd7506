"""One trace under one policy. The real reconciler runs at each event: an arrival, a finish, a save, or a timer."""

import math
import random
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from queue import SimpleQueue

from msgspec import structs

from autoscaler.cluster import Cluster
from autoscaler.control.observation.observer import Observer
from autoscaler.control.observation.sampler import LogCursor, LogLines, QueryResults
from autoscaler.control.reconciler import Reconciler
from autoscaler.fit.node_state import NodeState
from autoscaler.model.job import Job, JobKey
from autoscaler.model.kube.pod import Pod
from autoscaler.model.kube.pod_spec import Container, PodSpec, PodTemplate, ResourceRequirements, Toleration
from autoscaler.model.quantity import CPU, MEMORY, ResourceList, is_extended
from autoscaler.model.settings import PrometheusSettings, Settings, SpeedSettings
from autoscaler.model.timing import Timing
from autoscaler.planning.teams import NO_TEAM
from autoscaler.simulation.results import Run
from autoscaler.simulation.simulated_cluster import SimulatedCluster
from autoscaler.simulation.trace import TraceJob
from autoscaler.workloads.jobs import LIVE_COOLDOWN, LIVE_STALL

STATIC = "static"
LIVE = "-live"
"""After the name of a policy: every job resizes live."""
NOISE = 0.1
"""The standard deviation of a sample of speed, as a share of the true one."""

_NAMESPACE = "autoscale-simulation"
_NVIDIA = "nvidia.com/gpu"
_ROUNDS = 100
"""Plans at one instant. A few bring it to rest; the limit only makes sure that a replay ends."""


class Background:
    """A snapshot as a replay begins with it: terminating pods have gone, and waiting ones are bound or left out."""

    def __init__(self, snapshot: Cluster) -> None:
        self.cluster = cluster = snapshot.copy()
        for pod in list(cluster.terminating.values()):
            cluster.remove(pod)
        SimulatedCluster(cluster).schedule()
        self.left_out = sum(map(cluster.remove, list(cluster.waiting.values())))
        self.node_state = node_state = NodeState(cluster)
        gpus = [name for name, amount in node_state.total.items() if amount and is_extended(name) and "gpu" in name]
        self.gpu = _NVIDIA if _NVIDIA in gpus else max(gpus, key=node_state.total.__getitem__, default=_NVIDIA)
        """The resource that a trace's `gpu` column asks for."""
        self.gpus, self.busy_gpus = node_state.total.get(self.gpu, 0), node_state.used.get(self.gpu, 0)


def replay(
    trace: Sequence[TraceJob],
    background: Background,
    settings: Settings,
    policy: str,
    ended: Callable[[], None],
    signals: str = "declared",
) -> list[Run]:
    """`ended` is called once for each job."""
    world, runs = SimulatedCluster(background.cluster.copy()), dict[JobKey, Run]()
    live, policy, start = policy.endswith(LIVE), policy.removesuffix(LIVE), settings.restart_cost
    if live:
        trace = [replace(given, checkpoint_interval=0) for given in trace]
        cooldown = min(settings.cooldown, LIVE_COOLDOWN * LIVE_STALL)
        settings = replace(settings, restart_cost=min(start, LIVE_STALL), cooldown=cooldown)
    world.on_workers = lambda job: runs[job.key].restart(
        world.time, job.assigned, settings.restart_cost if runs[job.key].sizes else start
    )
    arrivals = deque[Job]()
    for number, given in enumerate(trace):
        job = _job(
            number,
            given,
            given.replicas if policy == STATIC or given.running else given.minimum,
            background.gpu,
            settings,
        )
        runs[job.key] = Run(given, interval=job.checkpoint_interval, misfit=world.misfit(job, background.node_state))
        if runs[job.key].misfit:
            ended()
        else:
            arrivals.append(job if signals == "declared" else replace(job, throughput=()))
    reconciler = None if policy == STATIC else _reconciler(world, runs, replace(settings, policy=policy), signals)

    while world.running or arrivals:
        finishes = (min(runs[key].finish, runs[key].next_save if reconciler else math.inf) for key in world.running)
        timer = reconciler.wake_at if reconciler and world.running else math.inf
        world.time = max(min(timer, *finishes, runs[arrivals[0].key].job.submit if arrivals else math.inf), world.time)
        changed = False
        for key in [key for key in world.running if runs[key].finish <= world.time]:
            world.finish(key)
            ended()
            changed = True
        for key, job in world.running.items():
            if reconciler and runs[key].next_save <= world.time:
                world.store(key, job.stored._replace(last_checkpoint=world.time))
                runs[key].next_save += runs[key].interval
                changed = True
        while arrivals and runs[arrivals[0].key].job.submit <= world.time:
            world.submit(arrivals.popleft())
            changed = True
        settle(world, reconciler, changed=changed)
    return list(runs.values())


def settle(world: SimulatedCluster, reconciler: Reconciler | None, *, changed: bool) -> None:
    """The scheduler and the reconciler take turns until neither has anything to do at this instant."""
    for _ in range(_ROUNDS):
        if changed:
            world.schedule()
        changed = bool(reconciler and reconciler.reconcile(changed=changed)) | world.pods_changed()
        if not (reconciler and (changed or reconciler.wake_at <= world.time)):
            return


def _reconciler(world: SimulatedCluster, runs: Mapping[JobKey, Run], settings: Settings, signals: str) -> Reconciler:
    speed = None
    if signals == "observed":
        settle = settings.speed.settle if settings.speed else SpeedSettings.settle
        speed = SpeedSettings(settle, logs=False, prometheus=PrometheusSettings("", "speed", "progress"))
    settings = replace(settings, speed=speed)
    observer = Observer(_Samples(world, runs), settings, world.uid) if speed else None
    return Reconciler(world, settings, Timing(), apply=True, observer=observer)


class _Samples:
    """Stands in for Prometheus: each job's first worker reports its progress, and its speed with noise."""

    def __init__(self, world: SimulatedCluster, runs: Mapping[JobKey, Run]) -> None:
        self.results: SimpleQueue[QueryResults | LogLines | Exception] = SimpleQueue()
        self._world, self._runs, self._noise = world, runs, random.Random(0)

    def query(self) -> None:
        now, speeds, progress = self._world.time, {}, {}
        for key, job in self._world.running.items():
            run, pod = self._runs[key], job.replicas[-1].pods[0].key
            speeds[pod] = [run.speed * max(self._noise.gauss(1, NOISE), NOISE) if now >= run.resumes else 0]
            progress[pod] = [run.done(now)]
        self.results.put(QueryResults(now, speeds, progress))

    def read(self, key: JobKey, cursor: LogCursor, pod: Pod, since: float) -> None:
        self.results.put(LogLines(key, cursor, self._world.time))

    def hurry(self, cursor: LogCursor) -> None:
        """Each read is answered at once."""


def _job(number: int, given: TraceJob, size: int, gpu: str, settings: Settings) -> Job:
    """As a live cluster would show it, and so with nothing of its work."""
    requests: ResourceList = {CPU: given.cpu, MEMORY: given.memory}
    if given.gpu:
        requests[gpu] = str(given.gpu)
    # GPU nodes often carry a taint of the resource's name, which admission makes every pod that asks for it tolerate.
    tolerations = (Toleration(key=gpu, operator="Exists"),) if given.gpu else ()
    spec = given.spec or PodSpec()
    containers = spec.containers or (Container(resources=ResourceRequirements(requests=requests)),)
    spec = structs.replace(spec, containers=containers, tolerations=(*spec.tolerations, *tolerations))
    interval = given.checkpoint_interval
    return Job(
        # The planner breaks ties by name, which thus means by arrival.
        key=JobKey(_NAMESPACE, f"job-{number:09}", "Job", "batch"),
        size=size,
        sizes=range(given.minimum, given.maximum + 1),
        templates=(PodTemplate(spec=spec),),
        submitted=size,
        cooldown=settings.cooldown,
        created=given.submit,
        throughput=given.throughput,
        team=given.team or NO_TEAM,
        restart_cost=settings.restart_cost,
        checkpoint_interval=settings.checkpoint_interval if interval is None else interval,
    )
