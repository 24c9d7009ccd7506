import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autoscaler.model.settings import SpeedSettings
from autoscaler.model.times import format_time
from autoscaler.speed.curve import estimate, is_slower
from autoscaler.speed.estimator import Estimator
from tests.planning.world import NOW, entry, plan_of, running
from tests.speed.search import PEAKS_AT_6, SCALES_WELL, near_the_peak, resizes_of, run, undone_share
from tests.support.builders import job, node

POLICIES = pytest.mark.parametrize("policy", ["fair", "throughput"])


def test_with_10_percent_noise_under_1_percent_of_barely_good_growths_are_undone():
    assert undone_share(0.05) < 0.01


def test_with_10_percent_noise_a_bad_growth_is_undone():
    assert undone_share(-0.15, 100) > 0.95


@POLICIES
@pytest.mark.parametrize("shape", PEAKS_AT_6)
def test_a_job_settles_near_its_peak_in_six_resizes(shape, policy):
    for start in (1, 2):
        made = resizes_of(PEAKS_AT_6[shape], start, start, policy, hours=2)
        assert made[-1][0] in near_the_peak(PEAKS_AT_6[shape]), made
        assert len(made) <= 6, made


@POLICIES
@pytest.mark.parametrize("shape", SCALES_WELL)
def test_a_job_that_scales_well_doubles_up_to_its_maximum(shape, policy):
    assert [size for size, _ in resizes_of(SCALES_WELL[shape], 2, 0, policy, hours=1)] == [4, 8, 16]


@pytest.mark.parametrize(
    "speeds",
    [[math.nan] * 100, [math.inf] * 100, [-1] * 100, [100] * 100, [10, 300] * 50, [0] * 20],
    ids=["NaN", "infinite", "negative", "frozen since the resize", "wild", "still loading"],
)
def test_a_bad_signal_measures_nothing(speeds):
    estimator = Estimator(180)
    run(estimator, 8, run(estimator, 4, 0, [100] * 100), speeds)
    assert estimator.curve == ((4, 100),)


def test_a_job_that_does_no_work_after_a_growth_is_slower():
    estimator = Estimator(180)
    run(estimator, 8, run(estimator, 4, 0, [100] * 100), [0] * 100)
    assert is_slower(estimator.curve, 4, 8)


@pytest.mark.parametrize(("known", "speed", "expected"), [({}, 100, 100), ({}, 190, None), ({4: 110}, 100, 110)])
def test_a_few_samples_are_enough_for_a_new_smaller_size_that_is_plainly_slower(known, speed, expected):
    estimator = Estimator(180, (*known.items(), (8, 200)))
    estimator.at_size(0, 8, 0)
    estimator.at_size(1, 4, 1)
    for i, noise in enumerate([0.9, 1.1] * 4):
        estimator.add_speed(estimator.settled_at + 15 * i, speed * noise)
    assert dict(estimator.curve).get(4) == expected


def test_work_that_gets_harder_moves_the_whole_curve():
    estimator = Estimator(180, ((4, 100), (8, 180)))
    estimator.at_size(0, 8, 0)
    for at in range(180, 2000, 15):
        estimator.add_speed(at, 90)
    assert estimator.curve == ((4, 50), (8, 90))


def test_progress_gives_the_finish_time_and_the_cost_of_a_restart():
    estimator = Estimator(60)
    for at in range(0, 1200, 10):
        size = 2 if at <= 600 else 4
        estimator.at_size(at, size, 0 if size == 2 else 620)
        estimator.add_progress(at, (min(at, 600) + 2 * max(at - 645, 0)) / 10000)
        estimator.add_speed(at, size * 50 + at % 20 / 10)
        if at == 600:
            assert estimator.finishes_at() == pytest.approx(10000)
    assert estimator.finishes_at() == pytest.approx(645 + 4700)
    assert estimator.restart_cost == pytest.approx(45)


@pytest.mark.parametrize(("in_a_log", "cost"), [(True, 90), (False, None)])
def test_without_progress_a_gap_in_a_log_is_the_cost_of_a_restart(in_a_log, cost):
    estimator = Estimator(180, ((2, 100),))
    estimator.silent_when_idle = in_a_log
    estimator.at_size(0, 2, 0)
    estimator.at_size(1000, 4, 1010)
    for at in range(1090, 2000, 15):
        estimator.add_speed(at, 190)
    assert estimator.restart_cost == cost


def test_a_bar_that_starts_over_gives_no_finish_time():
    estimator = Estimator(60)
    estimator.at_size(0, 2, 0)
    for at in range(0, 1000, 10):
        estimator.add_progress(at, at % 400 / 400)
    assert estimator.finishes_at() is None


