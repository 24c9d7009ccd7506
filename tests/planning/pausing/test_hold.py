import random
from dataclasses import replace

import pytest

from autoscaler.lifecycle.holds import granted
from autoscaler.model.job import Job, JobKey
from autoscaler.model.status import JobStatus
from autoscaler.model.times import format_time
from tests.planning.world import NOW, entry, plan_of, running
from tests.support.builders import job, node, pod

MAX_HOLD = 1800


def asking(until, **options):
    saving = job("saving", 4, 1, 8, gpu=1, annotations={"autoscale/hold-until": until})
    return entry(plan_of(node("a", gpu=4), running(saving, "aaaa"), pod("nb", gpu=1), **options), "saving")


def test_a_held_job_gives_way_only_afterwards():
    held = asking(format_time(NOW + 60))
    assert (held.action, held.reason, held.target, held.warnings) == ("hold", "held", 4, [])
    assert asking(format_time(NOW)).target == asking(format_time(NOW + 60), max_hold=0).target == 3


def test_it_gets_no_more_than_max_hold():
    held = asking("9999-01-01T00:00:00Z")
    assert held.message.endswith(format_time(NOW + MAX_HOLD))
    assert "max_hold is 30m" in held.warnings[0]


def test_a_bad_time_names_the_annotation_and_shows_a_good_one():
    assert asking("10m").message == "autoscale/hold-until: '10m' is not a time (write it like 2026-01-31T12:00:00Z)"


def minutes_held(ask):
    """A day of an owner who sets the annotation to `ask(now)` each minute, with the record written as `watch` does."""
    saving, held = Job(JobKey("default", "saving", "Job"), 4), []
    for now in range(int(NOW), int(NOW) + 86400, 60):
        hold = granted(saving := replace(saving, hold_until=ask(now)), MAX_HOLD, now)
        saving = replace(saving, status=JobStatus(hold=hold))
        held.append(bool(hold) and now < hold.until)
    return "".join("x" if minute else "." for minute in held)


def test_one_far_time_counts_once():
    assert minutes_held(lambda now: NOW + 10**6).rstrip(".") == "x" * 30


def test_renewing_it_gets_half_the_time():
    assert minutes_held(lambda now: now + 300) == ("x" * 30 + "." * 30) * 24


def test_regular_checkpoints_are_all_guarded():
    assert minutes_held(lambda now: now + 1800 if now % 600 < 120 else None) == ("xx" + "." * 8) * 144


@pytest.mark.parametrize("seed", range(5))
def test_no_way_of_asking_gets_more_than_max_hold_at_a_stretch(seed):
    rng = random.Random(seed)
    held = minutes_held(lambda now: None if rng.random() < seed / 20 else now + rng.choice([61, 900, 10**5]))
    assert 0 < max(map(len, held.split("."))) <= 30
