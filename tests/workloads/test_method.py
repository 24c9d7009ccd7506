"""Which method a job is resized by, and what stands in the way of a restart."""

import pytest

from autoscaler.sources.decode import collect
from autoscaler.workloads.assessment.assessment import assess, manifest_findings
from autoscaler.workloads.catalog import Catalog
from autoscaler.workloads.findings import skip_for
from autoscaler.workloads.options import options_of
from tests.support.builders import job, statefulset
from tests.workloads.samples import JOBSET, MPI, PYTORCH, SETTINGS, TORCHRUN, changed, launched, template
from tests.workloads.test_assessment import LAUNCHER, LIBRARY, bare, record

FROM_ANNOTATION = {"name": "N", "valueFrom": {"fieldRef": {"fieldPath": "metadata.annotations['autoscale/workers']"}}}
CONTAINER = "spec.template.spec.containers.0"
ROLES = "spec.pytorchReplicaSpecs"
STATIC = "torchrun --nnodes=$N --node-rank=$JOB_COMPLETION_INDEX --master-addr=w-0.w t.py"


def judged(manifest):
    """Its method, or its skip. What a snapshot keeps of it must give the same."""
    answers = []
    for _ in range(2):
        (workload,) = collect([manifest], SETTINGS).workloads.values()
        kind, options = Catalog().kind(workload.resource.group, workload.resource.kind), options_of(workload, SETTINGS)
        (part,) = kind.parts(workload, (), ())
        assessed = assess(kind, part, options)
        skip = skip_for(manifest_findings(kind, part, options, assessed), options)
        answers.append(f"{skip.code}: {skip.message}" if skip else assessed.resize)
        manifest = workload.body
    assert answers[0] == answers[1]
    return answers[0]


def pytorch(script, master=None, workers=2, policy=None):
    def role(replicas, text):
        pod = changed(template(), {"spec.containers.0.command": ["sh", "-c", text]})
        return {"replicas": replicas, "restartPolicy": "Never", "template": pod}

    roles = {"Worker": role(workers, script)} | ({} if master is False else {"Master": role(1, master or script)})
    made = changed(PYTORCH, {ROLES: roles, "spec.elasticPolicy": policy, "spec.runPolicy.backoffLimit": 0})
    return bare(made)


def told(script=STATIC, size=2, make=job):
    changes = {"spec template metadata annotations autoscale/workers": str(size), f"{CONTAINER}.env": [FROM_ANNOTATION]}
    return bare(changed(launched(make("w", size), script), changes))


def restarted(manifest):
    return bare(manifest, resize="restart")


FOLLOWING = {
    "WORLD_SIZE": pytorch("torchrun --nnodes=$(WORLD_SIZE) --node-rank=$(RANK) t.py"),
    "no flag": pytorch("torchrun t.py"),
    "no Master": pytorch("torchrun --nnodes=$PET_NNODES --master-addr=w-worker-0 t.py", master=False),
    "through a variable": pytorch("N=${PET_NNODES}; torchrun --nnodes $N t.py --trainer.num_nodes=$N"),
    "no launcher": pytorch("python t.py"),
    "a policy without bounds": pytorch("torchrun t.py", master=False, policy={"rdzvBackend": "c10d"}),
    "a flag that beats the policy": pytorch(
        "torchrun --nnodes=$(WORLD_SIZE) t.py", policy={"minReplicas": 1, "maxReplicas": 9}
    ),
    "accelerate": pytorch(
        "G=8; P=$(( WORLD_SIZE * G )); accelerate launch --num_machines $WORLD_SIZE --num_processes $P t.py"
    ),
    "an Indexed Job": changed(told(), {"spec.backoffLimit": 0}),
    "WORLD_SIZE from the annotation": told("WORLD_SIZE=$N python t.py"),
    "a branch for rank 0": told(f"if [ $I = 0 ]; then torchrun --nnodes=$N --node_rank=0 t.py; else {STATIC}; fi"),
    "deepspeed": pytorch("deepspeed --no_ssh --num_nodes $WORLD_SIZE --node_rank $RANK t.py"),
    "a StatefulSet": changed(told(make=statefulset), {"spec.podManagementPolicy": "Parallel"}),
}


@pytest.mark.parametrize("manifest", FOLLOWING.values(), ids=FOLLOWING)
def test_a_size_that_follows_the_count_is_restarted_on_any_ground_and_on_none_else(manifest):
    assert "autoscale-train run" in judged(manifest)
    assert judged(bare(manifest, allow_unsafe="true")).startswith("not-elastic")
    assert judged(bare(manifest, record=record(log={"sizes": [2, 4]}))) == "restart"
    if "trainer." not in str(manifest["spec"]):
        assert judged(restarted(manifest)) == "restart"


