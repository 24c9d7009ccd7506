"""Teams, from the config file to each report."""

import json
from pathlib import Path

import msgspec
import pytest

from autoscaler.control.metrics import _of_plan
from autoscaler.model.plan import Plan
from tests.planning.world import running
from tests.support.builders import GPU, job, node

CONFIG = "teams:\n  by: namespace\n  shares:\n    vision: {weight: 2, guaranteed: {nvidia.com/gpu: 6}}\n"


@pytest.fixture
def plan(autoscale, save):
    save("cluster.json", node("a", 64, gpu=8), *running(job("asr", 2, 1, 16, gpu=1, namespace="speech"), ["a"] * 2))
    Path("config.yaml").write_text(CONFIG)
    return lambda flags="": autoscale(f"plan --snapshot cluster.json --config config.yaml {flags}").stdout


def test_json_has_each_teams_use_share_and_what_it_borrowed(plan):
    found = json.loads(plan("-o json"))
    figures = [
        (t["name"], t["weight"], *(t[key][GPU] for key in ("before", "after", "share", "borrowed")))
        for t in found["teams"]
    ]
    assert figures == [("speech", 1, 2, 8, 2, 6), ("vision", 2, 0, 0, 6, 0)]
    assert found["jobs"][0]["team"] == "speech"


def test_the_table_markdown_and_html_show_them(plan):
    assert f"speech 1 {GPU} 2 → 8 2 6 - -" in " ".join(plan().split())
    assert f"| speech | 1 | {GPU} | 2 → 8 | 2 | 6 | - | - |" in plan("-o markdown")
    section = plan("-o html").partition('<section id="teams">')[2].partition("</section>")[0]
    assert all(text in section for text in ("speech", "vision", "2 → 8", "Borrowed"))


def test_explain_names_the_team(autoscale, plan):
    said = " ".join(autoscale("explain asr --snapshot cluster.json --config config.yaml").stdout.split())
    assert f"Team speech, weight 1: 2 → 8 {GPU} (share 2, borrowed 6)" in said


def test_the_metrics_show_them(plan):
    families = _of_plan(msgspec.json.decode(plan("-o json"), type=Plan))
    samples = [s for family in families for s in family.samples if s.labels == {"team": "speech", "resource": GPU}]
    assert {s.name: s.value for s in samples} == {
        "autoscale_team_use": 2,
        "autoscale_team_share": 2,
        "autoscale_team_borrowed": 6,
    }


MISTAKES = {
    "by: label": "teams: by: expected `namespace` or `{label: KEY}`, found 'label'",
    "shares: {a: {weight: 0}}": "teams: shares: a: weight: '0' is not a weight",
    "shares: {a: {wieght: 2}}": "did you mean 'weight'?",
    "shares: {a: {limit: 8}}": "teams: shares: a: limit: expected `resource: amount` pairs",
    "shares: {a: {limit: {gpu: 8}}}": "did you mean 'nvidia.com/gpu'?",
    "shares: {a: {limit: {cpu: -1}}}": "limit: cpu: '-1' is negative",
    "shares: {a: {limit: {cpu: 1}, guaranteed: {cpu: 2}}}": "a: it is guaranteed more cpu than its limit",
    "shares: {a: {namespaces: [x]}, b: {namespaces: [x]}}": "namespace x is given to two teams",
}


@pytest.mark.parametrize(("text", "message"), MISTAKES.items())
def test_a_mistake_is_named_with_its_place(autoscale, text, message):
    Path("config.yaml").write_text(f"teams:\n  {text}\n")
    assert message in autoscale("plan --demo --config config.yaml", status=2).stderr


def test_simulate_reports_by_team_and_follows_the_weights(autoscale, save):
    save("nodes.json", node("a", 64, gpu=9))
    rows = [
        f"{name},0,60000,1,1,16,1,1Gi,1,1=1 16=16,{team}" for name, team in (("x", "vision"), ("y", "b"), ("z", "b"))
    ]
    Path("trace.csv").write_text(
        "\n".join(["name,submit_s,work,replicas,min_replicas,max_replicas,cpu,memory,gpu,throughput,Team", *rows])
    )
    Path("config.yaml").write_text("teams: {shares: {vision: {weight: 2}}}")
    command = "simulate trace.csv --snapshot nodes.json --config config.yaml --policy fair"
    result = json.loads(autoscale(f"{command} -o json").stdout)["policies"]["fair"]
    assert [(team["name"], team["jobs"]) for team in result["teams"]] == [("b", 2), ("vision", 1)]
    assert (result["jobs"][0]["team"], result["jobs"][0]["sizes"][1][1]) == ("vision", 6)
    assert "vision fair 1" in " ".join(autoscale(command).stdout.split())
