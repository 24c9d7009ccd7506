from tests.fit.volumes import differential


def test_the_scheduler_binds_every_worker_that_is_promised_a_volume(control_plane):
    results = differential.run(control_plane, range(20))
    assert [str(result) for result in results if result.bound < result.promised] == []
    assert sum(result.promised for result in results) > 15