def test_the_model_finds_a_curve_of_its_own_form_from_three_sizes_that_show_it_bend():
    def speed(n):
        return 1 / (1 / n + 0.05 + 0.03 * n)

    found = estimate(tuple((n, speed(n)) for n in (2, 4, 8)), (), 16)
    assert dict(found) == pytest.approx({n: speed(n) for n in range(1, 17)})


def planned(size, observed=None, declared=None, ready=NOW - 9000, **options):
    given = {"autoscale/observed-throughput": observed, "autoscale/throughput": declared}
    manifests = running(job("bert", size, max=16, gpu=1, annotations={k: v for k, v in given.items() if v}), "a" * size)
    for worker in manifests[1:]:
        worker["status"]["conditions"][0]["lastTransitionTime"] = format_time(ready)
    found = entry(plan_of(node("a", 64, gpu=16), manifests, **options), "bert")
    return found.target, found.reason


@POLICIES
@pytest.mark.parametrize(
    ("size", "observed", "declared", "expected"),
    [
        (2, "2=200", None, (4, "measuring")),
        (4, "2=200", None, (4, "measuring")),
        (6, "2=200 4=340 6=400 8=370", None, (6, "peak")),
        (8, "2=200 4=340 6=400 8=385", None, (8, "peak")),
        (8, "2=200 4=340 6=400 8=300", None, (6, "peak")),
        (8, "4=350 8=200", "4=350 8=600", (4, "peak")),
        (4, "4=7", "1=100 4=350 8=600", (8, "peak")),
        (16, "1=100 2=180 4=270", None, (16, "at-max")),
    ],
)
def test_measured_speed_counts_under_both_policies(size, observed, declared, expected, policy):
    assert planned(size, observed, declared, policy=policy) == expected


def test_a_new_job_waits_to_show_whether_it_reports_a_speed():
    speed = SpeedSettings(logs=True)
    assert planned(2, ready=NOW - 100, speed=speed) == (2, "measuring")
    assert planned(2, ready=NOW - 300, speed=speed) == planned(2, ready=NOW - 100) == (16, "at-max")


SIZES = st.sampled_from([1, 2, 3, 4, 5, 8, 16, 17, 1000, 2**31 - 1])


def curves(*speeds):
    points = st.dictionaries(SIZES, st.sampled_from(speeds), max_size=5)
    return points.map(lambda found: " ".join(f"{size}={speed}" for size, speed in found.items()))


@settings(max_examples=100)
@given(
    st.sampled_from([1, 4, 16]),
    curves(2e-30, 1, 1.5, 100, 9e29),
    curves(1e-300, 1, 2, 1e308),
    st.sampled_from(["fair", "throughput"]),
)
def test_no_speeds_that_an_owner_writes_can_stop_a_plan(size, observed, declared, policy):
    assert 1 <= planned(size, observed, declared, policy=policy)[0] <= 16


@pytest.mark.parametrize(
    ("age", "settle", "high", "policy", "target"),
    [
        (10, 180, 16, "throughput", 4),
        (180, 180, 16, "throughput", 1),
        (10, 59, 16, "throughput", 1),
        (10, 180, 8, "throughput", 1),
        (10, 180, 16, "fair", 1),
    ],
)
def test_a_job_that_was_just_created_has_a_head_start_where_settling_is_slow(age, settle, high, policy, target):
    manifest = job("bert", 1, max=high, gpu=1)
    manifest["metadata"]["creationTimestamp"] = format_time(NOW - age)
    manifests = running(manifest, "a")
    manifests[1]["status"]["conditions"][0]["lastTransitionTime"] = format_time(NOW - 5)
    speed = SpeedSettings(logs=True, settle=settle)
    found = entry(plan_of(node("a", 64, gpu=16), manifests, speed=speed, policy=policy), "bert")
    assert (found.target, found.reason) == (target, "measuring")


@POLICIES
def test_two_sizes_that_show_no_gain_do_not_send_a_job_to_its_minimum(policy):
    assert planned(8, "4=29 8=16", policy=policy)[0] in (4, 5, 6)


@POLICIES
@pytest.mark.parametrize(
    ("size", "observed", "declared", "target"),
    [
        (8, "8=100 16=60", None, 4),
        (16, "8=100 16=103", None, 4),
        (4, "8=100 16=103", None, 4),
        (16, "8=100 16=160", None, 16),
        (8, "8=100 12=67 16=50", None, 4),
        (8, "8=100 16=60", "4=1 8=2 16=1", 8),
    ],
)
def test_a_job_that_gained_nothing_over_its_smallest_size_tries_half_of_that(size, observed, declared, target, policy):
    assert planned(size, observed, declared, policy=policy)[0] == target
