"""Nodes of two GPU models, and seeded clusters of them."""

import random

from tests.support.builders import job, node, pod

MODEL, RACK = "nvidia.com/gpu.product", "example.com/rack"


def gpu_nodes(*names, gpu=8, **fields):
    """`h1` is an H100 and `v2` a V100, each in the rack of its number."""
    return [
        node(name, "96", "768Gi", gpu=gpu, labels={MODEL: f"{name[0].upper()}100", RACK: name[1]}, **fields)
        for name in names
    ]


def following(key, app):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}
    return {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def mixed_cluster(seed):
    """Nodes, fixed pods, and jobs of one worker, all kept to a pool and a namespace that have the seed's name."""
    rng, name = random.Random(seed), f"seed-{seed}"
    models = ["H100", "V100", *rng.choices(["H100", "H100", "V100", "T4"], k=rng.randint(1, 3))]
    nodes, pods, jobs = [], [], []
    for number, model in enumerate(models):
        gpus = rng.choice([4, 4, 2] if model == "H100" else [1, 2, 4])
        nodes.append(node(f"{name}-{number}", "32", gpu=gpus, labels={"pool": name, MODEL: model}))
        if number and (taken := rng.choice([0, gpus - 1, gpus, gpus])):
            pods.append(pod(f"fixed-{number}", f"{name}-{number}", gpu=taken, namespace=name))
    for app in "ab":
        selector, rules = {"pool": name}, {}
        match rng.randrange(5):
            case 0:
                selector[MODEL] = "H100"
            case 1:
                rules["affinity"] = following(MODEL, app)
        gpus = rng.choice([1, 1, 2])
        jobs.append(job(app, 1, 1, 4, gpu=gpus, namespace=name, labels={"app": app}, nodeSelector=selector, **rules))
    return nodes, pods, jobs
