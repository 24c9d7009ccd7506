import pytest

from autoscaler.model.settings import JobRule
from tests.planning.world import entry, plan_of
from tests.support.builders import job, node
from tests.workloads.samples import changed


def planned(rule, own, enforce=True, size=1):
    annotations = {f"autoscale/{name}": text for name, text in own.items()}
    rules = (JobRule(annotations=rule | {"resize": "in-place"}, enforce=enforce),)
    return entry(
        plan_of(node("a", 64), changed(job("w", size), {"metadata.annotations": annotations}), jobs=rules), "w"
    )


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
    "a pause holds": (MOST | {"paused": "true"}, {"paused": "false"}, (1, 8, 1), 1),
    "an opt-out is refused": (MOST | {"enabled": "true"}, {"enabled": "false"}, (1, 8, 8), 1),
    "what the rule leaves open is the job's": (MOST, {"paused": "true"}, (1, 8, 1), 0),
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


BORROWED = {"submitted-replicas": "4"}
RULE = {"min-replicas": "1", "max-replicas": "16", "paused": "false"}


@pytest.mark.parametrize(
    "own",
    [
        *({name: "14"} for name in ("min-replicas", "step", "sizes")),
        *({name: "x"} for name in ("step", "hold-until", "last-resize", "paused", "pause", "cooldown")),
        {"step": "99"},
        {"sizes": "99"},
    ],
    ids=str,
)
def test_no_annotation_keeps_borrowed_workers_from_an_enforced_rule(own):
    found = planned(RULE, BORROWED | own, size=14)
    assert found.action != "skip" and found.min <= 4 and found.warnings
    free = planned(RULE, BORROWED | own, enforce=False, size=14)
    assert free.action == "skip" or free.min == 14


def test_a_bad_pause_still_stops_a_job_that_the_rule_lets_pause():
    assert planned(MOST, {"paused": "yes"}).reason == "bad-annotation"
