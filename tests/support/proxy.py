"""A proxy on loopback in front of the real API server, for the faults that it will not make on demand."""

import http.client
import json
import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from tests.support.controlplane import ControlPlane


class Request(NamedTuple):
    verb: str
    """As RBAC has it, but `list` for any GET that is not a watch."""
    resource: str
    name: str
    query: dict[str, str]


class Answer(NamedTuple):
    status: int
    body: bytes = b""
    retry_after: str = ""


def refusal(code: int, message: str = "made up", retry_after: str = "") -> Answer:
    return Answer(code, json.dumps({"kind": "Status", "code": code, "message": message}).encode(), retry_after)


def write_kubeconfig(path: Path, server: str, user: dict, **cluster: str) -> str:
    content = {
        "clusters": [{"name": path.name, "cluster": {"server": server, **cluster}}],
        "users": [{"name": path.name, "user": user}],
        "contexts": [{"name": path.name, "context": {"cluster": path.name, "user": path.name}}],
        "current-context": path.name,
    }
    path.write_text(json.dumps(content))
    return str(path)


class Proxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, live: ControlPlane, folder: Path) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.context = live.port, ssl.create_default_context(cafile=live.ca_file)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.kubeconfig = write_kubeconfig(folder / "proxy", self.url, {"token": live.kubeconfig.token})
        self.intercept: Callable[[Request], Answer | None] = lambda request: None
        """It may block, to hold a request up. With no answer, the request goes through."""
        self.page_size = 0
        self.seen: list[Request] = []
        self.watches: list[_Handler] = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        for watch in list(self.watches):
            watch.cut()
        self.server_close()

    def hold(self, resource: str) -> threading.Event:
        """Keeps new requests for a resource waiting until the event is set."""
        go = threading.Event()

        def wait(request: Request) -> None:
            if request.resource == resource:
                go.wait()

        self.intercept = wait
        return go

    def count(self, verb: str, resource: str) -> int:
        return sum(request[:2] == (verb, resource) for request in list(self.seen))

    def watching(self, resource: str) -> list["_Handler"]:
        return [watch for watch in list(self.watches) if watch.asked.resource == resource]

    def handle_error(self, request, client_address) -> None:
        """Clients are cut off and killed on purpose."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Proxy

    def mute(self) -> None:
        """From now on the connection stays open and carries nothing."""
        self._muted = True

    def inject(self, event: dict) -> None:
        self._chunk(json.dumps(event).encode() + b"\n")

    def cut(self) -> None:
        for connection in (self.connection, self._upstream.sock):
            with suppress(OSError, AttributeError):
                connection.shutdown(socket.SHUT_RDWR)

    def log_message(self, *_) -> None:
        pass

    def do_GET(self) -> None:
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        query, steps = dict(parse_qsl(url.query)), url.path.split("/")
        verbs = {"GET": "watch" if "watch" in query else "list", "POST": "create", "PUT": "update", "PATCH": "patch"}
        resource, name = steps[-2:] if steps[-4:-3] == ["namespaces"] else (steps[-1], "")
        self.asked = Request(verbs[self.command], resource, name, query)
        self.server.seen.append(self.asked)
        if answer := self.server.intercept(self.asked):
            return self._answer(answer)

        path = self.path.replace("limit=1000", f"limit={self.server.page_size or 1000}")
        headers = {name: self.headers[name] for name in ("Authorization", "Content-Type") if name in self.headers}
        self._upstream = http.client.HTTPSConnection("127.0.0.1", self.server.upstream, context=self.server.context)
        try:
            self._upstream.request(self.command, path, body, headers)
            response = self._upstream.getresponse()
            if self.asked.verb == "watch" and response.status == 200:
                return self._stream(response)
            return self._answer(Answer(response.status, response.read()))
        finally:
            self._upstream.close()

    do_POST = do_PUT = do_PATCH = do_GET

    def _answer(self, answer: Answer) -> None:
        self.send_response(answer.status)
        if answer.retry_after:
            self.send_header("Retry-After", answer.retry_after)
        self.send_header("Content-Length", str(len(answer.body)))
        self.end_headers()
        self.wfile.write(answer.body)

    def _stream(self, response: http.client.HTTPResponse) -> None:
        self._muted = False
        self.server.watches.append(self)
        try:
            self.send_response(200)
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            for line in response:
                if not self._muted:
                    self._chunk(line)
            if not self._muted:
                self._chunk(b"")
        finally:
            self.server.watches.remove(self)

    def _chunk(self, data: bytes) -> None:
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
