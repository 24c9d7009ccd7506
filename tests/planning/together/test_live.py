from tests.planning.together.differential import run


def test_no_new_worker_lands_on_another_model(live, tmp_path):
    counts = run(live, range(8), tmp_path)
    assert (counts["mixed"], counts["unbound"]) == (0, 0)
    assert counts["grew"] and counts["held"]
