"""`watch` keeps work from one plan to the next. Each plan must be the one that a new process would make."""

import gc
import random
import weakref

import msgspec
import pytest

from autoscaler import dryrun
from autoscaler.cluster import Cluster
from autoscaler.model.settings import Settings
from autoscaler.sources.decode import Decoder, collect
from tests.planning.world import NOW, result_of, running
from tests.support.builders import GPU, job, node, pod, priority_class, quota, workers

SETTINGS = Settings(cooldown=0)
TRAINERS = {
    "a": job("a", 2, 1, 12, "2", None, 1),
    "b": job("b", 2, 1, 12, "4", "8Gi", 1, priorityClassName="high", nodeSelector={"pool": "x"}),
    "c": job("c", 2, 1, 12, "1", "4Gi", 1, runtimeClassName="kata"),
}
APART = {"requiredDuringSchedulingIgnoredDuringExecution": [{"labelSelector": {}, "topologyKey": "pool"}]}


def limit_range(memory):
    spec = {"limits": [{"type": "Container", "defaultRequest": {"memory": memory}}]}
    return {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "l", "namespace": "default"}, "spec": spec}


def runtime_class(cpu):
    fields = {"handler": "kata", "overhead": {"podFixed": {"cpu": cpu}}}
    return {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "kata"}} | fields


def some_node(rng):
    fields = {"labels": {"pool": rng.choice("xy")}, "cordoned": rng.random() < 0.2}
    return node(f"n{rng.randrange(4)}", rng.choice(["16", "32"]), "64Gi", rng.choice([0, 4, 8]), **fields)


def some_worker(rng):
    """It may have been given what its template lacks."""
    worker = rng.choice(workers(TRAINERS[rng.choice("abc")], [f"n{rng.randrange(4)}"] * 2))
    if rng.random() < 0.3:
        worker["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "6", GPU: "2"}, "limits": {GPU: "2"}}
    if rng.random() < 0.2:
        worker["spec"]["affinity"] = {"podAntiAffinity": APART}
    return worker


CHANGES = (
    some_node,
    some_worker,
    lambda rng: limit_range(rng.choice(["1Gi", "30Gi"])),
    lambda rng: runtime_class(rng.choice(["1", "12"])),
    lambda rng: priority_class("high", rng.choice([-5, 100])),
    lambda rng: priority_class("usual", rng.choice([-10, 200]), default=True),
    lambda rng: quota("q", {f"requests.{GPU}": rng.choice([8, 14])}),
    lambda rng: pod(f"p{rng.randrange(3)}", rng.choice([None, "n0", "n1"]), "4", gpu=rng.choice([1, 4])),
)


@pytest.mark.parametrize("seed", range(6))
def test_each_is_as_if_it_were_the_first(seed):
    rng, decoder, cluster, present, plans = random.Random(seed), Decoder(SETTINGS), Cluster(), {}, set()

    def change(manifest, gone=False):
        key = manifest["kind"], manifest["metadata"]["name"]
        obj = decoder.decode(decoder.resource(manifest["apiVersion"], key[0]), msgspec.json.encode(manifest))
        (cluster.remove if gone else cluster.add)(obj)
        present.pop(key, None) if gone else present.update({key: manifest})

    for i, trainer in enumerate(TRAINERS.values()):
        for manifest in [node(f"n{i}", "32", "64Gi", 8, labels={"pool": "x"}), *running(trainer, [f"n{i}"] * 2)]:
            change(manifest)
    for _ in range(30):
        change(rng.choice(CHANGES)(rng), gone=rng.random() < 0.2)
        plan = dryrun.plan(cluster, SETTINGS, NOW)
        assert plan == dryrun.plan(collect(present.values(), SETTINGS), SETTINGS, NOW)
        plans.add(msgspec.json.encode(plan))
    assert len(plans) > 15


def test_a_closed_state_is_freed_without_the_garbage_collector():
    result = result_of(node("n", gpu=8), running(TRAINERS["a"], ["n", "n"]))
    parts = [weakref.ref(part) for part in (*result.state.jobs, result.state.capacity.node_state)]
    gc.disable()
    try:
        result.state.close()
        del result
        assert [part() for part in parts] == [None, None]
    finally:
        gc.enable()
