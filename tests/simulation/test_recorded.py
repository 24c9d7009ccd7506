"""`simulate` on a recording."""

import json
from contextlib import closing
from functools import cache

import pytest

from autoscaler.model.quantity import thousandths
from autoscaler.model.settings import Settings
from autoscaler.recording.samples import Decision, Holding, JobFacts, JobSample
from autoscaler.simulation.compare import compare
from autoscaler.simulation.demo import demo_cluster, demo_trace
from autoscaler.workloads.annotations.recorded import curve_text
from tests.recording.recordings import HOUR, START, cluster, job_at, recorder, run
from tests.support.builders import job, node, workers


def simulate(path, *flags):
    return json.loads(run("simulate", path, "-o", "json", *flags).stdout)


def record_run(path, trace, results, *, declared):
    """What a `watch` that looked every 10 s would have seen of a simulated run."""
    traced = {row.name: row for row in trace}

    def seen(result, now):
        row = traced[result.name]
        bound = next((size for since, size in reversed(result.sizes) if since <= now), 0)
        bounds = row.replicas, row.minimum, row.maximum
        worker = 1, thousandths(row.cpu), thousandths(row.memory) // 1000, row.gpu
        curve = curve_text(row.throughput) if declared else ""
        facts = JobFacts("ml", row.name, "Job", "", "ml", START + row.submit, *bounds, *worker, curve)
        size = bound or row.minimum
        return JobSample(facts, Holding(size, bound, bound * row.gpu, 0, 0), Decision("hold", size, "cooldown", 0))

    changes = {at for result in results for at in (result.submit_s, result.finish_s, *dict(result.sizes))}
    with closing(recorder(path)) as writer:
        for now in sorted({-(-at // 10) * 10 for at in changes}):
            present = (result for result in results if result.submit_s <= now < result.finish_s)
            writer.record(START + now, cluster(*(seen(result, now) for result in present), nodes=4))


@cache
def demo_run(policy):
    return compare(demo_trace(), demo_cluster(Settings()), Settings(), [policy]).policies[policy]


@pytest.mark.parametrize(
    ("policy", "declared"), [("static", True), ("fair", True), ("throughput", True), ("fair", False)]
)
def test_a_recording_of_a_simulated_run_replays_to_that_runs_mean_completion_time(tmp_path, policy, declared):
    trace, original = demo_trace(), demo_run(policy)
    record_run(path := tmp_path / "run.db", trace, original.jobs, declared=declared)
    found = simulate(path, "--policy", policy)
    assert (found["jobs"], found["gpus"]) == (len(trace), 32)
    assert found["policies"][policy]["mean_completion_s"] == pytest.approx(original.mean_completion_s, rel=0.05)


@pytest.fixture
def week(tmp_path):
    jobs = [
        job_at("blind", 2, gpus=2),
        job_at("told", 2, declared="1=10 8=60"),
        job_at("timed", 2, measured="2=10 4=18"),
    ]
    with closing(recorder(path := tmp_path / "week.db", applied=False)) as writer:
        for hour, present in enumerate(([], jobs, [])):
            writer.record(START + hour * HOUR, cluster(*present))
    return path


def test_it_says_which_curves_were_assumed_and_how_much_hangs_on_them(week):
    found = simulate(week)
    curves = found["curves"]
    assert curves["jobs"] == {"measured": ["ml/timed"], "declared": ["ml/told"], "assumed": ["ml/blind"], "fixed": []}
    assert curves["assumed_share"] == 0.5
    worse, usual, better = (each["mean_completion_s"] for each in curves["assumptions"])
    assert worse["fair"] > usual["fair"] == found["policies"]["fair"]["mean_completion_s"] > better["fair"]
    assert [each["static"] for each in (worse, usual, better)] == pytest.approx([HOUR] * 3)
    for output in ("table", "html"):
        text = " ".join(run("simulate", week, "-o", output).stdout.split())
        assert "assumed to be 68% faster for ml/blind" in text
        assert "41% faster" in text


def test_on_a_named_source_a_job_that_still_runs_is_there_once(week, tmp_path):
    blind = job("blind", 2, max=8, gpu=2, namespace="ml")
    items = [node("a", 64, "64Gi", gpu=24), blind, *workers(blind, "aa")]
    (snapshot := tmp_path / "cluster.json").write_text(json.dumps({"kind": "List", "items": items}))
    found = simulate(week, "--snapshot", snapshot, "--policy", "static")
    assert (found["gpus"], found["background_gpus"]) == (24, 0)


def test_a_recording_is_not_written_over_by_its_own_simulation(week):
    assert "would overwrite an input" in run("simulate", week, "-o", f"html={week}", status=2).stderr
