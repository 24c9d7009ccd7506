"""A job of each kind, with the pods that its controller would make. Each has 2 replicas, and may have 1 to 4."""

from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import NamedTuple

from autoscaler.model.settings import Settings
from autoscaler.sources.config.settings import load_settings
from autoscaler.sources.decode import collect
from autoscaler.workloads.jobs import find_jobs
from tests.support import builders
from tests.support.builders import Manifest, pod, pod_spec

ROOT = Path(__file__).parents[2]
CUSTOM_KIND = ROOT / "configs/custom-kind.yaml"
SETTINGS = Settings(kinds=load_settings(CUSTOM_KIND).kinds)
ENABLED = {"autoscale/enabled": "true"}
IN_PLACE = {"autoscale/resize": "in-place"}
FROM_1 = {"autoscale/min-replicas": "1"}
UP_TO_4 = {"autoscale/max-replicas": "4"} | FROM_1 | IN_PLACE
OWN_STORE = "TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1"
TORCHRUN = (
    f"{OWN_STORE} torchrun --nnodes=1:4 --max-restarts=100 --rdzv-backend=c10d --rdzv-endpoint=w-0.w:29400 train.py"
)
HOROVODRUN = (
    "horovodrun -np 2 --min-np 1 --max-np 4 --blacklist-cooldown-range 10 100 "
    "--host-discovery-script /etc/mpi/discover_hosts.sh python t.py"
)


def jobs_of(*manifests, settings=SETTINGS):
    return find_jobs(collect(manifests, settings), settings)[0]


def only_job(*manifests, settings=SETTINGS):
    (job,) = jobs_of(*manifests, settings=settings)
    return job


def order(job):
    """The names of its pods, in sets of equal rank, first to go first. `due` stands for a pod that is yet to come."""
    ranks = {}
    for replica in job.replicas:
        ranks.setdefault(replica.rank, []).extend([p.name for p in replica.pods] + ["due"] * len(replica.due))
    assert list(ranks) == sorted(ranks)
    return [sorted(names) for names in ranks.values()]


def changed(manifest, changes):
    """A copy with these paths set. A path's steps are joined by dots, or by spaces if it has any. None deletes."""
    manifest = deepcopy(manifest)
    for path, value in changes.items():
        *parents, last = (int(step) if step.isdigit() else step for step in path.split(" " if " " in path else "."))
        at = manifest
        for step in parents:
            at = at[step] if isinstance(step, int) else at.setdefault(step, {})
        if value is None:
            del at[last]
        else:
            at[last] = deepcopy(value)
    return manifest


def template(gpu=1, command=None, **spec):
    made = {"spec": pod_spec(gpu=gpu, **spec)}
    if command:
        made["spec"]["containers"][0]["command"] = command.split()
    return made


def launched(manifest, command=TORCHRUN):
    return changed(manifest, {"spec.template.spec.containers.0.command": ["sh", "-c", command]})


def _object(api_version, kind, annotations, **spec):
    metadata = {"name": "w", "namespace": "default", "annotations": dict(annotations)}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def _role(replicas, gpu=1, command=None):
    return {"replicas": replicas, "restartPolicy": "OnFailure", "template": template(gpu, command)}


def _labelled(prefix, name, gpu=1, **labels):
    return pod(name, "n1", gpu=gpu, labels={prefix + key.replace("_", "-"): str(v) for key, v in labels.items()})


def _kubeflow_pod(role, index, gpu=1, label="replica_type"):
    labels = {"job_name": "w", label: role, "replica_index": index}
    return _labelled("training.kubeflow.org/", f"w-{role}-{index}", gpu, **labels)


def ray_pod(name, group="gpu", **labels):
    kind = "head" if group == "headgroup" else "worker"
    return _labelled("ray.io/", name, int(group == "gpu"), cluster="w", group=group, node_type=kind, **labels)


