import random
from dataclasses import replace

import pytest

from autoscaler.control.timing import Timing
from autoscaler.control.waves.gpus_at_risk import gpus_at_risk
from autoscaler.control.waves.sequence import Waves
from autoscaler.control.waves.shares import Shares
from autoscaler.dryrun import plan, plan_jobs
from autoscaler.fit.node_state import NodeState
from autoscaler.model.job import JobKey
from autoscaler.model.limits import NO_LIMITS, JobLimits, Limits
from autoscaler.model.reasons import Reason
from autoscaler.sources.decode import collect
from autoscaler.workloads import find_jobs
from tests.control.running import given, resizes, unbound
from tests.control.test_apply import apply
from tests.control.waves.test_selection import SETTINGS, running, wave
from tests.planning.reserve.test_reserve import gpus
from tests.support.builders import GPU, node, pod, quota

HUNGRY = JobKey("default", "hungry", "Job", "batch")


def cluster(narrow=4):
    """A narrow node is filled by 2 hungry workers and 6 lean ones. A third hungry one there strands a GPU."""
    wide = [node(f"wide{i}", 128, "128Gi", 4) for i in range(2)]
    return [*wide, *(node(f"narrow{i}", 64, "64Gi", 8) for i in range(narrow)), node("home", 18, "18Gi", 2)]


def hungry(where=("home",), **options):
    return running("hungry", where, 32, cpu=12, memory="12Gi", gpu=1, **options)


def lean(**options):
    return running("lean", ["home"], 32, cpu=6, memory="6Gi", gpu=1, **options)


def planned(*manifests, settings=SETTINGS):
    return {job.name: job.target for job in plan(collect(manifests, settings), settings, 0).jobs}


def sizes(*manifests, **options):
    return {job.name: job.target for job in wave(*manifests, **options)}


def test_a_job_stops_short_of_its_plan_where_its_last_worker_would_strand_a_gpu():
    assert planned(*cluster(), *hungry(), *lean())["hungry"] == 18
    (first,) = wave(*cluster(), *hungry(), *lean())
    assert (first.name, first.target, sum(first.placements.values())) == ("hungry", 17, 16)
    assert first.why == "stops at 17: the rest of the room is left to other jobs, so that fewer GPUs are stranded"


@pytest.mark.parametrize("cooldown", ["0s", "2m"])
def test_every_gpu_is_used_under_the_real_scheduler_with_one_resize_each(live, cooldown):
    *others, home = cluster()
    given(live, home, hungry()[0], lean()[0])
    given(live, *others)
    _, report, _ = apply(live.kubeconfig, f"--cooldown={cooldown}")
    assert resizes(live) == [("hungry", 17), ("lean", 25)]
    assert (report["load"][GPU]["after"], unbound(live)) == (1, [])


NOT_ONLY_NODES = {
    "a quota": ([quota("gpus", {f"requests.{GPU}": 41})], {}),
    "a pending pod": ([node("spare", 1, "1Gi", 1), pod("urgent", None, 1, "1Gi", 1)], {}),
    "a reserve": ([node("spare", 1, "1Gi", 1)], {"reserve": (gpus(1),)}),
}


@pytest.mark.parametrize(("more", "settings"), NOT_ONLY_NODES.values(), ids=NOT_ONLY_NODES)
def test_the_plan_s_sizes_stand_where_the_forecast_does_not_know_all(more, settings):
    manifests, settings = [*cluster(), *hungry(), *lean(), *more], replace(SETTINGS, **settings)
    chosen = sizes(*manifests, settings=settings)
    assert chosen
    assert chosen.items() <= planned(*manifests, settings=settings).items()


def test_they_stand_between_jobs_of_different_priority():
    manifests = [*cluster(), *hungry(priority=10), *lean()]
    chosen = sizes(*manifests)
    assert chosen
    assert chosen.items() <= planned(*manifests).items()


def test_a_size_that_the_api_server_refused_since_the_first_wave_is_not_asked_for_again():
    manifests, waves = [*cluster(), *hungry(), *lean()], Waves(Timing())
    assert sizes(*manifests, waves=waves) == {"hungry": 17}
    limits = Limits({HUNGRY: JobLimits(refused_growth=(10, Reason("write-failed", "denied")))})
    assert sizes(*manifests, waves=waves, limits=limits).get("hungry", 1) < 10


