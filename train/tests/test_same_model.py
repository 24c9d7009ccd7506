"""A run through several sizes against one at a single size, which for the frameworks does not use the library."""

import pytest

from tests.jobs import assert_same, distance

e2e = pytest.mark.e2e


def cases(quick, slow):
    marked = [pytest.param(options, id=name, marks=e2e) for name, options in slow.items()]
    return pytest.mark.parametrize(
        "options", [pytest.param(options, id=name) for name, options in quick.items()] + marked
    )


@cases(
    {"ddp": {"loss": "tokens"}, "fsdp": {"fsdp": True, "loss": "tokens"}},
    {"samples": {}, "zero": {"zero": True}, "stream": {"stream": True}, "loader processes": {"loaders": 1}},
)
def test_own_loop(job, options):
    # 75 samples make epochs of 5 steps, the last of 11 samples.
    resized = job("own_loop.py", **options).resize([2, 3, 1, 4], [2, 5, 9])
    assert_same(resized, job("by_hand.py", library=False, **options).finish(1))
    assert resized.statuses()[-1] == {
        "step": 15,
        "samples": 240,
        "saved_step": 15,
        "workers": 4,
        "sizes": [1, 2, 3, 4, 6, 8, 16],
        "takes_requests": False,
    } | ({} if "stream" in options else {"total_steps": 15})


@cases(
    {},
    {
        "augmentation": {"augment": True},
        "augmentation in loader processes": {"augment": True, "loaders": 2},
        "stream in loader processes": {"stream": True, "loaders": 2, "augment": True},
        "fewer samples than ranks": {"samples": 66, "fsdp": True},
    },
)
def test_own_loop_against_itself(job, options):
    resized = job("own_loop.py", **options).resize([2, 3, 1, 4], [2, 5, 9])
    assert_same(resized, job("own_loop.py", **options).finish(1), fillers="samples" in options)


@e2e
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_own_loop_in_mixed_precision(job, dtype):
    resized = job("own_loop.py", dtype=dtype).resize([2, 3, 1], [2, 7])
    assert_same(resized, job("own_loop.py", dtype=dtype).finish(1), tolerance=0.01)


EACH_EPOCH = {"eval_strategy": "epoch", "save_strategy": "epoch", "metric_for_best_model": "loss"}


@cases(
    {"llama": {"model": "llama", "loss": "tokens"}},
    {
        "samples": {},
        "mean over the tokens of a batch": {"loss": "tokens"},
        "sum": {"loss": "sum"},
        "a model that ignores the count": {"model": "ignores", "loss": "tokens"},
        "own compute_loss": {"model": "own loss"},
        "accumulation": {"loss": "tokens", "samples": 125, "arguments": {"gradient_accumulation_steps": 2}},
        "tokens counted by rank": {
            "model": "llama",
            "loss": "tokens",
            "samples": 125,
            "arguments": {"average_tokens_across_devices": False, "gradient_accumulation_steps": 2},
        },
        "max_steps and drop_last": {"arguments": {"max_steps": 15, "dataloader_drop_last": True}},
        "loader processes": {"loaders": 1},
        "stream": {"stream": True, "samples": 84, "arguments": {"max_steps": 16}},
        "plateau": {
            "arguments": EACH_EPOCH
            | {"lr_scheduler_type": "reduce_lr_on_plateau", "num_train_epochs": 3}
            | {"lr_scheduler_kwargs": {"patience": 0, "threshold": 0.9, "factor": 0.5}}
        },
        "early stopping": {
            "patience": 2,
            "arguments": EACH_EPOCH | {"num_train_epochs": 9, "load_best_model_at_end": True},
        },
        "its own resume": {"resume": "latest"},
        "jit checkpoint": {"arguments": {"enable_jit_checkpoint": True}},
    },
)
def test_trainer(job, options):
    stops = [2, 7, 15] if "patience" in options else [2, 7, 9]
    resized = job("trainer.py", **options).resize([2, 3, 1, 4], stops)
    assert_same(resized, job("trainer.py", library=False, **options).finish(2))