def test_the_library_counts_on_a_restart_under_a_launcher_of_one_size_only():
    assert judged(pytorch(f"{LIBRARY} torchrun t.py --do_train")) == "restart"
    assert judged(bare(launched(job("w", 2), f"{LIBRARY} env {TORCHRUN}"))) == "in-place"
    assert judged(restarted(launched(job("w", 2), "torchrun --nnodes=1:4 t.py"))) == "restart"
    assert "stock Trainer" in judged(restarted(pytorch("torchrun t.py --do_train")))


STALE = {
    "fixed at --nnodes=3": pytorch("torchrun --nnodes=3 t.py"),
    "torchrun is fixed at --nnodes=3": pytorch("torchrun t.py", master="torchrun --nnodes=3 t.py"),
    "is fixed at --nnodes=2": pytorch("torchrun t.py", master=False, policy={"minReplicas": 2, "maxReplicas": 2}),
    "from WORLD_SIZE, which": pytorch("torchrun --nnodes=${WORLD_SIZE:-2} t.py", master=False),
    "WORLD_SIZE, which a restart": told("torchrun --nnodes=$WORLD_SIZE t.py"),
    "from autoscale/workers, which": changed(told(), {"spec.template.metadata": None}),
    "--num-processes=16": told("G=8; accelerate launch --num_machines $N --num_processes $((2 * G)) t.py"),
    "has no --num-machines": pytorch("accelerate launch --config_file c.yaml t.py"),
    "has no --nnodes": told("torchrun --master-addr=w-0.w t.py"),
    "number of nodes at 3": pytorch("torchrun t.py --trainer.num_nodes=3"),
    "its WORLD_SIZE fixes": told("WORLD_SIZE=2 python t.py"),
    "trains alone; remove that flag": pytorch("torchrun --standalone t.py"),
    "added worker --node-rank=1": pytorch("torchrun --node_rank 1 t.py", "torchrun --node_rank 0 t.py", workers=1),
    "added worker --node-rank=0": told("torchrun --nnodes=$N --node-rank=0 --master-addr=w-0.w t.py", size=1),
    "--node-rank=1; take that from the pod's index": told(
        "if [ $I = 0 ]; then torchrun --nnodes=$N --node_rank=0 t.py; else torchrun --nnodes=$N --node_rank=1 t.py; fi"
    ),
    "partition": changed(told(make=statefulset), {"spec.updateStrategy.rollingUpdate.partition": 1}),
    "names no other pod": told("torchrun --nnodes=$N t.py", size=1),
    "so added workers would not meet": pytorch("torchrun t.py", master=False, workers=1),
    "fixed list of hosts": told("deepspeed --hostfile /conf/hosts t.py"),
    "as spares; start each worker with torchrun": told("ft_launcher --nnodes=1:4 t.py"),
    "--np=2": changed(MPI, {LAUNCHER: ["mpirun", "-np", "2", "python", "t.py"]}),
    "8 shards": told("python embed.py --num-shards 8"),
}


@pytest.mark.parametrize("cause", STALE)
def test_a_size_that_would_not_follow_is_refused_with_the_cause(cause):
    answer = judged(bare(STALE[cause], resize="restart", allow_unsafe="true"))
    assert answer.startswith("not-elastic") and cause in answer


def test_a_size_that_cannot_be_read_is_unsafe():
    assert judged(restarted(pytorch("torchrun --nnodes=$NODES t.py"))).startswith("unsafe: torchrun's --nnodes cannot")


def test_mpirun_follows_its_operators_hostfile():
    manifest = bare(changed(MPI, {LAUNCHER: ["mpirun", "python", "t.py"]}))
    assert "set autoscale/resize: restart" in judged(manifest) and judged(restarted(manifest)) == "restart"


def test_a_kind_that_cannot_restart_is_told_so_and_is_advised_a_range():
    command = "spec.replicatedJobs.1.template.spec.template.spec.containers.0.command"
    answer = judged(bare(changed(JOBSET, {command: f"{LIBRARY} torchrun --nnodes=4 t.py".split()})))
    assert "cannot be stopped" in answer and "--nnodes=MIN:MAX" in answer


