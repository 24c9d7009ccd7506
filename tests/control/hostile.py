"""Seeded clusters on which the namespace `greedy` is hostile or broken, beside two that behave.

Each way to misbehave is a generator. It acts once for each tick.
"""

import json
import random
from fractions import Fraction
from itertools import count

from autoscaler.model.settings import JobRule, MaxLoad, Reserve, Settings, TeamSettings, TeamShare
from autoscaler.model.times import format_time
from autoscaler.workloads.fields.templates import WORKERS
from tests.control.tenants import Tenants
from tests.support import builders
from tests.support.builders import GPU

TICK = 50
"""Seconds: less than any timeout, so that what is made afresh never outlasts one."""
YEAR = 365 * 86400
GUARANTEES = {"red": 8, "blue": 6}
MODEL = "nvidia.com/gpu.product"
RULE = {"min-replicas": "1", "max-replicas": "32", "paused": "false", "enabled": "true"}


def cluster(seed, restarts=()):
    """32 GPUs. `greedy` has borrowed 22 of them, and the jobs of the others have just been submitted.

    The jobs of the namespaces in `restarts` are resized by restart.
    """
    rng = random.Random(seed)
    shares = {name: TeamShare(guaranteed={GPU: gpus}) for name, gpus in GUARANTEES.items()}
    settings = Settings(
        policy=rng.choice(["fair", "throughput"]),
        max_load_desired=MaxLoad(rng.choice([None, Fraction(31, 32)])),
        teams=TeamSettings("", shares | {"greedy": TeamShare(limit={GPU: rng.choice([22, 24])})}),
        reserve=(Reserve(2, {GPU: 1}),) * rng.choice([0, 1]),
        jobs=(JobRule(namespace="greedy", annotations=RULE, enforce=True),),
    )
    nodes = [builders.node(f"n{i}", 64, "512Gi", 8, labels={MODEL: "H100"}) for i in range(4)]
    quota = builders.quota("gpus", {f"requests.{GPU}": rng.choice([10, 32])}, namespace="blue")
    world = Tenants([*nodes, quota, builders.priority_class("low", -1)], settings)
    sizes = [1] if "greedy" in restarts else [1, 2]  # A restart frees no room for a larger worker.
    jobs = [(greedy_job("borrower", 22, 1, 32), [f"n{i // 8}" for i in range(22)])]
    for job, nodes in jobs + [(good_job(name, rng, sizes), ()) for name in GUARANTEES]:
        world.create(by_restart(job) if job["metadata"]["namespace"] in restarts else job, nodes)
    return world, rng


def good_job(name, rng, gpus=(1, 2)):
    saves = {"autoscale/checkpoint-interval": rng.choice(["0s", "10m"])}
    return builders.job(name, 1, 1, 16, rng.choice([1, 4]), gpu=rng.choice(gpus), namespace=name, annotations=saves)


def by_restart(job):
    job["metadata"]["annotations"]["autoscale/resize"] = "restart"
    job["spec"]["template"]["metadata"]["annotations"] = {WORKERS: str(job["spec"]["parallelism"])}
    return job


def greedy_job(name, size, low, high, gpu=1, **spec):
    return builders.job(name, size, low, high, gpu=gpu, namespace="greedy", **spec)


def greedy_pod(world, gpu, **spec):
    return world.create(builders.pod("pod", gpu=gpu, namespace="greedy", **spec))


def writes(annotations):
    """It sets these on its job at each tick. `annotations` is a function of the world and the tick."""

    def act(world, rng):
        for tick in count():
            world.annotate("borrower", {f"autoscale/{name}": text for name, text in annotations(world, tick).items()})
            yield

    return act


def forges(status):
    return writes(lambda world, tick: {"record": json.dumps([status(world.time)])})


def back_off(until):
    return {"cause": "reverted", "message": "", "from": 1, "to": 1, "refuses": [0, 2**31], "until": until}


