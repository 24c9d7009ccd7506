"""Flags, variables and the config, as the commands see them."""

import json
from pathlib import Path

import pytest

from tests.support.builders import GPU, job, node, workers


def ceilings(autoscale, flags="", **env):
    load = json.loads(autoscale(f"plan --demo -o json {flags}", env=env).stdout)["load"]
    return [load[name]["max"] for name in ("cpu", "memory", GPU)]


def test_flags_win_over_variables_and_those_over_the_config(autoscale):
    Path("c.yaml").write_text("max_load_desired: 70%")
    variable = {"AUTOSCALE_MAX_LOAD_DESIRED": "0.8"}
    assert ceilings(autoscale) == [0.97, 0.97, 1]
    assert ceilings(autoscale, "--config c.yaml") == ceilings(autoscale, AUTOSCALE_CONFIG="c.yaml") == [0.7] * 3
    assert ceilings(autoscale, "--config c.yaml", AUTOSCALE_MAX_LOAD_DESIRED="") == [0.7] * 3
    assert ceilings(autoscale, "--config c.yaml", **variable) == [0.8] * 3
    assert ceilings(autoscale, "--config c.yaml --max-load-desired 90%", **variable) == [0.9] * 3


def test_a_mapping_changes_just_what_it_names_and_one_number_changes_all(autoscale):
    Path("c.yaml").write_text(f"max_load_desired: {{memory: 0.6, {GPU}: 0.5}}")
    assert ceilings(autoscale, "--config c.yaml --max-load-desired cpu=0.7") == [0.7, 0.6, 0.5]
    assert ceilings(autoscale, "--config c.yaml --max-load-desired 0.7") == [0.7] * 3
    assert ceilings(autoscale, "--max-load-desired cpu=0.7 --max-load-desired 0.8") == [0.7, 0.8, 0.8]
    assert ceilings(autoscale, AUTOSCALE_MAX_LOAD_DESIRED="80%, memory=0.5") == [0.8, 0.5, 0.8]


def test_a_namespace_narrows_the_jobs_but_not_the_pods_that_count(autoscale, save):
    ours, theirs = job("a", 1, max=8, gpu=1, namespace="ours"), job("b", 2, max=8, gpu=1, namespace="theirs")
    save("c.json", node("n", gpu=4), ours, *workers(ours, "n"), theirs, *workers(theirs, "nn"))
    result = autoscale("plan --snapshot c.json -n ours -o json", env={"AUTOSCALE_NAMESPACES": "theirs"})
    assert [(j["name"], j["target"]) for j in json.loads(result.stdout)["jobs"]] == [("a", 2)]


def test_a_rule_opts_a_job_in(autoscale, save):
    plain = job("a", 1, gpu=1)
    save("c.json", node("n", gpu=4), plain, *workers(plain, "n"))
    Path("c.yaml").write_text("jobs: [{name: a, max_replicas: 3, resize: in-place}]")
    assert "No job has opted in" in autoscale("plan --snapshot c.json").stdout
    assert "1 → 3" in autoscale("plan --snapshot c.json --config c.yaml").stdout


@pytest.mark.parametrize(
    ("flags", "env", "message"),
    [
        ("--max-load-desired 90", {}, "--max-load-desired: 90 is above 1, which is 100%; did you mean 90%?"),
        ("--max-load-desired 0.8 --max-load-desired 0.9", {}, "the ceiling is given twice"),
        ("--policy fare", {}, "--policy: unknown policy 'fare'; did you mean 'fair'?"),
        ("-n ''", {}, "--namespace: '' is not a namespace's name"),
        ("--config absent.yaml", {}, "absent.yaml: cannot be read"),
        ("", {"AUTOSCALE_COOLDOWN": "5"}, "AUTOSCALE_COOLDOWN: 5 has no unit"),
        ("", {"AUTOSCALE_COLDOWN": "5s"}, "did you mean AUTOSCALE_COOLDOWN?"),
        ("", {"AUTOSCALE_MAX_LOAD": "0.5"}, "did you mean AUTOSCALE_MAX_LOAD_DESIRED?"),
        ("", {"AUTOSCALE_NAMESPACE": "ml"}, "did you mean AUTOSCALE_NAMESPACES?"),
    ],
)
def test_a_bad_setting_says_where_it_came_from(autoscale, flags, env, message):
    result = autoscale(f"plan --demo {flags}", 2, env=env)
    assert message in result.stderr
    assert not result.stdout


def test_variables_of_other_programs_do_not_stop_it(autoscale):
    links = ["SERVICE_HOST", "SERVICE_PORT_METRICS", "PORT", "PORT_8080_TCP_ADDR", "METRICS_SERVICE_PORT"]
    env = {f"AUTOSCALE_{name}": "x" for name in [*links, "GROUP_ARN"]}
    assert autoscale("plan --demo", env=env).stderr == (
        "Warning: AUTOSCALE_GROUP_ARN is not a variable that autoscale reads.\n"
    )


def test_a_ceiling_on_a_resource_that_no_node_has_is_pointed_out(autoscale):
    stderr = autoscale("plan --demo --max-load-desired nvidia.com/gpus=0.5").stderr
    assert "no node has nvidia.com/gpus" in stderr
    assert f"Did you mean {GPU}?" in stderr
