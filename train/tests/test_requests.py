"""The job's side of the protocol, with real workers."""

import os
import signal

import pytest

from tests.jobs import STOPPED, annotate, assert_same, wait_for

SCRIPTS = ["own_loop.py", *(pytest.param(name, marks=pytest.mark.e2e) for name in ("trainer.py", "lightning_fit.py"))]


def ready(running, id="7"):
    return wait_for(lambda: next((line for line in running.statuses() if line.get("ready") == id), None), "ready")


def asked(job, script, **request):
    """A job of two workers that has answered a request."""
    running = job(script, samples=79, pace=0.5)
    annotate(running.folder / "annotations")
    running.start(2)
    wait_for(running.steps_done, "the first step")
    annotate(running.folder / "annotations", **{"workers": 3} | request)
    status = ready(running)
    (running.folder / "hurry").touch()
    return running, status


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_request_is_answered_by_a_save_and_the_next_start_carries_on(job, script):
    running, status = asked(job, script)
    assert status["step"] == status["saved_step"] == running.steps_done()[-1]
    assert status["takes_requests"] and status["workers"] == 2
    os.kill(running.workers[1].pid, signal.SIGTERM)
    assert running.wait() == [STOPPED, STOPPED]
    assert running.steps_done()[-1] == status["step"]

    running.finish(3)  # The request is still on the pods.
    assert not any("ready" in line for line in running.statuses())
    assert [line["step"] for line in running.statuses()[:2]] == [status["step"], status["step"] + 1]
    assert_same(running, job(script, samples=79).finish(2))


@pytest.mark.parametrize("script", SCRIPTS)
def test_training_goes_on_when_a_request_is_withdrawn(job, script):
    running, _ = asked(job, script)
    annotate(running.folder / "annotations")
    assert running.wait() == [0, 0]
    assert_same(running, job(script, samples=79).finish(2))


def test_nobody_waits_past_until(job):
    running, _ = asked(job, "own_loop.py", seconds=8)
    assert running.wait() == [0, 0]
    assert [line["ready"] for line in running.statuses() if "ready" in line] == ["7"]


def test_a_request_that_takes_the_place_of_another_is_answered_too(job):
    running, first = asked(job, "own_loop.py")
    annotate(running.folder / "annotations", workers=1, id="8")
    assert ready(running, "8")["saved_step"] >= first["saved_step"]


def test_a_request_that_has_reached_one_pod_stops_all_and_every_pod_says_so(job):
    running = job("own_loop.py")
    annotate(running.folder / "second", workers=1)
    files = lambda rank: {"AUTOSCALE_ANNOTATIONS": str(running.folder / ("first", "second")[rank // 2])}  # noqa: E731
    status = ready(running.start(4, per_pod=2, environment=files))
    assert (status["workers"], status["sizes"]) == (2, [1, 2, 3, 4, 8])
    wait_for(lambda: status in running.statuses(2), "the second pod's line")
    assert running.statuses(1) == running.statuses(3) == running.steps_done() == []
