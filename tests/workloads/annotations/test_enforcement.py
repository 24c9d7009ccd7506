import pytest

from autoscaler.model.settings import JobRule
from tests.planning.world import entry, plan_of
from tests.support.builders import job, node


def planned(rule, own, enforce=True):
    annotations = {f"autoscale/{name}": text for name, text in own.items()}
    rules = (JobRule(annotations=rule, enforce=enforce),)
    return entry(plan_of(node("a", 64), job("w", 2, annotations=annotations), jobs=rules), "w")


MOST = {"max-replicas": "8"}
CASES = {
    "a lower maximum narrows": (MOST, {"max-replicas": "4"}, (1, 4, 4), 0),
    "a higher maximum is capped": (MOST, {"max-replicas": "16"}, (1, 8, 8), 1),
    "a minimum above the rule is capped": (MOST, {"min-replicas": "12", "max-replicas": "16"}, (8, 8, 8), 2),
    "a minimum alone is capped": (MOST, {"min-replicas": "12"}, (8, 8, 8), 1),
    "a lower minimum is raised": (MOST | {"min-replicas": "2"}, {"min-replicas": "1"}, (2, 8, 8), 1),
    "a higher minimum narrows": (MOST | {"min-replicas": "2"}, {"min-replicas": "3"}, (3, 8, 8), 0),
    "sizes beyond the maximum do not count": (MOST, {"sizes": "2,6,16"}, (2, 6, 6), 0),
    "sizes are those of both": (MOST | {"sizes": "2,4,8"}, {"sizes": "2,4,6"}, (2, 4, 4), 1),
    "a multiple of the step narrows": (MOST | {"step": "2"}, {"step": "6"}, (6, 6, 6), 0),
    "another step does not": (MOST | {"step": "2"}, {"step": "3"}, (2, 8, 8), 1),
    "a pause holds": (MOST | {"paused": "true"}, {"paused": "false"}, (1, 8, 2), 1),
    "an opt-out is refused": (MOST | {"enabled": "true"}, {"enabled": "false"}, (1, 8, 8), 1),
    "what the rule leaves open is the job's": (MOST, {"paused": "true"}, (1, 8, 2), 0),
}


@pytest.mark.parametrize(("rule", "own", "sizes", "warnings"), CASES.values(), ids=CASES)
def test_annotations_narrow_an_enforced_rule_and_never_override_it(rule, own, sizes, warnings):
    found = planned(rule, own)
    assert ((found.min, found.max, found.target), len(found.warnings)) == (sizes, warnings)


def test_the_plan_says_what_was_overruled():
    (warning,) = planned(MOST, {"max-replicas": "16"}).warnings
    assert warning == 'autoscale/max-replicas asks for "16", but the jobs rule enforces 8'


def test_without_enforce_annotations_win():
    assert planned(MOST, {"max-replicas": "16"}, enforce=False).target == 16