@cases(
    {"tokens": {"loss": "tokens"}},
    {
        "samples": {},
        "sum": {"loss": "sum"},
        "accumulation": {"samples": 127, "arguments": {"accumulate_grad_batches": 2}},
        "own sampler and drop_last": {"sampler": True, "drop_last": True},
        "max_steps": {"arguments": {"max_steps": 17, "max_epochs": None}},
        "limit_train_batches": {"arguments": {"limit_train_batches": 4, "max_epochs": 3}},
        "loader processes": {"loaders": 1},
        "stream with a limit": {
            "stream": True,
            "samples": 200,
            "first": 1,
            "arguments": {"limit_train_batches": 7, "num_nodes": 1},
        },
        "scheduler by epoch": {"schedule": "epoch"},
        "plateau": {"schedule": "plateau", "arguments": {"max_epochs": 3}},
        "early stopping": {"patience": 3, "arguments": {"val_check_interval": 3, "max_epochs": 5}},
        "its own resume": {"resume": "last"},
        "pytorch_lightning": {"package": "pytorch_lightning"},
    },
)
def test_lightning(job, options):
    options = {"samples": 79} | options
    first = options.get("first", 2)
    resized = job("lightning_fit.py", **options).resize([first, 3, 3 - first, 4], [2, 7, 9])
    assert_same(resized, job("lightning_fit.py", library=False, **options).finish(first))


@e2e
@pytest.mark.parametrize(
    ("script", "options"),
    [
        ("trainer.py", {"arguments": {"max_steps": 16}}),
        ("lightning_fit.py", {"schedule": "epoch"}),
    ],
)
def test_a_stream_with_a_ragged_end(job, script, options):
    resized = job(script, stream=True, samples=79, **options).resize([2, 3, 1, 4], [2, 7, 9])
    assert_same(resized, job(script, stream=True, samples=79, **options).finish(2))
    assert {number for step in range(1, 8) for number in resized.steps()[step][1]} == set(range(79))


@e2e
@pytest.mark.parametrize(
    ("script", "options"),
    [("trainer.py", {}), ("lightning_fit.py", {"arguments": {"strategy": "auto", "num_nodes": 1}})],
)
def test_a_script_for_one_device_grows(job, script, options):
    resized = job(script, **options).resize([1, 2, 3], [3, 15])
    assert_same(resized, job(script, **options).finish(1))


@pytest.mark.parametrize("script", ["trainer.py", pytest.param("lightning_fit.py", marks=e2e)])
def test_a_loss_that_cannot_be_cut_keeps_its_batches_even_at_a_size_that_it_did_not_allow(job, script):
    resized = job(script, loss="contrastive").stop_after(2, 3)
    assert "never lowering the batch of a device" in resized.output()
    assert resized.statuses()[0]["sizes"] == [1, 2]
    resized.finish(3)
    assert_same(resized, job(script, library=False, loss="contrastive").finish(2), fillers=True)


@e2e
@pytest.mark.parametrize("script", ["trainer.py", "lightning_fit.py"])
def test_a_given_global_batch_holds_whatever_the_first_size(job, script):
    given = {"environment": lambda _: {"AUTOSCALE_GLOBAL_BATCH": "24"}}
    one, other = job(script, loss="tokens").finish(3, **given), job(script, loss="tokens").finish(1, **given)
    assert_same(one, other)
    assert len(one.steps()[1][1]) == 24


@e2e
@pytest.mark.parametrize("script", ["trainer.py", "lightning_fit.py"])
def test_attach_does_what_run_does(job, script):
    resized = job(script, library=False, samples=79, attach=True).resize([2, 3], [5])
    assert_same(resized, job(script, library=False, samples=79).finish(2))


@e2e
def test_without_the_library_the_same_resize_changes_the_model(job):
    resized = job("trainer.py", library=False, resume="latest")
    resized.start(2, {5: "SIGKILL"}).wait()
    assert distance(resized.finish(3), job("trainer.py", library=False).finish(2)) > 1e-3
