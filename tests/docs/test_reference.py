"""Each list in the manual has what the code has, and nothing else."""

import dataclasses
import re
import runpy
from typing import get_args, get_type_hints

import yaml

from autoscaler.cli import main
from autoscaler.cli.commands.plan import GATES
from autoscaler.explain.result import ChangeKind
from autoscaler.model.kinds import KindSpec
from autoscaler.model.reasons import Code
from autoscaler.model.settings import Settings
from autoscaler.model.status import Phase
from autoscaler.sources.config.rules import RULE_SETTINGS
from autoscaler.sources.decode import Decoder
from autoscaler.workloads.options import ANNOTATIONS, PREFIX, RECORDED
from tests.docs.pages import DOCS, ROOT, column, quoted, rows, section


def test_the_generated_pages_are_current():
    files = runpy.run_path(str(DOCS / "generate.py"))["files"]()
    assert [path.name for path, text in files.items() if path.read_text() != text] == [], "run `make docs`"


def test_every_flag_is_on_the_page_of_commands():
    flags = {flag for command in main.commands.values() for param in command.params for flag in param.opts}
    assert {flag for flag in flags if flag.startswith("--")} <= set(re.findall(r"--[\w-]+", section("commands.md")))


def test_every_setting_is_on_its_page_and_in_the_default_config():
    keys = {field.name for field in dataclasses.fields(Settings)}
    assert set(re.findall(r"(?m)^- `(\w+)`", section("settings.md", "Keys"))) == keys
    assert set(re.findall(r"(?m)^(?:# )?(\w+):", (ROOT / "configs/default.yaml").read_text())) == keys


def test_reasons_and_skips():
    assert column("explain.md", "Reasons") == set(get_args(Code))


def test_phases():
    assert {"Steady", *(row[0].strip() for row in rows("planning.md", "One resize"))} == set(get_args(Phase))


def test_annotations_and_the_keys_of_a_rule():
    assert column("jobs.md", "Opting in") == {*ANNOTATIONS, *(name.removeprefix(PREFIX) for name in RECORDED)}
    assert set(RULE_SETTINGS) - set(quoted(section("settings.md", "Rules for jobs"))) == set()


def test_the_keys_of_a_kind():
    assert column("settings.md", "Your own kinds") == set(get_type_hints(KindSpec))


def test_the_changes_that_explain_tries():
    assert column("explain.md", "Why this size") == set(get_args(ChangeKind))


def test_permissions():
    """The chart's tests hold it to the same resources."""
    table = rows("operating.md", "To read")
    listed = {(group, plural) for row in table for group in quoted(row[0]) or [""] for plural in quoted(row[1])}
    assert listed == {(resource.group, resource.plural) for resource in Decoder(Settings()).resources}


def test_rights_to_write():
    chart = (ROOT / "charts/autoscale/templates/rbac.yaml").read_text()
    resources = set(re.findall(r'"resources" \(list "([\w/]+)"\)', chart))
    assert resources and resources <= column("operating.md", "To write", 1)


def test_events():
    """They are the controller's only texts in CamelCase."""
    source = "".join(path.read_text() for path in (ROOT / "autoscaler/control").rglob("*.py"))
    assert column("monitoring.md", "Events") == set(re.findall(r'"((?:[A-Z][a-z]+){2,})"', source))


def test_alerts():
    groups = yaml.safe_load((ROOT / "charts/autoscale/files/alerts.yaml").read_text())["groups"]
    listed = set(re.findall(r"`(Autoscale\w+)`", section("monitoring.md", "Alerts")))
    assert listed == {rule["alert"] for group in groups for rule in group["rules"]}


def test_gates_and_exit_statuses():
    assert column("ci.md", "Gates") == set(GATES)
    statuses = {row[0].strip() for row in rows("commands.md", "Exit status")}
    assert statuses == {*re.findall(r"(?m)^\s+(\d)  ", main.help), "130, 141"}
