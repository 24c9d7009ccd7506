import pytest

from autoscaler.cli.commands.plan import GATES
from autoscaler.model.plan import Load
from autoscaler.reports.plan.gates import judge
from tests.reports.plans import job, plan, saying, waiting

OVER = {"cpu": Load(0.99, 0.99, 0.97, over=True)}
UNSAFE = {"unsafe": ["ml/a is unsafe to resize: why"]}
UNRESIZABLE = {"unresizable": ["ml/a cannot be resized: why"]}


def tripped(new, baseline=None):
    return {gate.name: gate.findings for gate in judge(GATES, new, baseline) if gate.tripped}


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        (plan(job("a")), {}),
        (plan(job("a", 2, 6)), {"changes": ["ml/a grows from 2 to 6"]}),
        (plan(job("a", 6, 2, gives_way_to=["ml/p"])), {name: ["ml/a shrinks from 6 to 2"] for name in GATES[:2]}),
        (plan(job("a", 6, 2)), {name: ["ml/a shrinks from 6 to 2"] for name in ("changes", "shrink", "loss")}),
        (plan(waiting=[waiting("p", 3)]), {"unplaceable": ["ml/p has no room for 3 pods: no node is large enough"]}),
        (plan(waiting=[waiting("p", above_minimum=True), waiting("q", 1, "helped"), waiting("r", 1, "fits")]), {}),
        (plan(job("a", 2, min=4, message="full")), {"unplaceable": ["ml/a gets 2 of its minimum of 4: full"]}),
        (plan(job("done", 0, action="skip"), job("bad", min=None, max=None, action="skip")), {}),
        *(
            (plan(job("a", action="skip", reason=reason, message="why")), UNRESIZABLE | more)
            for reason, more in (("unsafe", UNSAFE), ("unproven", UNSAFE), ("not-elastic", {}), ("no-bounds", {}))
        ),
        (plan(job("a", action="skip", reason="paused"), job("b", action="skip", reason="finished")), {}),
        (plan(load=OVER), {"over-load": ["cpu ends at 99%, over its ceiling of 97%"]}),
        (plan(load={"cpu": Load(0.99, 0.97, 0.97)}), {}),
        (plan(job("a", warnings=["odd"]), warnings=["empty"], hints=["h"]), {"warnings": ["empty", "ml/a: odd"]}),
    ],
)
def test_each_gate_trips_on_its_own_cause_alone(new, expected):
    assert tripped(new) == expected


def test_what_the_baseline_has_too_is_counted_and_let_pass():
    faulty_pods = saying("x")
    faulty_pods.jobs.append(job("u", action="skip", reason="unsafe"))
    assert list(tripped(faulty_pods)) == list(GATES)
    for gate in judge(GATES, faulty_pods, faulty_pods):
        assert not gate.tripped
        assert gate.in_baseline
        assert "already in the baseline" in gate.outcome


@pytest.mark.parametrize(
    ("baseline", "new", "expected"),
    [
        (plan(job("a", 2, 8)), plan(job("a", 2, 5)), ["changes", "shrink", "loss"]),
        (plan(job("a", 2, 8)), plan(job("a", 2, 5), job("new")), ["changes", "shrink"]),
        (plan(job("a", 2, 8)), plan(job("a", 2, 5), waiting=[waiting("web", 1, "fits")]), ["changes", "shrink"]),
        (plan(job("a", 2, 8)), plan(job("a", 2, 5, requests={}), job("new")), ["changes", "shrink", "loss"]),
        (plan(job("a", 2, 5)), plan(job("a", 2, 8)), ["changes"]),
        (plan(job("a", 4, 4)), plan(job("a", 8, 4)), ["changes", "shrink", "loss"]),
        (plan(job("a", 8, 2)), plan(job("a", 8, 4)), ["changes"]),
        (plan(), plan(job("a")), ["changes"]),
        (plan(job("a")), plan(), ["changes"]),
        (plan(waiting=[waiting("p", 1)]), plan(waiting=[waiting("p", 2)]), ["unplaceable"]),
        (plan(waiting=[waiting("p", 2)]), plan(waiting=[waiting("p", 1)]), []),
        (plan(waiting=[waiting("p")]), plan(waiting=[waiting("q")]), ["unplaceable"]),
        (plan(job("a", 2, min=3)), plan(job("a", 2, min=4)), ["unplaceable"]),
        (plan(), plan(load=OVER), ["over-load"]),
        (plan(load=OVER), plan(load={"cpu": Load(1, 1, 0.97, over=True)}), ["over-load"]),
        (plan(load=OVER), plan(load={"cpu": Load(0.99, 0.99, 0.5, over=True)}), ["over-load"]),
        (plan(warnings=["old"]), plan(warnings=["old", "new"]), ["warnings"]),
    ],
)
def test_with_a_baseline_gates_trip_on_what_is_new_or_worse(baseline, new, expected):
    assert list(tripped(new, baseline)) == expected
