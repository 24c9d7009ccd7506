import random
from dataclasses import replace

import pytest

from autoscaler.control.waves import Waves
from autoscaler.dryrun import plan_jobs
from autoscaler.model.settings import Settings
from autoscaler.model.times import parse_time
from autoscaler.model.timing import Timing
from autoscaler.sources.decode import collect
from autoscaler.workloads.jobs import find_jobs
from tests.support.builders import CREATED, GRACE_ENDS, job, node, pod, workers

SETTINGS = Settings(cooldown=0)


def wave(*manifests, resized=(), now=0):
    cluster = collect(manifests, SETTINGS)
    jobs = [
        replace(job, last_resize=now) if job.key.name in resized else job for job in find_jobs(cluster, SETTINGS)[0]
    ]
    result = plan_jobs(cluster, jobs, SETTINGS, now)
    return Waves(Timing()).choose(result, [pods for pods in result.pending if pods.row.status != "unplaceable"], ())


def names(*manifests, **options):
    return sorted(job.name for job in wave(*manifests, **options))


def nodes(count, gpu=4, pool="a"):
    return [node(f"{pool}{i}", 64, "512Gi", gpu, labels={"pool": pool}) for i in range(count)]


def running(name, where, maximum, **options):
    """A job with a worker on each of these nodes."""
    manifest = job(name, len(where), 1, maximum, **options)
    return [manifest, *workers(manifest, where)]


def test_large_pods_go_before_the_small_ones_that_could_strand_them():
    assert names(*nodes(4), *running("small", ["a0"], 4, gpu=1), *running("large", ["a1"], 3, gpu=4)) == ["large"]


def test_small_pods_wait_while_large_ones_have_yet_to_bind():
    small = running("small", ["a0"], 4, gpu=1)
    assert names(*nodes(4), *small, *running("large", ["a1", None, None], 3, gpu=4)) == []
    assert names(*nodes(4), *small, *running("large", ["a1", "a2", "a3"], 3, gpu=4)) == ["small"]


def test_growth_minds_a_waiting_pod_that_is_no_job_of_ours():
    assert names(*nodes(2), *running("small", ["a0"], 4, gpu=1), pod("service", gpu=4)) == []


def test_a_hopeless_pod_holds_up_nobody():
    assert names(*nodes(2), *running("small", ["a0"], 4, gpu=1), pod("hopeless", gpu=64)) == ["small"]


def test_a_slow_wave_does_not_hold_up_a_job_on_other_nodes():
    slow = running("slow", ["a0", None], 2, gpu=4, nodeSelector={"pool": "a"})
    other = running("other", ["b0"], 4, gpu=1, nodeSelector={"pool": "b"})
    assert names(*nodes(2), *nodes(1, pool="b"), *slow, *other) == ["other"]


def test_different_shapes_share_a_wave_when_room_is_ample():
    jobs = [*running("small", ["a0"], 4, gpu=1), *running("large", ["a1"], 3, gpu=4)]
    assert names(*nodes(7), *jobs) == ["large", "small"]
    assert names(*nodes(6), *jobs) == ["large"]


def test_hundreds_of_jobs_of_one_shape_fill_a_cluster_in_one_wave():
    jobs = [manifest for i in range(300) for manifest in running(f"j{i}", [f"a{i}"], 4, gpu=1)]
    assert len(wave(*nodes(300), *jobs)) == 300


def test_a_wave_is_no_larger_than_controllers_can_create_in_time():
    jobs = [manifest for i in range(30) for manifest in running(f"j{i}", [f"a{i}"], 101, gpu=1)]
    assert len(wave(*nodes(40, gpu=60), *jobs, *nodes(20, gpu=60, pool="b"))) == 10


def test_jobs_that_want_one_host_port_take_turns_unless_there_are_nodes_for_all():
    def on_port(name, where, pool):
        ports = [{"name": "main", "image": "i", "ports": [{"containerPort": 80, "hostPort": 80}]}]
        return running(name, [where], 2, containers=ports, nodeSelector=pool)

    jobs = [*on_port("choosy", "a0", {"pool": "a"}), *on_port("easy", "b0", {})]
    assert names(*nodes(2), *nodes(2, pool="b"), *jobs) == ["choosy"]
    assert names(*nodes(3), *nodes(2, pool="b"), *jobs) == ["choosy", "easy"]


def test_a_shrink_goes_first_and_alone():
    (shrink,) = wave(*nodes(1), *running("rich", ["a0"] * 3, 4, gpu=1), *running("poor", ["a0"], 4, gpu=1))
    assert (shrink.name, shrink.action) == ("rich", "shrink")


