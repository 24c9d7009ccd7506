import json

import yaml
from click.testing import CliRunner

from autoscaler.cli import main
from autoscaler.reports.console import to_text
from autoscaler.reports.explain import explanation_table
from tests.explain.cases import explained, running, taint
from tests.support.builders import deployment, node, priority_class
from tests.workloads.samples import SAMPLES


def run(*arguments):
    return CliRunner().invoke(main, [*arguments, "--demo"], catch_exceptions=False, env={"COLUMNS": "80"})


def test_json_and_yaml_agree_with_each_other_and_with_the_plan():
    answer = json.loads(run("explain", "vision/resnet", "-o", "json").stdout)
    assert answer == yaml.safe_load(run("explain", "resnet", "-o", "yaml").stdout)
    assert answer["job"] in json.loads(run("plan", "-o", "json").stdout)["jobs"]
    assert answer["pods"][0]["nodes"]["nearest"][0]["stranded"] == {"nvidia.com/gpu": 8}


def test_the_real_scheduler_binds_what_a_suggestion_promises(live):
    def bound():
        live.settle()
        return sum("nodeName" in pod["spec"] for pod in live.list("Pod", "default"))

    live.create_all([node("n", cpu=14, gpu=8), deployment("w", 3, 1, 8, cpu=4, gpu=1)])
    assert bound() == 3
    line = ["explain", "w", "--kubeconfig", str(live.kubeconfig), "--max-load-desired", "1", "-o", "json"]
    (found,) = json.loads(CliRunner().invoke(main, line, catch_exceptions=False).stdout)["changes"]
    assert (found["message"], found["workers"], found["replaces"]) == ("request 3.5 CPU instead of 4", 4, 3)
    assert live.audit.requests()
    assert live.audit.writes() == []

    spec = deployment("w", 5, cpu="3.5", gpu=1)["spec"] | {"strategy": {"type": "Recreate", "rollingUpdate": None}}
    live.patch("Deployment", "w", {"spec": spec})
    assert bound() == 4


def test_an_unknown_name_is_bad_input():
    result = run("explain", "resnt")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "did you mean vision/resnet?" in result.stderr


def test_the_table_tells_what_a_change_costs():
    nodes = node("a", gpu=1), node("b", gpu=2, taints=[taint("t")])
    job = running(
        ["a"], 1, 2, gpu=1, priorityClassName="high", priority=9, annotations={"autoscale/throughput": "1=1 2=2"}
    )
    low = running(
        ["b"] * 2, 1, 2, gpu=1, name="low", tolerations=[taint("t")], nodeSelector={"kubernetes.io/hostname": "b"}
    )
    text = to_text(explanation_table(explained(*nodes, priority_class("high", 9), job, low)))
    assert "Expected    100% faster at 2 than at 1 (by its autoscale/throughput)" in text
    assert text.endswith(
        "+1  tolerate the taint t:NoSchedule (100% faster); at the expense of default/low (2 → 1 workers, 2 → 1 GPUs); "
        "changing the template replaces its 1 running worker\n"
    )


def test_a_replica_of_several_pods_fits_80_columns():
    text = to_text(explanation_table(explained(node("n1", cpu=64, gpu=4), SAMPLES["leaderworkerset"].objects())), 80)
    assert "COST OF POD B (×2)" in text
    assert max(map(len, text.splitlines())) <= 80


def test_the_clusters_text_cannot_act_on_the_terminal():
    nodes = node("a", gpu=1), node("b", gpu=1, taints=[taint("[red]\x1b[2J")])
    text = to_text(explanation_table(explained(*nodes, running(["a"], 1, 2, gpu=1))))
    assert "\x1b" not in text
    assert "tolerate the taint [red]\\x1b[2J:NoSchedule" in text
