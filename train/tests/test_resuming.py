"""Which checkpoint a start takes, what it refuses, and what it says that it cannot keep exact."""

import shutil

import pytest

from tests.jobs import assert_same, distance

e2e = pytest.mark.e2e
ALL = ["own_loop.py", "trainer.py", "lightning_fit.py"]


@pytest.mark.parametrize(
    ("script", "change", "message"),
    [
        ("own_loop.py", {"lr": 0.5}, "lr of the optimizer was 0.01 and is now 0.5"),
        ("own_loop.py", {"samples": 70}, "samples in the dataset was 75 and is now 70"),
        ("own_loop.py", {"loss": "tokens"}, "the data begins with other samples"),
        ("trainer.py", {"arguments": {"num_train_epochs": 5}}, "num_train_epochs was 2 and is now 5"),
        ("trainer.py", {"arguments": {"per_device_train_batch_size": 4}}, "the global batch was 6, in batches of 6"),
        ("lightning_fit.py", {"lr": 0.5}, "lr of the optimizer was 0.01 and is now 0.5"),
        ("lightning_fit.py", {"batch_size": 4}, "the global batch was 6, in batches of 6"),
    ],
)
def test_other_settings_are_refused_and_nothing_is_overwritten(job, script, change, message):
    stopped = job(script).stop_after(1, 5)
    files = stopped.files()
    stopped.options = change
    assert message in stopped.fail(1)
    assert stopped.files() == files


@pytest.mark.parametrize(
    ("script", "options"),
    [
        *((script, {}) for script in ALL),
        ("trainer.py", {"arguments": {"max_steps": 9}}),
        ("trainer.py", {"arguments": {"max_steps": 9, "save_strategy": "epoch"}}),
        ("lightning_fit.py", {"patience": 1, "arguments": {"max_epochs": 9}}),
        ("lightning_fit.py", {"resume": "last", "arguments": {"max_steps": 9}}),
    ],
)
def test_a_finished_job_that_is_submitted_again_takes_no_step(job, script, options):
    finished = job(script, **options).finish(1)
    steps, weights, files = finished.steps_done(), finished.weights(), finished.files()
    finished.finish(2)
    assert finished.steps_done() == steps
    assert all(value.equal(weights[name]) for name, value in finished.weights().items())
    assert finished.files().items() >= files.items()


@e2e
@pytest.mark.parametrize("script", ALL[1:])
def test_the_first_global_batch_outlives_a_kill_before_any_save(job, script):
    killed = job(script, samples=79)
    killed.start(2, {2: "SIGKILL"}).wait()
    assert_same(killed.finish(3), job(script, library=False, samples=79).finish(2), redone=True)


@e2e
def test_a_script_may_work_out_its_batch_from_the_size(job):
    resized = job("trainer.py").stop_after(2, 3)
    resized.options = {"arguments": {"per_device_train_batch_size": 4}}
    assert_same(resized.finish(3), job("trainer.py", library=False).finish(2))


def test_resizes_leave_the_scripts_checkpoints_and_limit_as_they_would_be(job):
    options = {"arguments": {"save_total_limit": 2}}
    resized = job("trainer.py", **options).stop_after(1, 9).stop_after(2, 10).stop_after(1, 11)
    assert sorted(path.name for path in resized.checkpoints.glob("checkpoint-*")) == ["checkpoint-4", "checkpoint-8"]
    assert [path.name for path in resized.checkpoints.glob("autoscale/step-*")] == ["step-11"]
    resized.stop_after(1, 13)
    assert sorted(path.name for path in resized.checkpoints.glob("checkpoint-*")) == ["checkpoint-12", "checkpoint-8"]


@e2e
@pytest.mark.parametrize("named", [4, 8])
def test_a_checkpoint_that_the_script_names_is_loaded_once_and_not_at_every_resize(job, named):
    resumed = job("trainer.py", arguments={"save_total_limit": 2}).stop_after(2, 8)
    resumed.options["resume"] = str(resumed.checkpoints / f"checkpoint-{named}")
    resumed.resize([3, 1, 2], [named + 2, 13])
    assert resumed.steps_done() == [*range(1, 9), *range(named + 1, 15)]
    assert_same(resumed, job("trainer.py", library=False).finish(2), redone=True)


