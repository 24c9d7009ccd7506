"""`watch --record` on the real control plane."""

import json
import resource
from collections import Counter
from contextlib import closing

import pytest

from autoscaler.model.settings import Settings
from autoscaler.recording.recorder import Recorder
from tests.control.gains.scraping import scrape
from tests.control.running import given, resizes, size, unbound
from tests.recording.recordings import report_of
from tests.recording.recordings import run as command
from tests.support.builders import job, node, pod

READ_ONLY = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["list", "watch"]}]
SETTINGS = Settings(cooldown=0, restart_cost=30)


def gpus_by_job(live):
    held = Counter()
    for worker in live.list("Pod", labels="job-name"):
        if "nodeName" in worker["spec"] and "deletionTimestamp" not in worker["metadata"]:
            requests = worker["spec"]["containers"][0]["resources"]["requests"]
            held[worker["metadata"]["labels"]["job-name"]] += int(requests["nvidia.com/gpu"])
    return held


def has_seen_the_pods(live, cluster):
    """As a settled cluster has them: each with a node, or refused by the scheduler."""
    # Copies, since the controller's thread changes them.
    pods = [each for some in list(cluster.pods.values()) for each in list(some.values())]
    listed = {each["metadata"]["name"]: each["spec"].get("nodeName", "") for each in live.list("Pod")}
    return {each.name: each.node for each in pods} == listed and all(each.node or each.unschedulable for each in pods)


def test_a_scripted_hour_is_reported_as_the_servers_pods_count_it_and_the_metrics_agree(live, run, clock, tmp_path):
    submitted, teams = {"bert": 2, "vit": 2}, {"bert": "nlp", "vit": "vision"}
    script = [
        # What happens, the GPUs that the jobs then come to hold, and for how many minutes.
        (lambda: None, 6, 7),
        (lambda: live.create(node("b", gpu=4)), 10, 9),
        (lambda: live.create(job("vit", 1, max=2, gpu=2, namespace="vision")), 10, 14),
        (lambda: live.create(pod("urgent", gpu=1)), 9, 5),
        (lambda: live.create(pod("huge", gpu=7)), 9, 3),
        (lambda: [live.delete("Pod", name, "default") for name in ("huge", "urgent")], 10, 10),
        (lambda: live.create(node("c", gpu=4)), 14, 12),
    ]
    given(live, node("a", gpu=6), job("bert", 2, min=2, max=10, gpu=1, namespace="nlp"))
    path, held, extra = str(tmp_path / "hour.db"), Counter(), Counter()

    def at_rest(gpus):
        made = resizes(live)
        live.settle()
        running.until(lambda: has_seen_the_pods(live, running.loop.informer.cluster), "the watch to catch up")
        running.rounds()
        plan = running.loop.reconciler.plan
        done = resizes(live) == made and all(row.current == row.target for row in plan.jobs)
        return done and gpus_by_job(live).total() == gpus

    with closing(Recorder(path, SETTINGS, applied=True, max_age=86400)) as recorder:
        running = run(settings=SETTINGS, recorder=recorder)
        for act, expected, minutes in script:
            act()
            running.until(lambda expected=expected: at_rest(expected), f"the jobs to hold {expected} GPUs")
            for _ in range(minutes):
                for name, gpus in gpus_by_job(live).items():
                    held[name] += gpus / 60
                    extra[name] += max(gpus - submitted[name], 0) / 60
                clock.advance(60)
                running.rounds(1)
        running.rounds(1)
        metrics = scrape(running.loop)
        running.stop()

    report = report_of(path)
    assert (report["recorded_s"], report["gaps"]) == (3600, [])
    assert {row["name"] for row in report["jobs"]} == set(submitted)
    for row in report["jobs"]:
        name, made = row["name"], [to for resized, to in resizes(live) if resized == row["name"]]
        (team,) = (team for team in report["teams"] if team["name"] == teams[name])
        assert extra[name] > 0
        assert row["gpu_hours"] == pytest.approx(held[name], rel=0.01)
        assert row["extra_gpu_hours"] == team["extra_gpu_hours"] == pytest.approx(extra[name], rel=0.01)
        assert row["resizes"] == len(made) == metrics["team_resizes_total", teams[name]]
        assert row["lost_gpu_hours"] == pytest.approx(sum(made) * (1 + (name == "vit")) * 30 / 3600, rel=0.01)
        for figure in ("extra_gpu", "lost_gpu"):
            for series in (f"{figure}_seconds_total", f"job_{figure}_seconds_total"):
                assert metrics[series, teams[name]] / 3600 == pytest.approx(row[f"{figure}_hours"], rel=0.001)
    (waiting,) = (team for team in report["teams"] if team["name"] == "default")
    assert (waiting["waited_pods"], waiting["longest_wait_s"]) == (2, 180)
    assert (metrics["waited_pods_total", "default"], metrics["wait_seconds_total", "default"]) == (2, 180)

    replayed = json.loads(command("simulate", path, "--cooldown=0s", "--policy=fair", "-o", "json").stdout)
    assert (replayed["gpus"], replayed["curves"]["jobs"]["assumed"]) == (14, ["nlp/bert", "vision/vit"])


