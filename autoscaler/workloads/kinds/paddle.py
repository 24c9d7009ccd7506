"""PaddlePaddle's TrainingJob. It holds the bounds, and the Job that it makes for its trainers holds the size."""

from collections.abc import Sequence

from autoscaler.cluster import Cluster
from autoscaler.model.kinds import FixedPart, KindSpec
from autoscaler.model.kube.meta import Owner, Workload, WorkloadKey
from autoscaler.model.kube.pod import Pod
from autoscaler.workloads.fields.paths import Unreadable, count, get
from autoscaler.workloads.kind import Kind
from autoscaler.workloads.kinds.batch import JOB
from autoscaler.workloads.part import Limit, Part


class TrainingJob(Kind):
    """A TrainingJob's bounds, joined to the size of its trainer Job."""

    reads = ("spec.fault_tolerant",)
    patched = False
    passive_owners = ("TrainingJob",)
    kueue = JOB.kueue

    def resized_object(self, workload: Workload) -> WorkloadKey:
        return WorkloadKey("batch", "Job", workload.namespace, f"{workload.name}-trainer")

    def children(self, workload: Workload, cluster: Cluster) -> tuple[Workload, ...]:
        trainer = cluster.workloads.get(self.resized_object(workload))
        return (trainer,) if trainer else ()

    def parts(self, workload: Workload, children: tuple[Workload, ...], chosen: Sequence[str] | None) -> list[Part]:
        body, own = workload.body, Part(workload)
        self.read_state(own)
        part = JOB.parts(children[0], (), ())[0] if children else own
        if own.skip:
            part.stop(*own.skip)
        if not children:
            part.stop("not-started", f"its Job {workload.name}-trainer is not there; it is managed once that is")
        try:
            low, high = count(body, self.spec.min_replicas), count(body, self.spec.max_replicas)
            part.limits.append(Limit("min-instance and max-instance", low, high, states_minimum=bool(low)))
        except Unreadable as error:
            part.stop("invalid", f"{error}; correct it")
        if get(body, "spec.fault_tolerant") is not True:
            part.needs("not-elastic", "losing a trainer would fail it", "create it with fault_tolerant: true")
        part.elastic_kind = True
        part.fixed = self.fixed(body, {})
        return [part]

    def on_succeeded_pods(self, part: Part, pods: list[Pod]) -> None:
        JOB.on_succeeded_pods(part, pods)

    def owns(self, workload: Workload, owner: Owner) -> bool:
        """Its master and parameter servers belong to ReplicaSets."""
        return owner.kind != "Job" or JOB.owns(workload, owner)


TRAINING_JOB = TrainingJob(
    KindSpec(
        api_version="paddlepaddle.org/v1",
        kind="TrainingJob",
        plural="trainingjobs",
        # These three are the trainer Job's.
        replicas=JOB.spec.replicas,
        template=JOB.spec.template,
        succeeded=JOB.spec.succeeded,
        min_replicas="spec.trainer.min-instance",
        max_replicas="spec.trainer.max-instance",
        pod_labels={"paddle-job": "{name}"},
        fixed_parts=(
            FixedPart(pod_labels={"paddle-job-master": "{name}"}),
            FixedPart(pod_labels={"paddle-job-pserver": "{name}"}),
        ),
        finished={"status.phase": ("succeeded", "failed")},
    )
)
