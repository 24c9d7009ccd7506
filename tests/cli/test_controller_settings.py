"""A local plan beside a controller that has settings of its own."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from autoscaler.model.settings import Settings
from autoscaler.sources.config.settings import load_settings, settings_from
from autoscaler.sources.config.summary import differences, summarise
from tests.control.conftest import spawn
from tests.control.test_chart import render
from tests.support.builders import job, node

__all__ = ["render", "spawn"]
CONFIGS = Path(__file__).parents[2] / "configs"


def test_a_plan_tells_of_the_controllers_settings_and_can_take_them(autoscale, live, render, spawn):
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
    warning = (
        "the controller ops/autoscale runs with other settings: max_load_desired differs; cooldown is 10s "
        "there and 2m here. To plan as it does, pass --config-map ops/autoscale"
    )
    assert plan() == (8, [warning])
    assert plan("--config-map ops/autoscale") == (4, [])
    autoscale(f"snapshot --kubeconfig {reader} saved.json")
    Path("map.yaml").write_text(live.kubectl("get", "configmap", "autoscale", "-n", "ops", "-o", "yaml"))
    assert "no changes" in autoscale("plan --snapshot saved.json --config map.yaml --fail-on warnings").stdout
    assert "has no ConfigMap" in autoscale(f"plan --kubeconfig {live.kubeconfig} --config-map ops/other", 2).stderr

    flags = (f"--config={Path('map.yaml').absolute()}", "--policy=throughput", "--lease=ops/autoscale")
    spawn(live.kubeconfig, "watch", "--apply", *flags)
    live.wait_until(lambda: live.list("Lease", "ops"), "the Lease")
    [warning] = plan("--config-map ops/autoscale")[1]
    assert "policy is throughput there and fair here" in warning and warning.endswith("and its flags")
    assert plan("--config-map ops/autoscale --policy throughput -n default") == (4, [])

    live.kubectl("scale", "deployment/autoscale", "-n", "ops", "--replicas=0")
    assert plan()[1][0].endswith("pass the same config and flags")


@pytest.mark.parametrize("path", sorted(CONFIGS.iterdir()), ids=lambda path: path.name)
def test_settings_differ_only_from_other_settings(path):
    settings = load_settings(path)
    assert list(differences(summarise(settings), load_settings(path))) == []
    assert list(differences(summarise(replace(settings, keep_together=("a",))), settings)) == ["keep_together differs"]


def test_a_default_that_is_written_out_is_no_difference():
    written, left_out = (settings_from({"teams": {"shares": {"a": share}}}, "") for share in ({"weight": "1"}, {}))
    assert list(differences(summarise(written), left_out)) == []


def test_the_controller_of_other_namespaces_is_no_concern():
    theirs = summarise(Settings(cooldown=5, namespaces=("a",)))
    assert list(differences(theirs, Settings(namespaces=("b",)))) == []
    assert len(list(differences(theirs, Settings()))) == 2


@pytest.mark.parametrize(
    ("flags", "said"),
    [("--demo --config-map a/b", "pass that file to --config"), ("--demo --config c --config-map a/b", "give one")],
)
def test_a_config_map_is_refused_where_it_cannot_count(autoscale, flags, said):
    assert said in " ".join(autoscale(f"plan {flags}", 2).stderr.split())
