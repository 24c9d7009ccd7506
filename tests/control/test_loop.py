import json

import pytest
from click.testing import CliRunner

from autoscaler.cli import main
from autoscaler.control.waves import WITHDRAWAL_DELAY
from autoscaler.dryrun import plan
from autoscaler.model.settings import Settings
from autoscaler.model.times import format_time, parse_time
from autoscaler.sources.kube.client import connect
from autoscaler.sources.kube.list_once import read_cluster
from tests.control.running import (
    NEVER_SCHEDULED,
    bind_worker,
    events,
    given,
    refuse,
    resizes,
    set_size,
    size,
    status,
    unbound,
)
from tests.support.builders import job, node, pod, quota
from tests.support.proxy import refusal


def test_nothing_is_decided_until_every_kind_is_in_the_accounts(live, proxy, run, caplog):
    given(live, node("a", gpu=4), pod("busy", "a", gpu=2), job("bert", 1, max=4, gpu=1))
    go = proxy.hold("pods")
    running = run(proxy.kubeconfig)
    running.until(lambda: [r.kind for r in list(running.loop.informer.missing)] == ["Pod"], "all but the pods")
    assert (running.loop.ready, running.loop.reconciler.plans) == (False, 0)
    go.set()
    running.until_reason("bert", "no-node-fits")
    running.rounds()
    assert resizes(live) == [("bert", 2)]
    assert any(message.startswith("Read 1 nodes, 2 pods and 1 workloads in") for message in caplog.messages)


def test_after_a_lost_watch_nothing_is_written_until_the_accounts_are_whole(live, proxy, run):
    given(live, node("a", gpu=4), job("bert", 1, max=1, gpu=1))
    running = run(proxy.kubeconfig)
    running.until_reason("bert", "at-max")
    go = proxy.hold("pods")
    proxy.watching("pods")[0].cut()
    running.until(lambda: running.loop.state == "lost", "the loss to be noticed")
    live.create(pod("unseen", "a", gpu=2))
    live.patch("Job", "bert", {"metadata": {"annotations": {"autoscale/max-replicas": "4"}}})
    (workload,) = running.loop.informer.cluster.workloads
    running.until(lambda: "'4'" in str(running.loop.informer.cluster.workloads[workload].body), "the new maximum")
    go.set()
    running.until_reason("bert", "no-node-fits")
    running.rounds()
    assert resizes(live) == [("bert", 2)]


def test_our_own_write_counts_before_the_watches_bring_it(live, proxy, run):
    given(live, node("a", gpu=4), job("first", 1, max=1, gpu=1), job("second", 1, max=1, gpu=1))
    running = run(proxy.kubeconfig, cooldown=120)
    running.until_reason("first", "at-max")
    (jobs,), (pods,) = proxy.watching("jobs"), proxy.watching("pods")
    jobs.mute()
    pods.mute()
    for name, reason in (("first", "at-max"), ("second", "no-node-fits")):
        raised = live.patch("Job", name, {"metadata": {"annotations": {"autoscale/max-replicas": "3"}}})
        jobs.inject({"type": "MODIFIED", "object": raised})
        running.until(lambda: resizes(live), "a resize")
        running.until_reason(name, reason)
        running.rounds()
    assert [write.status for write in live.audit.writes() if write.verb == "patch"] == [200]


def test_an_event_between_the_plan_and_the_wait_wakes_the_loop(live, step):
    given(live, node("a", gpu=1), job("bert", 1, max=2, gpu=1))
    stepped = step()
    stepped.until_reason("bert", "no-node-fits")
    # No scheduler or controller answers a new node with an event of its own, so this is the only one.
    live.create(node("b", gpu=1))
    live.wait_until(lambda: stepped.loop.informer.backlog, "the event to arrive")
    stepped.until(lambda: size(live, "bert") == 2, "the growth")


def test_a_cooldown_that_ends_between_the_plan_and_the_wait_wakes_the_loop(live, step, clock):
    clock.advance(3600)  # A job that the server made after its last resize would count as resized by hand then.
    given(live, node("a"), job("bert", 1, max=2, annotations={"autoscale/last-resize": format_time(clock.now)}))
    stepped = step(cooldown=3600)
    stepped.until_reason("bert", "cooldown")
    clock.advance(3600)
    stepped.until(lambda: size(live, "bert") == 2, "the growth")


