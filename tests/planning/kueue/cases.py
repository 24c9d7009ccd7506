"""One node of 16 GPUs, and a plan for Kueue's objects on it."""

from tests.planning.world import plan_of
from tests.support import kueue
from tests.support.builders import node

NODE = node("a", 64, gpu=16)
RECLAIMS = {"preemption": {"reclaimWithinCohort": "Any"}}


def planned(*manifests, **settings):
    return plan_of(NODE, kueue.flavor(), *manifests, **{"cooldown": 0, **settings})


def train(size, name="train", queue="q", **options):
    return kueue.running(name, queue, ["a"] * size, **{"min": 1, "max": 12, **options})
