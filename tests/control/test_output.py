import json
import logging

import pytest
from msgspec.structs import replace

from autoscaler.control.decisions import DecisionLog, decisions
from autoscaler.control.loop import Loop
from autoscaler.dryrun import plan
from autoscaler.model.settings import Settings
from autoscaler.model.timing import Timing
from autoscaler.reports.console import to_text
from autoscaler.reports.watch import Dashboard, JsonLines, TextLines
from autoscaler.sources.decode import collect
from autoscaler.sources.kube.client import connect
from tests.support.builders import job, node
from tests.support.proxy import write_kubeconfig


def planned(jobs):
    return plan(
        collect([node("a", 256, "1Ti"), *(job(f"j{i}", 1, max=2) for i in range(jobs))], Settings()), Settings(), 0
    )


@pytest.fixture
def record(caplog):
    caplog.set_level(logging.INFO, decisions.name)
    DecisionLog().resized(replace(planned(1).jobs[0], message="two\nlines \x1b[2J[bold]"))
    (made,) = caplog.records
    made.created = 0
    return made


def test_a_decision_is_one_plain_line(record):
    assert TextLines().format(record) == (
        "1970-01-01T00:00:00Z INFO    grow Job default/j0 from 1 to 2 (limit: at-max): two\\nlines \\x1b[2J[bold]"
    )
    line = JsonLines().format(record)
    assert line.isprintable()
    assert json.loads(line) == {
        "time": "1970-01-01T00:00:00Z",
        "level": "info",
        "kind": "Job",
        "namespace": "default",
        "name": "j0",
        "part": "",
        "action": "grow",
        "current": 1,
        "target": 2,
        "reason": "at-max",
        "message": "two\nlines \x1b[2J[bold]",
        "gpus": {"current": 0, "target": 0},
        "gives_way_to": [],
        "applied": True,
    }


@pytest.mark.parametrize(("jobs", "expected"), [(0, "No job"), (2, "up to its maximum of 2"), (100, "more jobs")])
def test_the_live_view_keeps_load_jobs_and_decisions_on_a_small_screen(tmp_path, record, monkeypatch, jobs, expected):
    monkeypatch.setenv("LINES", "24")
    api = connect(write_kubeconfig(tmp_path / "config", "https://cluster.invalid", {}), None)
    loop = Loop(api, Settings(), Timing(), apply=False)
    loop.state, loop.reconciler.plan = "active", planned(jobs)
    dashboard = Dashboard(loop, "staging")
    dashboard.emit(record)
    screen = to_text(dashboard, 80)
    assert len(screen.splitlines()) <= 24
    for text in ("staging  dry run", "memory", expected, "grow Job default/j0"):
        assert text in screen
    assert "\x1b" not in screen
