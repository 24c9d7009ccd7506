import json
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from autoscaler.cli.commands.plan import FORMATS
from tests.support import dra
from tests.support.builders import GPU, job, node, pod, quota, workers

SCHEMA = json.loads((Path(__file__).parents[3] / "schemas" / "plan.schema.json").read_text())
BERT = job("bert", 2, max=4, gpu=1)
LIMITS = {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "none"}}
STEADY = [node("n", gpu=2), BERT, *workers(BERT, "nn"), quota("roomy", {"pods": 100}), LIMITS]


def test_the_demo_is_a_valid_plan_in_which_jobs_grow_shrink_and_hold(autoscale):
    result = autoscale("plan --demo -o json")
    plan = json.loads(result.stdout)
    Draft202012Validator(SCHEMA).validate(plan)
    assert {job["action"] for job in plan["jobs"]} == {"grow", "shrink", "hold"}
    assert yaml.safe_load(autoscale("plan --demo -o yaml").stdout) == plan
    assert not result.stderr


def test_one_run_writes_every_format_as_separate_runs_print_them(autoscale):
    together = autoscale("plan --demo " + " ".join(f"-o {name}=plan.{name}" for name in FORMATS))
    assert together.stdout == Path("plan.table").read_text()
    for name in FORMATS:
        assert Path(f"plan.{name}").read_bytes() == autoscale(f"plan --demo -o {name}").stdout_bytes
        assert "2025-06-02T09:30:00Z" in Path(f"plan.{name}").read_text()
    assert len(list(Path().iterdir())) == len(FORMATS)


@pytest.mark.parametrize(
    ("gate", "cause", "said"),
    [
        ("changes", node("spare", gpu=1), "default/bert grows from 2 to 3"),
        ("shrink", pod("urgent", gpu=1), "default/bert shrinks from 2 to 1"),
        ("unplaceable", pod("huge", gpu=16), "default/huge has no room for 1 pod"),
        ("unplaceable", job("wide", 1, min=4, max=8, gpu=2), "default/wide"),
        ("over-load", pod("hog", "n", cpu="7"), "cpu ends at 100%, over its ceiling of 97%"),
        ("warnings", job("typo", max="many"), "default/typo"),
    ],
)
def test_a_gate_exits_1_says_why_and_still_writes_the_whole_report(autoscale, save, gate, cause, said):
    save("steady.json", *STEADY)
    save("cause.json", cause)
    assert "passed" in autoscale(f"plan --snapshot steady.json --fail-on {gate}").stdout
    result = autoscale(f"plan --snapshot steady.json --snapshot cause.json --fail-on {gate} -o json=plan.json", 1)
    assert f"Failed --fail-on {gate}: {said}" in result.stderr
    assert "Plan: " in result.stdout
    plan = json.loads(Path("plan.json").read_text())
    Draft202012Validator(SCHEMA).validate(plan)
    assert [(found["name"], found["tripped"]) for found in plan["gates"]] == [(gate, True)]


@pytest.mark.parametrize("form", ["json", "yaml"])
def test_a_plan_is_its_own_baseline(autoscale, form):
    autoscale(f"plan --demo --fail-on changes -o {form}=baseline", 1)
    assert "Nothing differs" in autoscale("plan --demo --baseline baseline --fail-on changes,shrink").stdout
    result = autoscale("plan --demo --baseline baseline --fail-on shrink --max-load-desired 60%", 1)
    assert "ceiling 97% → 60%" in result.stdout


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ('{"kind": "List", "items": []}', "is not a plan"),
        ('{"schema_version": 2}', "Upgrade autoscale"),
        ('{"schema_version": 1, "nodes": []}', "is not a whole plan"),
        ('{"schema_version": 1, "nodes": [', "cut off"),
    ],
)
def test_a_bad_baseline_leaves_an_earlier_report_alone(autoscale, content, message):
    Path("baseline.json").write_text(content)
    Path("plan.md").write_text("earlier")
    stderr = autoscale("plan --demo --baseline baseline.json -o markdown=plan.md", 2).stderr
    assert stderr.startswith("Error: baseline.json")
    assert message in stderr
    assert Path("plan.md").read_text() == "earlier"


def test_nodes_names_its_column_in_full_where_two_resources_are_gpus(autoscale, save):
    save("c.json", node("a", gpu=2), node("b"), dra.device_class(), dra.resource_slice("b", dra.gpus(4)))
    for flags in ("", " --by pool"):
        assert "gpu.nvidia.com/gpu" in autoscale(f"nodes --snapshot c.json{flags}").stdout.splitlines()[1]