def test_a_back_off_that_ends_between_the_plan_and_the_wait_wakes_the_loop(live, proxy, step, clock):
    given(live, node("a"), job("bert", 1, max=2))
    refusals = [refusal(403, "admission webhook denied the request")]
    proxy.intercept = lambda request: refusals.pop() if request.verb == "patch" and refusals else None
    stepped = step(proxy.kubeconfig, back_off=36_000)
    stepped.until_reason("bert", "write-failed")
    clock.advance(3600)
    stepped.until(lambda: size(live, "bert") == 2, "the second try")


def test_a_terminating_pod_that_becomes_stuck_wakes_the_loop(live, run, clock):
    given(live, node("a", gpu=3), job("bert", 2, max=2, gpu=1), pod("stuck", "a", gpu=1, terminating=True))
    given(live, pod("urgent", gpu=1))
    running = run()
    running.until_reason("bert", "at-max")
    running.rounds()
    assert resizes(live) == []
    clock.now = parse_time(live.get("Pod", "stuck")["metadata"]["deletionTimestamp"]) + 300
    running.until(lambda: "nodeName" in live.get("Pod", "urgent")["spec"], "the pod to get room")
    assert resizes(live) == [("bert", 1)]


def test_a_clock_that_is_ahead_does_not_take_the_pods_of_a_shrink_for_stuck(live, run, clock):
    given(live, node("a", gpu=4), job("bert", 4, max=4, gpu=1))
    for worker in live.list("Pod"):
        live.kubelet.hold(worker["metadata"]["name"])
    given(live, pod("urgent", gpu=1))
    clock.advance(3600)
    running = run()
    running.until(lambda: running.loop.informer.cluster.terminating, "a pod to be removed")
    running.rounds()
    assert resizes(live) == [("bert", 3)]


def test_a_cluster_at_rest_sees_no_write_and_no_repeated_line(live, run, caplog):
    given(live, node("a", gpu=2), job("blocked", 1, max=8, gpu=1), pod("hopeless", gpu=64), pod("other", "a"))
    running = run(lease=("default", "autoscale"))
    running.until(lambda: size(live, "blocked") == 2, "the growth")
    live.settle()
    running.until_reason("blocked", "no-node-fits")
    running.rounds()
    mark, lines = live.audit.mark(), len(caplog.messages)
    for number in range(5):
        live.patch("Pod", "other", {"metadata": {"labels": {"number": str(number)}}})
        running.rounds(1)
    running.until(lambda: live.audit.writes(since=mark), "the Lease to be renewed")
    assert {write.resource for write in live.audit.writes(since=mark)} == {"leases"}
    assert caplog.messages[lines:] == []


def test_a_burst_is_merged_and_noise_is_not_planned_for(live, step):
    given(live, node("a"))
    stepped = step(apply=False)
    reconciler, informer = stepped.loop.reconciler, stepped.loop.informer
    stepped.until(lambda: reconciler.plans, "the first plan")
    for field, plans in (("annotations", 0), ("labels", 1)):
        before = reconciler.plans
        for number in range(60):
            live.patch("Node", "a", {"metadata": {field: {"number": str(number)}}})
        live.wait_until(lambda: informer.backlog >= 60, "the events to arrive")
        stepped.until(lambda: not informer.backlog, "them to be processed")
        assert reconciler.plans == before + plans
    assert informer.cluster.nodes["a"].labels["number"] == "59"


def test_a_dry_run_says_what_it_would_do_and_writes_nothing(live, run, caplog):
    given(live, node("a"), job("bert", 1, max=4))
    running = run(apply=False)
    running.until_reason("bert", "at-max")
    running.rounds()
    said = [message for message in caplog.messages if "bert" in message]
    assert said == ["would grow Job default/bert from 1 to 4 (limit: at-max): up to its maximum of 4"]
    assert live.audit.writes() == []


