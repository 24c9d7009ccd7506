"""Reserves, pauses and holds on the real control plane."""

import json

import pytest
from click.testing import CliRunner

from autoscaler.cli import main
from autoscaler.model.settings import Settings, SpeedSettings
from autoscaler.model.times import format_time, parse_time
from tests.control.running import events, given, planned, resizes, set_size, size
from tests.support.builders import job, node, pod
from tests.support.pauses import gpus


def autoscale(kubeconfig, *arguments, status=0):
    result = CliRunner().invoke(main, [*arguments, f"--kubeconfig={kubeconfig}"], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def later(running, clock, seconds):
    """Nothing but the timer that the loop has set itself gives it a reason to decide."""
    assert running.loop.reconciler.wake_at <= clock.now + seconds
    clock.advance(seconds)
    running.loop.informer.wake()


def test_twenty_pods_come_and_go_in_a_reserve_of_eight_and_cause_no_resize(live, run):
    given(live, *(node(name, "32", gpu=8) for name in "abc"), job("train", 1, max=24, gpu=1))
    running = run(settings=Settings(cooldown=0, reserve=(gpus(8),)))
    running.until(lambda: size(live, "train") == 16, "the growth")
    live.settle()
    for number in range(20):
        if number >= 3:
            live.delete("Pod", f"nb-{number - 3}", grace=0)
        live.create(pod(f"nb-{number}", gpu=1))
        running.until(lambda n=number: "nodeName" in live.get("Pod", f"nb-{n}")["spec"], "the notebook to bind")
        running.rounds(1)
    assert resizes(live) == [("train", 16)]
    live.create(pod("fourth", gpu=1))
    running.until(lambda: size(live, "train") == 12, "the reserve to be restored")
    live.settle()
    running.rounds()
    assert resizes(live) == [("train", 16), ("train", 12)]


def test_the_hours_of_a_reserve_wake_the_loop(live, run, clock):
    given(live, node("a", gpu=4), job("train", 4, 1, 4, gpu=1))
    # The clocks go forward during this night, so it has seven hours.
    clock.now, begins, ends = (parse_time(f"2099-03-{at}:00:00Z") for at in ("28T20", "28T21", "29T04"))
    night = gpus(2, when="Sat 22:00-06:00 Europe/Berlin")
    running = run(settings=Settings(cooldown=0, reserve=(night,), speed=SpeedSettings(logs=False)))
    running.until_reason("train", "at-max")
    for time, target in ((begins, 2), (ends, 4)):
        running.until(lambda t=time: running.loop.reconciler.wake_at == t, "its timer to be set")
        clock.now = time
        running.until(lambda t=target: size(live, "train") == t, "the resize")
        live.settle()
        clock.advance(3000)


def test_a_pause_survives_a_restart_and_ends_by_itself(live, run, clock):
    given(live, node("a", gpu=4), job("train", 4, 1, 4, gpu=1))
    first = run()
    first.until_reason("train", "at-max")
    autoscale(live.kubeconfig, "pause", "--for=2h", "--reason=INC-412")
    first.until_reason("train", "paused")
    live.create(pod("nb", gpu=1))
    first.until(lambda: [event[:2] for event in events(live)] == [("nb", "JobsPaused")], "the pod to be told")
    first.stop()
    second = run()
    assert second.until_reason("train", "paused").message.endswith("INC-412")
    second.rounds()
    assert (resizes(live), len(events(live))) == ([], 1)
    later(second, clock, 7260)
    second.until(lambda: size(live, "train") == 3, "the shrink")


def test_a_pause_takes_the_right_to_patch_its_namespace(live):
    given(live, node("a"), job("train", namespace="nlp"))
    rule = {"apiGroups": [""], "resources": ["namespaces"], "resourceNames": ["nlp"], "verbs": ["patch"]}
    admin = live.kubeconfig_for([rule])
    assert "no permission to patch namespaces/kube-system" in autoscale(admin, "pause", status=3).lower()
    autoscale(admin, "pause", "-n", "nlp", "--growth-only")
    assert "Still in force: growth in namespace nlp" in autoscale(live.kubeconfig, "resume")
    autoscale(admin, "resume", "-n", "nlp")
    assert "annotations" not in live.get("Namespace", "nlp")["metadata"]
    assert "no namespace npl" in autoscale(live.kubeconfig, "pause", "-n", "npl", status=2)


@pytest.mark.parametrize(("readable", "said"), [(["namespaces"], "a budget covers its pods"), ([], "it is paused")])
def test_a_job_is_left_alone_where_its_guards_may_not_be_seen(live, readable, said):
    given(live, node("a", gpu=2), job("train", 2, 1, 4, gpu=1))
    live.create(pod("nb", gpu=1))
    rule = {"apiGroups": ["", "batch"], "resources": ["nodes", "pods", "jobs", *readable], "verbs": ["list"]}
    plan = json.loads(autoscale(live.kubeconfig_for([rule]), "plan", "-o", "json"))
    (train,) = plan["jobs"]
    assert (train["target"], train["reason"]) == (2, "unread")
    assert said in train["message"]


def test_a_hold_is_bounded_across_a_restart_and_when_its_record_is_wiped(live, run, clock):
    def annotate(**values):
        live.patch("Job", "train", {"metadata": {"annotations": {f"autoscale/{k}": v for k, v in values.items()}}})

    def record():
        return live.get("Job", "train")["metadata"]["annotations"].get("autoscale/record")

    given(live, node("a", gpu=4), job("train", 4, 1, 4, gpu=1))
    annotate(**{"hold-until": format_time(clock.now + 1500)})
    live.create(pod("nb", gpu=1))
    first = run()
    first.until(record, "the hold to be recorded")
    first.stop()
    end = format_time(clock.now + 1800)
    clock.advance(1200)
    second = run()
    second.until_reason("train", "held")
    annotate(**{"hold-until": format_time(clock.now + 1500), "record": None})
    second.until(lambda: record() and planned(second.loop, "train", "held").message.endswith(end), "the bound")
    later(second, clock, 600)
    second.until(lambda: size(live, "train") == 3, "the shrink")


def test_a_resize_by_hand_outlasts_a_restart(live, run, clock):
    given(live, node("a", gpu=4), job("train", 4, 1, 4, gpu=1))
    first = run(cooldown=120)
    first.until_reason("train", "at-max")
    set_size(live, "train", 2)
    first.until(lambda: "autoscale/record" in live.get("Job", "train")["metadata"]["annotations"], "the record")
    first.stop()
    live.settle()
    second = run(cooldown=120)
    second.until_reason("train", "set-by-hand")
    later(second, clock, 86400)
    assert resizes(live) == []
