"""Kubeflow's kinds. All but TrainJob hold a map of roles, of which only Worker is resized."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from autoscaler.model.kinds import KindSpec
from autoscaler.model.kube.workload import Workload
from autoscaler.workloads.deadline import RUN_POLICY_DEADLINE, START_TIME
from autoscaler.workloads.fields.paths import Body, count, get, text
from autoscaler.workloads.kind import Kind
from autoscaler.workloads.kinds.job_spec import hostname_limit
from autoscaler.workloads.launchers.command import Launch, launch_of
from autoscaler.workloads.launchers.known import HOROVODRUN, TORCHRUN
from autoscaler.workloads.launchers.shell import UNKNOWN
from autoscaler.workloads.part import Limit, Part

_MIN_AVAILABLE = "spec.runPolicy.schedulingPolicy.minAvailable"
_POLICY = "spec.elasticPolicy"


def _spec(kind: str, roles: str, version: str = "v1", role_label: str = "replica-type", **fields: Any) -> KindSpec:
    return KindSpec(
        api_version=f"kubeflow.org/{version}",
        kind=kind,
        plural=f"{kind.lower()}s",
        replicas=f"spec.{roles}.*.replicas",
        template=f"spec.{roles}.*.template",
        worker_parts=("Worker",),
        pod_labels={"training.kubeflow.org/job-name": "{name}", f"training.kubeflow.org/{role_label}": "{part}"},
        removal_order="highest-index",
        finished={"status.conditions": ("Succeeded", "Failed")},
        suspended={"spec.runPolicy.suspend": (True,)},
        succeeded="status.replicaStatuses.*.succeeded",
        **fields,
    )


class KubeflowJob(Kind):
    """What Kubeflow's kinds share: roles, and a `runPolicy`."""

    reads: ClassVar[tuple[str, ...]] = (
        "spec.runPolicy.managedBy",
        "spec.runPolicy.backoffLimit",
        _MIN_AVAILABLE,
        RUN_POLICY_DEADLINE,
        START_TIME,
    )
    controller: ClassVar[str] = "kubeflow.org/training-operator"

    def labels(self, patterns: Mapping[str, str], body: Body, part: str) -> dict[str, str]:
        return super().labels(patterns, body, part.lower())

    def others(self, part: Part) -> int:
        return sum(self.size(part.body, entry) for entry in self.part_names(part.body) if entry != part.entry)

    def adjust(self, part: Part) -> None:
        part.check_managed_by("spec.runPolicy.managedBy", self.controller)
        if gang := count(part.body, _MIN_AVAILABLE):
            part.limits.append(Limit(_MIN_AVAILABLE, low=gang - self.others(part)))


class PyTorchJob(KubeflowJob):
    """A PyTorchJob's `elasticPolicy`, which its operator hands to torchrun."""

    reads = (
        *KubeflowJob.reads,
        *(f"{_POLICY}.{field}" for field in ("maxRestarts", "rdzvBackend", "rdzvHost", "standalone", "metrics")),
        "spec.pytorchReplicaSpecs.*.restartPolicy",
    )

    def adjust(self, part: Part) -> None:
        body = part.body
        if get(body, _POLICY) is not None:
            self._apply_policy(part)
        elif not (part.launch and part.launch.with_variables({"nnodes": "1"}).is_elastic):
            # The operator appends its own PET_NNODES, the size of the moment, so only a flag can give a range.
            part.refuse("not-elastic", f"its workers are given a fixed WORLD_SIZE; add {_POLICY} and run torchrun")
        super().adjust(part)
        part.backoff_limit = count(body, "spec.runPolicy.backoffLimit")
        policy = text(body, "spec.pytorchReplicaSpecs.*.restartPolicy", part.entry)
        if policy in ("Never", "ExitCode"):
            part.warn(
                f"with restartPolicy: {policy}, the operator may take a removed worker for a failed one and fail the "
                "job; set it to OnFailure"
            )

    def _apply_policy(self, part: Part) -> None:
        """The operator hands the policy to torchrun in variables. They beat the template's, and flags beat both."""
        body = part.body
        low, high = count(body, f"{_POLICY}.minReplicas"), count(body, f"{_POLICY}.maxReplicas")
        if get(body, f"{_POLICY}.metrics"):
            part.refuse("hpa", f"{_POLICY}.metrics has the operator scale it with an HPA; remove the metrics")
        if low is None or high is None or low == high:
            part.refuse("not-elastic", f"{_POLICY} allows one size only; set minReplicas below maxReplicas")
            return
        part.other_agents = masters = self.others(part)
        part.limits = [Limit(f"{_POLICY}, less its Master" if masters else _POLICY, low, high - masters)]
        host = text(body, f"{_POLICY}.rdzvHost").partition(".")[0] or f"{part.workload.name}-worker-0"
        given = {
            "nnodes": f"{low}:{high}",
            "rdzv-backend": text(body, f"{_POLICY}.rdzvBackend") or "c10d",
            "rdzv-endpoint": host[:63],
        }
        if (restarts := count(body, f"{_POLICY}.maxRestarts")) is not None:
            given["max-restarts"] = str(restarts)
        if get(body, f"{_POLICY}.standalone") is True:
            given["standalone"] = ""
        run = part.launch or Launch(TORCHRUN)
        if "max-restarts" not in run.flags:
            part.restarts_field = f"{_POLICY}.maxRestarts"
        if run.launcher.reads_pet:
            # A range that cannot be seen is most likely made of the operator's own variables.
            flags = {flag: value for flag, value in run.flags.items() if (flag, value) != ("nnodes", UNKNOWN)}
            part.launch = run._replace(flags=flags).with_variables(given)


