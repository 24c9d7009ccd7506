"""The CI examples and the documented review, run as they are written."""

import html
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples" / "ci"


def shell(script, **env):
    tools = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "GIT_CONFIG_GLOBAL": os.devnull}
    # A git hook's variables would point git at the real repository.
    outer = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    command = ["bash", "-eo", "pipefail", "-c", script]
    return subprocess.run(command, env=outer | tools | env, capture_output=True, encoding="utf-8")


@pytest.fixture
def pull_request():
    """Makes a repository whose last commit gives each worker this much memory."""
    if not (shutil.which("git") and shutil.which("bash")):
        pytest.skip("needs git and bash")

    def make(memory, new_job=""):
        shutil.copytree(EXAMPLES / "deploy", "deploy")
        shutil.copy(EXAMPLES / "cluster.json", ".")
        commit = "git add . && git -c user.name=a -c user.email=a@example.com commit -qm change"
        assert shell(f"git init -q && {commit}").returncode == 0
        manifest = Path("deploy/resnet.yaml")
        manifest.write_text(manifest.read_text().replace("48Gi", memory))
        if new_job:
            Path("deploy/new.yaml").write_text(new_job)
        assert shell(commit).returncode == 0

    return make


@pytest.mark.parametrize(
    ("memory", "status", "verdict"), [("192Gi", 1, "1 job loses 7 workers"), ("50Gi", 0, "same sizes")]
)
def test_github_actions(pull_request, tmp_path, memory, status, verdict):
    pull_request(memory)
    steps = yaml.safe_load((EXAMPLES / "github-actions.yaml").read_text())["jobs"]["plan"]["steps"]
    env = {"RUNNER_TEMP": str(tmp_path / "temp"), "GITHUB_STEP_SUMMARY": "summary.md"}
    done = [shell(step["run"], **env) for step in steps if "autoscale plan" in step.get("run", "")]
    assert [step.returncode for step in done] == [0, status], done
    assert verdict in Path("summary.md").read_text().splitlines()[0]
    assert verdict in Path(steps[-1]["with"]["path"]).read_text()


def test_gitlab_ci(pull_request):
    pull_request("192Gi")
    [job] = yaml.safe_load((EXAMPLES / "gitlab-ci.yaml").read_text()).values()
    done = shell("\n".join(job["script"]), CI_MERGE_REQUEST_DIFF_BASE_SHA="HEAD^", TMPDIR=str(Path.cwd()))
    assert done.returncode == 1, done
    failure = ElementTree.parse(job["artifacts"]["reports"]["junit"]).find(".//failure")
    assert failure.text == "vision/resnet gets 6 workers, and got 13 in the baseline"
    assert all(Path(path).exists() for path in job["artifacts"]["paths"])


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [("", "", 0), ("restarts=100", "restarts=1", 1), ("nnodes=2:4", "nnodes=2", 1), ("- torchrun", "- ./run.sh", 1)],
)
def test_both_pipelines_fail_a_new_job_that_cannot_be_resized(pull_request, tmp_path, old, new, status):
    job = (ROOT / "examples" / "elastic-job.yaml").read_text()
    pull_request("48Gi", job.replace(old, new))
    steps = yaml.safe_load((EXAMPLES / "github-actions.yaml").read_text())["jobs"]["plan"]["steps"]
    [gitlab] = yaml.safe_load((EXAMPLES / "gitlab-ci.yaml").read_text()).values()
    env = {"RUNNER_TEMP": str(tmp_path / "temp"), "GITHUB_STEP_SUMMARY": "summary.md", "TMPDIR": str(tmp_path)}
    for script in ([step["run"] for step in steps if "autoscale plan" in step.get("run", "")], gitlab["script"]):
        done = shell("\n".join(script), CI_MERGE_REQUEST_DIFF_BASE_SHA="HEAD^", **env)
        assert done.returncode == status, done
        assert "vision/resnet" in done.stdout and "loses" in done.stdout
        assert re.findall(r"Failed --fail-on (\w+)", done.stderr) == ["unresizable"] * status


def test_the_review_in_the_docs():
    review = (ROOT / "docs" / "ci.md").read_text().split("## A review, step by step")[1].split("\n## ")[0]
    shutil.copytree(EXAMPLES, "examples/ci")
    done = shell("".join(re.findall(r"```sh\n(.*?)```", review, re.S)))
    assert done.returncode == 1, done
    [shown] = re.findall(r"```text\n(.*?)```", review, re.S)
    for passage in shown.split("…"):
        assert " ".join(passage.split()) in " ".join(done.stdout.split())


def test_the_picture_shows_todays_demo(autoscale):
    drawn = html.unescape((ROOT / "docs" / "plan.svg").read_text()).replace("\xa0", " ")
    assert autoscale("plan --demo").stdout.splitlines()[-1] in drawn, "run `make picture`"
