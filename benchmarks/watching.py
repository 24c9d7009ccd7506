"""`watch` at a size that no real API server here could be loaded to: the real loop, against a scripted server.

python -m benchmarks.watching DUMP EVENTS, which prints its figures as JSON.
"""

import json
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median
from urllib.parse import parse_qs, urlsplit

import msgspec

from autoscaler.control.loop import Loop
from autoscaler.model.settings import Settings
from autoscaler.model.timing import Timing
from autoscaler.sources.kube.client import connect
from benchmarks.clusters import weighty
from tests.support.builders import pod

CHANGES, PAGE, ALIVE = 11, 1000, 500


class _Item(msgspec.Struct):
    kind: str


class _Dump(msgspec.Struct):
    items: list[msgspec.Raw]


def _events() -> Iterator[bytes]:
    """Pods that are created, start and go, each with a name, a label and a request that no other had."""

    def event(kind: str, node: str | None) -> bytes:
        manifest = weighty(pod("churn-NUMBER", node, "10m", "1NUMBER", namespace="ml-0", labels={"run": "NUMBER"}))
        return msgspec.json.encode({"type": kind, "object": manifest}) + b"\n"

    added, started, deleted = event("ADDED", None), event("MODIFIED", "gpu-NODE"), event("DELETED", "gpu-NODE")
    for number in range(sys.maxsize):
        for template, which in ((added, number), (started, number), (deleted, number - ALIVE)):
            if which >= 0:
                yield template.replace(b"NUMBER", b"%d" % which).replace(b"NODE", b"%05d" % (which % 100))


def serve(server: ThreadingHTTPServer, dump: Path, orders: "multiprocessing.Queue[tuple[int, str]]") -> None:
    """For each order, the pod watch sends that many events and then a pod of that name."""
    lists: dict[str, list[msgspec.Raw]] = {}
    for item in msgspec.json.decode(dump.read_bytes(), type=_Dump).items:
        lists.setdefault(msgspec.json.decode(item, type=_Item).kind.lower() + "s", []).append(item)
    events = _events()

    class Handler(BaseHTTPRequestHandler):
        wbufsize = 1 << 16

        def do_GET(self) -> None:
            url = urlsplit(self.path)
            plural, query = url.path.rpartition("/")[2], parse_qs(url.query)
            self.send_response(200)
            self.end_headers()
            self.wfile.flush()
            if "watch" not in query:
                start, items = int(query.get("continue", [0])[0]), lists.get(plural, [])
                meta = {"resourceVersion": "1", "continue": str(start + PAGE) if items[start + PAGE :] else ""}
                groups = [{"name": "batch", "versions": [{"groupVersion": "batch/v1"}]}]
                discovery = {"groups": groups, "resources": [{"name": "jobs"}]}
                self.wfile.write(
                    msgspec.json.encode({"metadata": meta, "items": items[start : start + PAGE]} | discovery)
                )
                return
            while plural == "pods":
                count, last = orders.get()
                for _ in range(count):
                    self.wfile.write(next(events))
                self.wfile.write(
                    msgspec.json.encode({"type": "ADDED", "object": weighty(pod(last, "gpu-00000"))}) + b"\n"
                )
                self.wfile.flush()
            time.sleep(3600)

        def log_message(self, *_: object) -> None:
            pass

    server.RequestHandlerClass = Handler
    server.serve_forever()


def _resident() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1])


def measure(loop: Loop, orders: "multiprocessing.Queue[tuple[int, str]]", events: int) -> dict[str, float]:
    rounds = loop.rounds()

    def until_planned(count: int, name: str) -> float:
        started = time.monotonic()
        orders.put((count, name))
        while next(rounds) is None or not loop.informer.cluster.pod("default", name):
            if loop.state == "lost":
                raise RuntimeError(loop.fault)
        return time.monotonic() - started

    until_planned(0, "first")
    figures = {"latency": median(until_planned(0, f"change-{i}") for i in range(CHANGES))}
    if events:
        seconds = until_planned(events // 10, "warm")
        warm = _resident()
        seconds += until_planned(events - events // 10, "last")
        figures |= {"rate": events / seconds, "growth": _resident() / warm}
    return figures


def main(dump: Path, events: int) -> None:
    context = multiprocessing.get_context("fork")
    orders = context.Queue()
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server,
        tempfile.TemporaryDirectory() as folder,
    ):
        server.socket.listen(64)
        process = context.Process(target=serve, args=(server, dump, orders), daemon=True)
        process.start()
        kubeconfig = Path(folder, "kubeconfig")
        config = {
            "clusters": [{"name": "bench", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
            "users": [{"name": "bench", "user": {"token": "none"}}],
            "contexts": [{"name": "bench", "context": {"cluster": "bench", "user": "bench"}}],
            "current-context": "bench",
        }
        kubeconfig.write_text(json.dumps(config))
        api = connect(str(kubeconfig), None)
        api.timeout = 3600
        try:
            print(json.dumps(measure(Loop(api, Settings(), Timing(), apply=False), orders, events)))
        finally:
            process.kill()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