def test_a_receiver_grows_once_and_only_when_the_donors_pods_are_gone(live, run):
    given(live, node("a", 64, gpu=8), job("rich", 7, max=8, gpu=1), job("poor", 1, max=8, gpu=1))
    leavers = [
        p["metadata"]["name"] for p in live.list("Pod", labels="batch.kubernetes.io/job-completion-index in (5,6)")
    ]
    for name in leavers:
        live.kubelet.hold(name)
    running = run(cooldown=120)
    running.until(lambda: resizes(live), "the shrink")
    for left in (2, 1):
        running.until(lambda left=left: len(running.loop.informer.cluster.terminating) == left, "a pod to go")
        live.settle()
        running.rounds()
        assert resizes(live) == [("rich", 4)]
        live.kubelet.release(leavers.pop())
    running.until(lambda: len(resizes(live)) > 1, "the growth")
    assert (resizes(live), unbound(live)) == ([("rich", 4), ("poor", 4)], [])


def test_growth_that_waits_for_another_pod_names_it(live, run, clock, caplog):
    given(live, node("a", gpu=8), node("b", gpu=8), job("bert", 1, max=16, cpu="100m", gpu=1))
    live.create(pod("ghost", gpu=4, **NEVER_SCHEDULED))
    running = run()
    running.until(lambda: running.loop.reconciler.waves.awaited, "the wait")
    running.rounds()
    clock.advance(4)
    running.until(lambda: "Waiting for default/ghost to bind." in caplog.messages, "the wait to be told of")
    assert resizes(live) == []
    live.delete("Pod", "ghost")
    running.until(lambda: size(live, "bert") == 16, "the growth")


@pytest.mark.parametrize("make", [pod, lambda name, **spec: job(name, 1, max=2, **spec)], ids=["pod", "job"])
def test_a_pod_that_had_room_and_did_not_bind_loses_it_also_after_a_restart(live, run, clock, make):
    given(live, node("a", 64, gpu=8), job("bert", 4, max=8, gpu=1), make("ghost", gpu=4, **NEVER_SCHEDULED))
    refuse(live, "ghost")
    running = run()
    running.until_reason("bert", "no-node-fits")
    running.rounds()
    assert resizes(live) == []
    clock.advance(120)
    running.until(lambda: resizes(live), "the room to be given up")
    live.settle()
    running.stop()
    cluster = read_cluster(connect(live.kubeconfig, None), Settings())
    (ghost,) = plan(cluster, Settings(), clock()).waiting
    assert (ghost.status, ghost.reason) == ("unplaceable", "cannot-judge")

    running = run()
    running.until_reason("bert", "at-max")
    running.rounds()
    assert resizes(live) == [("bert", 8)]
    assert [(w.status, w.reason) for w in running.loop.reconciler.plan.waiting] == [("unplaceable", "cannot-judge")]
    assert [reason for _, reason, _ in events(live) if reason != "ScaledUp"] == ["DidNotBind"]
    clock.advance(3600)
    running.until(lambda: len(resizes(live)) > 1, "one more try")
    assert resizes(live)[1] == ("bert", 4)


def test_a_job_whose_scheduler_is_absent_takes_nothing_and_does_not_grow(live, run, clock):
    given(live, node("a", 64, gpu=8), job("good", 8, max=8, gpu=1))
    running = run()
    running.until_reason("good", "at-max")
    given(live, job("stuck", 4, 4, 8, gpu=1, **NEVER_SCHEDULED))
    for seconds in (0, 300, 3600):
        clock.advance(seconds)
        running.until_reason("stuck", "workers-pending")
        running.rounds()
    assert resizes(live) == []


def test_after_a_refused_shrink_the_pod_gets_room_from_smaller_ones(live, run):
    given(live, node("a", 64, gpu=12), job("floored", 8, max=8, gpu=1), job("small", 4, 2, 4, gpu=1))
    rule = {"apiGroups": ["batch"], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["jobs"]}
    check = {"expression": "object.metadata.name != 'floored' || object.spec.parallelism >= 6"}
    policies = {
        "ValidatingAdmissionPolicy": {"matchConstraints": {"resourceRules": [rule]}, "validations": [check]},
        "ValidatingAdmissionPolicyBinding": {"policyName": "floor", "validationActions": ["Deny"]},
    }
    for kind, spec in policies.items():
        live.create(
            {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "floor"}, "spec": spec}
        )

    def refused():
        try:
            live.kubectl("patch", "job", "floored", "--dry-run=server", '-p={"spec":{"parallelism":1,"completions":1}}')
        except Exception as error:
            return "floor" in str(error)

    live.wait_until(refused, "the policy to take effect")
    live.create(pod("urgent", gpu=4))
    run().until(lambda: "nodeName" in live.get("Pod", "urgent")["spec"], "the pod to get room")
    assert sorted(resizes(live)) == [("floored", 6), ("small", 2)]


