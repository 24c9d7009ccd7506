"""Stands in for the kubelet of every node: bound pods become Running and Ready, and terminating ones end."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.support.builders import Manifest
from tests.support.controlplane.client import DISCONNECTED, ApiError, Client
from tests.support.controlplane.waiting import wait_until

FINISHED = ("Succeeded", "Failed")


class Kubelet:
    """Hooks get the pod and may block: each holds up only its own pod.

    `on_start` runs before the pod is marked Running. `on_stop` runs once for each started pod that is deleted,
    and may return its final phase, which is otherwise Failed, as for a process that a signal ends.
    """

    def __init__(self, client: Client) -> None:
        self.on_start: Callable[[Manifest], object] | None = None
        self.on_stop: Callable[[Manifest], str | None] | None = None
        self.is_paused = False
        self.held: set[tuple[str, str]] = set()
        self._client = client
        self._lock = threading.Lock()
        self._latest: dict[str, tuple[Manifest, bool]] = {}
        """By uid: the pod, and whether it is gone."""
        self._started: set[str] = set()
        self._busy: set[str] = set()
        self._errors: list[Exception] = []
        self._closed = threading.Event()
        self._pool = ThreadPoolExecutor(32, "kubelet")

    def start(self) -> None:
        threading.Thread(target=self._follow, name="kubelet", daemon=True).start()

    def close(self) -> None:
        with self._lock:
            self._closed.set()
        self._pool.shutdown(wait=False, cancel_futures=True)

    def pause(self) -> None:
        """From now on bound pods stay Pending and terminating ones stay."""
        self.is_paused = True

    def resume(self) -> None:
        self.is_paused = False
        self._sync_all()

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.pause()
        try:
            yield
        finally:
            self.resume()

    def hold(self, name: str, namespace: str = "default") -> None:
        """Pauses for one pod alone."""
        self.held.add((namespace, name))

    def release(self, name: str, namespace: str = "default") -> None:
        self.held.discard((namespace, name))
        self._sync_all()

    def finish(self, name: str, phase: str = "Succeeded", namespace: str = "default") -> None:
        """As when the pod's containers exit."""
        self._client.patch("Pod", name, _status(phase), namespace, subresource="status", type="strategic-merge")

    def owes(self, pod: Manifest) -> bool:
        """Whether this pod is about to be started or ended."""
        due = pod["status"]["phase"] == "Pending" or pod["metadata"].get("deletionGracePeriodSeconds", 0) > 0
        return due and self._tends(pod)

    def reset(self) -> None:
        """For when every pod is gone: lets the stop hooks run, then forgets them."""
        self.held.clear()
        self.resume()
        wait_until(lambda: not self._latest, "the kubelet's hooks to return")
        self.on_start = self.on_stop = None

    def check(self) -> None:
        """Raises what a hook has raised."""
        errors, self._errors = self._errors, []
        if errors:
            raise errors[0]

    def _tends(self, pod: Manifest) -> bool:
        meta = pod["metadata"]
        return "nodeName" in pod["spec"] and not self.is_paused and (meta["namespace"], meta["name"]) not in self.held

    def _follow(self) -> None:
        while not self._closed.is_set():
            try:
                pods = self._client.request("GET", "/api/v1/pods")
                uids = {pod["metadata"]["uid"] for pod in pods["items"]}
                for uid, (pod, _) in self._latest.copy().items():
                    if uid not in uids:
                        self._see(pod, gone=True)
                for pod in pods["items"]:
                    self._see(pod, gone=False)
                for event in self._client.watch("/api/v1/pods", pods["metadata"]["resourceVersion"]):
                    if event.get("type") not in ("ADDED", "MODIFIED", "DELETED"):
                        break
                    self._see(event["object"], gone=event["type"] == "DELETED")
            except (*DISCONNECTED, ApiError, ValueError):
                self._closed.wait(0.2)

    def _see(self, pod: Manifest, gone: bool) -> None:
        with self._lock:
            self._enqueue(pod["metadata"]["uid"], (pod, gone))

    def _sync_all(self) -> None:
        with self._lock:
            for uid, (pod, gone) in list(self._latest.items()):
                self._enqueue(uid, (pod, gone))

    def _enqueue(self, uid: str, state: tuple[Manifest, bool]) -> None:
        self._latest[uid] = state
        if uid not in self._busy and not self._closed.is_set():
            self._busy.add(uid)
            self._pool.submit(self._work, uid)

    def _work(self, uid: str) -> None:
        while not self._closed.is_set():
            state = pod, gone = self._latest[uid]
            try:
                self._sync(pod, gone)
            except DISCONNECTED:
                pass  # The watch breaks too, and the list that follows brings the pod back.
            except Exception as error:
                # Not found or a conflict: an event with the newer state is on its way.
                if not (isinstance(error, ApiError) and error.status in (404, 409)):
                    self._errors.append(error)
            with self._lock:
                if self._latest[uid] is state:
                    self._busy.discard(uid)
                    if gone:
                        del self._latest[uid]
                    return

    def _sync(self, pod: Manifest, gone: bool) -> None:
        meta, phase = pod["metadata"], pod["status"]["phase"]
        name, namespace, uid = meta["name"], meta["namespace"], meta["uid"]
        if gone:
            self._stop(pod)
        elif not self._tends(pod):
            return
        elif "deletionTimestamp" in meta:
            final = self._stop(pod)
            if phase not in FINISHED:
                self._set_phase(pod, final, {"uid": uid})
            if meta.get("deletionGracePeriodSeconds"):
                options = {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}}
                self._client.request("DELETE", self._client.path("Pod", namespace, name), options)
        elif phase not in FINISHED:
            if uid not in self._started:
                self._started.add(uid)
                if self.on_start:
                    self.on_start(pod)
            if phase == "Pending":
                self._set_phase(pod, "Running", {"resourceVersion": meta["resourceVersion"]})

    def _stop(self, pod: Manifest) -> str:
        if pod["metadata"]["uid"] not in self._started:
            return "Failed"
        self._started.remove(pod["metadata"]["uid"])
        phase = self.on_stop(pod) if self.on_stop else None
        return phase if phase in FINISHED else "Failed"

    def _set_phase(self, pod: Manifest, phase: str, precondition: Manifest) -> None:
        meta, body = pod["metadata"], _status(phase) | {"metadata": precondition}
        try:
            self._client.patch(
                "Pod", meta["name"], body, meta["namespace"], subresource="status", type="strategic-merge"
            )
        except ApiError as error:
            if "metadata.uid" not in str(error):  # Another pod has taken its name.
                raise


def _status(phase: str) -> Manifest:
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    ready = {"type": "Ready", "status": str(phase == "Running"), "lastTransitionTime": now}
    return {"status": {"phase": phase, "conditions": [ready]}}
