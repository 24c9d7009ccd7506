"""`autoscale-train rehearse`, on scripts whose verdict is known."""

import json
import os
import subprocess
import sys

import pytest

from tests.jobs import GPU, SCRIPTS

e2e = pytest.mark.e2e


@pytest.fixture
def rehearse(tmp_path):
    def run(script, *flags, **options):
        (tmp_path / "cwd").mkdir()
        command = [sys.executable, "-m", "autoscale_train", "rehearse", *flags, "--", sys.executable, SCRIPTS / script]
        environment = os.environ | {"OPTIONS": json.dumps(options), "TMPDIR": str(tmp_path), "GLOO_SOCKET_IFNAME": "lo"}
        environment["CUDA_VISIBLE_DEVICES"] = "0" if GPU else ""
        result = subprocess.run(
            command, cwd=tmp_path / "cwd", env=environment, capture_output=True, text=True, timeout=900
        )
        assert not list((tmp_path / "cwd").iterdir())
        print(result.stdout, result.stderr)
        return result.returncode, result.stdout

    return run


def test_a_script_with_no_library_that_resumes_rightly_despite_dropout(rehearse):
    code, output = rehearse("no_library.py", "--sizes=1,2", "--steps=4", dropout=0.3)
    assert code == 0
    assert "The runs agree over 6 steps at sizes 1, 2" in output
    assert "A resize did up to 2 steps again. It uses no library" in output


@e2e
@pytest.mark.parametrize(
    ("options", "code", "verdict"),
    [
        ({"fault": "batch"}, 1, "in step 3, at size 2, the gradient is off"),
        ({"fault": "batch", "autocast": True, "dropout": 0.3}, 1, "The step has other samples"),
        ({"autocast": True}, 0, "The runs agree"),
        ({"fault": "rate"}, 1, "the learning rate is 0.01, not 0.005"),
        ({"fault": "optimizer"}, 1, "Is the optimizer's state restored?"),
        ({"fault": "resume"}, 1, "it did not resume from any of its 4 steps"),
        ({"fault": "exit"}, 1, "a worker exited 0 on SIGTERM"),
        ({"augment": True}, 2, "each step draws random numbers"),
    ],
)
def test_faults_are_named(rehearse, options, code, verdict):
    found, output = rehearse("no_library.py", "--sizes=1,2", "--steps=4", **options)
    assert verdict in output
    assert found == code


@e2e
@pytest.mark.parametrize(
    ("script", "options"),
    [
        ("own_loop.py", {"fsdp": True, "augment": True}),
        ("trainer.py", {"model": "llama", "loss": "tokens", "arguments": {"bf16": True}}),
        ("lightning_fit.py", {"dropout": 0.3}),
    ],
)
def test_scripts_with_the_library_agree_to_their_end(rehearse, script, options):
    code, output = rehearse(script, **options)
    assert "at sizes 2, 4, 1, 3" in output
    assert "No step was lost" in output
    assert code == 0


@e2e
def test_a_stock_trainer_differs(rehearse):
    code, output = rehearse("trainer.py", "--as-is", "--sizes=2,1", "--steps=5", resume="latest")
    assert "The runs differ: in step 5, at size 1" in output
    assert code == 1
