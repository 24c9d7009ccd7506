"""Each reference table lists what the code has, and nothing else."""

import dataclasses
import re
from typing import get_args, get_type_hints
from unittest.mock import Mock

import yaml
from autoscaler.control.expectations import pending_pods

from autoscaler.cli import main
from autoscaler.cli.commands.plan import GATES
from autoscaler.control import unjudged_pods, writer
from autoscaler.control.loop import Loop
from autoscaler.control.metrics import _LoopCollector
from autoscaler.explain.result import ChangeKind
from autoscaler.model.kinds import KindSpec
from autoscaler.model.reasons import Code, GrowthLimit, ShrinkCause
from autoscaler.model.settings import Settings, SpeedSettings
from autoscaler.model.timing import Timing
from autoscaler.sources.config.rules import RULE_SETTINGS
from autoscaler.sources.config.settings import load_settings
from autoscaler.sources.decode import Decoder
from autoscaler.workloads.annotations.options import ANNOTATIONS, PREFIX, RECORDED
from tests.docs.pages import DOCS, ROOT, column, quoted, rows, section
from tests.planning.world import result_of
from tests.support.builders import job, node


def test_reasons():
    assert column("reasons.md", "A job grows no further") == set(get_args(GrowthLimit))
    assert column("reasons.md", "A job shrinks") == {*get_args(ShrinkCause), "peak"}
    others = column("reasons.md", "A job is skipped") | column("reasons.md", "A pod waits", 1)
    others |= column("workloads.md", "Skips") | column("operating.md", "Setbacks")
    assert others | {*get_args(GrowthLimit), *get_args(ShrinkCause)} == set(get_args(Code))


def test_settings_and_their_defaults(tmp_path):
    table = rows("configuration.md", "Configuration")
    assert {quoted(row[0])[0] for row in table} == {field.name for field in dataclasses.fields(Settings)}
    defaults = {quoted(row[0])[0]: quoted(row[2])[0] for row in table if quoted(row[2])}
    (config := tmp_path / "config.yaml").write_text(yaml.safe_dump(defaults))
    assert defaults and load_settings(config) == Settings()


def test_annotations_and_the_keys_of_a_rule():
    assert column("workloads.md", "Marking a job") == {*ANNOTATIONS, *(name.removeprefix(PREFIX) for name in RECORDED)}
    assert set(RULE_SETTINGS) - set(quoted(section("configuration.md", "Rules for jobs"))) == set()


def test_the_keys_of_a_kind():
    assert column("workloads.md", "Your own kinds") == set(get_type_hints(KindSpec))


def test_the_changes_that_explain_tries():
    assert column("explain.md", "The changes") == set(get_args(ChangeKind))


def test_permissions():
    """The chart's tests hold it to the same resources."""
    table = rows("operating.md", "To read")
    listed = {(group, plural) for row in table for group in quoted(row[0]) or [""] for plural in quoted(row[1])}
    assert listed == {(resource.group, resource.plural) for resource in Decoder(Settings()).resources}


def test_events():
    on_pods = pending_pods._DID_NOT_BIND, unjudged_pods._CANNOT_JUDGE, unjudged_pods._JOBS_PAUSED
    assert column("monitoring.md", "Events") == {*writer._EVENT_REASONS.values(), *on_pods}


def test_metrics():
    loop = Loop(Mock(), Settings(speed=SpeedSettings(logs=True)), Timing(), apply=True, recorder=Mock())
    result = result_of(node("a"), job("bert", 1, max=4))
    loop.state, loop.reconciler.plan = "active", result.plan
    loop.gains.planned(result)
    loop.gains.went_on(())
    served = {metric.name + "_total" * (metric.type == "counter") for metric in _LoopCollector(loop).collect()}
    listed = column("monitoring.md", "Metrics") | column("recording.md", "Metrics")
    listed |= {f"job_{name}" for name in listed if name.endswith("_gpu_seconds_total")}
    assert {f"autoscale_{name}" for name in listed} == served


def test_alerts():
    groups = yaml.safe_load((ROOT / "charts/autoscale/files/alerts.yaml").read_text())["groups"]
    listed = {f"Autoscale{name}" for name in column("recording.md", "Dashboard and alerts")}
    assert listed == {rule["alert"] for group in groups for rule in group["rules"]}


def test_commands_gates_and_exit_statuses():
    assert {usage.split()[1] for usage in column("commands.md", "Commands")} == set(main.commands)
    assert column("ci.md", "Gates") == set(GATES)
    statuses = {row[0].strip() for row in rows("commands.md", "Exit status")}
    assert statuses == {*re.findall(r"(?m)^\s+(\d)  ", main.help), "130, 141"}


def test_every_flag_of_every_command_is_mentioned():
    manual = "".join(page.read_text() for page in DOCS.glob("*.md"))
    flags = {flag for command in main.commands.values() for param in command.params for flag in param.opts}
    assert [flag for flag in flags if flag.startswith("--") and not re.search(rf"{flag}\b(?!-)", manual)] == []


def test_the_flags_of_watch_and_their_defaults():
    params = {param.opts[0]: param for param in main.commands["watch"].params}
    listed = {quoted(row[0])[0].split()[0]: quoted(row[1]) for row in rows("operating.md", "Flags of `watch`")}
    shared = {"--kubeconfig", "--context", "--apply", "--config", *column("configuration.md", "Configuration", 1)}
    assert set(listed) == set(params) - shared
    defaults = {flag: [params[flag].default] for flag in listed if params[flag].show_default}
    assert defaults and defaults == {flag: listed[flag] for flag in defaults}
