import json

import pytest
from click.testing import CliRunner

from autoscaler.cli import main
from autoscaler.explain.explanation import explain
from autoscaler.model.settings import Settings
from autoscaler.reports.text import short
from tests.fit.manifests import cluster_of
from tests.planning.world import running
from tests.support.builders import job, node


@pytest.fixture
def output(tmp_path):
    annotations = {
        "autoscale/observed-throughput": "2=200 4=340",
        "autoscale/throughput": "2=20 4=40 8=60",
        "autoscale/record": json.dumps([{"growth": {"from": 2, "to": 4, "at": 1000}}]),
    }
    items = [node("a", gpu=4), *running(job("bert", 4, max=16, gpu=1, annotations=annotations), "aaaa")]
    (path := tmp_path / "cluster.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    return lambda *arguments: " ".join(CliRunner().invoke(main, [*arguments, f"--snapshot={path}"]).output.split())


def test_explain_shows_the_points_and_what_the_last_growth_gained(output):
    said = "Measured 2=200 4=340 Declared 8=510, scaled to the measured speeds Last growth 2 → 4, 70% faster"
    assert said in output("explain", "bert")


def test_a_higher_maximum_is_judged_by_the_measured_speeds():
    bert = job("bert", 4, max=4, gpu=1, annotations={"autoscale/observed-throughput": "2=200 4=380"})
    answer = explain(cluster_of(node("a", gpu=8), running(bert, "aaaa")), Settings(), 2e9, "bert")
    assert 0.1 < answer.speed.next_gain < 0.25
    assert answer.changes and all(change.speedup > 0.1 for change in answer.changes)


def test_the_page_draws_the_curve(output):
    page = output("plan", "-o", "html")
    assert '<circle class="measured" cx="160.0" cy="47.3" r="3.5"><title>340 with 4 workers, measured' in page
    assert '<circle class="declared" cx="268.0" cy="12.0"' in page
    assert 'text-anchor="end">510</text>' in page


def test_a_speed_on_the_axis_is_short():
    assert list(map(short, (0, 0.125, 340, 999.9, 43461.2, 2.5e6))) == ["0", "0.125", "340", "1k", "43.5k", "2.5M"]
