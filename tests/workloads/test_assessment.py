"""The grounds for a resize, what a job has left to spend on one, and what its training shows."""

import json
from itertools import pairwise

import pytest

from autoscaler.model.settings import JobRule, Settings
from autoscaler.sources.decode import collect
from autoscaler.workloads.assessment.in_place import last_resize_left
from autoscaler.workloads.jobs import find_jobs
from autoscaler.workloads.kinds.batch import JOB
from tests.support.builders import deployment, job, statefulset, workers
from tests.workloads.samples import (
    CUSTOM,
    JOBSET,
    LWS,
    MPI,
    OWN_STORE,
    PYTORCH,
    RAY,
    SETTINGS,
    TF,
    TORCHRUN,
    TRAINER,
    TRAINING,
    VOLCANO,
    changed,
    launched,
    only_job,
    template,
)

BOUNDS = {"autoscale/min-replicas": "1", "autoscale/max-replicas": "8"}
UP_TO_8 = TORCHRUN.replace("1:4", "1:8")
WORKER = "spec.pytorchReplicaSpecs.Worker.template.spec.containers.0.command"
LAUNCHER = "spec.mpiReplicaSpecs.Launcher.template.spec.containers.0.command"
TASK = "spec.tasks.1.template.spec.containers.0.command"
LIBRARY = "autoscale-train run --"
LIVE = "autoscale-train run --live --endpoint w-0.w:29400 --workers 2 -- python t.py"


def bare(manifest=None, **more):
    """With bounds, and no word from its owner."""
    annotations = BOUNDS | {f"autoscale/{name.replace('_', '-')}": value for name, value in more.items()}
    return changed(manifest or job("w", 2, gpu=1), {"metadata.annotations": annotations})


def record(**fields):
    return json.dumps([fields])


def outcome(*manifests):
    """What is kept of a manifest, as in a snapshot, must give the same."""
    cluster = collect(manifests, SETTINGS)
    (found,) = find_jobs(cluster, SETTINGS)[0]
    kept = [workload.body for workload in cluster.workloads.values()]
    again = only_job(*kept, *(manifest for manifest in manifests if manifest["kind"] == "Pod"))
    assert (again.skip, again.sizes) == (found.skip, found.sizes)
    return found.skip.code if found.skip else list(found.sizes)


ALL = list(range(1, 9))
NO_GROUND = {
    "an Indexed Job": job("w", 2),
    "a script in the image": launched(job("w", 2), "MASTER_ADDR=w-0.w /scripts/start.sh"),
    "a StatefulSet": statefulset("w", 2),
    "a JobSet": JOBSET,
    "a Volcano Job": VOLCANO,
    "a LeaderWorkerSet": LWS,
    "a Ray group": changed(RAY, {"spec.workerGroupSpecs.0": None}),
    "a kind of one's own": CUSTOM,
    "an MPIJob with its own launcher": changed(MPI, {LAUNCHER: ["python", "launch.py"]}),
    "a policy without torchrun": changed(PYTORCH, {WORKER: ["env", OWN_STORE, "./run.sh"]}),
}


@pytest.mark.parametrize("manifest", NO_GROUND.values(), ids=NO_GROUND)
def test_without_a_ground_a_job_is_unproven(manifest):
    assert outcome(bare(manifest)) == outcome(bare(manifest, allow_unsafe="true")) == "unproven"
    assert only_job(bare(manifest, resize="in-place")).skip is None
    ruled = Settings(kinds=SETTINGS.kinds, jobs=(JobRule(annotations={"resize": "in-place"}),))
    assert only_job(bare(manifest), settings=ruled).skip is None


def test_a_launcher_with_a_range_or_an_elastic_kind_is_a_ground():
    for manifest in (launched(job("w", 2)), PYTORCH, MPI, TF, deployment("w", 2), job("w", 2, indexed=False)):
        assert only_job(bare(manifest)).skip is None
    assert only_job(TRAINING, TRAINER).skip is None


@pytest.mark.parametrize("manifest", [job("w", 2), deployment("w", 2)])
def test_a_range_that_cannot_be_read_is_no_ground(manifest):
    assert outcome(bare(launched(manifest, TORCHRUN.replace("1:4", "$(RANGE)")))) == "unproven"


