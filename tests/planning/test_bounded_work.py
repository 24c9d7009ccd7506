"""One object may not cost the plan much, however it is written."""

import pytest

from tests.fit.manifests import HOST
from tests.planning.world import entry, plan_of, running
from tests.support.builders import job, node, pod

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def repels(count, operator):
    selectors = [
        {"matchExpressions": [{"key": "app", "operator": operator, "values": [f"x{i}"]}]} for i in range(count)
    ]
    return {"podAntiAffinity": {REQUIRED: [{"topologyKey": HOST, "labelSelector": each} for each in selectors]}}


@pytest.mark.parametrize(
    ("count", "operator", "reason"),
    [(4, "NotIn", "fits"), (5, "NotIn", "cannot-judge"), (100, "In", "fits"), (101, "In", "cannot-judge")],
)
def test_a_pod_with_too_many_rules_is_not_judged(count, operator, reason):
    assert [row.reason for row in plan_of(node("a"), pod("odd", affinity=repels(count, operator))).waiting] == [reason]


def test_a_running_pod_with_too_many_rules_keeps_growth_off_its_own_node_only():
    plan = plan_of(node("a"), node("b"), pod("odd", "a", affinity=repels(3000, "NotIn")), job("bert", 1, 1, 4))
    assert entry(plan, "bert").placements == {"b": 3}


def test_many_node_selector_terms_that_name_their_nodes_are_judged():
    terms = [{"matchExpressions": [{"key": HOST, "operator": "In", "values": [f"n{i}"]}]} for i in range(3000)]
    waiting = pod("picky", affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}})
    assert [row.placements for row in plan_of(node("a"), node("n2999"), waiting).waiting] == [{"n2999": 1}]


def test_one_resize_adds_a_bounded_number_of_pods():
    tiny = entry(plan_of(node("a", 64, pods=9000), running(job("tiny", 1, 1, 9000, "1m", "1Mi"), ["a"])), "tiny")
    assert (tiny.target, tiny.reason) == (5001, "workers-pending")
