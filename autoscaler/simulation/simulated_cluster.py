"""The cluster of a replay. It stands in for the scheduler and for the jobs' controllers."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import cache

from msgspec.structs import replace

from autoscaler.cluster import Cluster
from autoscaler.fit.admission.template import admit
from autoscaler.fit.fit import Fit
from autoscaler.fit.node_state import NodeState
from autoscaler.model.job import Job, JobKey, Replica
from autoscaler.model.kube.pods.spec import Container, PodSpec, PodTemplate, ResourceRequirements, Toleration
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
        self._idle = node_state = NodeState(cluster)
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

    def start(self, offer: Callable[[Callable[["Workers"], bool]], list["Workers"]]) -> list["Workers"]:
        """Start each job that is offered, if its workers all fit at once. Returns those."""
        node_state, placements = cache(lambda: NodeState(self.cluster)), {}

        def starts(workers: Workers) -> bool:
            with node_state().undo.trial() as trial:
                placed = Fit(node_state(), workers.pod, growth=False).place(workers.job.size)
                placements[workers] = [node_state().index.nodes[node].name for node, n in placed for _ in range(n)]
                if len(placements[workers]) == workers.job.size:
                    trial.keep()
            return trial.kept

        started = offer(starts)
        for workers in started:
            workers.add(placements[workers])
        return started

    def misfit(self, workers: "Workers") -> str | None:
        """Why the job could not start on the cluster as it was given."""
        with self._idle.undo.trial():
            fit, size = Fit(self._idle, workers.pod, growth=False), workers.job.size
            fitting = sum(count for _, count in fit.place(size))
            if fitting >= size:
                return None
            if not fitting:
                return fit.refusal("one worker")
            return f"it needs {size:,} workers at once, and after {fitting:,}, {fit.refusal('one more')}"


class Workers:
    """A job as a live cluster would show it, and so with nothing of its work. Its last worker goes first."""

    def __init__(
        self, world: SimulatedCluster, number: int, job: TraceJob, size: int, settings: Settings, *, declared: bool
    ) -> None:
        self._cluster = world.cluster
        # The planner breaks ties by name, which thus means by arrival.
        self.key = JobKey(_NAMESPACE, f"job-{number:09}", "Job", "batch")
        self.likeness = job.cpu, job.memory, job.gpu, size, job.team
        """Equal for jobs that need the same room to start."""
        template = _template(job, world.gpu)
        self.pod = admit(world.cluster, _NAMESPACE, template).pod
        self._replicas: list[Replica] = []
        self.job = Job(
            key=self.key,
            size=size,
            sizes=range(job.minimum, job.maximum + 1),
            templates=(template,),
            replicas=tuple(Replica(due=(0,), rank=-index) for index in reversed(range(size))),
            cooldown=settings.cooldown,
            created=job.submit,
            throughput=job.throughput if declared else (),
            team=job.team or NO_TEAM,
            restart_cost=settings.restart_cost,
        )

    def add(self, nodes: Sequence[str]) -> None:
        for index, node in enumerate(nodes, len(self._replicas)):
            pod = replace(self.pod, name=f"{self.key.name}-{index}", node=node, phase="Running", ready=True)
            self._cluster.add(pod)
            self._replicas.append(Replica((pod,), rank=-index))
        self._show()

    def shrink(self, size: int) -> None:
        while len(self._replicas) > size:
            self._cluster.remove(self._replicas.pop().pods[0])
        self._show()

    def _show(self) -> None:
        self.job = dataclasses.replace(self.job, size=len(self._replicas), replicas=tuple(self._replicas[::-1]))


def _template(job: TraceJob, gpu: str) -> PodTemplate:
    requests: ResourceList = {CPU: job.cpu, MEMORY: job.memory}
    if job.gpu:
        requests[gpu] = str(job.gpu)
    # GPU nodes often carry a taint of the resource's name, which admission makes every pod that asks for it tolerate.
    tolerations = (Toleration(key=gpu, operator="Exists"),) if job.gpu else ()
    container = Container(resources=ResourceRequirements(requests=requests))
    return PodTemplate(spec=PodSpec(containers=(container,), tolerations=tolerations))