def test_a_dry_run_that_may_only_read_is_reported_while_it_runs_and_after_kill_9(live, spawn, tmp_path):
    bert = job("bert", 1, max=8, gpu=1, annotations={"note": "s3cret"})
    container = bert["spec"]["template"]["spec"]["containers"][0]
    container |= {"env": [{"name": "TOKEN", "value": "s3cret"}], "args": ["--key=s3cret"]}
    given(live, node("a", gpu=4), bert)
    path, user = tmp_path / "week.db", live.kubeconfig_for(READ_ONLY)
    arguments = "watch", f"--record={path}", "--listen=127.0.0.1:0"

    watch = spawn(user, *arguments)
    live.wait_until(lambda: report_of(path, None), "the first rows")
    live.create(job("late", 1, max=2, cpu="100m"))
    live.wait_until(lambda: len(report_of(path)["jobs"]) == 2, "the second job")
    assert "\nautoscale_recording 1.0" in watch.get("/metrics")[1]
    watch.kill()
    watch.wait()
    before = report_of(path)
    assert before["total"]["planned_gpu_hours"] == pytest.approx(3 * before["total"]["gpu_hours"], abs=1e-5)
    assert before["total"]["planned_gpu_hours"] > 0

    spawn(user, *arguments)
    live.wait_until(lambda: report_of(path)["gaps"], "the second session")
    after = report_of(path)
    assert (after["gaps"][0]["since"], len(after["jobs"])) == (before["until"], 2)
    assert after["dry_run_s"] == after["recorded_s"]
    assert live.audit.writes(user.user) == []
    assert b"s3cret" not in path.read_bytes()


def test_a_full_disk_stops_the_recording_and_not_the_resizing(live, spawn, tmp_path):
    given(live, node("a", gpu=2), job("bert", 1, max=8, gpu=1))
    path = tmp_path / "week.db"
    watch = spawn(live.kubeconfig, "watch", "--apply", "--cooldown=0s", "--listen=127.0.0.1:0", f"--record={path}")
    live.wait_until(lambda: (found := report_of(path, None)) and found["total"]["resizes"], "the first resize")
    # Its logs stay shorter than this, and SQLite's journal is longer.
    resource.prlimit(watch.pid, resource.RLIMIT_FSIZE, (4096, 4096))
    live.create(node("b", gpu=2))
    watch.until_logged("has stopped, and all else goes on")
    live.create(node("c", gpu=2))
    live.wait_until(lambda: size(live, "bert") == 6, "the growth")
    assert unbound(live) == []
    assert "\nautoscale_recording 0.0" in watch.get("/metrics")[1]
    watch.terminate()
    assert (watch.wait(), report_of(path)["total"]["resizes"]) == (0, 1)