def test_a_job_waits_for_all_the_room_of_a_shrink_rather_than_restart_for_each_pod():
    donor = job("donor", 1, 1, 1, gpu=1)
    kept, going = workers(donor, ["a0", "a0"])
    going["metadata"]["deletionTimestamp"] = going["metadata"]["creationTimestamp"]
    cluster = [*nodes(1), donor, kept, going, *running("receiver", ["a0"], 4, gpu=1)]
    assert names(*cluster, resized=["donor"]) == []
    assert names(*cluster) == ["receiver"]
    assert names(*cluster, resized=["donor"], now=parse_time(CREATED) + 299) == []
    assert names(*cluster, resized=["donor"], now=parse_time(CREATED) + 300) == ["receiver"]


def test_a_job_gives_way_to_a_waiting_pod_once_the_terminating_pod_that_has_its_room_is_stuck():
    cluster = [*nodes(1), *running("bert", ["a0"] * 3, 3, gpu=1), pod("stuck", "a0", gpu=1, terminating=True)]
    cluster.append(pod("urgent", gpu=1))
    assert wave(*cluster, now=parse_time(GRACE_ENDS) + 299) == []
    (shrink,) = wave(*cluster, now=parse_time(GRACE_ENDS) + 300)
    assert (shrink.target, shrink.gives_way_to) == (2, ["default/urgent"])


def test_a_job_that_was_just_resized_goes_after_the_others():
    jobs = [*running("small", ["a0"], 4, gpu=1), *running("large", ["a1"], 3, gpu=4)]
    assert names(*nodes(4), *jobs, resized=["large"], now=1) == ["small"]


@pytest.mark.parametrize("seed", range(4))
def test_no_choice_of_the_scheduler_strands_a_pod_of_a_wave(seed):
    rng, shared = random.Random(seed), 0
    for _ in range(25):
        sizes = {f"n{i}": (rng.choice([8, 16, 32]), rng.choice([2, 4, 8])) for i in range(rng.randint(3, 12))}
        pools = {name: rng.choice("ab") for name in sizes}
        shapes = {f"j{i}": (rng.choice([1, 3, 8]), rng.choice([0, 1, 2, 4]), rng.choice(["a", "ab"])) for i in range(4)}
        manifests = [node(name, cpu, "1Ti", gpu, labels={"pool": pools[name]}) for name, (cpu, gpu) in sizes.items()]
        for name, (cpu, gpu, allowed) in shapes.items():
            selector = {"pool": "a"} if allowed == "a" else {}
            manifests += running(name, ["elsewhere"], rng.randint(2, 6), cpu=cpu, gpu=gpu, nodeSelector=selector)
        chosen = wave(*manifests)
        shared += len({shapes[job.name] for job in chosen}) > 1
        pods = [shapes[job.name] for job in chosen for _ in range(job.target - job.current)]
        for attempt in range(30):
            free = dict(sizes)
            # Small pods first, each on the emptiest node, is the scheduler at its worst.
            for cpu, gpu, allowed in rng.sample(pods, len(pods)) if attempt else sorted(pods, key=lambda p: p[1]):
                fitting = [n for n, (c, g) in free.items() if c >= cpu and g >= gpu and pools[n] in allowed]
                assert fitting, (sizes, shapes)
                name = rng.choice(fitting) if attempt % 2 else max(fitting, key=lambda n: free[n][::-1])
                free[name] = free[name][0] - cpu, free[name][1] - gpu
    assert shared >= 5


def leaving(gpu):
    donor = job("donor", 1, 1, 1, gpu=gpu)
    kept, going = workers(donor, ["b0", "a0"])
    going["metadata"]["deletionTimestamp"] = GRACE_ENDS
    return [*nodes(1), *nodes(1, gpu, "b"), donor, kept, going, *running("receiver", ["a0"], 8, gpu=1)]


def test_a_growth_does_not_wait_for_pods_whose_room_is_no_use_to_it():
    assert (names(*leaving(0), resized=["donor"]), names(*leaving(1), resized=["donor"])) == (["receiver"], [])


def test_nor_for_ever_beside_a_job_that_keeps_shrinking():
    cluster, waves = collect(leaving(1), SETTINGS), Waves(Timing())
    for now, chosen in ((0, 0), (599, 0), (600, 1)):
        jobs = [replace(j, last_resize=now) if j.key.name == "donor" else j for j in find_jobs(cluster, SETTINGS)[0]]
        assert len(waves.choose(plan_jobs(cluster, jobs, SETTINGS, now), [])) == chosen


def test_withdrawals_that_wait_hold_up_no_growth_elsewhere():
    hopeless = running("hopeless", ["a0", None], 2, nodeSelector={"pool": "none"})
    assert names(*nodes(1), *hopeless, *running("grows", ["a0"], 4, gpu=1)) == ["grows"]


def test_the_many_workers_of_one_namespace_hold_up_only_its_own_growths():
    many = running(
        "many", ["a0"] + [None] * 600, 601, cpu="1m", memory="1Mi", namespace="busy", nodeSelector={"pool": "a"}
    )
    own, other = (
        running(name, ["b0"], 2, gpu=1, namespace=name, nodeSelector={"pool": "b"}) for name in ("busy", "other")
    )
    assert names(*nodes(8), *nodes(1, pool="b"), *many, *own, *other) == ["other"]
