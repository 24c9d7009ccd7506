"""`kill -9` within steps and saves. Only the steps since the last save may be done again."""

import random
import signal

import pytest

from tests.jobs import assert_same

SCRIPTS = {
    "ddp": ("own_loop.py", {"loss": "tokens", "epochs": 10}),
    "fsdp": ("own_loop.py", {"loss": "tokens", "epochs": 10, "fsdp": True}),
    "trainer": ("trainer.py", {"loss": "tokens", "arguments": {"save_total_limit": 1, "num_train_epochs": 7}}),
    "trainer with its own resume": (
        "trainer.py",
        {"model": "llama", "loss": "tokens", "resume": "latest", "arguments": {"num_train_epochs": 7}},
    ),
    "lightning": ("lightning_fit.py", {"loss": "tokens", "samples": 79, "arguments": {"max_epochs": 7}}),
}
QUICK = {("ddp", 0), ("trainer", 0)}


@pytest.mark.parametrize(
    ("kind", "seed"),
    [
        pytest.param(kind, seed, marks=() if (kind, seed) in QUICK else pytest.mark.e2e)
        for kind in SCRIPTS
        for seed in range(4)
    ],
)
def test_kills_at_seeded_moments(job, kind, seed):
    script, options = SCRIPTS[kind]
    draw, killed = random.Random(f"{kind} {seed}"), job(script, **options)
    saved, kills = 0, 0
    for number, size in enumerate([2, *draw.sample([1, 2, 3, 4], 4), *draw.sample([1, 2, 3], 2)]):
        before, ahead = len(killed.steps_done()), f"+{draw.randint(1, 3)}"
        if number % 3 == 0:
            killed.start(size, {ahead: "SIGKILL"})
        else:  # In the script's own save, or in the one that SIGTERM brings about. A start itself makes 4 changes.
            killed.start(size, {ahead: "SIGTERM"} if number % 3 == 1 else None, die_at=draw.randint(5, 14))
        codes = killed.wait()
        kills += -signal.SIGKILL in codes
        assert -signal.SIGKILL in codes or set(codes) <= {0, 143}, killed.all_output()
        if done := killed.steps_done()[before:]:
            assert done[0] > saved, "it went back further than the save that it had reported"
        saved = max([saved, *(status.get("saved_step", 0) for status in killed.statuses())])
    assert kills >= 3
    assert_same(killed.finish(2), job(script, **options).finish(2), redone=True)


@pytest.mark.e2e
@pytest.mark.parametrize("kind", ["ddp", "fsdp", "trainer", "lightning"])
def test_a_kill_at_each_change_to_the_folder_leaves_a_checkpoint_that_loads(job, kind):
    script, options = SCRIPTS[kind]
    unkilled = job(script, **options).finish(1)
    for change in range(1, 100):
        # It resumes at step 5, saves by itself at step 8, and on SIGTERM at step 9.
        killed = job(script, **options).stop_after(1, 5)
        if killed.start(1, {9: "SIGTERM"}, die_at=change).wait() != [-signal.SIGKILL]:
            break
        before = len(killed.steps_done())
        assert_same(killed.finish(1), unkilled, redone=True)
        assert killed.steps_done()[before] > 5
    assert 10 < change < 99
