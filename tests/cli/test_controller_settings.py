"""A local plan beside a controller that has settings of its own."""

import json
from pathlib import Path

import pytest

from tests.control.test_chart import render
from tests.support.builders import job, node

__all__ = ["render"]


def test_a_plan_takes_the_controllers_settings_only_when_told_to(autoscale, live, render):
    def plan(flags=""):
        found = json.loads(autoscale(f"plan --kubeconfig {reader} -o json {flags}").stdout)
        return found["jobs"][0]["target"], found["warnings"]

    live.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "ops"}})
    live.create_all([node("n", cpu=32, gpu=8), job("bert", 4, max=8, gpu=1)])
    reader = live.kubeconfig_for()
    role = {"enabled": True, "subjects": [{"kind": "User", "name": reader.user}]}
    config = {"cooldown": "10s", "max_load_desired": {"nvidia.com/gpu": "50%"}}
    live.kubectl("apply", "--filename=-", input=render(config=config, reader=role))
    live.settle()
    # Any tenant can make a Deployment and a ConfigMap that look like these, so none is offered.
    assert plan() == (8, [])
    assert plan("--config-map ops/autoscale") == (4, [])
    autoscale(f"snapshot --kubeconfig {reader} saved.json")
    Path("map.yaml").write_text(live.kubectl("get", "configmap", "autoscale", "-n", "ops", "-o", "yaml"))
    assert "no changes" in autoscale("plan --snapshot saved.json --config map.yaml --fail-on warnings").stdout
    assert "has no ConfigMap" in autoscale(f"plan --kubeconfig {live.kubeconfig} --config-map ops/other", 2).stderr


@pytest.mark.parametrize(
    ("flags", "said"),
    [("--demo --config-map a/b", "pass that file to --config"), ("--demo --config c --config-map a/b", "give one")],
)
def test_a_config_map_is_refused_where_it_cannot_count(autoscale, flags, said):
    assert said in " ".join(autoscale(f"plan {flags}", 2).stderr.split())
