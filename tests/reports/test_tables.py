import io
from types import SimpleNamespace

import pytest
from rich.cells import cell_len

from autoscaler.cli.commands.plan import GATES
from autoscaler.model.plan import Load
from autoscaler.reports.console import for_stream, to_text
from autoscaler.reports.nodes import nodes_table
from autoscaler.reports.plan.html import to_html
from autoscaler.reports.plan.markdown import to_markdown
from autoscaler.reports.plan.report import Report, review
from autoscaler.reports.plan.tables import queue_table
from autoscaler.reports.plan.terminal import load_bar, plan_table
from autoscaler.reports.simulation import team_table
from autoscaler.reports.text import percent
from tests.reports.plans import job, large, node, plan, waiting
from tests.support.builders import GPU

LONG = "a-name-as-long-as-kubernetes-allows-" + "x" * 27


def test_at_80_columns_a_reason_goes_under_its_job():
    text = to_text(plan_table(Report(plan(job("bert", 2, 6), job("gpt", 8, 4, message="gives way"), job("t5")))), 80)
    assert (
        "  JOB      KIND  ACTION  WORKERS  MIN–MAX\n"
        "▼ ml/gpt   Job   shrink  8 → 4    1–16\n"
        "    gives way\n"
        "▲ ml/bert  Job   grow    2 → 6    1–16\n"
        "    stops at 6, where 0/3 nodes fit one more: 3 Insufficient nvidia.com/gpu\n"
    ) in text
    assert text.endswith("Plan: 1 to grow (+4 workers), 1 to shrink (−4 workers), 1 unchanged.\n")


def test_the_headline_tells_of_what_the_plan_cannot_mend():
    pods = [waiting("p", 3), waiting("q", above_minimum=True), waiting("r", 1, "fits")]
    stuck = plan(job("a"), waiting=pods, load={"cpu": Load(1, 1, 0.9, over=True)})
    assert Report(stuck).headline == (
        "Plan: no changes, 1 unchanged; no room for 3 waiting pods; load ends over a ceiling."
    )


def test_in_a_pipe_a_job_is_one_line():
    text = to_text(plan_table(Report(plan(job(LONG, 2, 6, message="word " * 60 + "end")))))
    [line] = [line for line in text.splitlines() if LONG in line]
    assert "2 → 6" in line
    assert line.endswith("end")


@pytest.mark.parametrize("width", [40, 60, 80, 120, 200])
def test_nothing_is_cut_short_or_runs_over(width):
    message = f"0/3 nodes fit 訓練ジョブ: 3 had the untolerated taint example.com/{LONG}{LONG}"
    full = plan(
        job(LONG, 100, 1000, namespace=LONG, kind="StatefulSet", message=message, warnings=[message]),
        job("b"),
        nodes=[node(f"{LONG}.eu-west-1.compute.internal", stranded={GPU: 2})],
        waiting=[waiting(LONG, message=message)],
    )
    text = to_text(plan_table(review(full, GATES, plan())), width) + to_text(nodes_table(full), width)
    assert max(map(cell_len, text.splitlines())) <= width
    assert not any(line.endswith(" ") for line in text.splitlines())
    for whole in (f"{LONG}/{LONG}", "100 → 1000", message, full.nodes[0].name, f"2 {GPU} stranded"):
        assert "".join(whole.split()) in "".join(text.split())


@pytest.mark.parametrize(
    ("load", "bar"),
    [(Load(0.2, 0.5, 0.8), "██▒▒▒░░░│░░"), (Load(1, 0.7, 0.7), "███████│▒▒▒"), (Load(0, 0, 1), "░░░░░░░░░░│")],
)
def test_a_load_bar_shows_the_change_and_the_ceiling(load, bar):
    assert load_bar(load, 10).plain == bar


def test_only_nothing_and_everything_read_0_and_100_percent():
    assert [percent(x) for x in (0, 1e-6, 0.525, 0.97, 0.99999, 1)] == ["0%", "0.1%", "52.5%", "97%", "99.9%", "100%"]


