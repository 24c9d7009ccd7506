import json

import pytest

from autoscaler.lifecycle import back_offs
from autoscaler.lifecycle.phases import Moment, advance, refusals
from autoscaler.model.settings import Settings
from autoscaler.model.status import JobStatus
from autoscaler.model.times import format_time
from autoscaler.model.timing import Timing
from autoscaler.sources.decode import collect
from autoscaler.workloads.jobs import find_jobs
from tests.planning.world import NOW, plan_of, running
from tests.support.builders import job, node, workers


def observed(nodes, born=1, record=None, **marks):
    """A job that had one worker, and was resized to four. Its later pods were made `born` seconds after that."""
    record = record or {"phase": "Binding", "from": 1, "to": 4, "since": NOW, "until": NOW + 120, "unbound": 3}
    annotations = {f"autoscale/{key}": text for key, text in {"record": json.dumps([record]), **marks}.items()}
    manifest = job("bert", len(nodes), 1, 8, annotations=annotations)
    pods = workers(manifest, [name.strip("-") or None for name in nodes])
    for pod in pods[1:]:
        pod["metadata"]["creationTimestamp"] = format_time(NOW + born)
    return [node("a"), manifest, *pods]


def job_in(manifests):
    return find_jobs(collect(manifests, Settings()), Settings())[0][0]


CASES = {
    "all have bound": (1, [(0, "aaaa")], "Probation", None),
    "there is time left": (1, [(0, "a---"), (119, "a---")], "Binding", 4),
    "none has bound": (1, [(0, "a---"), (120, "a---")], "Binding", 1),
    "one has bound": (1, [(0, "aa--"), (120, "aa--")], "Binding", 2),
    "a lower index has not bound": (1, [(0, "a-aa"), (120, "a-aa")], "Binding", 1),
    "a binding starts the time again": (1, [(0, "a---"), (100, "aa--"), (219, "aa--")], "Binding", 4),
    "somebody else has resized it": (1, [(0, "a---"), (120, "a--")], "Steady", 3),
    "the pods replace failed ones": (500, [(500, "a---"), (900, "a---")], "Steady", None),
}


@pytest.mark.parametrize(("born", "rounds", "phase", "most"), CASES.values(), ids=CASES)
def test_what_follows_a_growth(born, rounds, phase, most):
    stored = None
    for age, nodes in rounds:
        found, at = job_in(observed(nodes, born)), Moment(NOW + age, Settings(), Timing())
        found = advance(found.with_stored(stored or found.stored), at)
        stored = found.stored
    assert found.status.phase == phase
    assert min((refusal.sizes.start - 1 for refusal in refusals(found, at)), default=None) == most
    assert advance(found, at) is found


def test_growth_is_taken_back_to_an_allowed_size():
    record = {"phase": "Binding", "from": 1, "to": 4, "since": NOW, "until": NOW + 120, "unbound": 1}
    (bert,) = plan_of(observed("aaa-", record=record, sizes="1,2,4"), now=NOW + 120).jobs
    assert (bert.target, bert.reason) == (2, "taken-back")


ENDS = {
    "the first lasts one back-off": ([0], 300),
    "the second lasts two": ([0, 400], 1000),
    "none lasts over twelve": (range(6), 3605),
    "one that ended over an hour ago is forgotten": ([0, 3900], 4200),
}


@pytest.mark.parametrize(("times", "end"), ENDS.values(), ids=ENDS)
def test_how_long_a_back_off_lasts(times, end):
    status = JobStatus()
    for now in times:
        status = back_offs.taken_back(status, 4, 2, "why", Timing(), now)
    assert [back_off.until for back_off in status.back_offs] == [end]


def test_another_cause_does_not_double_a_back_off_and_a_refused_write_lasts_a_tenth():
    found = job_in(observed("aaaa"))
    found = found.with_stored(found.stored._replace(status=back_offs.reverted(found.status, found, Timing(), 0)))
    status = back_offs.write_failed(found, None, "why", Timing(), 400)
    assert [(back_off.cause, back_off.until) for back_off in status.back_offs] == [
        ("reverted", 300),
        ("write-failed", 430),
    ]


def test_a_copy_of_a_job_does_not_take_over_its_status():
    manifests = observed("aa")
    manifests[1]["metadata"]["creationTimestamp"] = format_time(NOW + 3600)
    assert plan_of(manifests, now=NOW + 7200).jobs[0].action == "grow"


class TestWhatRelease01Stored:
    def planned(self, size, *, now=NOW, history=(), **record):
        marks = {"autoscale/record": json.dumps([record]), "autoscale/history": json.dumps(history)}
        return plan_of(node("a", 64), running(job("bert", size, 1, 8, annotations=marks), "a" * size), now=now).jobs[0]

    def test_a_growth_is_on_probation_for_the_rest_of_its_time(self):
        growth = {"from": 2, "to": 8, "at": NOW - 100}
        bert = self.planned(8, growth=growth)
        assert (bert.phase, bert.last_growth.before, bert.last_growth.probation_ends) == (
            "Probation",
            2,
            format_time(NOW + 500),
        )
        assert self.planned(8, growth=growth, now=NOW + 500).phase == "Steady"

    @pytest.mark.parametrize(("slower", "target"), [(True, 5), (False, 2)])
    def test_a_rollback_is_a_back_off(self, slower, target):
        bert = self.planned(2, regressed={"from": 2, "to": 6, "until": NOW + 60, "times": 3, "slower": slower})
        assert (bert.phase, bert.target, bert.reason, bert.last_growth.undone) == (
            "BackingOff",
            target,
            "regressed",
            True,
        )

    @pytest.mark.parametrize(("size", "reason"), [(3, "at-max"), (2, "set-by-hand")])
    def test_its_history_shows_a_resize_by_hand(self, size, reason):
        last = {"time": format_time(NOW - 9000), "from": 8, "to": 3, "reason": "make-room", "message": ""}
        assert self.planned(size, history=[last]).reason == reason
        assert self.planned(3, history=[last], byHand=NOW - 900).reason == "set-by-hand"
