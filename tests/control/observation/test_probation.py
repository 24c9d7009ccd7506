import json
import time

from autoscaler.model.times import parse_time
from tests.control.running import events, given, resizes, size
from tests.support.builders import job, node
from tests.support.health import crash_loop, status


def given_a_job(live):
    bert = job("bert", 2, max=4, gpu=1, restartPolicy="OnFailure")
    bert["spec"]["backoffLimit"] = 10000
    given(live, node("a", gpu=4), bert)


def set_status(live, given):
    for worker in live.list("Pod"):
        if "deletionTimestamp" not in worker["metadata"]:
            live.patch("Pod", worker["metadata"]["name"], {"status": given}, subresource="status")


def record(live):
    return json.loads(live.get("Job", "bert")["metadata"]["annotations"]["autoscale/record"])[0]


def test_a_growth_that_crashes_is_rolled_back_once_across_kills(live, spawn):
    given_a_job(live)
    flags = ("watch", "--apply", "--lease=off", "--listen=127.0.0.1:0", "--cooldown=0s", "--probation=2s")

    def killed(process):
        process.kill()
        process.wait()

    watch = spawn(live.kubeconfig, *flags, "--log-format=json")
    live.wait_until(lambda: size(live, "bert") == 4, "the growth")
    killed(watch)
    live.settle()
    set_status(live, crash_loop(record(live)["since"] + 1))

    watch = spawn(live.kubeconfig, *flags)
    live.wait_until(lambda: "GrowthRolledBack" in [reason for _, reason, _ in events(live)], "the rollback")
    assert 'autoscale_resizes_total{action="shrink",reason="regressed"} 1.0' in watch.get("/metrics")[1]
    killed(watch)
    live.settle()
    set_status(live, status(time.time(), ready=True))

    watch = spawn(live.kubeconfig, *flags, "--log-format=json")
    assert live.wait_until(lambda: watch.decisions, "a decision")[0]["reason"] == "regressed"
    assert resizes(live) == [("bert", 4), ("bert", 2)]


def test_the_back_off_ends_by_itself_and_doubles(live, step, clock):
    given_a_job(live)
    loop = step()
    for back_off in (1800, 3600):
        loop.until(lambda: size(live, "bert") == 4, "the growth")
        live.settle()
        set_status(live, crash_loop(clock.now + 30))
        clock.advance(600)
        loop.until(lambda: size(live, "bert") == 2, "the rollback")
        live.settle()
        set_status(live, status(clock.now, ready=True))
        loop.until_reason("bert", "regressed")
        resized = parse_time(live.get("Job", "bert")["metadata"]["annotations"]["autoscale/last-resize"])
        assert record(live)["backOffs"][0]["until"] - resized == back_off
        clock.advance(back_off)