class TFJob(KubeflowJob):
    """A TFJob, which is elastic only with `enableDynamicWorker`."""

    reads = (*KubeflowJob.reads, "spec.enableDynamicWorker")

    def adjust(self, part: Part) -> None:
        super().adjust(part)
        if get(part.body, "spec.enableDynamicWorker") is not True:
            part.refuse("not-elastic", "losing a worker would fail it; create it with enableDynamicWorker: true")


class MPIJob(KubeflowJob):
    """An MPIJob, whose bounds are in its launcher's command."""

    reads = (*KubeflowJob.reads, "spec.slotsPerWorker", "spec.runLauncherAsWorker")
    controller = "kubeflow.org/mpi-operator"

    def adjust(self, part: Part) -> None:
        super().adjust(part)
        body = part.body
        if body["apiVersion"] == "kubeflow.org/v1":
            part.stop("not-resizable", "only kubeflow.org/v2beta1 is supported; run it with the MPI operator")
        launcher = next((e for e, name in self.part_names(body).items() if name.lower() == "launcher"), "Launcher")
        run = part.launch = launch_of(get(body, self.spec.template, launcher))
        if run is None:
            part.warn(f"its launcher's command cannot be read; it survives a resize only if you {HOROVODRUN.advice}")
        elif not run.is_elastic:
            message = f"its launcher runs {run.launcher.name} on a fixed list of hosts; {HOROVODRUN.advice}"
            part.refuse("not-elastic", message)
        elif run.launcher.slots and run.get(run.launcher.slots) is None:
            # A snapshot of the first release did not keep the flag, and went by this field.
            part.launch = run.with_variables({run.launcher.slots: str(count(body, "spec.slotsPerWorker") or 1)})
        part.other_agents = int(get(body, "spec.runLauncherAsWorker") is True)
        if part.other_agents:
            part.warn("with runLauncherAsWorker, a shrink also restarts the last kept worker; turn it off")
        part.limits.append(hostname_limit(f"{part.workload.name}-worker-"))


class PaddleJob(KubeflowJob):
    """A PaddleJob, whose pods are counted and never resized."""

    patched = False

    def adjust(self, part: Part) -> None:
        part.refuse(
            "not-resizable",
            "a PaddleJob's workers are given a fixed PADDLE_NNODES, whatever its elasticPolicy says; "
            "run it as an Elastic Indexed Job",
        )
        super().adjust(part)


class TrainJob(Kind):
    """A TrainJob, which is read only to say that it cannot be resized."""

    patched = False

    def parts(self, workload: Workload, children: tuple[Workload, ...], chosen: Sequence[str] | None) -> list[Part]:
        """Its template is in a runtime object, which is not read."""
        nodes = get(workload.body, self.spec.replicas)
        part = Part(workload, size=nodes if type(nodes) is int else self.spec.default_replicas)
        self.read_state(part)
        part.stop(
            "not-resizable",
            "Kubeflow Trainer does not resize a running TrainJob; run it as a PyTorchJob or an Elastic Indexed Job",
        )
        return [part]


PYTORCH_JOB = PyTorchJob(
    _spec(
        "PyTorchJob",
        "pytorchReplicaSpecs",
        min_replicas=f"{_POLICY}.minReplicas",
        max_replicas=f"{_POLICY}.maxReplicas",
        index_label="training.kubeflow.org/replica-index",
    )
)
TF_JOB = TFJob(_spec("TFJob", "tfReplicaSpecs", index_label="training.kubeflow.org/replica-index"))
# Its pods go by the number in their names: runLauncherAsWorker shifts their index label by one.
MPI_JOB = MPIJob(_spec("MPIJob", "mpiReplicaSpecs", "v2beta1", "job-role"))
PADDLE_JOB = PaddleJob(_spec("PaddleJob", "paddleReplicaSpecs", index_label="training.kubeflow.org/replica-index"))
TRAIN_JOB = TrainJob(
    KindSpec(
        api_version="trainer.kubeflow.org/v1alpha1",
        kind="TrainJob",
        plural="trainjobs",
        replicas="spec.trainer.numNodes",
        template="spec.template",
        pod_labels={"jobset.sigs.k8s.io/jobset-name": "{name}"},
        finished={"status.conditions": ("Complete", "Failed")},
        suspended={"spec.suspend": (True,)},
    )
)
