import json
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from click.testing import CliRunner

import autoscaler
from autoscaler.cli import main
from tests.support.builders import job, node, workers


@pytest.fixture
def snapshot(tmp_path):
    bert = job("bert", 1, max=8, gpu=1)
    path = tmp_path / "cluster.json"
    path.write_text(json.dumps({"kind": "List", "items": [node("a", gpu=4), bert, *workers(bert, ["a"])]}))
    return path


def test_plan_gives_what_the_command_prints(snapshot, tmp_path):
    (overlay := tmp_path / "node.json").write_text(json.dumps(node("b", gpu=4)))
    (config := tmp_path / "config.yaml").write_text("max_load_desired: 75%")
    flags = [f"--snapshot={snapshot}", f"--with={overlay}", f"--config={config}"]

    plan = autoscaler.plan(snapshot=snapshot, overlay=[overlay], config=config)
    assert plan == json.loads(CliRunner().invoke(main, ["plan", *flags, "-o", "json"]).stdout)
    assert plan["jobs"][0]["target"] == 6


def test_plan_reads_a_live_cluster(live):
    live.create_all([node("a", gpu=4), job("bert", 1, max=8, gpu=1)])
    live.settle()
    assert autoscaler.plan(kubeconfig=live.kubeconfig)["jobs"][0]["target"] == 4


def test_two_sources_are_an_error(snapshot, tmp_path):
    with pytest.raises(autoscaler.InputError, match="give one"):
        autoscaler.plan(snapshot=snapshot, kubeconfig=tmp_path / "kubeconfig")


@pytest.mark.parametrize("source", [{"kubeconfig": ""}, {"context": ""}, {"snapshot": ""}, {"snapshot": []}])
def test_an_empty_source_never_means_the_default_cluster(source):
    with pytest.raises(autoscaler.InputError, match="cannot be empty"):
        autoscaler.plan(**source)


def test_every_package_that_is_imported_is_declared():
    root = Path(__file__).parents[1]
    source = "".join(path.read_text() for path in (root / "autoscaler").rglob("*.py"))
    found = re.findall(r"^ *(?:import (\w+)[\w.]*(?: as \w+)?$|from (\w+)[\w.]* import )", source, re.MULTILINE)
    imported = set(map("".join, found)) - sys.stdlib_module_names - {"autoscaler"}
    providers = packages_distributions()
    project = tomllib.loads((root / "pyproject.toml").read_text())["project"]
    dependencies = project["dependencies"]
    declared = {re.match(r"[\w-]+", dependency)[0] for dependency in dependencies}
    assert {providers[name][0].lower().replace("_", "-") for name in imported} <= declared