def test_nodes_shows_what_is_free_and_what_is_stranded(autoscale, save):
    save("c.json", *STEADY, node("starved", gpu=4), pod("hog", "starved", cpu="8"), node("off", cordoned=True))
    nodes = {n["name"]: n for n in json.loads(autoscale("nodes --snapshot c.json -o json").stdout)["nodes"]}
    assert nodes["n"]["free"] == {"cpu": 6000, "memory": 30 * 2**30, GPU: 0, "pods": 108}
    assert (nodes["starved"]["stranded"], nodes["off"]["usable"]) == ({GPU: 4}, False)
    rows = [" ".join(line.split()) for line in autoscale("nodes --snapshot c.json").stdout.splitlines()]
    assert rows[2:7] == [
        "n 6/8 30Gi/32Gi 0/2 108/110",
        "off 8/8 32Gi/32Gi - 110/110 cordoned",
        f"starved 0/8 31Gi/32Gi 4/4 109/110 4 {GPU} stranded",
        "",
        f"Free on usable nodes: 6/16 cpu, 61Gi/64Gi memory, 4/6 {GPU}.",
    ]


@pytest.mark.parametrize("name", ["c.json", "c.yaml.gz", "-"])
def test_a_snapshot_gives_its_sources_plan(autoscale, name):
    saved = autoscale(f"snapshot --demo {name}")
    assert saved.stderr.startswith("Saved 6 nodes")
    again = autoscale(f"plan --snapshot {name} -o json", input=saved.stdout_bytes)
    assert again.stdout == autoscale("plan --demo -o json").stdout


@pytest.mark.parametrize(("taken_at", "target"), [("2020-01-01T00:00:30Z", 2), ("2020-01-01T01:00:00Z", 4)])
def test_cooldowns_are_judged_at_the_time_of_the_snapshot(autoscale, save, taken_at, target):
    resized = job("bert", 2, max=4, annotations={"autoscale/last-resize": "2020-01-01T00:00:00Z"})
    save("dump.json", node("n"), resized, *workers(resized, "nn"))
    snapshot = json.loads(autoscale("snapshot --snapshot dump.json -").stdout)
    snapshot["autoscale"]["takenAt"] = taken_at
    plan = json.loads(autoscale("plan --snapshot - -o json", input=json.dumps(snapshot)).stdout)
    assert (plan["taken_at"], plan["jobs"][0]["target"]) == (taken_at, target)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("plan --demo --snapshot c.json", "--demo and --snapshot name different sources"),
        ("plan --snapshot c.json --context prod", "--snapshot and --context name different sources"),
        ("plan --snapshot - --with -", "can be read only once"),
        ("plan --demo --apply", "--apply acts on the live cluster"),
        ("plan --snapshot c.json --apply", "--apply acts on the live cluster"),
        ("plan --kubeconfig absent --with job.yaml --apply", "--apply acts on the live cluster"),
        ("plan --kubeconfig ''", "cannot be empty"),
        ("plan --snapshot absent.json", "absent.json"),
        ("plan --demo -o jsn", "did you mean 'json'?"),
        ("plan --demo -o plan.html", "use -o FORMAT=plan.html"),
        ("plan --demo -o json -o html", "only one format can go to stdout"),
        ("plan --demo -o json=x -o html=./x", "two formats name the same file"),
        ("plan --snapshot c.json -o json=./c.json", "would overwrite an input"),
        ("nodes --demo --with job.yaml -o yaml=job.yaml", "would overwrite an input"),
        ("plan --demo -o json=absent/x", "does not exist"),
        ("plan --demo -o json=", "the file's name is missing"),
        ("plan --demo --fail-on overload", "did you mean 'over-load'?"),
        ("nodes --demo -o junit", "choose from table, json, yaml"),
        ("snapshot --demo .", "is a folder"),
    ],
)
def test_bad_usage_exits_2_and_writes_nothing(autoscale, line, message):
    result = autoscale(line, 2)
    assert message in result.stderr
    assert not result.stdout
    assert not list(Path().iterdir())


def test_an_error_that_quotes_the_cluster_is_plain_text(autoscale, save):
    save("c.json", node("n\x1b]0;title\x07", cpu="lots"))
    stderr = autoscale("plan --snapshot c.json", 2, color=True).stderr
    assert "\x1b" not in stderr
    assert "n\\x1b]0;title\\x07" in stderr


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("pl", "plan"), ("plan --fail", "--fail-on"), ("plan --fail-on unp", "unplaceable"), ("plan -o ma", "markdown")],
)
def test_the_shell_is_offered_completions(autoscale, typed, offered):
    env = {"COMP_WORDS": f"autoscale {typed}", "COMP_CWORD": str(len(typed.split()))}
    assert autoscale("", env=env | {"_AUTOSCALE_COMPLETE": "bash_complete"}).stdout == f"plain,{offered}\n"


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_the_completion_script_calls_back(autoscale, shell):
    assert f"_AUTOSCALE_COMPLETE={shell}_complete" in autoscale(f"completion {shell}").stdout
