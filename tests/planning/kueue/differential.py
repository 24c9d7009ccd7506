"""The long run of the seeded cohorts: `make e2e-kueue`."""

from tests.planning.kueue import cohorts


def test_cohorts_behave_as_predicted(live, real_kueue):
    seen = cohorts.check(live, real_kueue, range(48))
    print(dict(seen))
    assert min(seen[outcome] for outcome in ("borrow", "admitted by a shrink", "left waiting")) >= 5