def _volcano_pod(task, index, gpu=1):
    return _labelled("volcano.sh/", f"w-{task}-{index}", gpu, job_name="w", task_spec=task, task_index=index)


def _jobset_pod(part, job, index, gpu=1):
    made = _labelled("jobset.sigs.k8s.io/", f"w-{part}-{job}-{index}-x", gpu, jobset_name="w", replicatedjob_name=part)
    return changed(made, {"metadata annotations batch.kubernetes.io/job-completion-index": str(index)})


def _lws_pod(group, index):
    labels = {"leaderworkerset.sigs.k8s.io/name": "w"}
    name = f"w-{group}-{index}" if index else f"w-{group}"
    made = _labelled("leaderworkerset.sigs.k8s.io/", name, int(index > 0), group_index=group, worker_index=index)
    made["metadata"]["labels"] |= labels
    return made


def _replicated_job(name, replicas, size, gpu):
    spec = {"parallelism": size, "completions": size, "template": template(gpu, restartPolicy="Never")}
    return {"name": name, "replicas": replicas, "template": {"spec": spec}}


PYTORCH = _object(
    "kubeflow.org/v1",
    "PyTorchJob",
    ENABLED,
    elasticPolicy={"minReplicas": 1, "maxReplicas": 4, "maxRestarts": 100},
    pytorchReplicaSpecs={"Worker": _role(2, command=f"env {OWN_STORE} torchrun train.py")},
)
TF = _object(
    "kubeflow.org/v1",
    "TFJob",
    UP_TO_4,
    enableDynamicWorker=True,
    tfReplicaSpecs={"PS": _role(1, 0), "Worker": _role(2)},
)
MPI = _object(
    "kubeflow.org/v2beta1",
    "MPIJob",
    ENABLED | FROM_1,
    mpiReplicaSpecs={"Launcher": _role(1, 0, HOROVODRUN), "Worker": _role(2)},
)
PADDLE = _object("kubeflow.org/v1", "PaddleJob", UP_TO_4, paddleReplicaSpecs={"Worker": _role(2)})
TRAIN = _object("trainer.kubeflow.org/v1alpha1", "TrainJob", UP_TO_4, trainer={"numNodes": 2})
RAY = _object(
    "ray.io/v1",
    "RayCluster",
    ENABLED | FROM_1 | IN_PLACE | {"autoscale/parts": "gpu"},
    headGroupSpec={"template": template(0)},
    workerGroupSpecs=[
        {"groupName": "cpu", "replicas": 1, "minReplicas": 1, "maxReplicas": 3, "template": template(0)},
        {"groupName": "gpu", "replicas": 2, "minReplicas": 0, "maxReplicas": 4, "template": template()},
    ],
)
VOLCANO = _object(
    "batch.volcano.sh/v1alpha1",
    "Job",
    UP_TO_4,
    minAvailable=2,
    schedulerName="default-scheduler",
    tasks=[
        {"name": "ps", "replicas": 1, "template": template(0)},
        {"name": "worker", "replicas": 2, "minAvailable": 1, "template": template()},
    ],
)
JOBSET = _object(
    "jobset.x-k8s.io/v1alpha2",
    "JobSet",
    UP_TO_4,
    replicatedJobs=[_replicated_job("driver", 1, 1, 0), _replicated_job("workers", 2, 2, 1)],
)
LWS = _object(
    "leaderworkerset.x-k8s.io/v1",
    "LeaderWorkerSet",
    UP_TO_4,
    replicas=2,
    leaderWorkerTemplate={"size": 3, "leaderTemplate": template(0), "workerTemplate": template()},
)
TRAINING = _object(
    "paddlepaddle.org/v1", "TrainingJob", ENABLED, fault_tolerant=True, trainer={"min-instance": 1, "max-instance": 4}
)
TRAINER = builders.job("w-trainer", 2, gpu=1, indexed=False)
CUSTOM = _object(
    "example.com/v1",
    "TrainingRun",
    ENABLED | IN_PLACE,
    workers={"count": 2, "min": 1, "max": 4, "template": template()},
    coordinator={"template": template(0)},
)
INDEXED = builders.job("w", 2, max=4, gpu=1)
QUEUE = builders.job("w", 2, max=4, gpu=1, indexed=False)
STATEFUL = builders.statefulset("w", 2, max=4, gpu=1)
DEPLOYMENT = builders.deployment("w", 2, max=4, gpu=1)


