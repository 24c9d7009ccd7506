"""Each launcher, as its operator will really start it."""

import pytest

from tests.support.builders import job
from tests.workloads.samples import CUSTOM, MPI, OWN_STORE, PYTORCH, VOLCANO, changed, launched, only_job

UP_TO_8 = job("w", 2, max=8)
SAFE = "--max-restarts=100 --rdzv-backend=c10d --rdzv-endpoint=w-0"
CONTAINER = "spec.template.spec.containers.0"
WORKER = "spec.pytorchReplicaSpecs.Worker.template.spec.containers.0"
LAUNCHER = "spec.mpiReplicaSpecs.Launcher.template.spec.containers.0.command"
DISCOVERY = "--blacklist-cooldown-range 10 100 --host-discovery-script /etc/mpi/discover_hosts.sh"


def outcome(manifest):
    found = only_job(manifest)
    return found.skip.code if found.skip else (found.minimum, found.maximum)


def env(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("dlrover-run --nnodes=2:4 --max-restarts=100 t.py", (2, 4)),
        ("dlrover-run --network-check --nnodes 2 t.py", "not-elastic"),
        (f"tune run --nnodes 2:4 {SAFE} full_finetune --config c", (2, 4)),
        ("tune run --nnodes 2:4 --rdzv-backend c10d full_finetune", "unsafe"),
        ("python -m paddle.distributed.launch --master etcd://e --nnodes 2:4 t.py", (2, 4)),
        ("python -m paddle.distributed.launch --ips=a,b t.py", "not-elastic"),
        ("deepspeed --elastic_training --min_elastic_nodes=2 --max_elastic_nodes=4 t.py", (2, 4)),
        ("deepspeed --num_nodes=2 t.py", "not-elastic"),
        ("deepspeed --num_nodes=2 --max_elastic_nodes=4 t.py", "not-elastic"),
        ("deepspeed --hostfile /job/hostfile t.py", "not-elastic"),
        ("accelerate launch --multi_gpu --num_machines 2 t.py", "not-elastic"),
        ("accelerate launch --num_machines $WORLD_SIZE t.py", "not-elastic"),
        ("accelerate launch --config_file c.yaml t.py", "not-elastic"),
        ("fabric run --num-nodes=2 t.py", "not-elastic"),
        ("colossalai run --hostfile h t.py", "not-elastic"),
        ("mpirun --mca btl tcp -H a,b t", "not-elastic"),
        ("mpirun -np 4 t", (1, 8)),
        ("torchrun --nproc-per-node=1 --master-addr=w-0.w t.py", "not-elastic"),
        (
            f"pip install torch deepspeed && torchrun --nnodes=2:4 {SAFE} t.py --backend deepspeed",
            (2, 4),
        ),
        ("which torchrun && ./run.sh", (1, 8)),
        ('torchrun "$@"', "unsafe"),
        ("torchrun ${ARGS[@]} t.py", "unsafe"),
        (f"ft_launcher --nnodes=2:8 {SAFE} t.py", "not-elastic"),
    ],
)
def test_a_launcher_gives_its_bounds_or_a_skip(command, expected):
    assert outcome(launched(UP_TO_8, f"{OWN_STORE} {command}")) == expected


def test_variables_that_cannot_be_seen_turn_no_guard_off():
    env_from = {f"{CONTAINER}.envFrom": [{"secretRef": {"name": "key"}}]}
    whole = f"{OWN_STORE} torchrun --nnodes=2:4 {SAFE} t.py"
    assert outcome(changed(launched(UP_TO_8, whole), env_from)) == (2, 4)
    for flag in (OWN_STORE, "--nnodes=2:4", *SAFE.split()):
        assert outcome(changed(launched(UP_TO_8, whole.replace(flag, "")), env_from)) == "unsafe"
    by_default = launched(UP_TO_8, whole.replace("=100", "=${RESTARTS:-100}"))
    assert (outcome(by_default), outcome(changed(by_default, env_from))) == ((2, 4), "unsafe")
    assert (
        outcome(changed(CUSTOM, {"spec.workers.template.spec.containers.0.command": ["torchrun", "t.py"]})) == "unsafe"
    )


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("torchrun t.py", "not-elastic"),
        ("torchrun --nnodes=$PET_NNODES t.py", "not-elastic"),
        ("torchrun --nnodes=1:3 t.py", (2, 3)),
        ("export PET_NNODES=1:3; torchrun t.py", (2, 3)),
    ],
)
def test_without_a_policy_the_operator_overrides_the_range_in_a_variable(script, expected):
    variables = env(PET_NNODES="1:8", PET_MAX_RESTARTS="100", PET_RDZV_BACKEND="etcd", PET_RDZV_ENDPOINT="etcd")
    changes = {"spec.elasticPolicy": None, f"{WORKER}.command": ["sh", "-c", script], f"{WORKER}.env": variables}
    assert outcome(changed(PYTORCH, changes)) == expected


@pytest.mark.parametrize(
    ("restarts", "flag", "expected"),
    [(100, "", (1, 4)), (None, "", (1, 4)), (0, "", "unsafe"), (0, "--max-restarts=9", (1, 4))],
)
def test_a_policy_beats_the_variables_and_flags_beat_the_policy(restarts, flag, expected):
    changes = {
        "spec.elasticPolicy.maxRestarts": restarts,
        f"{WORKER}.command": f"env {OWN_STORE} torchrun {flag} t.py".split(),
        f"{WORKER}.env": env(PET_NNODES="2", PET_MAX_RESTARTS="5", PET_RDZV_BACKEND="static"),
    }
    assert outcome(changed(PYTORCH, changes)) == expected


@pytest.mark.parametrize("flag", ["--slots-per-host", "--slots"])
def test_horovod_counts_its_own_slots_in_any_kind(flag):
    command = f"horovodrun -np 8 --min-np 8 --max-np 12 {flag} 4 {DISCOVERY} python t.py".split()
    assert outcome(changed(MPI, {LAUNCHER: command})) == (2, 3)
    in_volcano = {"spec.plugins.mpi": [], "spec.tasks.0.template.spec.containers.0.command": command}
    assert outcome(changed(VOLCANO, in_volcano)) == (2, 3)


def test_the_short_commands_of_a_snapshot_keep_their_meaning():
    assert outcome(changed(MPI, {LAUNCHER: ["mpirun"]})) == "not-elastic"
    torchrun = [OWN_STORE, "torchrun", "--nnodes=2:4", *SAFE.split()]
    assert outcome(changed(UP_TO_8, {f"{CONTAINER}.command": torchrun})) == (2, 4)
    unseen = ["torchrun", "--nnodes=?", "--max-restarts=?", "--rdzv-backend=?"]
    assert outcome(changed(UP_TO_8, {f"{CONTAINER}.command": unseen})) == "unsafe"
