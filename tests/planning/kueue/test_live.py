"""Beside the real Kueue."""

from tests.control.running import resizes, size, unbound
from tests.support import kueue
from tests.support.builders import job, node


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
