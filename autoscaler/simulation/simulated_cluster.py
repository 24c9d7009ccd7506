"""The cluster of a replay. It stands in for the scheduler and for the jobs' controllers."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from autoscaler.cluster import Cluster
from autoscaler.fit.admission.template import admit
from autoscaler.fit.fit import Fit
from autoscaler.fit.node_state import NodeState
from autoscaler.model.job import Job, JobKey, Replica
from autoscaler.model.kube.podspec import Container, PodSpec, PodTemplate, ResourceRequirements, Toleration
from autoscaler.model.quantity import CPU, MEMORY, ResourceList, is_extended
from autoscaler.model.settings import Settings
from autoscaler.planning.teams.membership import NO_TEAM
from autoscaler.simulation.trace import TraceJob

_NAMESPACE = "autoscale-simulation"
_NVIDIA = "nvidia.com/gpu"


class SimulatedCluster:
    """A copy of the snapshot, to which the trace's workers are bound."""

    def __init__(self, snapshot: Cluster) -> None:
        """Pods that are terminating go. Those that wait are bound if they fit, and otherwise left out."""
        self.cluster = cluster = snapshot.copy()
        for pod in list(cluster.terminating.values()):
            cluster.remove(pod)
        self.left_out = 0
        node_state = NodeState(cluster)
        for pod in sorted(cluster.waiting.values(), key=lambda pod: (-pod.shape.priority, pod.created, pod.key)):
            fit = Fit(node_state, pod, growth=False)
            if not fit.blocked and (placed := fit.place(1)):
                cluster.add(replace(pod, node=node_state.index.nodes[placed[0][0]].name))
            else:
                cluster.remove(pod)
                self.left_out += 1

        gpus = [name for name, amount in node_state.total.items() if amount and is_extended(name) and "gpu" in name]
        self.gpu = _NVIDIA if _NVIDIA in gpus else max(gpus, key=node_state.total.__getitem__, default=_NVIDIA)
        """The resource that a trace's `gpu` column asks for."""
        self.gpus, self.busy_gpus = node_state.total.get(self.gpu, 0), node_state.used.get(self.gpu, 0)

    def start(self, queue: Sequence["Workers"]) -> list["Workers"]:
        """Start, in order, each job whose workers all fit at once. Returns those."""
        node_state, started = NodeState(self.cluster), []
        too_many: dict[object, int] = {}
        for workers in queue:
            if workers.size >= too_many.get(workers.pod.shape, workers.size + 1):
                continue
            with node_state.undo.trial() as trial:
                placed = Fit(node_state, workers.pod, growth=False).place(workers.size)
                if sum(count for _, count in placed) < workers.size:
                    too_many[workers.pod.shape] = workers.size
                    continue
                trial.keep()
            started.append((workers, Counter({node_state.index.nodes[node].name: count for node, count in placed})))
        for workers, placements in started:
            workers.add(placements)
        return [workers for workers, _ in started]

    def misfit(self, workers: "Workers") -> str | None:
        """Why the job could not start now."""
        fit = Fit(NodeState(self.cluster), workers.pod, growth=False)
        fitting = sum(count for _, count in fit.place(workers.size))
        if fitting >= workers.size:
            return None
        if not fitting:
            return fit.refusal("one worker")
        return f"it needs {workers.size:,} workers at once, and after {fitting:,}, {fit.refusal('one more')}"


class Workers:
    """A job as a live cluster would show it, and so with nothing of its work. Its last worker goes first."""

    def __init__(self, world: SimulatedCluster, number: int, job: TraceJob, size: int, settings: Settings) -> None:
        self._cluster, self._settings = world.cluster, settings
        # The planner breaks ties by name, which thus means by arrival.
        self.key = JobKey(_NAMESPACE, f"job-{number:09}", "Job", "batch")
        self.size = size
        self.last_resize: float | None = None
        self._sizes, self._created, self._curve = range(job.minimum, job.maximum + 1), job.submit, job.throughput
        self._team = job.team or NO_TEAM
        self._template = _template(job, world.gpu)
        self.pod = admit(world.cluster, _NAMESPACE, self._template).pod
        self._replicas: list[Replica] = []

    def as_job(self) -> Job:
        due = (Replica(due=(0,), rank=-index) for index in range(len(self._replicas), self.size))
        return Job(
            key=self.key,
            size=self.size,
            sizes=self._sizes,
            templates=(self._template,),
            replicas=(*self._replicas, *due)[::-1],
            cooldown=self._settings.cooldown,
            last_resize=self.last_resize,
            created=self._created,
            throughput=self._curve,
            team=self._team,
            restart_cost=self._settings.restart_cost,
        )

    def add(self, placements: dict[str, int]) -> None:
        for node, count in placements.items():
            for _ in range(count):
                index = len(self._replicas)
                pod = replace(self.pod, name=f"{self.key.name}-{index}", node=node, phase="Running", ready=True)
                self._cluster.add(pod)
                self._replicas.append(Replica((pod,), rank=-index))
        self.size = len(self._replicas)

    def shrink(self, size: int) -> None:
        while len(self._replicas) > size:
            self._cluster.remove(self._replicas.pop().pods[0])
        self.size = size


def _template(job: TraceJob, gpu: str) -> PodTemplate:
    requests: ResourceList = {CPU: job.cpu, MEMORY: job.memory}
    if job.gpu:
        requests[gpu] = str(job.gpu)
    # GPU nodes often carry a taint of the resource's name, which admission makes every pod that asks for it tolerate.
    tolerations = (Toleration(key=gpu, operator="Exists"),) if job.gpu else ()
    container = Container(resources=ResourceRequirements(requests=requests))
    return PodTemplate(spec=PodSpec(containers=(container,), tolerations=tolerations))
