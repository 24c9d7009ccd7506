"""The long run of the seeded cohorts: `make e2e-kueue`."""

from tests.planning.kueue import cohorts, preemption


def test_cohorts_behave_as_predicted(live, real_kueue):
    seen = cohorts.check(live, real_kueue, range(48))
    print(dict(seen))
    assert min(seen[outcome] for outcome in ("borrow", "admitted by a shrink", "left waiting")) >= 5


def test_no_growth_gets_a_job_evicted(live, real_kueue):
    seen = preemption.check(live, real_kueue, range(36))
    print(dict(seen))
    assert min(seen[outcome] for outcome in ("grown", "held for a preemptor", "held for a lender")) >= 3