def test_only_the_workers_that_did_not_bind_are_taken_back(live, run, clock):
    given(live, node("a"), job("stuck", 1, max=4, **NEVER_SCHEDULED))
    bind_worker(live, "stuck")
    running = run(bind_timeout=3600)
    live.wait_until(lambda: len(live.list("Pod")) == 4, "the new pods")
    bind_worker(live, "stuck", 1)
    statuses = running.loop.reconciler.statuses
    running.until(lambda: [job.status.unbound for job in list(statuses)] == [2], "the binding to be seen")
    clock.advance(3600)
    running.until(lambda: len(resizes(live)) > 1, "the growth to be taken back")
    running.rounds(1)  # Until then, the plan is the one that took it back.
    assert "backing off until" in running.until_reason("stuck", "taken-back").message
    assert resizes(live) == [("stuck", 4), ("stuck", 2)]


def test_growth_up_to_a_quota_is_not_withdrawn_when_the_quota_is_seen_before_the_pods(live, proxy, run):
    given(live, node("a"), quota("pods", {"pods": 3}), job("bert", 1, max=1))
    running = run(proxy.kubeconfig)
    running.until_reason("bert", "at-max")
    (pods,) = proxy.watching("pods")
    pods.mute()
    live.patch("Job", "bert", {"metadata": {"annotations": {"autoscale/max-replicas": "8"}}})
    running.until_reason("bert", "withdrawn")
    pods.cut()
    running.until_reason("bert", "quota")
    assert resizes(live) == [("bert", 3)]


def test_a_worker_that_lost_its_room_is_withdrawn(live, run, clock):
    given(live, node("a", gpu=2), job("bert", 3, max=3, gpu=1))
    running = run()
    running.until_reason("bert", "withdrawn")
    running.rounds()
    assert resizes(live) == []
    clock.advance(WITHDRAWAL_DELAY)
    running.until(lambda: resizes(live), "the withdrawal")
    assert (resizes(live)[0][0], unbound(live)) == ("bert", [])


def test_a_job_that_is_set_back_by_hand_gets_one_answer_from_watch_plan_and_explain(live, run):
    def autoscale(*arguments):
        result = CliRunner().invoke(main, [*arguments, f"--kubeconfig={live.kubeconfig}"], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    given(live, node("a"), job("bert", 1, max=3))
    running = run()
    running.until(lambda: size(live, "bert") == 3, "the growth")
    for count in (2, 1):
        set_size(live, "bert", count, manager="argocd-controller")
        running.until(lambda count=count: status(live, "bert").get("to") == count, "the new size to be noted")
        watched = running.until_reason("bert", "set-by-hand")
        (planned,) = json.loads(autoscale("plan", "-ojson"))["jobs"]
        explained = json.loads(autoscale("explain", "bert", "-ojson"))["job"]
        assert planned["message"] == explained["message"] == watched.message
        assert (planned["target"], explained["target"], watched.message.split()[0]) == (
            count,
            count,
            "argocd-controller",
        )
    running.stop()

    run().until_reason("bert", "set-by-hand")
    assert resizes(live) == [("bert", 3)]


def test_it_rides_out_a_restart_of_the_api_server(live, run):
    given(live, node("a", gpu=1), job("bert", 1, max=2, gpu=1))
    running = run(lease=("default", "autoscale"))
    running.until_reason("bert", "no-node-fits")
    live.stop_apiserver()
    running.until(lambda: not running.loop.ready, "the loss to be noticed")
    live.start_apiserver()
    live.create(node("b", gpu=1))
    running.until(lambda: size(live, "bert") == 2, "the growth")
    assert unbound(live) == []