def follow(shares, *manifests, limits=NO_LIMITS):
    """The plan's sizes, and the shares after it."""
    state = collect(manifests, SETTINGS)
    result, node_state = plan_jobs(state, find_jobs(state, SETTINGS)[0], SETTINGS, 0, limits), NodeState(state)
    shares.follow(result, gpus_at_risk(result, node_state, ()), node_state)
    return {job.name: job.target for job in result.plan.jobs}, {key.name: size for key, size in shares.sizes.items()}


def test_the_first_plan_s_sizes_stand_when_a_later_plan_packs_the_nodes_otherwise():
    shares = Shares()
    first, _ = follow(shares, *cluster(), *hungry(), *lean())
    later, kept = follow(shares, *cluster(), *hungry(["home", *["narrow0"] * 5]), *lean())
    assert kept == first != later


def test_a_job_with_a_refused_size_near_its_plan_has_no_share_to_go_beyond():
    limits = Limits({HUNGRY: JobLimits(refused_growth=(20, Reason("write-failed", "denied")))})
    targets, shares = follow(Shares(), *cluster(), *hungry(), *lean(), limits=limits)
    assert (targets["hungry"], list(shares)) == (18, ["lean"])


def third(maximum=32, **options):
    return running("third", ["wide0"], maximum, cpu=4, memory="4Gi", gpu=1, **options)


CHANGES = {
    "a job has gone": list,
    "a maximum is lower": lambda: third(3),
    "a minimum is higher": lambda: third(annotations={"autoscale/min-replicas": "24"}),
    "other pods have taken CPU": lambda: [*third(), *(pod(f"web{i}", f"narrow{i}", 40, "1Gi") for i in range(3))],
}


@pytest.mark.parametrize("changed", CHANGES.values(), ids=CHANGES)
def test_shares_do_not_outlast_what_they_rest_on(changed):
    shares, others = Shares(), [*cluster(), *hungry(), *lean()]
    _, before = follow(shares, *others, *third())
    assert follow(shares, *others, *changed()) == follow(Shares(), *others, *changed())
    assert {key.name: size for key, size in shares.sizes.items()} != before


def test_they_end_when_another_pod_waits_for_a_gpu():
    shares, manifests = Shares(), [*cluster(), *hungry(), *lean()]
    assert follow(shares, *manifests)[1]
    assert not follow(shares, *manifests, pod("urgent", None, 1, "1Gi", 1))[1]


def test_a_job_is_not_cut_to_a_size_at_which_it_gains_nothing():
    settings = replace(SETTINGS, policy="throughput")
    manifests = [*cluster(), *hungry(annotations={"autoscale/throughput": "1=1 8=8 17=8 18=18 32=18.9"}), *lean()]
    targets, chosen = planned(*manifests, settings=settings), sizes(*manifests, settings=settings)
    assert targets["hungry"] == 18
    assert chosen
    assert all(size * 1.1 >= targets[name] for name, size in chosen.items())


def test_shares_are_worked_out_again_when_room_comes_free():
    waves = Waves(Timing())
    assert sizes(*cluster(), *hungry(), *lean(), waves=waves) == {"hungry": 17}
    larger = [*cluster(narrow=6), *hungry(), *lean()]
    ((name, size),) = sizes(*larger, waves=waves).items()
    assert size * 1.1 >= planned(*larger)[name]


@pytest.mark.parametrize("seed", range(3))
def test_a_size_is_an_allowed_one_and_within_the_stated_factor_of_the_plan_s(seed):
    rng, changed = random.Random(seed), 0
    for _ in range(12):
        manifests = [node(f"n{i}", rng.choice([48, 64, 128]), "1Ti", rng.choice([4, 8])) for i in range(14)]
        manifests.append(node("home", 400, "4Ti", 4))
        for name, cpu in (("hungry", rng.choice([12, 16])), ("lean", rng.choice([3, 6]))):
            even = {"autoscale/sizes": ",".join(map(str, range(2, 81, 2)))}
            manifests += running(name, ["home"] * 2, 80, cpu=cpu, gpu=1, annotations=even)
        targets = planned(*manifests)
        for name, size in sizes(*manifests).items():
            assert size % 2 == 0
            assert targets[name] / 1.5 <= size <= targets[name] * 1.5
            changed += size != targets[name]
    assert changed
