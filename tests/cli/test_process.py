"""What only a real process shows: its imports, pipes, signals and terminal."""

import os
import pty
import re
import shlex
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from autoscaler.cli.commands.plan import FORMATS

ROOT = Path(__file__).parents[2]
AUTOSCALE = [sys.executable, "-m", "autoscaler"]


def run(*args, env=None, **options):
    return subprocess.run(args, env=os.environ | (env or {}), capture_output=True, text=True, check=True, **options)


@pytest.mark.parametrize(
    ("args", "unwanted"),
    [
        ("--help", {"numpy", "kubernetes", "rich", "yaml", "msgspec", "prometheus_client"}),
        ("plan --demo", {"kubernetes", "cel_expr_python"}),
        ("plan --demo -o json", {"kubernetes", "rich", "prometheus_client"}),
    ],
)
def test_it_imports_only_what_it_needs(args, unwanted):
    log = run(*AUTOSCALE, *args.split(), env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    imported = set(re.findall(r"\| +(\w+)", log))
    assert "click" in imported
    assert not imported & unwanted


def test_separate_runs_give_the_same_bytes():
    for seed in "12":
        Path(seed).mkdir()
        outputs = [f"-o{name}={seed}/{name}" for name in FORMATS]
        run(*AUTOSCALE, "plan", "--demo", *outputs, env={"PYTHONHASHSEED": seed, "TZ": f"UTC+{seed}"})
    for name in FORMATS:
        assert Path("1", name).read_bytes() == Path("2", name).read_bytes()


def test_a_closed_pipe_is_silent_and_costs_no_report():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*AUTOSCALE, "plan", "--demo", "-ohtml=plan.html"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")
    assert Path("plan.html").read_text().endswith("</html>\n")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("line", ["plan --demo >/dev/full", "snapshot --demo - >/dev/full", "nodes --demo >&-"])
def test_a_stdout_that_cannot_be_written_is_one_message(line):
    done = subprocess.run(f"{shlex.join(AUTOSCALE)} {line}", shell=True, capture_output=True, text=True)
    assert done.returncode == 2
    assert re.fullmatch("Error: cannot write to stdout: .*\n", done.stderr)


def test_a_slow_read_shows_progress_on_a_terminal_and_ctrl_c_ends_it_cleanly():
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        [*AUTOSCALE, "plan", "--snapshot", "-"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
        # A test runner in the background ignores SIGINT, and its children would too.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        os.close(terminal)
        shown = b""
        # This is more than a pipe holds, so the write ends only once the process is reading.
        process.stdin.write(b" " * 2**21)
        process.stdin.flush()
        while b"Reading" not in shown:
            shown += os.read(screen, 4096)
        process.send_signal(signal.SIGINT)
        process.stdin.close()
        while b"Interrupted." not in shown:
            shown += os.read(screen, 4096)
        assert (process.wait(60), process.stdout.read()) == (130, b"")
    os.close(screen)
    assert b"Traceback" not in shown
    assert b"\x1b[?25h" in shown, "the cursor is shown again"


def test_the_wheel_holds_the_package_data_and_runs():
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", Path.cwd(), cwd=ROOT)
    [wheel] = Path().glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall("site")
    data = [p for p in (ROOT / "autoscaler").rglob("*") if p.is_file() and p.suffix not in (".py", ".pyc")]
    assert data
    assert [path for path in data if not Path("site", path.relative_to(ROOT)).exists()] == []
    assert run(sys.executable, "-c", "import autoscaler; print(autoscaler.__file__)", cwd="site").stdout.startswith(
        str(Path("site").resolve())
    )
    assert "vision/resnet" in run(*AUTOSCALE, "plan", "--demo", "-o", "html", cwd="site").stdout
