"""Under `throughput`, the job that is nearly done goes first."""

import json

from autoscaler.lifecycle.holds import latest_finish
from autoscaler.model.times import format_time
from tests.planning.world import NOW, plan_of, result_of, running, stored_after, targets
from tests.support.builders import job, node, priority_class

HOUR = 3600


def trainer(name, left, size=1, age=2 * HOUR, low=1, record=(), **fields):
    marks = {"autoscale/throughput": "1=1 64=64", "autoscale/record": json.dumps([dict(record)])}
    marks |= {} if left is None else {"autoscale/finishes-at": format_time(NOW + left)}
    manifest = job(name, size, low, 64, gpu=1, annotations=marks, **fields)
    manifest["metadata"]["creationTimestamp"] = format_time(NOW - age)
    return running(manifest, ["a"] * size)


def sizes(*manifests, policy="throughput"):
    return list(targets(plan_of(node("a", "512", "4Ti", gpu=24), *manifests, policy=policy)).values())


def test_jobs_are_weighted_by_their_rank_in_work_left():
    jobs = trainer("x", 2 * HOUR), trainer("y", 20 * HOUR), trainer("z", 21 * HOUR)
    assert sizes(*jobs) == [12, 8, 4]
    assert sizes(*jobs, policy="fair") == [8, 8, 8]


def test_a_job_does_not_rise_in_rank_by_being_larger():
    assert sizes(trainer("x", 2 * HOUR, size=8), trainer("y", 10 * HOUR)) == [8, 16]


def test_with_no_finish_time_or_one_long_past_age_decides():
    assert sizes(trainer("x", None), trainer("y", -HOUR)) == sizes(trainer("x", None), trainer("y", None)) == [12, 12]


def test_a_far_finish_time_is_no_gain_over_none():
    assert sizes(trainer("x", None), trainer("y", 1000 * HOUR)) == [12, 12]


def test_minimums_and_priorities_come_first():
    assert sizes(trainer("x", HOUR), trainer("y", 99 * HOUR, size=20, low=20)) == [4, 20]
    vip = trainer("y", 99 * HOUR, priorityClassName="high")
    assert sizes(priority_class("high", 1), trainer("x", HOUR), vip) == [1, 23]


def test_a_job_that_is_past_what_it_once_claimed_gains_nothing_by_claiming_again():
    other = trainer("y", None)
    assert sizes(trainer("x", HOUR, record={"due": NOW + 1}), other) == [17, 7]
    assert sizes(trainer("x", HOUR, record={"due": NOW}), other) == [12, 12]


def test_a_later_claim_does_not_put_off_the_first_and_a_resize_rescales_it():
    def state(left, **record):
        return result_of(node("a", gpu=2), trainer("x", left, record=record), policy="throughput").state.jobs[0]

    assert latest_finish(state(HOUR).job, NOW) == NOW + 2 * HOUR + 900
    assert latest_finish(state(HOUR, due=NOW + 60).job, NOW) == NOW + 60
    assert latest_finish(state(HOUR, due=NOW + 99 * HOUR).job, NOW) == NOW + 2 * HOUR + 900
    assert stored_after(state(HOUR, due=NOW + 2 * HOUR), 2).status.latest_finish == NOW + HOUR + 30
    assert stored_after(state(HOUR, due=NOW - 5), 2).status.latest_finish == NOW - 5
