import pytest

from autoscaler.control.backoff import BackOffs
from autoscaler.model.job import JobKey
from autoscaler.model.reasons import Reason

KEY = JobKey("default", "bert", "Job")


def after(*setbacks):
    back_offs = BackOffs(300)
    for code, at, uid in setbacks:
        back_offs.add(KEY, uid, Reason(code, "why"), at)
    return back_offs


ENDS = {
    "the first lasts one back-off": ([("taken-back", 0, "a")], 300),
    "the second lasts two": ([("taken-back", 0, "a"), ("taken-back", 400, "a")], 1000),
    "none lasts over twelve": ([("reverted", at, "a") for at in range(6)], 3605),
    "a refused write lasts a tenth": ([("write-failed", 0, "a")], 30),
    "another cause does not double it": ([("reverted", 0, "a"), ("taken-back", 400, "a")], 700),
    "one from over an hour ago is forgotten": ([("taken-back", 0, "a"), ("taken-back", 3600, "a")], 3900),
    "one of an earlier object is forgotten": ([("taken-back", 0, "a"), ("taken-back", 400, "b")], 700),
}


@pytest.mark.parametrize(("setbacks", "end"), ENDS.values(), ids=ENDS)
def test_how_long_a_back_off_lasts(setbacks, end):
    back_offs = after(*setbacks)
    assert back_offs.deadlines() == [end]
    assert [len(list(back_offs.limits(now))) for now in (end - 1, end)] == [1, 0]


@pytest.mark.parametrize(("code", "frozen"), [("taken-back", False), ("reverted", True), ("write-failed", True)])
def test_only_a_job_whose_growth_was_taken_back_may_still_shrink(code, frozen):
    ((_, limits),) = after((code, 0, "a")).limits(1)
    assert (bool(limits.frozen), bool(limits.no_growth)) == (frozen, not frozen)


def test_a_job_that_is_made_again_starts_afresh():
    back_offs = after(("reverted", 0, "a"))
    back_offs.keep({KEY: "b"})
    assert back_offs.deadlines() == []


@pytest.mark.parametrize(
    ("targets", "shrink", "growth"),
    [([4], 4, None), ([2, 3], 3, None), ([1, 2, 3], 5, None), ([32, 31, 30], None, 19), ([4, 16], 4, 16)],
)
def test_a_refused_size_rules_out_those_beyond_it_and_many_refusals_halve_the_way(targets, shrink, growth):
    back_offs = BackOffs(300)
    for target in targets:
        back_offs.add(KEY, "a", Reason("write-failed", "why"), 0, (8, target))
    ((_, limits),) = back_offs.limits(1)
    assert [limit and limit[0] for limit in (limits.frozen, limits.refused_shrink, limits.refused_growth)] == [
        None,
        shrink,
        growth,
    ]
