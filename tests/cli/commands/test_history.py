import json

import pytest

from autoscaler.model.plan import JobPlan
from autoscaler.workloads.recorded import history_annotations
from tests.control.running import given
from tests.support.builders import job, node, pod

HISTORY, SUBMITTED = "autoscale/history", "autoscale/submitted-replicas"


def resize(before, after, message="gives way to a/b", part=""):
    return JobPlan("Job", "ml", "bert", 1, 99, before, after, "shrink", "make-room", message, part=part)


def after(*resizes, present=None):
    annotations = present or {}
    for minute, one in enumerate(resizes):
        annotations = history_annotations(annotations, [one], 60 * minute)
    return annotations


def test_the_last_ten_are_kept_and_the_first_size():
    annotations = after(*(resize(size, size - 1) for size in range(30, 10, -1)))
    assert [entry["from"] for entry in json.loads(annotations[HISTORY])] == list(range(20, 10, -1))
    assert annotations[SUBMITTED] == "30"


@pytest.mark.parametrize("letter", ["x", "\x01", "𝄞"])
def test_its_size_is_bounded_whatever_the_messages(letter):
    annotations = after(*(resize(size, size - 1, letter * 100_000) for size in range(30, 10, -1)))
    assert len(annotations[HISTORY].encode()) <= 4096
    assert json.loads(annotations[HISTORY])[-1]["to"] == 10


def test_each_part_keeps_its_own_submitted_size():
    assert (
        after(resize(4, 3, part="gpu"), resize(2, 1, part="cpu"), resize(3, 2, part="gpu"))[SUBMITTED] == "cpu=2 gpu=4"
    )


@pytest.mark.parametrize("damage", ["", "{", "[1]", "[" * 5000, "x" * 100_000], ids=range(5))
def test_a_damaged_history_is_a_warning_and_is_begun_again(autoscale, save, damage):
    damaged = {HISTORY: damage, SUBMITTED: damage}
    save("cluster.json", node("a"), job("bert", 1, max=4, annotations=damaged))
    assert "cannot be read" in autoscale("history bert --snapshot cluster.json").stdout
    assert json.loads(autoscale("plan --snapshot cluster.json -o json").stdout)["jobs"][0]["target"] == 4
    again = after(resize(4, 3), present=damaged)
    assert (len(json.loads(again[HISTORY])), again[SUBMITTED]) == (1, "4")


def test_explain_shows_the_last_lines_as_plain_text(autoscale, save):
    annotations = after(*(resize(size, size - 1, f"cause {size}\x1b[2J") for size in range(8, 3, -1)))
    save("cluster.json", node("a"), job("bert", 3, max=8, annotations=annotations))
    shown = autoscale("explain bert --snapshot cluster.json").stdout
    assert [size for size in range(9) if f"cause {size}\\x1b" in shown] == [4, 5, 6]
    assert "no resizable part" in autoscale("history bert:gpu --snapshot cluster.json", 2).stderr


def test_a_user_who_may_get_just_the_job_learns_why_it_shrank(autoscale, live):
    given(live, node("a", gpu=4), job("bert", 1, max=8, gpu=1, namespace="ml"))
    autoscale(f"plan --apply --kubeconfig {live.kubeconfig}")
    given(live, pod("notebook", gpu=1), pod("huge", gpu=9))
    autoscale(f"plan --apply --kubeconfig {live.kubeconfig}")
    patches = [write.body for write in live.audit.writes() if write.verb == "patch"]
    written = [{step["path"] for step in steps if step["op"] == "add"} for steps in patches]
    assert ["/spec/parallelism" in paths for paths in written if any("history" in p for p in paths)] == [True, True]

    admin = f"--kubeconfig {live.kubeconfig}"
    assert autoscale(f"history bert {admin}").stdout.startswith("Job ml/bert was submitted with 1 worker")
    assert "did you mean ml/bert?" in autoscale(f"history bret {admin}", 2).stderr

    rule = {"apiGroups": ["batch"], "resources": ["jobs"], "resourceNames": ["bert"], "verbs": ["get"]}
    owner = f"--kubeconfig {live.kubeconfig_for([rule])}"
    for name in ("ml/bert", "bert -n ml", "job/ml/bert", "job/bert -n ml"):
        found = json.loads(autoscale(f"history {name} {owner} -o json").stdout)
        assert [(r["from"], r["to"]) for r in found["resizes"]] == [(1, 4), (4, 3)]
    assert (found["resizes"][1]["reason"], found["submitted_replicas"]) == ("make-room", {"": 1})
    assert "no permission to get" in autoscale(f"history ml/other {owner}", 3).stderr
    assert "in namespace default" in autoscale(f"history bert {owner}", 2).stderr

    shown = autoscale(f"explain ml/bert {owner}").stdout
    for text in ("has 3 workers (3 GPUs)", "1 to 8", "gives way to default/notebook", "cooldown", "no plan was made"):
        assert text in shown
    assert "Ready" not in shown

    pods = {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list"]}
    viewer = f"--kubeconfig {live.kubeconfig_for([rule, pods])}"
    live.settle()
    assert json.loads(autoscale(f"explain ml/bert {viewer} -o json").stdout)["ready"] == 3
    assert "Insufficient nvidia.com/gpu" in autoscale(f"explain pod/huge {viewer}").stdout


def test_what_a_resize_cost_is_shown_where_it_was_measured(autoscale, save):
    entry = {"time": "2026-01-01T00:00:00Z", "from": 2, "to": 1, "reason": "make-room", "message": "gives way"}
    entries = json.dumps([entry, entry | {"stall_s": 95, "lost_s": 0}])
    save("cluster.json", node("a"), job("bert", 1, max=4, annotations={HISTORY: entries}))
    rows = [line.split()[5:7] for line in autoscale("history bert --snapshot cluster.json").stdout.splitlines()[-2:]]
    assert rows == [["-", "-"], ["1m35s", "0s"]]
