"""The tutorial, run as it is written."""

import os
import re
import shlex
import subprocess

from click.testing import CliRunner

from autoscaler.cli import main
from tests.control.running import Process, given
from tests.docs.pages import ROOT, shows
from tests.support.builders import node


def commands():
    """Each command, and the output that is shown under it."""
    blocks = re.findall(r"```console\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S)
    return [entry.split("\n", 1) for entry in re.split(r"(?m)^\$ ", "".join(blocks).replace("\\\n", ""))[1:]]


def test_each_command_prints_what_is_shown(live, binary, tmp_path, request):
    given(live, node("kind-control-plane"))
    path = f"{binary('kubectl').parent}{os.pathsep}{os.environ['PATH']}"
    env = {"PATH": path, "HOME": str(tmp_path), "KUBECONFIG": str(live.kubeconfig)}
    assert len(commands()) > 10
    for command, shown in commands():
        program, *arguments = shlex.split(command)
        if arguments[0] == "watch":
            watch = Process(tmp_path / "watch", live.kubeconfig, *arguments, "--listen=off")
            request.addfinalizer(watch.wait)
            request.addfinalizer(watch.kill)
            live.wait_until(lambda shown=shown, watch=watch: shows(f"{shown}…", watch.output), command)
        elif program == "autoscale":
            result = CliRunner(env={"COLUMNS": "80"}).invoke(
                main, [*arguments, f"--kubeconfig={live.kubeconfig}"], catch_exceptions=False
            )
            assert result.exit_code == 0 and shows(shown, result.stdout), f"{command}\n{result.output}"
        else:
            done = subprocess.run(command, shell=True, cwd=ROOT, env=env, capture_output=True, text=True)
            assert done.returncode == 0 and shows(shown, done.stdout), done
        live.settle()