@e2e
@pytest.mark.parametrize("library", [True, False], ids=["made with the library", "made without"])
@pytest.mark.parametrize("step", [4, 7], ids=["within an epoch", "at its end"])
def test_lightning_carries_on_from_a_checkpoint_that_the_script_names(job, library, step):
    options = {"samples": 79, "save_steps": None if step == 7 else 4}
    first = job("lightning_fit.py", library=library, **options)
    first.start(2, {step + 2: "SIGKILL"}).wait()
    [checkpoint] = first.checkpoints.glob(f"*step={step}.ckpt")
    second = job("lightning_fit.py", resume=str(checkpoint), **options).resize([3 if library else 2, 4], [10])
    assert second.steps_done() == list(range(step + 1, 15))
    assert distance(second, job("lightning_fit.py", library=False, **options).finish(2)) < 1e-5


@e2e
def test_a_trainers_checkpoint_from_before_the_library_is_taken_only_if_asked_for_at_its_size(job):
    adopted = job("trainer.py", library=False)
    adopted.start(2, {6: "SIGKILL"}).wait()
    adopted.library = True
    assert "was made without autoscale-train, so its settings are unknown" in adopted.fail(2)
    adopted.options = {"resume": True}
    assert "by 2 processes. Resume it at that size once" in adopted.fail(3)
    assert_same(adopted.resize([2, 3], [6]), job("trainer.py", library=False).finish(2), redone=True)


@pytest.mark.parametrize(
    ("script", "options", "cause"),
    [
        ("trainer.py", {"arguments": {"auto_find_batch_size": True}}, "auto_find_batch_size may change the batch"),
        ("lightning_fit.py", {"stream": "by rank", "schedule": "epoch", "samples": 72}, "each rank has other data"),
        ("lightning_fit.py", {"arguments": {"use_distributed_sampler": False}}, "the script shards its data by itself"),
    ],
)
def test_what_cannot_be_exact_is_said_before_the_first_step_and_keeps_its_size(job, script, options, cause):
    fixed = job(script, **options).stop_after(2, 3)
    assert fixed.output().index(f"allowing only the present size, since {cause}") < fixed.output().index('{"step": 1')
    assert {tuple(status["sizes"]) for status in fixed.statuses()} == {(2,)}
    assert "was saved by 2 processes, and cannot train the same with 1" in fixed.fail(1)
    assert fixed.finish(2).steps_done()[:4] == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"arguments": {"save_only_model": True}}, "save_only_model"),
        ({"model": "own loop"}, "the training loop is not as the library knows it"),
    ],
)
def test_a_trainer_that_cannot_be_resumed_is_left_alone(job, options, cause):
    alone = job("trainer.py", **options).finish(2)
    assert f"neither saving nor resuming, since {cause}" in alone.output()
    assert alone.statuses() == [{"workers": 2, "sizes": [2], "takes_requests": False}]


@e2e
def test_a_folder_that_another_worker_cannot_see(job):
    apart = job("own_loop.py")
    folders = {"environment": lambda rank: {"CHECKPOINT_DIR": str(apart.checkpoints / str(rank))}}
    apart.stop_after(2, 2, **folders)
    assert "allowing only the present size, since not every worker can see the folder" in apart.output()
    assert apart.statuses()[0]["sizes"] == [2]
    assert "the workers find different checkpoints" in apart.fail(2, **folders)


def test_a_stream_that_shards_itself_is_refused_by_an_own_loop(job):
    assert "give every rank the whole dataset" in job("own_loop.py", stream="by rank").fail(2)


def test_a_job_moves_with_its_folder(job):
    stopped, moved = job("own_loop.py").stop_after(1, 6), job("own_loop.py")
    shutil.copytree(stopped.checkpoints, moved.checkpoints, dirs_exist_ok=True)
    assert moved.finish(2).steps_done() == list(range(7, 16))


@e2e
@pytest.mark.parametrize(
    ("script", "sizes"),
    [("own_loop.py", [1, 2, 3, 4, 6, 8]), ("trainer.py", [1, 2, 3, 4, 6]), ("lightning_fit.py", [1, 2, 3, 4, 6])],
)
def test_batch_norm_is_mentioned_and_never_given_one_sample(job, script, sizes):
    resized = job(script, batch_norm=True, samples=67).resize([2, 4], [1])
    assert "BatchNorm's statistics will differ" in resized.output()
    assert resized.statuses()[0]["sizes"] == sizes