class Sample(NamedTuple):
    manifest: Manifest
    size_fields: tuple[str, ...]
    replica: Callable[[int], list[Manifest]] | None = None
    """The pods of one replica. None where the real controller makes them."""
    fixed: tuple[Manifest, ...] = ()
    child: Manifest | None = None
    """The object that holds the size, if it is another."""
    published: str = ""

    @property
    def resized(self):
        return self.child or self.manifest

    def objects(self):
        """Everything that a cluster would hold of it."""
        pods = [*self.replica(0), *self.replica(1)] if self.replica else builders.workers(self.resized, ["n1", "n1"])
        return [self.manifest, *filter(None, [self.child]), *self.fixed, *pods]


SAMPLES = {
    "indexed-job": Sample(INDEXED, ("spec.parallelism", "spec.completions")),
    "work-queue-job": Sample(QUEUE, ("spec.parallelism",)),
    "statefulset": Sample(STATEFUL, ("spec.replicas",)),
    "deployment": Sample(DEPLOYMENT, ("spec.replicas",)),
    "pytorchjob": Sample(
        PYTORCH,
        ("spec.pytorchReplicaSpecs.Worker.replicas",),
        lambda i: [_kubeflow_pod("worker", i)],
        published="pytorchjobs",
    ),
    "tfjob": Sample(
        TF,
        ("spec.tfReplicaSpecs.Worker.replicas",),
        lambda i: [_kubeflow_pod("worker", i)],
        (_kubeflow_pod("ps", 0, 0),),
        published="tfjobs",
    ),
    "mpijob": Sample(
        MPI,
        ("spec.mpiReplicaSpecs.Worker.replicas",),
        lambda i: [_kubeflow_pod("worker", i, label="job_role")],
        (_kubeflow_pod("launcher", 0, 0, "job_role"),),
        published="mpijobs",
    ),
    "raycluster": Sample(
        RAY,
        ("spec.workerGroupSpecs.1.replicas",),
        lambda i: [ray_pod(f"w-gpu-{i}")],
        (ray_pod("w-cpu-0", "cpu"), ray_pod("w-head", "headgroup")),
        published="rayclusters",
    ),
    "volcano-job": Sample(
        VOLCANO,
        ("spec.tasks.1.replicas",),
        lambda i: [_volcano_pod("worker", i)],
        (_volcano_pod("ps", 0, 0),),
        published="volcano-jobs",
    ),
    "jobset": Sample(
        JOBSET,
        ("spec.replicatedJobs.1.template.spec.parallelism", "spec.replicatedJobs.1.template.spec.completions"),
        lambda i: [_jobset_pod("workers", job, i) for job in range(2)],
        (_jobset_pod("driver", 0, 0, 0),),
        published="jobsets",
    ),
    "leaderworkerset": Sample(
        LWS, ("spec.replicas",), lambda i: [_lws_pod(i, index) for index in range(3)], published="leaderworkersets"
    ),
    "trainingjob": Sample(
        TRAINING,
        ("spec.parallelism",),
        fixed=(pod("w-pserver-0", "n1", labels={"paddle-job-pserver": "w"}),),
        child=TRAINER,
    ),
    "custom": Sample(
        CUSTOM,
        ("spec.workers.count",),
        lambda i: [_labelled("example.com/", f"w-worker{i}", run="w", role="worker", index=i)],
        (_labelled("example.com/", "w-coordinator", 0, run="w", role="coordinator"),),
    ),
}
