"""Kubeflow's kinds. All but TrainJob hold a map of roles, of which only Worker is resized."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from autoscaler.model.kinds import KindSpec
from autoscaler.model.kube.meta import Workload
from autoscaler.workloads.fields.paths import Body, count, get, steps, text
from autoscaler.workloads.findings import Computed, Finding, SetField
from autoscaler.workloads.kind import Kind
from autoscaler.workloads.kinds.batch import hostname_limit
from autoscaler.workloads.launchers.command import Launch, has_own_store, launch_of
from autoscaler.workloads.launchers.known import HOROVODRUN, TORCHRUN, Launcher
from autoscaler.workloads.launchers.shell import ONE_NUMBER, PET_SIZE
from autoscaler.workloads.launchers.signs import TORCHFT, signs_of
from autoscaler.workloads.part import RUN_POLICY_DEADLINE, START_TIME, Backoff, Limit, Part

_MIN_AVAILABLE = "spec.runPolicy.schedulingPolicy.minAvailable"
_POLICY = "spec.elasticPolicy"
_RESTART_POLICY = "spec.pytorchReplicaSpecs.*.restartPolicy"
_SUSPEND = ("spec.runPolicy.suspend", True)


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
        _RESTART_POLICY,
    )
    stopped_by = _SUSPEND
    unproven = Finding(
        "unproven",
        f"its command does not show torchrun, and only torchrun acts on {_POLICY}",
        "start each worker with torchrun, and give it no --nnodes. If a script that cannot be seen does that already, "
        "set autoscale/resize: in-place",
    )

    def adjust(self, part: Part) -> None:
        body = part.body
        # The operator appends its own PET_NNODES, the size of the moment, so only a flag can give a range.
        by_flags = part.launch is not None and part.launch.with_variables({"nnodes": "1"}).is_elastic
        if get(body, _POLICY) is not None or not (by_flags or TORCHFT in part.signs):
            self._apply_policy(part)
        super().adjust(part)
        part.backoff = Backoff(steps("spec.runPolicy"), count(body, "spec.runPolicy.backoffLimit"))
        if (policy := text(body, _RESTART_POLICY, part.entry)) in ("Never", "ExitCode"):
            message = f"with restartPolicy: {policy}, the operator may take a removed worker for a failed one"
            edit = SetField(steps(_RESTART_POLICY, part.entry), "OnFailure")
            part.needs("unsafe", f"{message} and fail the job", "set it to OnFailure", edit, in_place=True)

    def _apply_policy(self, part: Part) -> None:
        """The operator hands the policy to torchrun in variables. They beat the template's, and flags beat both.

        For a resize in place, a job that lacks a policy is read as it would be with one, so that all that it needs is
        found at once.
        """
        body, has_policy = part.body, get(part.body, _POLICY) is not None
        low, high = count(body, f"{_POLICY}.minReplicas"), count(body, f"{_POLICY}.maxReplicas")
        if get(body, f"{_POLICY}.metrics"):
            message, edit = f"{_POLICY}.metrics has the operator scale it", SetField(steps(f"{_POLICY}.metrics"), None)
            part.needs("hpa", f"{message} with an HPA", "remove the metrics", edit)
        part.other_pods = masters = self.others(part)
        # A policy without bounds has the number of workers for both, which leaves a Master out.
        counted = not has_policy or (low is None and high is None and not masters)
        part.given_sizes = (PET_SIZE,) * counted + (ONE_NUMBER,) * bool(masters)
        given = {"rdzv-backend": text(body, f"{_POLICY}.rdzvBackend") or "c10d"}
        if has_policy or masters or part.size > 1:
            host = text(body, f"{_POLICY}.rdzvHost").partition(".")[0] or f"{part.workload.name}-worker-0"
            given["rdzv-endpoint"] = host[:63]
        if low is None or high is None or low == high:
            given["nnodes"] = PET_SIZE if counted else str(low or high or part.size)
            if has_policy:
                message, change = f"{_POLICY} allows one size only", "set"
            else:
                message, change = "its workers are given a fixed WORLD_SIZE", f"add {_POLICY}, with"
            least, most = steps(f"{_POLICY}.minReplicas"), steps(f"{_POLICY}.maxReplicas")
            edits = SetField(least, Computed.LEAST), SetField(most, Computed.MOST_PODS)
            part.needs("not-elastic", message, f"{change} minReplicas below maxReplicas", *edits, in_place=True)
        else:
            given["nnodes"] = f"{low}:{high}"
            source = f"{_POLICY}, less its Master" if masters else _POLICY
            part.limits = [Limit(source, low, high - masters, states_minimum=bool(low))]
        if (restarts := count(body, f"{_POLICY}.maxRestarts")) is not None:
            given["max-restarts"] = str(restarts)
        if get(body, f"{_POLICY}.standalone") is True:
            given["standalone"] = ""
        if part.launch is None:
            # Whatever runs it, only torchrun can make use of the policy.
            part.launch, part.launcher_seen = Launch(TORCHRUN), False
            part.own_store = has_own_store(get(body, self.spec.template, part.entry))
        if "max-restarts" not in part.launch.flags:
            part.restarts_field = f"{_POLICY}.maxRestarts"
        if part.launch.launcher.reads_pet:
            part.launch = part.launch.with_variables(given)
            part.other_launches = tuple(run.with_variables(given) for run in part.other_launches)


class TFJob(KubeflowJob):
    """A TFJob, which is elastic only with `enableDynamicWorker`."""

    reads = (*KubeflowJob.reads, "spec.enableDynamicWorker")

    def adjust(self, part: Part) -> None:
        super().adjust(part)
        if get(part.body, "spec.enableDynamicWorker") is not True:
            part.needs("not-elastic", "losing a worker would fail it", "create it with enableDynamicWorker: true")
        part.elastic_kind = True


class MPIJob(KubeflowJob):
    """An MPIJob, whose bounds are in its launcher's command."""

    reads = (*KubeflowJob.reads, "spec.slotsPerWorker", "spec.runLauncherAsWorker")
    controller = "kubeflow.org/mpi-operator"
    stopped_by = _SUSPEND
    unproven = Finding(
        "unproven",
        "its launcher's command does not show Horovod with host discovery; without that, an added worker idles and a "
        "removed one ends the run",
        f"{HOROVODRUN.advice}. If a script that cannot be seen does that already, set autoscale/resize: in-place",
    )

    def restarts(self, part: Part) -> bool:
        """Its launcher's Job keeps the deadline that it was made with, and counts it from each start."""
        return get(part.body, RUN_POLICY_DEADLINE) is None

    def adjust(self, part: Part) -> None:
        super().adjust(part)
        body = part.body
        if body["apiVersion"] == "kubeflow.org/v1":
            part.stop("not-resizable", "only kubeflow.org/v2beta1 is supported; run it with the MPI operator")
        launcher = next((e for e, name in self.part_names(body).items() if name.lower() == "launcher"), "Launcher")
        template = get(body, self.spec.template, launcher)
        run = launch_of(template)
        part.launch, part.signs = run, signs_of([template, get(body, self.spec.template, part.entry)])
        part.other_launches, part.is_given_hosts = (), True
        if run and not (run.launcher is HOROVODRUN and run.is_elastic):
            # Whatever its flags say, it starts the workers that are in the operator's hostfile, once.
            name, nodes, processes = run.launcher.name, run.launcher.nodes, run.launcher.processes
            once = Launcher(name, {}, HOROVODRUN.advice, nodes=nodes, processes=processes, hosts=("hosts",))
            counts = {flag: run.flags[flag].partition(":")[0] for flag in (nodes, processes) if flag in run.flags}
            part.launch = Launch(once, counts | {"hosts": ""})
        part.other_pods = int(get(body, "spec.runLauncherAsWorker") is True)
        if part.other_pods:
            part.warnings.append("with runLauncherAsWorker, a shrink also restarts the last kept worker; turn it off")
        part.limits.append(hostname_limit(f"{part.workload.name}-worker-"))


class PaddleJob(KubeflowJob):
    """A PaddleJob, whose pods are counted and never resized."""

    patched = False

    def adjust(self, part: Part) -> None:
        part.needs(
            "not-resizable",
            "a PaddleJob's workers are given a fixed PADDLE_NNODES, whatever its elasticPolicy says",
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
