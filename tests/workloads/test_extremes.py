"""Whatever one job's annotations and commands hold, the other jobs are planned."""

import random
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoscaler.speed.curve import expected_speed
from autoscaler.workloads.launchers.command import launch_of, short_command
from autoscaler.workloads.launchers.known import LAUNCHERS
from autoscaler.workloads.options import ANNOTATIONS
from tests.planning.world import entry, plan_of, running
from tests.support.builders import job, node, pod
from tests.workloads.samples import INDEXED, MPI, RAY, changed, jobs_of, launched, only_job

# Every annotation gets every value, so one that is added later is covered as it stands.
EXTREMES = [
    *("", " ", "0", "-1", "true", "2147483647", "9" * 5000, "nan", "inf", "1e308", "\x00", "[" * 5000, "{}", "null"),
    *("9999-12-31T23:59:59Z", "2199-12-31T23:59:59-23:59", "0001-01-01T00:00:00+23:59", "2027-01-15T07:59:59Z"),
    *("999999999h", "999999999h" * 500, "0.000000001ms", "1,2147483647", "x " * 5000),
    *("2000000000=5e-324", "2147483647=1e-300", "1=1e-300 8=1e308", "1=1e308 2=1e-300 8=1e308", "1=1.7e308"),
]


def parses(name, value):
    with suppress(ValueError):
        ANNOTATIONS[name](value)
        return True
    return False


def check_planned_beside(annotations, policy="fair", waiting=()):
    odd = job("odd", 2, max=8, gpu=1, nodeSelector={"kubernetes.io/hostname": "b"})
    odd["metadata"]["annotations"] |= {f"autoscale/{name}": value for name, value in annotations.items()}
    good = job("good", 2, max=8, gpu=1, nodeSelector={"kubernetes.io/hostname": "a"})
    nodes = [node(name, cpu="64", gpu=8) for name in "ab"]
    plan = plan_of(nodes, running(odd, "bb"), running(good, "aa"), list(waiting), policy=policy)
    assert entry(plan, "good").target == 8, annotations
    assert len(repr(plan.jobs)) < 10_000, list(annotations)


@pytest.mark.parametrize("name", ANNOTATIONS)
def test_an_extreme_annotation_harms_no_other_job(name):
    for value in EXTREMES:
        for policy in ("fair", "throughput") if parses(name, value) else ("fair",):
            check_planned_beside({name: value}, policy)


@pytest.mark.parametrize("policy", ["fair", "throughput"])
def test_nor_do_several_at_once(policy):
    random_ = random.Random(0)
    taken = {name: values for name in ANNOTATIONS if (values := [v for v in EXTREMES if parses(name, v)])}
    waiting = [pod("service", gpu=7, nodeSelector={"kubernetes.io/hostname": "b"})]
    for _ in range(120):
        chosen = {name: random_.choice(taken[name]) for name in random_.sample(sorted(taken), 3)}
        check_planned_beside(chosen, policy, waiting * random_.randrange(2))


def test_the_longest_cooldown_and_many_unknown_annotations():
    check_planned_beside({"cooldown": "999999999h", "last-resize": "2025-01-01T00:00:00Z"})
    check_planned_beside({f"typo-{i}": "" for i in range(10_000)})


@given(st.lists(st.tuples(st.integers(0, 2**31), st.floats()), max_size=4), st.integers(1, 2**31 - 1))
def test_a_curve_is_refused_or_gives_a_speed_at_every_size(points, size):
    text = " ".join(f"{at}={speed}" for at, speed in points)
    if parses("throughput", text):
        assert 0 < expected_speed(ANNOTATIONS["throughput"](text), size) < float("inf")


SAFE = "torchrun --nnodes=1:3 --max-restarts=9 --rdzv-backend=etcd"


@pytest.mark.parametrize(
    "script",
    [
        "V0=x\n" + "".join(f'V{i + 1}="$V{i}:$V{i}"\n' for i in range(60)) + f"{SAFE} --rdzv-id=$V60 t.py",
        f"{SAFE} {' '.join(f'$V{i}' for i in range(1200))} t.py",
        "".join(f"V{i}=1\n" for i in range(10_000)) + f"{SAFE} t.py",
        f"A={'${a-' * 20_000} {SAFE} {'$(' * 20_000}",
        f"{SAFE} t.py;" * 3000,
    ],
    ids=["doubling", "unknown", "assignments", "unclosed", "repeated"],
)
def test_a_script_that_is_costly_to_expand_is_still_read(script):
    assert only_job(launched(INDEXED, script)).sizes == range(1, 4)


def test_any_command_gives_a_short_one_that_is_stable_and_holds_no_secret():
    random_ = random.Random(0)
    values = ["0", "2", "1:4", "4:1", "c10d", "SECRET", "$A", "${B:-3}", "$(C)", "?", "", "9" * 30, "٣"]
    noise = [*"\"';&|\n#\\`", "$(", "${", "A=SECRET", "B=$A$A", "PET_NNODES=1:2", "--", "--token=SECRET", "SECRET.py"]
    noise += [f"--{flag} {value}" for flag in ("global-batch-size", "micro_batch_size", "nnodes") for value in values]
    noise += [
        "--deepspeed SECRET",
        "--save_strategy no",
        "--trainer.num_nodes=2",
        "autoscale-train run",
        "WORLD_SIZE=4",
    ]
    for _ in range(1500):
        launcher = random_.choice(LAUNCHERS)
        flags = [*launcher.flags, *launcher.aliases, "pet-nnodes"]
        words = [f"--{random_.choice(flags)}{random_.choice('= ')}{random_.choice(values)}" for _ in range(4)]
        words.insert(0, random_.choice([launcher.name, *launcher.other_names]))
        for _ in range(random_.randrange(3)):
            words.insert(random_.randrange(len(words) + 1), random_.choice(noise))
        env = [{"name": random_.choice(["A", "C", "PET_NNODES", "PET_STANDALONE"]), "value": random_.choice(values)}]
        container = {"name": "main", "command": ["sh", "-c", " ".join(words)], "env": env}
        short = short_command(container, [])
        assert short_command(short, []) == short, container
        assert "SECRET" not in str(short)
        assert bool(launch_of({"spec": {"containers": [short]}})) == ("command" in short)
        at = random_.choice([(INDEXED, "spec"), (MPI, "spec.mpiReplicaSpecs.Launcher")])
        found = only_job(changed(at[0], {f"{at[1]}.template.spec.containers.0": container}))
        assert found.skip or found.sizes


@pytest.mark.parametrize(("groups", "replicas", "words"), [(20, 100_000, "pods of a cluster"), (201, 0, "entries")])
def test_the_caps_are_on_the_whole_object(groups, replicas, words):
    group = RAY["spec"]["workerGroupSpecs"][1] | {"replicas": replicas, "maxReplicas": 100_000}
    specs = [group | {"groupName": f"g{i}"} for i in range(groups)]
    (found,) = jobs_of(changed(RAY, {"spec.workerGroupSpecs": specs, "metadata.annotations.autoscale/parts": None}))
    assert (found.skip.code, found.replicas) == ("invalid", ())
    assert words in found.skip.message