@pytest.mark.parametrize("policy", [{}, {"spec.elasticPolicy": None}])
def test_a_flag_that_cannot_be_read_is_named_since_it_beats_the_policy(policy):
    skip = only_job(bare(changed(PYTORCH, policy | {WORKER: ["env", OWN_STORE, "torchrun", "--nnodes=$N", "t"]}))).skip
    assert skip.code == ("not-elastic" if policy else "unproven")
    assert "--nnodes cannot be read" in skip.message and "does not show torchrun" not in skip.message


def test_sizes_in_its_status_line_are_a_ground_and_count_a_master():
    assert outcome(bare(record=record(log={"sizes": [1, 2, 4, 16]}))) == [1, 2, 4]
    assert outcome(bare(record=record(log={"sizes": [2]}), resize="in-place")) == "not-elastic"
    assert outcome(bare(record=record(log={}))) == "unproven"
    master = {"spec.pytorchReplicaSpecs.Master": {"template": template(command=f"env {OWN_STORE} torchrun t.py")}}
    assert outcome(bare(changed(PYTORCH, master), record=record(log={"sizes": [1, 2, 4]}))) == [1, 3]


@pytest.mark.parametrize("command", [f"{LIBRARY} ./run.sh", f"{LIBRARY} env {UP_TO_8} --do_train", LIVE])
def test_a_command_under_the_library_counts_on_condition_that_it_names_its_sizes(command):
    manifest = launched(job("w", 2), command)
    found = only_job(bare(manifest))
    assert (outcome(bare(manifest)), found.unconfirmed.code) == (ALL, "unproven")
    assert found.warnings == (found.unconfirmed.message,)
    found = only_job(bare(manifest, record=record(log={"sizes": [2, 4]})))
    assert (found.skip, found.unconfirmed, found.warnings, found.sizes) == (None, None, (), (2, 4))


def test_the_library_lifts_no_danger_of_the_launcher():
    assert outcome(bare(launched(job("w", 2), f"{LIBRARY} torchrun --nnodes=2 t.py"))) == "not-elastic"
    assert outcome(bare(launched(job("w", 2), f"{LIBRARY} torchrun --nnodes=1:8 t.py"))) == "unsafe"
    assert outcome(bare(launched(job("w", 2), LIVE.replace("w-0", "w-1")))) == "unsafe"


@pytest.mark.parametrize("framework", ["Trainer", "Lightning"])
def test_a_stock_framework_in_its_log_is_unsafe(framework):
    manifest, seen = launched(job("w", 2), UP_TO_8), record(log={"framework": framework})
    skip = only_job(bare(manifest, record=seen)).skip
    assert skip.code == "unsafe" and framework in skip.message and "autoscale-train" in skip.message
    vouched = only_job(bare(manifest, record=seen, allow_unsafe="true"))
    assert (vouched.skip, vouched.allow_unsafe, only_job(bare(manifest)).allow_unsafe) == (None, True, False)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--lr 1e-4 --epochs 3 --batch-size 32 --save-every 100 --train_batch_size 8", ALL),
        ("--per_device_train_batch_size 8", "unsafe"),
        ("--num-train-epochs=1", "unsafe"),
        ("fit --trainer.devices=1", "unsafe"),
        ("trainer.max_epochs=3", "unsafe"),
        ("--deepspeed /conf/zero3.json", "unsafe"),
        ("--deepspeed_config=ds.json", "unsafe"),
        ("--zero-stage 2", "unsafe"),
        ("--zero_stage 0 --deepspeed none", ALL),
        ("fit --trainer.num_nodes=2", "not-elastic"),
        ("trainer.num_nodes=1", "not-elastic"),
        ("--num_nodes 2", "not-elastic"),
        ("--world-size 16", "not-elastic"),
        ("--world-size -1 --num_nodes $N --num-shards 1024", ALL),
        ("--global-batch-size 256 --micro-batch-size 2", [1, 2, 4, 8]),
        ("--global_batch_size=24", [1, 2, 3, 4, 6, 8]),
        ("--training.global_batch_size 24 --training.local_batch_size 4", [1, 2, 3, 6]),
        ("--train_batch_size 12 --micro_train_batch_size 2", [1, 2, 3, 6]),
        ("--global-batch-size 6 --tensor-model-parallel-size 2", [2, 4, 6]),
        ("--global-batch-size 7 --micro-batch-size 2", "not-elastic"),
        ("--global-batch-size $BATCH", "unsafe"),
    ],
)
def test_the_trainings_own_flags_are_read(flags, expected):
    assert outcome(bare(launched(job("w", 2, gpu=1), f"{UP_TO_8} {flags}"))) == expected


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--save_strategy no", "turns checkpoints off"),
        ("--save_strategy='no'", "turns checkpoints off"),
        ("--trainer.enable_checkpointing=False", "turns checkpoints off"),
        ("--enable_jit_checkpoint", "enable_jit_checkpoint"),
        ("--save_only_model true", "save_only_model"),
        ("--trainer.strategy deepspeed_stage_2", "ZeRO"),
    ],
)
def test_checkpoints_that_would_not_load_are_unsafe_under_the_library_too(flags, words):
    manifest = bare(launched(job("w", 2), f"{LIBRARY} env {UP_TO_8} {flags}"))
    assert outcome(manifest) == "unsafe" and words in only_job(manifest).skip.message


