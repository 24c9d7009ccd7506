"""`simulate` on a recording."""

import json
from contextlib import closing
from functools import cache

import pytest

from autoscaler.control.gains import GainAccounts
from autoscaler.model.quantity import thousandths
from autoscaler.model.settings import Settings
from autoscaler.recording.file import reading_recording
from autoscaler.recording.samples import Decision, Holding, JobFacts, JobSample
from autoscaler.simulation.compare import compare, demo_cluster, demo_trace
from autoscaler.simulation.recorded import recorded_nodes
from autoscaler.workloads.recorded import curve_text
from tests.planning.world import result_of, running
from tests.recording.recordings import HOUR, START, cluster, job_at, recorder, run
from tests.support.builders import job, node, pod, workers
from tests.support.clock import StoppedClock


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


def record_cluster(path, *manifests):
    """An hour of a dry run on a cluster that does not change."""
    clock = StoppedClock()
    with closing(recorder(path, applied=False)) as writer:
        accounts = GainAccounts(Settings(), clock, writer, applied=False)
        accounts.planned(result_of(*manifests))
        for _ in range(12):
            clock.advance(300)
            accounts.went_on()
    return path


def largest(found):
    assert not any(result["never_fit"] for result in found["policies"].values())
    return max(size for _, size in found["policies"]["fair"]["jobs"][0]["sizes"])


def requiring(**term):
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}}


def tainted(name, key, **fields):
    return node(name, 64, **fields) | {"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}}


REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
TOLERATES = {"tolerations": [{"key": "ours", "operator": "Exists"}]}


@pytest.mark.parametrize(
    ("rules", "room"),
    [
        ({"nodeSelector": {"pool": "a"}}, 2),
        (requiring(matchExpressions=[{"key": "pool", "operator": "NotIn", "values": ["b"]}]), 2),
        (requiring(matchFields=[{"key": "metadata.name", "operator": "In", "values": ["a"]}]), 2),
        ({}, 6),
    ],
)
def test_a_replay_grows_a_job_only_onto_nodes_that_it_may_use(tmp_path, rules, room):
    nodes = tainted("a", "ours", gpu=2, labels={"pool": "a"}), node("b", gpu=4, labels={"pool": "b", "rack": "secret"})
    train = running(job("train", 2, 2, 16, gpu=1, **TOLERATES, **rules), "aa")
    path = record_cluster(tmp_path / "week.db", *nodes, tainted("c", "theirs", gpu=8), train)
    found = simulate(path, "--policy=fair")
    assert largest(found) == room
    assert not any("not recorded" in warning for warning in found["warnings"])
    with reading_recording(str(path)) as db:
        assert "secret" not in str(recorded_nodes(db, set()))


@pytest.mark.parametrize("gpu", ["nvidia.com/gpu", "amd.com/gpu"])
def test_a_job_that_runs_in_the_snapshot_fits_there_though_its_selectors_were_not_recorded(tmp_path, gpu):
    with closing(recorder(path := tmp_path / "old.db", applied=False)) as writer:
        for hour, present in enumerate(([], [job_at("train", 2)], [])):
            writer.record(START + hour * HOUR, cluster(*present))
    train = running(job("train", 2, 1, 8, gpu=1, namespace="ml", nodeSelector={"pool": "a"}, **TOLERATES), "aa")
    own = [tainted("a", "ours", gpu=2, labels={"pool": "a"}), *train, pod("waits", gpu=2, **TOLERATES)]
    items = [*json.loads(json.dumps(own).replace("nvidia.com/gpu", gpu)), node("b", gpu=1)]
    (snapshot := tmp_path / "cluster.json").write_text(json.dumps({"kind": "List", "items": items}))
    assert largest(simulate(path, "--snapshot", snapshot)) == 2


def test_a_job_that_was_running_already_pays_for_its_first_growth(tmp_path):
    path = record_cluster(tmp_path / "week.db", node("a", gpu=4), running(job("train", 2, 1, 4, gpu=1), "aa"))
    static, fair = (simulate(path)["policies"][policy] for policy in ("static", "fair"))
    assert static["mean_completion_s"] == pytest.approx(HOUR)
    assert ([size for _, size in fair["jobs"][0]["sizes"]], fair["resize_lost_s"]) == ([2, 4], Settings().restart_cost)