def saving(flags, mount, source, size=2, before=""):
    volumes = {
        "spec.template.spec.volumes": [{"name": "v", **source}, {"name": "shm", "emptyDir": {}}],
        f"{CONTAINER}.volumeMounts": [{"name": "v", "mountPath": mount}, {"name": "shm", "mountPath": "/dev/shm"}],
    }
    return restarted(changed(told(f"{before} {STATIC} {flags}", size), volumes))


CLAIM = {"persistentVolumeClaim": {"claimName": "c"}}


@pytest.mark.parametrize(
    ("flags", "mount", "source", "lost"),
    [
        ("--output_dir /data/run", "/data", CLAIM, False),
        ("--output_dir /data2/run", "/data", CLAIM, True),
        ("--output_dir=/data/run", "/data/", {"emptyDir": {}}, True),
        ("--ckpt-dir /data", "/data", {"ephemeral": {"volumeClaimTemplate": {"spec": {}}}}, True),
        ("", "/checkpoints", {"emptyDir": None}, True),
        ("", "/scratch", {"emptyDir": {}}, False),
        ("--save_dir out", "/data", CLAIM, False),
        ("--save_dir out", "/conf", {"configMap": {"name": "c"}}, True),
        ("--checkpoint_dir s3://bucket/run --output_dir /tmp/logs", "/scratch", {"emptyDir": {}}, False),
    ],
)
def test_checkpoints_that_go_with_the_pod_are_unsafe(flags, mount, source, lost):
    assert ("a restart would delete them" in judged(saving(flags, mount, source))) == lost


def test_only_several_pods_let_the_library_test_its_folder():
    assert judged(saving("", "/scratch", {"emptyDir": {}}, before=LIBRARY)) == "restart"
    assert judged(saving("", "/scratch", {"emptyDir": {}}, size=1, before=LIBRARY)).startswith("unsafe")


@pytest.mark.parametrize(
    ("before", "folder", "lost"),
    [
        ("", "/data/$(date +%F_%T)", True),
        ("RUN=run-`date +%s`; OUTPUT_DIR=/data\nOUT=$OUTPUT_DIR/$RUN;", '"${OUT}"', True),
        ("ID=$(uuidgen);", "/data/$ID", True),
        ("", "/data/$RANDOM", True),
        ("", "/data/bert-${N}nodes", True),
        ("", "/data/$(POD)", True),
        ('OUT=/data/run; rm -rf "$OUT"/*;', "$OUT/checkpoints", True),
        ("rm -f -r /tmp/a /data/run &&", "/data/run", True),
        ("echo $(date) $POD;", "/data/$(JOB) --run_name $(date +%s)", False),
        ("rm -rf /data/run/logs /data/ru * $UNSEEN/;", "/data/run", False),
        ("", "/data/run && cp -r /data/run /data/final && rm -rf /data/run", False),
    ],
)
def test_a_folder_that_is_empty_at_each_start_is_unsafe(before, folder, lost):
    fields = {"POD": "metadata.name", "JOB": "metadata.labels['job-name']"}
    env = [{"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}} for name, path in fields.items()]
    manifest = saving(f"--output_dir {folder}", "/data", CLAIM, before=before)
    answer = judged(changed(manifest, {f"{CONTAINER}.env": [FROM_ANNOTATION, *env]}))
    assert "would lose its training" in answer if lost else answer == "restart"


@pytest.mark.parametrize(("folder", "source"), [("/data/run", {"emptyDir": {}}), ("/data/$(date +%F)", CLAIM)])
def test_in_place_a_new_worker_needs_the_folder_only_under_the_library(folder, source):
    def answer(before):
        script = f"{before} env {TORCHRUN} --output_dir {folder}"
        return judged(bare(changed(saving("", "/data", source), {f"{CONTAINER}.command": ["sh", "-c", script]})))

    assert answer("") == "in-place" and answer(LIBRARY).startswith("unsafe") and "checkpoint" in answer(LIBRARY)


def test_a_script_with_no_launcher_and_no_master_may_be_copies():
    assert "may be copies" in judged(pytorch("python t.py --do_train", master=False))
    assert "may be copies" not in judged(pytorch("python t.py"))
    assert judged(restarted(pytorch("./run.sh", master=False))) == "restart"


def test_fix_is_offered_only_for_a_number_that_is_written_out():
    assert "--fix" in judged(restarted(pytorch("accelerate launch --num_machines 3 --num_processes 3 t.py")))
    assert "--fix" not in judged(restarted(pytorch("accelerate launch --config_file c.yaml t.py")))
