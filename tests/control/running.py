"""The controller under test, on a thread or as a process, and what the tests ask of the cluster."""

import json
import re
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from pathlib import Path

from autoscaler.control.loop import Loop
from tests.support.builders import Manifest
from tests.support.controlplane import ControlPlane, wait_until
from tests.support.controlplane.waiting import TIMEOUT

NEVER_SCHEDULED = {"schedulerName": "absent"}
"""A pod that seems to fit, and that no scheduler takes."""


def given(live: ControlPlane, *manifests: Manifest) -> None:
    live.create_all(manifests)
    live.settle()


def bind_worker(live: ControlPlane, job: str, index: int = 0) -> None:
    """Puts it on node `a`, in place of a scheduler."""
    (worker,) = live.list("Pod", labels=f"job-name={job},batch.kubernetes.io/job-completion-index={index}")
    name = worker["metadata"]["name"]
    binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": "a"}}
    live.request("POST", f"{live.path('Pod', 'default', name)}/binding", binding)


def size(live: ControlPlane, name: str, namespace: str = "default") -> int:
    return live.get("Job", name, namespace)["spec"]["parallelism"]


def status(live: ControlPlane, name: str) -> dict:
    return json.loads(live.get("Job", name)["metadata"]["annotations"].get("autoscale/record", "[{}]"))[0]


def set_size(live: ControlPlane, name: str, count: int, manager: str = "kubectl") -> None:
    body = {"spec": {"parallelism": count, "completions": count}}
    path = f"{live.path('Job', 'default', name)}?fieldManager={manager}"
    live.request("PATCH", path, body, {"Content-Type": "application/merge-patch+json"})


def resizes(live: ControlPlane, user: str | None = None) -> list[tuple[str, int]]:
    """Each job that was patched, and to what size, by the server's audit log."""
    return [
        (write.name, step["value"])
        for write in live.audit.writes(user)
        if write.verb == "patch" and write.status == 200 and isinstance(write.body, list)
        for step in write.body
        if step["op"] == "add" and step["path"] in ("/spec/parallelism", "/spec/replicas")
    ]


def events(live: ControlPlane) -> list[tuple[str, str, str]]:
    ours = [event for event in live.list("Event") if event["source"].get("component") == "autoscale"]
    return [(event["involvedObject"]["name"], event["reason"], event["message"]) for event in ours]


def unbound(live: ControlPlane) -> list[str]:
    live.settle()
    return [pod["metadata"]["name"] for pod in live.list("Pod") if "nodeName" not in pod["spec"]]


def refuse(live, name, namespace="default"):
    """As a scheduler with a rule of its own would."""
    names = (each["metadata"]["name"] for each in live.list("Pod", namespace=namespace))
    (found,) = [each for each in names if each.startswith(name)]
    refused = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}
    headers = {"Content-Type": "application/merge-patch+json"}
    live.request("PATCH", f"{live.path('Pod', namespace, found)}/status", {"status": refused}, headers)


def planned(loop: Loop, name: str, reason: str):
    jobs = loop.reconciler.plan.jobs if loop.reconciler.plan else ()
    return next((job for job in jobs if (job.name, job.reason) == (name, reason)), None)


class Stepped:
    def __init__(self, loop: Loop) -> None:
        self.loop, self._rounds = loop, loop.rounds()
        self.close = self._rounds.close

    def until(self, predicate, what: str):
        return wait_until(lambda: predicate() or (next(self._rounds) and None), what)

    def until_reason(self, name: str, reason: str):
        return self.until(lambda: planned(self.loop, name, reason), f"{name} to have the reason {reason}")


class Running:
    def __init__(self, loop: Loop, clock) -> None:
        self.loop, self._clock, self._error = loop, clock, None
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def _run(self) -> None:
        try:
            self.loop.run()
        except Exception as error:
            self._error = error

    def until(self, predicate, what: str):
        def checked():
            if self._error:
                raise self._error
            backend = self.loop.backend
            # The pause before a write is tried again is the one timer that runs out by itself.
            if self._clock.now < (resume_at := max([backend.resume_at, *backend.retry_at.values()])):
                self._clock.now = resume_at
                self.loop.informer.wake()
            return predicate()

        return wait_until(checked, what)

    def until_reason(self, name: str, reason: str):
        return self.until(lambda: planned(self.loop, name, reason), f"{name} to have the reason {reason}")

    def rounds(self, count: int = 2) -> None:
        """Has it decide again, so that whatever it would do has been done."""
        before = None
        # A job's first resize waits for its log, which another thread reads.
        while before != (before := self._log_reads()) or self._reading():
            self.until(lambda: not self._reading(), "the logs to be read")
            for _ in range(count):
                plans = self.loop.reconciler.plans
                self.loop.informer.wake()
                self.until(lambda plans=plans: self.loop.reconciler.plans > plans, "another plan")

    def _log_reads(self) -> int:
        return sum(self.loop.sampler.reads["logs", outcome] for outcome in ("ok", "failed")) if self.loop.sampler else 0

    def _reading(self) -> bool:
        observer = self.loop.reconciler.observer
        return bool(observer) and any(cursor.busy for cursor in list(observer._cursors.values()))

    def stop(self) -> None:
        self.loop.stop()
        self._thread.join(TIMEOUT)
        self.until(lambda: not self._thread.is_alive(), "the loop to end")


class Process(subprocess.Popen):
    def __init__(self, folder: Path, kubeconfig: str, *arguments: str) -> None:
        folder.mkdir()
        self._out, self._err = folder / "stdout", folder / "stderr"
        command = [Path(sys.executable).with_name("autoscale"), *arguments, f"--kubeconfig={kubeconfig}"]
        with self._out.open("w") as out, self._err.open("w") as err:
            super().__init__(command, stdin=subprocess.DEVNULL, stdout=out, stderr=err)

    @property
    def log(self) -> str:
        return self._err.read_text()

    @property
    def output(self) -> str:
        return self._out.read_text()

    @property
    def decisions(self) -> list[dict]:
        return [json.loads(line) for line in self.output.split("\n")[:-1]]

    def until_logged(self, pattern: str) -> re.Match:
        def found():
            ended, match = self.poll() is not None, re.search(pattern, self.log)
            assert match or not ended, self.log
            return match

        return wait_until(found, f"{pattern!r} in the log")

    def get(self, path: str) -> tuple[int, str]:
        port = self.until_logged(r"/readyz on 127.0.0.1:(\d+)")[1]
        try:
            response = urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", timeout=TIMEOUT)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.read().decode()
