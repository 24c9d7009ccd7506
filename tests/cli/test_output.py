import json
import os
import resource
import subprocess
import sys

from click.testing import CliRunner

from autoscaler.cli import main
from tests.support.builders import node, pod


def test_a_snapshot_that_is_cut_off_on_stdout_is_not_reported_as_saved(tmp_path):
    with (tmp_path / "out").open("wb") as out:
        done = subprocess.run(
            [sys.executable, "-Bum", "autoscaler", "snapshot", "-", "--demo"],
            stdout=out,
            stderr=subprocess.PIPE,
            env=os.environ,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
        )
    assert (done.returncode, done.stderr) == (2, b"Error: cannot write to stdout: File too large\n")


def test_a_newline_in_a_name_is_spelled_out_in_an_error(tmp_path):
    (path := tmp_path / "dump").write_text(json.dumps([node("a"), pod("a\nsecond line", memory="4GB")]))
    result = CliRunner().invoke(main, ["plan", "--snapshot", str(path)])
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert r"a\nsecond line" in result.stderr
