"""The numbers and the code in the manual's examples. One that fails here needs its page rewritten."""

import json

import pytest
from click.testing import CliRunner

from autoscaler.cli import main
from autoscaler.model.settings import Settings, TeamSettings, TeamShare
from autoscaler.model.times import format_time
from autoscaler.planning import state
from autoscaler.planning.job_reasons import StepCheck
from autoscaler.planning.refusals import checks
from autoscaler.sources.config.settings import load_settings
from tests.docs.pages import ROOT, blocks, shows
from tests.planning.world import NOW, entry, plan_of, running, targets
from tests.support.builders import GPU, job, node, pod


def gpus(count, name="a", cpu=64):
    return node(name, cpu, "512Gi", gpu=count)


def trainer(name, size, low=2, high=16, *, on=None, left=None):
    annotations = {"autoscale/finishes-at": format_time(NOW + left)} if left else {}
    return running(job(name, size, low, high, gpu=1, annotations=annotations), on or "a" * size)


def sizes(*manifests, **settings):
    return list(targets(plan_of(*manifests, **settings)).values())


def test_giving_way():
    jobs = trainer("bert", 4, 1, 4, on="abab"), trainer("vit", 4, 1, 4, on="aabb")
    assert sizes(gpus(4), gpus(4, "b"), *jobs, pod("notebook", gpu=2)) == [4, 2]


def test_the_ceiling():
    assert sizes(gpus(10), trainer("bert", 10), ceiling={GPU: 0.8}) == [8]


def test_fair_shares():
    assert sizes(gpus(14), trainer("bert", 2, high=10), trainer("vit", 2, high=14)) == [6, 8]
    assert sizes(gpus(16), trainer("bert", 2), trainer("vit", 2, high=1000)) == [8, 8]


def test_nearly_done_goes_first():
    jobs = trainer("bert", 1, 1, left=3600), trainer("vit", 1, 1, left=36000)
    assert sizes(gpus(12), *jobs, policy="throughput") == [8, 4]


@pytest.mark.parametrize(("size", "after"), [(14, 8), (9, 9)])
def test_rebalancing(size, after):
    assert sizes(gpus(16), trainer("bert", size), trainer("vit", 16 - size)) == [after, 16 - after]


@pytest.mark.parametrize(("weight", "share"), [(1, 20), (3, 30)])
def test_teams(weight, share):
    many = [running(job(f"b{n}", 1, 1, 40, gpu=1, namespace="many"), "a") for n in range(10)]
    plan = plan_of(
        gpus(40), trainer("a", 1, 1, 40), *many, teams=TeamSettings(shares={"default": TeamShare(weight=weight)})
    )
    assert (entry(plan, "a").target, sum(targets(plan).values())) == (share, 40)


def test_what_explain_prints():
    command, shown = blocks("explain.md", "console")[0].split("\n", 1)
    assert shows(shown, CliRunner().invoke(main, command.split()[2:], env={"COLUMNS": "80"}).stdout)


def test_trying_a_manifest(monkeypatch):
    monkeypatch.chdir(ROOT)
    [commands] = blocks("jobs.md", "sh")
    results = [CliRunner().invoke(main, line.partition(">")[0].split()[1:]) for line in commands.splitlines()]
    assert [result.exit_code for result in results] == [1, 0]
    assert CliRunner().invoke(main, ["check", "-"], input=results[1].stdout).exit_code == 0


@pytest.mark.parametrize("page", ["settings.md", "sharing.md", "speed.md"])
def test_each_config_is_accepted(page, tmp_path):
    assert blocks(page, "yaml")
    for text in blocks(page, "yaml"):
        (config := tmp_path / "config.yaml").write_text(text)
        assert load_settings(config) != Settings()


def test_the_trace_is_replayed():
    result = CliRunner().invoke(main, ["simulate", "-", "--demo", "-o", "json"], input=blocks("gains.md", "csv")[0])
    assert [found["name"] for found in json.loads(result.stdout)["policies"]["fair"]["jobs"]] == ["bert"]


@pytest.mark.parametrize(("age", "target", "reason"), [(3599, 2, "held"), (3600, 8, "no-node-fits")])
def test_the_refusal_to_copy_needs_only_its_file(monkeypatch, age, target, reason):
    names = dict(vars(checks))
    exec(blocks("architecture.md", "python")[0], names)
    monkeypatch.setattr(state, "STANDING", (*checks.STANDING, names["first_hour"]))
    bert = trainer("bert", 2)
    bert[0]["metadata"]["creationTimestamp"] = format_time(NOW - age)
    found = entry(plan_of(gpus(8), bert), "bert")
    assert (found.target, found.reason) == (target, reason)


def test_the_growth_check_to_copy_sees_the_plan_so_far(monkeypatch):
    names = dict(vars(checks), StepCheck=StepCheck)
    exec(blocks("architecture.md", "python")[1], names)
    monkeypatch.setattr(state, "GROWTH_CHECKS", (*checks.GROWTH_CHECKS, names["two_gpus_stay_free"]))
    found = plan_of(gpus(8), trainer("bert", 1), trainer("vit", 1)).jobs
    assert [(job.target, job.reason) for job in found] == [(3, "reserved")] * 2


def test_the_python_api(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec(*blocks("formats.md", "python"), {})
    assert capsys.readouterr().out == "[('resnet', 13)]\n"
