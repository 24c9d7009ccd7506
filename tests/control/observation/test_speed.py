import math
import random
import threading
import time

import pytest

from autoscaler.model.settings import PrometheusSettings, Settings, SpeedSettings
from autoscaler.model.times import parse_time
from tests.control.running import events, given, resizes, size
from tests.planning.evidence.search import PEAKS_AT_6, SCALES_WELL, near_the_peak
from tests.support.builders import job, node, pod
from tests.support.speed import pod_logs, prometheus, serving


def annotations(live, name):
    return live.get("Job", name)["metadata"]["annotations"]


def from_prometheus(url, **queries):
    server = PrometheusSettings(url, "sum by (namespace, pod) (samples_a_second)", **queries)
    return Settings(cooldown=0, speed=SpeedSettings(settle=60, prometheus=server))


def sample(running, clock, seconds):
    """Moves the clock on, and waits until the sources have been read and the loop has acted."""
    observer = running.loop.reconciler.observer
    reads = observer.sampler.reads.total()
    clock.advance(seconds)
    running.loop.informer.wake()
    running.until(lambda: observer.sampler.reads.total() > reads, "a sample")
    running.rounds(1)


def test_with_prometheus_each_job_finds_its_size_and_then_nothing_is_written(live, run, clock, binary):
    binary("prometheus")
    hidden, rng = {"peaked": PEAKS_AT_6["sharp"], "linear": SCALES_WELL["linear"]}, random.Random(0)
    given(live, node("a", 64, "64Gi", gpu=48), *(job(name, 2, max=16, gpu=1) for name in (*hidden, "nan")))

    def metrics():
        lines = []
        for name in (*hidden, "nan"):
            pods = [p["metadata"]["name"] for p in live.list("Pod", labels=f"job-name={name}")]
            each = 100 * hidden[name](len(pods)) * rng.gauss(1, 0.05) / len(pods) if name in hidden else math.nan
            lines += [f'samples_a_second{{namespace="default",pod="{pod}"}} {each}\n' for pod in pods]
        return "".join(lines)

    with prometheus(metrics) as url:
        running, quiet = run(settings=from_prometheus(url)), 0
        while quiet < 45:
            before = len(live.audit.writes())
            sample(running, clock, 15)
            if wrote := len(live.audit.writes()) > before:
                live.settle()
            quiet = 0 if wrote else quiet + 1
            assert len(resizes(live)) < 12

    made = {name: [to for resized, to in resizes(live) if resized == name] for name in (*hidden, "nan")}
    print(made, annotations(live, "peaked"))
    assert made["peaked"][-1] in near_the_peak(hidden["peaked"])
    assert len(made["peaked"]) <= 6
    assert (made["linear"], made["nan"]) == ([4, 8, 16], [16])
    assert "autoscale/observed-throughput" not in annotations(live, "nan")


def test_steps_a_second_that_fall_while_samples_rise_are_no_regression(live, run, clock):
    given(live, node("a", gpu=4), job("bert", 2, max=4, gpu=1))
    steps = {2: 2.0, 4: 1.6}

    def lines_of(name):
        workers, step = size(live, "bert"), round(clock.now - started)
        bar = f"\r  5%|#    | {step}/20000 [00:00<10:00,  {steps[workers]:.2f}it/s]"
        return [(time.time(), "{'loss': '1.8', 'epoch': '0.1'} secret"), (time.time(), bar)] * name.startswith("bert-0")

    started = clock.now
    with pod_logs(live, lines_of):
        running = run(settings=Settings(cooldown=0, speed=SpeedSettings(settle=60, logs=True)))
        running.rounds()
        for _ in range(80):
            sample(running, clock, 15)
            if "4=" in annotations(live, "bert").get("autoscale/observed-throughput", ""):
                break
        sample(running, clock, 600)
    found = annotations(live, "bert")
    assert found["autoscale/observed-throughput"] == "2=4 4=6.4"
    assert parse_time(found["autoscale/finishes-at"]) == pytest.approx(started + 20000, abs=4000)
    assert resizes(live) == [("bert", 4)]
    assert "secret" not in str([found, events(live)])


def test_a_source_that_hangs_delays_no_shrink_and_a_dry_run_asks_nothing(live, run):
    given(live, node("a", gpu=4), job("bert", 4, max=4, gpu=1))
    asked, over = threading.Event(), threading.Event()
    with serving(lambda _: (asked.set(), over.wait(), (503, ""))[-1]) as port:
        settings = from_prometheus(f"http://127.0.0.1:{port}")
        run(settings=settings, apply=False).rounds()
        assert (asked.is_set(), live.audit.writes()) == (False, [])
        running = run(settings=settings)
        running.until(asked.is_set, "the query")
        live.create(pod("urgent", gpu=1))
        running.until(lambda: size(live, "bert") == 3, "the shrink")
        assert not running.loop.reconciler.observer.sampler.reads
        over.set()
