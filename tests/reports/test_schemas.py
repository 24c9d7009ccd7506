"""The published schemas, held to the code that writes plans and reads configs."""

import json
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from autoscaler.cli.commands.plan import GATES
from autoscaler.cli.output import to_json
from autoscaler.model.errors import InputError
from autoscaler.model.settings import Settings
from autoscaler.reports.plan.report import review
from autoscaler.sources.config.settings import load_settings
from schemas.generate import files
from tests.reports.plans import saying

ROOT = Path(__file__).parents[2]
PLAN, CONFIG = (json.loads((ROOT / "schemas" / f"{name}.schema.json").read_text()) for name in ("plan", "config"))
KIND = "apiVersion: example.com/v1, kind: Run, plural: runs, replicas: spec.size, template: spec.pod, selector: spec.s"


@pytest.mark.parametrize("schema", [PLAN, CONFIG])
def test_it_is_a_json_schema(schema):
    Draft202012Validator.check_schema(schema)


def test_the_committed_schemas_are_current():
    for path, text in files().items():
        assert path.read_text() == text, "run `make schemas`"


def test_a_report_with_every_part_is_valid_and_a_damaged_one_is_not():
    data = json.loads(to_json(review(saying("x"), GATES, saying("y")).as_data()))
    assert list(Draft202012Validator(PLAN).iter_errors(data)) == []
    data["jobs"][0]["target"] = "2"
    assert not Draft202012Validator(PLAN).is_valid(data)


@pytest.mark.parametrize("path", sorted((ROOT / "configs").iterdir()), ids=lambda path: path.name)
def test_the_shipped_configs_are_valid_and_load(path):
    Draft202012Validator(CONFIG).validate(yaml.safe_load(path.read_text()))
    assert load_settings(path) != Settings()


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        ("max_load_desired: 0.9", True),
        ("max-load-desired: 92.5%", True),
        ("maxLoadDesired: {cpu: 100%, nvidia.com/gpu: 1}", True),
        ("cooldown: 0", True),
        ("cooldown: 1h30m", True),
        ("min-gain: 0", True),
        ("jobs: [{name: a*, max-replicas: 4, sizes: '2,4', paused: 'true'}]", True),
        ("jobs: [{labels: {matchExpressions: [{key: a, operator: Exists}]}}]", True),
        (f"kinds: [{{{KIND}}}]", True),
        ("max_load_desired: 90", False),
        ("max_load_desired: 0%", False),
        ("max_load_desired: 101%", False),
        ("max_load_desired: {gpu: 0.9}", False),
        ("cooldown: 90", False),
        ("coldown: 90s", False),
        ("policy: greedy", False),
        ("jobs: [{max_replicas: 4}]", False),
        ("jobs: [{labels: {}}]", False),
        ("jobs: [{name: a, max_replicas: 0}]", False),
        ("kinds: [{kind: Run}]", False),
        (f"kinds: [{{{KIND}, removal_order: random}}]", False),
    ],
)
def test_the_config_schema_agrees_with_the_reader(tmp_path, text, valid):
    assert Draft202012Validator(CONFIG).is_valid(yaml.safe_load(text)) == valid
    (path := tmp_path / "config.yaml").write_text(text)
    if valid:
        assert load_settings(path) != Settings()
    else:
        with pytest.raises(InputError):
            load_settings(path)