def test_a_global_batch_is_divided_among_the_processes_of_all_pods():
    command = f"{UP_TO_8} --micro-batch-size 2 --global-batch-size $GBS"
    for gpus, flag in ((8, ""), (1, "--nproc-per-node=8"), (8, "--nproc_per_node gpu")):
        script = "GBS=96\n" + command.replace("torchrun", f"torchrun {flag}")
        assert outcome(bare(launched(job("w", 2, gpu=gpus), script))) == [1, 2, 3, 6]
    assert outcome(bare(launched(job("w", 2), command), sizes="2,4")) == [2, 4]
    assert outcome(bare(launched(job("w", 2), LIVE.replace("run", "run --global-batch 32")))) == ALL


@pytest.mark.parametrize(
    "manifest",
    [
        launched(job("w", 2), "WORLD_SIZE=4 RANK=$JOB_COMPLETION_INDEX python train.py"),
        launched(job("w", 2, indexed=False), "WORLD_SIZE=4 python train.py"),
        launched(job("w", 2), "python embed.py --shard $JOB_COMPLETION_INDEX --num-shards 8"),
        changed(statefulset("w", 2), {"spec.template.spec.containers.0.env": [{"name": "NNODES", "value": "2"}]}),
        launched(job("w", 2), f"{UP_TO_8.replace('torchrun', 'ft_launcher')}"),
        changed(PYTORCH, {WORKER: ["env", OWN_STORE, "torchrun", "--nnodes=$(WORLD_SIZE)", "t.py"]}),
        changed(VOLCANO, {TASK: ["sh", "-c", TORCHRUN.replace("1:4", "$VC_WORKER_NUM")]}),
        launched(job("w", 2), "N=${WORLD_SIZE:-1}; " + TORCHRUN.replace("1:4", "$N")),
        changed(MPI, {LAUNCHER: ["deepspeed --elastic_training --min_elastic_nodes 2 --max_elastic_nodes 8 t.py"]}),
        changed(VOLCANO, {TASK.replace("1", "0"): ["deepspeed --elastic_training --max_elastic_nodes 8 t.py"]}),
    ],
)
def test_a_size_that_is_seen_to_be_fixed_beats_the_owners_word(manifest):
    assert outcome(bare(manifest)) == outcome(bare(manifest, resize="in-place", allow_unsafe="true")) == "not-elastic"


def test_a_size_within_one_pod_does_not_fix_a_deployment():
    assert outcome(bare(launched(deployment("w", 2, gpu=2), "serve --world_size 2 --num-shards 2 --nnodes 1"))) == ALL


def test_torchft_is_elastic_where_each_pod_is_a_replica_group():
    lighthouse = {"spec.template.spec.containers.0.env": [{"name": "TORCHFT_LIGHTHOUSE", "value": "http://l:29510"}]}
    manifest = bare(changed(launched(job("w", 2), "torchrun --nnodes 1 t.py"), lighthouse))
    assert (outcome(manifest), only_job(manifest).warnings) == (ALL, ())
    assert outcome(launched(manifest, "torchrun --nnodes 2 t.py")) == "not-elastic"


