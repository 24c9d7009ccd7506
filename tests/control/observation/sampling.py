"""What the tests of measured speed share."""

from autoscaler.model.settings import PrometheusSettings, Settings, SpeedSettings


def annotations(live, name):
    return live.get("Job", name)["metadata"]["annotations"]


def from_prometheus(url, **queries):
    server = PrometheusSettings(url, "sum by (namespace, pod) (samples_a_second)", **queries)
    return Settings(cooldown=0, speed=SpeedSettings(settle=60, logs=False, prometheus=server))


def sample(running, clock, seconds):
    """Moves the clock on, and waits until the sources have been read and the loop has acted."""
    observer = running.loop.reconciler.observer
    reads = observer.sampler.reads.total()
    clock.advance(seconds)
    running.loop.informer.wake()
    running.until(lambda: observer.sampler.reads.total() > reads, "a sample")
    running.rounds(1)
