"""Beside the real Kueue."""

import threading

from tests.control.running import resizes, size, status, unbound
from tests.support import kueue
from tests.support.builders import job, node
from tests.support.controlplane.kueue import Kueue


def bound(live, name):
    return [p["spec"]["nodeName"] for p in live.list("Pod", labels=f"job-name={name}") if "nodeName" in p["spec"]]


def test_watch_fills_a_quota_and_gives_it_up_in_one_shrink(live, real_kueue, spawn):
    live.create_all(node(pool, 64, gpu=16, labels={"pool": pool}) for pool in "ab")
    flavor = kueue.flavor(nodeLabels={"pool": "b"})
    real_kueue.create_all([flavor, *kueue.queue("q", 6), kueue.queued_job("train", "q", 2, max=12)])
    watch = spawn(live.kubeconfig, "watch", "--apply", "--cooldown=0s")
    live.wait_until(lambda: bound(live, "train") == ["b"] * 6, "six workers")
    assert (unbound(live), real_kueue.admitted("train")) == ([], 6)

    live.create(kueue.queued_job("later", "q", 4))
    live.wait_until(lambda: len(bound(live, "later")) == 4, "the later job to run")
    assert unbound(live) == []

    real_kueue.stop()
    live.create(job("outside", 1, max=3, gpu=1))
    live.wait_until(lambda: size(live, "outside") == 3, "the job outside Kueue to grow")
    assert resizes(live, live.kubeconfig.user) == [("train", 6), ("train", 2), ("outside", 3)], watch.log
    assert real_kueue.evictions() == []


def train(size=2, **options):
    return kueue.queued_job("train", "q", size, **{"max": 8, **options})


def test_no_growth_makes_a_job_newer_than_one_that_could_then_preempt_it(live, real_kueue, spawn):
    live.create(node("a", 64, gpu=8))
    queue = kueue.queue("q", 8, preemption={"withinClusterQueue": "LowerOrNewerEqualPriority"})
    real_kueue.create_all([kueue.flavor(), *queue, train(4, min=4), kueue.queued_job("big", "q", 6)])
    live.wait_until(lambda: len(bound(live, "train")) == 4, "four workers")
    applied = spawn(live.kubeconfig, "plan", "--apply", "--output=json")
    assert applied.wait(60) == 0, applied.log
    assert ("could preempt" in applied.output, size(live, "train")) == (True, 4)

    live.delete("Job", "big")
    spawn(live.kubeconfig, "watch", "--apply", "--cooldown=0s")
    live.wait_until(lambda: len(bound(live, "train")) == 8, "eight workers")
    assert real_kueue.evictions() == []


def test_workers_that_do_not_start_are_taken_back_before_kueue_evicts_the_job(live, kueue_release, spawn, tmp_path):
    pulled, config = threading.Event(), tmp_path / "config.yaml"
    config.write_text("kueue_ready_timeout: 16s\n")
    with Kueue(live, *kueue_release, waitForPodsReady={"timeout": "16s"}) as real:
        live.create(node("a", 64, gpu=8))
        real.create_all([kueue.flavor(), *kueue.queue("q", 8), train()])
        live.wait_until(lambda: live.get("Job", "train")["status"].get("ready") == 2, "two workers")
        first = {pod["metadata"]["uid"] for pod in live.list("Pod")}
        live.kubelet.on_start = lambda pod: pulled.wait(60)
        watch = spawn(live.kubeconfig, "watch", "--apply", "--cooldown=0s", f"--config={config}")
        try:
            live.wait_until(lambda: len(resizes(live, live.kubeconfig.user)) >= 2, "a growth and its end")
            live.wait_until(lambda: real.pods_ready("train"), "Kueue to stop its timer")
        finally:
            pulled.set()
        live.settle()
        assert resizes(live, live.kubeconfig.user) == [("train", 8), ("train", 2)], watch.log
        assert ({pod["metadata"]["uid"] for pod in live.list("Pod")}, real.evictions()) == (first, [])
        assert status(live, "train")["phase"] == "BackingOff"


def test_a_job_that_is_evicted_queues_again_at_its_submitted_size(live, real_kueue, spawn):
    live.create_all([node("a", 64, gpu=8), kueue.priority_class("high", 10)])
    queue = kueue.queue("q", 8, preemption={"withinClusterQueue": "LowerPriority"})
    real_kueue.create_all([kueue.flavor(), *queue, train()])
    watch = spawn(live.kubeconfig, "watch", "--apply", "--cooldown=0s")
    live.wait_until(lambda: len(bound(live, "train")) == 8, "eight workers")

    live.create(kueue.queued_job("urgent", "q", 6, priority_class="high"))
    live.wait_until(lambda: (len(bound(live, "urgent")), len(bound(live, "train"))) == (6, 2), "both jobs to run")
    assert resizes(live, live.kubeconfig.user) == [("train", 8), ("train", 2)], watch.log
    assert real_kueue.evictions() == ["default/train"]


def test_quota_is_given_back_in_a_queue_that_has_only_one_of_gpus(live, kueue_release, spawn):
    with Kueue(live, *kueue_release, resources={"quotaCheckStrategy": "IgnoreUndeclared"}) as real:
        live.create(node("a", 64, gpu=16))
        real.create_all([kueue.flavor(), *kueue.gpu_queue("q", 8), train(max=12)])
        watch = spawn(live.kubeconfig, "watch", "--apply", "--cooldown=0s")
        live.wait_until(lambda: len(bound(live, "train")) == 8, "eight workers")
        live.create(kueue.queued_job("eval", "q", 4))
        live.wait_until(lambda: len(bound(live, "eval")) == 4, "the later job to run")
        assert resizes(live, live.kubeconfig.user) == [("train", 8), ("train", 4)], watch.log
        assert real.evictions() == []
