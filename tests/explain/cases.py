"""Small clusters, and the planner's own word on them."""

from fractions import Fraction

from autoscaler import dryrun
from autoscaler.explain.explanation import explain
from autoscaler.model.settings import MaxLoad, Settings
from autoscaler.model.times import parse_time
from autoscaler.sources.decode import collect
from tests.support import builders

NOW = parse_time("2026-01-01T12:00:00Z")
GI = 2**30


def load(*manifests, ceiling="1", **settings):
    """Lists among the manifests are flattened."""
    settings = Settings(max_load_desired=MaxLoad(Fraction(ceiling)), **settings)
    flat = [m for item in manifests for m in (item if isinstance(item, list) else [item])]
    return collect(flat, settings), settings


def explained(*manifests, name="w", **settings):
    return explain(*load(*manifests, **settings), NOW, name)


def target(*manifests, name="w", now=NOW, **settings):
    plan = dryrun.plan(*load(*manifests, **settings), now)
    return next(job.target for job in plan.jobs if job.name == name)


def running(nodes, *args, name="w", **kwargs):
    """A Job and its workers, one on each of `nodes`."""
    job = builders.job(name, len(nodes), *args, **kwargs)
    return [job, *builders.workers(job, nodes)]


def gains(answer):
    return [(found.message, found.gain) for found in answer.changes]


def container(name, cpu=None, memory=None, **fields):
    requests = {key: str(value) for key, value in (("cpu", cpu), ("memory", memory)) if value}
    return {"name": name, "resources": {"requests": requests}, **fields}


def taint(key, value="", effect="NoSchedule"):
    return {"key": key, "value": value, "effect": effect}