def test_a_large_plan_lists_its_changes_and_sums_up_the_rest():
    text = to_text(plan_table(Report(large())))
    rows = [line.split()[:4] for line in text.splitlines() if "ml/job-" in line]
    assert [row[3] for row in rows] == ["shrink"] * 5 + ["grow"] * 20
    assert rows[5][1] == "ml/job-0950"
    assert "975 more jobs: 975 hold (no-node-fits). Add --all" in text


def test_many_nodes_list_stranded_ones_first_and_total_them_all():
    big = large(jobs=0)
    lines = to_text(nodes_table(big)).splitlines()
    assert len(lines) < 50
    assert "stranded" in lines[2]
    free = sum(node.free[GPU] for node in big.nodes if node.usable)
    assert f"{free}/{4990 * 8}" in next(line for line in lines if line.startswith("Free on usable nodes"))
    assert any("4,960 more nodes" in line for line in lines)


def test_all_lists_every_row():
    big = large(nodes=200, jobs=200)
    assert to_text(plan_table(Report(big), everything=True)).count("ml/job-") == 200
    assert to_text(nodes_table(big, everything=True)).count("node-") == 200


def test_nodes_names_every_kind_of_device_and_every_trouble():
    odd = node("odd", -1, state="not-ready", allocatable={GPU: 7, "aws.amazon.com/neuron": 4})
    [line] = [line for line in to_text(nodes_table(plan(nodes=[odd]))).splitlines() if line.startswith("odd")]
    assert "-1/7" in line
    assert line.endswith(f"not ready; overcommitted on cpu, memory, {GPU}; 0/4 aws.amazon.com/neuron")


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_a_stream_that_is_not_unicode_gets_ascii(encoding):
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    text = for_stream(plan_table(Report(plan(job("a", 2, 6), job("b", 6, 2)))), stream).decode("ascii")
    assert "2 > 6" in text
    assert "\\u" not in text


def test_columns_that_are_too_wide_become_a_list():
    rows = queue_table([])
    rows.add("research", "university", "default-flavor", GPU, "12 → 40", "32", "8", "0", "1")
    assert len(to_text(rows, 140).splitlines()) == 2
    assert to_text(rows, 80).splitlines() == [
        "QUEUE",
        "research",
        "    COHORT university  FLAVOR default-flavor  RESOURCE nvidia.com/gpu",
        "    USE 12 → 40  QUOTA 32  BORROWED 8  FREE 0  WAITING 1",
    ]


def test_the_teams_of_a_simulation_fit_80_columns():
    rows = team_table(SimpleNamespace(policies={}))
    rows.add("research", "throughput", "120", "12h30m", "0.55×", "1,200.5", "3.5")
    assert len(to_text(rows, 80).splitlines()) == 2


def test_load_is_shown_for_each_gpu_model_in_every_format():
    nodes = [node("a", 0, gpu_model="A100"), node("h", 8, 4, gpu_model="H100"), node("x", 8, state="cordoned")]
    report = Report(plan(nodes=nodes))
    rows = {line.split()[0]: line.split()[2:] for line in to_text(plan_table(report), 80).splitlines()[1:5]}
    assert (rows["A100"], rows["H100"]) == (["100%"], ["0%", "→", "50%"])
    assert "| ↳ H100 | 0% | 50% |  |" in to_markdown(report)
    assert '<span class="name">A100</span>' in to_html(report)
    assert f"{GPU} (A100)" in to_text(plan_table(Report(plan(nodes=nodes[:1]))))


def test_a_danger_is_not_lost_among_warnings():
    jobs = [job(f"j{i:02}", warnings=["its minimum is 2, not 1"]) for i in range(20)]
    report = review(plan(*jobs, job("z", warnings=["it may crash"], dangers=["it may crash"])), ["warnings"])
    text = to_text(plan_table(Report(report.plan)))
    assert text.index("UNSAFE: ml/z: it may crash") < text.index("Warning: ml/j00")
    assert all("1 danger" in render(report) for render in (to_markdown, to_html))
    assert len(report.gates[0].findings) == 21


def test_a_phase_is_shown_only_while_some_job_is_not_steady():
    assert "PHASE" not in to_text(plan_table(Report(plan(job("a")))))
    report = Report(plan(job("a"), job("b", phase="Probation")))
    assert all("Probation" in text for text in (to_text(plan_table(report)), to_markdown(report), to_html(report)))
