from autoscaler.model.plan import Load
from autoscaler.reports.plan.report import review
from tests.reports.plans import GI, job, node, plan, saying, waiting
from tests.support.builders import GPU


def differences(baseline, new):
    return [(d.subject, d.name, d.figures, d.message) for d in review(new, baseline=baseline).differences]


def test_a_plan_does_not_differ_from_itself():
    report = review(saying("x"), baseline=saying("x"))
    assert (report.differences, report.baseline_headline) == ([], "Nothing differs from the baseline.")


def test_a_reworded_message_is_no_difference():
    assert differences(plan(job("a", message="40s left")), plan(job("a", message="10s left"))) == []


def test_losses_come_first_and_say_what_changed():
    heavier = {"cpu": 4000, "memory": 64 * GI, GPU: 1}
    baseline = plan(job("gains", 2, 3), job("gone"), job("loses", 2, 8), job("wider"))
    new = plan(
        job("added", message="full"),
        job("gains", 2, 4, message="full"),
        job("loses", 2, 5, requests=heavier, message="no memory"),
        job("wider", max=32),
    )
    assert differences(baseline, new) == [
        ("job", "ml/loses", "8 → 5", "loses 3 workers; each worker requests 16Gi → 64Gi memory; stops at 5: no memory"),
        ("job", "ml/gains", "3 → 4", "gains 1 worker; stops at 4: full"),
        ("job", "ml/added", "none → 2", "new in the plan; full"),
        ("job", "ml/gone", "2 → none", "no longer in the plan"),
        ("job", "ml/wider", "2", "bounds 1–16 → 1–32"),
    ]
    assert review(new, baseline=baseline).baseline_headline == (
        "Against the baseline: 1 job loses 3 workers, 1 job gains 1 worker, 1 job added, 1 job removed."
    )


def test_jobs_of_one_name_and_different_kinds_are_not_confused():
    both = job("a", 2, kind="Job"), job("a", 5, kind="StatefulSet")
    assert differences(plan(*both), plan(*reversed(both))) == []


def test_waiting_pods_load_nodes_and_warnings_are_compared_too():
    baseline = plan(load={"cpu": Load(0.5, 0.9, 0.97)}, nodes=[node("a"), node("b")], warnings=["old"])
    new = plan(
        load={"cpu": Load(0.5, 0.85, 0.8, over=True)},
        nodes=[node("b", state="cordoned"), node("c")],
        waiting=[waiting("p", 2)],
        warnings=["fresh"],
    )
    assert differences(baseline, new) == [
        ("waiting", "ml/p", "0 → 2", "no room for 2 pods"),
        ("load", "cpu", "90% → 85%", "ceiling 97% → 80%; now over its ceiling"),
        ("node", "a", "", "removed"),
        ("node", "b", "", "ready → cordoned"),
        ("node", "c", "", "added"),
        ("warning", "new warning", "", "fresh"),
        ("warning", "warning gone", "", "old"),
    ]