def history(*sizes):
    steps = pairwise(sizes)
    return json.dumps([{"time": "t", "from": a, "to": b, "reason": "make-room", "message": ""} for a, b in steps])


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        ({"history": history(2, 4, 3, 8)}, ALL),
        ({"history": history(4, 3, 2)}, "unsafe"),
        ({"history": history(5, 4, 3, 2)}, "unsafe"),
        ({"record": record(shrinks=1), "history": history(3, 2)}, ALL),
        ({"record": record(shrinks=2), "history": history(3, 2)}, "unsafe"),
    ],
)
def test_its_last_restart_is_never_spent(stored, expected):
    assert outcome(bare(launched(job("w", 2), UP_TO_8.replace("=100", "=3")), **stored)) == expected


@pytest.mark.parametrize(
    ("failed", "restarts", "expected"), [(4, 0, ALL), (5, 0, "unsafe"), (0, 1, ALL), (0, 2, "unsafe")]
)
def test_nor_is_its_last_failure(failed, restarts, expected):
    manifest = bare(launched(job("w", 2, restartPolicy="OnFailure"), UP_TO_8)) | {"status": {"failed": failed}}
    status = {"status.containerStatuses": [{"name": "main", "restartCount": restarts}]}
    assert outcome(manifest, *(changed(pod, status) for pod in workers(manifest, ["n1", "n1"]))) == expected


@pytest.mark.parametrize(("failed", "held"), [(3, False), (4, True)])
def test_it_does_not_grow_on_the_failure_that_a_shrink_needs(failed, held):
    manifest = bare(launched(job("w", 2), UP_TO_8)) | {"status": {"failed": failed}}
    (workload,) = collect([manifest], SETTINGS).workloads.values()
    assert (last_resize_left(JOB.parts(workload, (), ())[0], [], []) is not None) == held


def test_a_work_queue_spends_no_failure_on_a_shrink():
    assert outcome(changed(bare(job("w", 2, indexed=False)), {"spec.backoffLimit": 0})) == ALL


def test_one_skip_names_every_change_and_making_them_all_is_enough():
    changes = {"spec.elasticPolicy": None, WORKER: ["torchrun", "--nnodes=2", "t.py"], "spec.runPolicy.backoffLimit": 0}
    changes["spec.pytorchReplicaSpecs.Worker.restartPolicy"] = "Never"
    manifest = bare(changed(PYTORCH, changes), resize="in-place")
    fixes = {
        "add spec.elasticPolicy": {"spec.elasticPolicy.minReplicas": 1, "spec.elasticPolicy.maxReplicas": 8},
        "spec.elasticPolicy.maxRestarts": {"spec.elasticPolicy.maxRestarts": 100},
        "--nnodes=MIN:MAX": {f"{WORKER}.1": "--nnodes=1:8"},
        OWN_STORE: {WORKER.replace("command", "env"): [{"name": OWN_STORE[:-2], "value": "1"}]},
        "OnFailure": {"spec.pytorchReplicaSpecs.Worker.restartPolicy": "OnFailure"},
        "backoffLimit": {"spec.runPolicy.backoffLimit": 100},
    }
    message = only_job(manifest).skip.message
    assert [words for words in (*fixes, "resume from a checkpoint") if words not in message] == []
    for fix in fixes.values():
        assert only_job(manifest).skip
        manifest = changed(manifest, fix)
    assert outcome(manifest) == ALL


def test_a_number_of_nodes_is_named_in_the_launcher_and_in_the_script():
    message = only_job(bare(launched(job("w", 2), "torchrun --nnodes=2 t.py --num_nodes=2"))).skip.message
    assert "torchrun is fixed" in message and "its command fixes" in message
    assert "its command fixes" not in only_job(bare(launched(job("w", 2), "torchrun --nnodes=2 t.py"))).skip.message


def test_an_hpa_hides_no_other_cause():
    metrics = {"spec.elasticPolicy.metrics": [{"type": "Resource"}], WORKER: ["torchrun", "--nnodes=2", "t.py"]}
    message = only_job(changed(PYTORCH, metrics)).skip.message
    assert all(words in message for words in ("remove the metrics", "--nnodes=MIN:MAX", OWN_STORE))


def test_the_advice_to_a_job_of_one_pod_does_not_lead_to_copies():
    manifest = changed(bare(launched(job("w", indexed=False), "python train.py")), {"spec.parallelism": None})
    message = only_job(manifest).skip.message
    assert "torchrun --nnodes=MIN:MAX" in message and "no completions" not in message
    indexed = {"spec.completionMode": "Indexed", "spec.completions": 1, "spec.parallelism": 1}
    assert outcome(changed(manifest, indexed)) == "unproven"