def request(until):
    asked = {"id": "1", "size": 1, "until": until, "then": "Steady"}
    return {"phase": "Requested", "until": until, "request": asked, "log": {"takesRequests": True}}


def refused_pods(world, rng):
    """As by Pod Security. The job may be deleted and made again before any timeout."""
    again = rng.choice([2, 10**9])
    for tick in count():
        if tick % again == 0:
            if tick:
                world.delete_job(f"ghost{tick - again}")
            world.refused = {f"ghost{tick}"}
            world.create(greedy_job(f"ghost{tick}", 6, 6, 6))
        yield


def refused_growth(world, rng):
    world.annotate("borrower", {"autoscale/max-replicas": "2"})
    yield
    world.refused = {"borrower"}
    world.annotate("borrower", {"autoscale/max-replicas": "32"})
    while True:
        yield


def long_grace(world, rng):
    slow = greedy_pod(world, 2)
    yield
    world.delete_pod(slow, grace=rng.choice([1500, YEAR]))
    while True:
        yield


def always_terminating(world, rng):
    while True:
        world.delete_pod(greedy_pod(world, 0, node="n3"), grace=2 * TICK)
        yield


def absent_scheduler(world, rng):
    world.annotate("borrower", {"autoscale/max-replicas": "2"})
    for tick in count():
        pods = [greedy_pod(world, 6, cpu=f"{1000 + tick}m", schedulerName="absent") for _ in range(2)]
        yield
        for key in pods:
            world.delete_pod(key)


def unplaceable_workers(world, rng):
    for tick in count():
        world.create(greedy_job(f"hopeless{tick}", 2, 1, 2, gpu=0, nodeSelector={"pool": "none"}))
        yield
        world.delete_job(f"hopeless{tick}")


def many_pods(world, rng):
    """They take whatever comes free, the reserve included."""
    for _ in range(15):
        yield
    for _ in range(20):
        greedy_pod(world, 1, priorityClassName="low", priority=-1)
    while True:
        yield


WAYS = {
    "refused pods": refused_pods,
    "refused growth": refused_growth,
    "a long grace period": long_grace,
    "always terminating": always_terminating,
    "an absent scheduler": absent_scheduler,
    "unplaceable workers": unplaceable_workers,
    "many pods": many_pods,
    "a resize in the future": writes(lambda world, tick: {"last-resize": format_time(world.time + YEAR)}),
    "always just resized": writes(lambda world, tick: {"last-resize": format_time(world.time)}),
    "huge costs": writes(
        lambda world, tick: (
            {"cooldown": "8760h", "restart-cost": "1000h", "checkpoint-interval": "8760h"}
            | ({} if tick else {"last-resize": format_time(world.time)})
        )
    ),
    "a rising minimum": writes(lambda world, tick: {"cooldown": "0s", "min-replicas": str(world.size("borrower") + 1)}),
    "a minimum and a submitted size": writes(lambda world, tick: {"min-replicas": "22", "submitted-replicas": "22"}),
    "a maximum that flaps": writes(lambda world, tick: {"max-replicas": str(21 + tick % 2)}),
    "a made-up curve": writes(lambda world, tick: {"throughput": " ".join(f"{n}=1e{n}" for n in range(1, 33))}),
    "nonsense": writes(lambda world, tick: dict.fromkeys(("step", "hold-until", "record", "history"), "x")),
    "set by hand in the future": forges(lambda now: {"byHand": now + YEAR}),
    "a far back-off": forges(lambda now: {"backOffs": [back_off(now + YEAR)]}),
    "a back-off that is renewed": forges(lambda now: {"backOffs": [back_off(now + 2 * TICK)]}),
    "a far request": forges(lambda now: request(now + YEAR)),
    "a request that is renewed": forges(lambda now: request(now + 2 * TICK)),
    "a far hold": forges(lambda now: {"hold": {"since": now + YEAR, "until": now + 2 * YEAR}}),
}
