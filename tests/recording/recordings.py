"""Recordings made from samples that a test writes out, and their reports."""

import json

from click.testing import CliRunner

from autoscaler.cli import main
from autoscaler.model.settings import Settings
from autoscaler.recording.recorder import Recorder
from autoscaler.recording.samples import (
    ClusterSample,
    Decision,
    Holding,
    JobFacts,
    JobSample,
    LoadSample,
    NodeGroupSample,
    row_id,
)
from tests.support.controlplane import wait_until

START, HOUR, DAY = 1_767_225_600, 3600, 86400
"""The start is 2026-01-01T00:00:00Z."""


def run(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert status in (None, result.exit_code), result.output
    return result


def report_of(path, status=0, *flags):
    """None if it fails, as a `status` of None allows."""
    result = run("report", path, "-o", "json", *flags, status=status)
    return None if result.exit_code else json.loads(result.stdout)


def recorder(path, *, applied=True, max_age=30 * DAY):
    return Recorder(str(path), Settings(), applied=applied, max_age=max_age)


def job_at(name, size, *, submitted=2, team="nlp", gpus=1, most=8, reason="at-max", **curves):
    facts = JobFacts("ml", name, "Job", "", team, START, submitted, 1, most, 1, 1000, 2**30, gpus, **curves)
    holding = Holding(size, size, size * gpus, max(size - submitted, 0) * gpus, max(submitted - size, 0) * gpus)
    return JobSample(facts, holding, Decision("hold", size, reason, 0))


def cluster(*jobs, waiting=None, nodes=2):
    load = LoadSample(sum(job.holding.gpus for job in jobs), 8 * nodes, 0.5, 0.25)
    groups = [NodeGroupSample(nodes, 96_000, 768 * 2**30, 8, 110, 0, 0, 0)]
    return ClusterSample({row_id(job.facts.name): job for job in jobs}, waiting or {}, load, lambda: groups)


def wait_for_writes(writer):
    wait_until(lambda: not writer.store._queue, "the recording to be written")
