"""Where a job's speed comes from in tests: a real Prometheus, and a kubelet's route for logs."""

import json
import ssl
import threading
import urllib.request
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.support.controlplane import wait_until
from tests.support.controlplane.processes import Processes, free_ports


@contextmanager
def serving(answer, certificate=None):
    """`answer` gets the request, and returns a status and a text. Gives the port, on 127.0.0.1."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, text = answer(self)
            body = text if isinstance(text, bytes) else text.encode()
            with suppress(OSError):
                self.send_response(status)
                self.send_header("Content-Type", "text/plain; version=0.0.4")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@contextmanager
def prometheus(metrics, interval="50ms"):
    """Scrapes the text that `metrics` returns. Gives its URL once it has."""
    with serving(lambda _: (200, metrics())) as target, prometheus_of(target, interval) as url:
        yield url


@contextmanager
def prometheus_of(target, interval="50ms"):
    """Scrapes that port of 127.0.0.1. Gives its URL once it has."""
    processes, (port,) = Processes(), free_ports(1)
    url = f"http://127.0.0.1:{port}"

    def scraped():
        processes.check()
        with suppress(OSError), urllib.request.urlopen(f"{url}/api/v1/query?query=up") as answer:
            return json.load(answer)["data"]["result"]

    try:
        scrape = {"job_name": "jobs", "static_configs": [{"targets": [f"127.0.0.1:{target}"]}]}
        config = {"global": {"scrape_interval": interval}, "scrape_configs": [scrape]}
        (processes.directory / "prometheus.yml").write_text(json.dumps(config))
        processes.start("prometheus", f"--web.listen-address=127.0.0.1:{port}")
        wait_until(scraped, "the first scrape")
        yield url
    finally:
        processes.close()


@contextmanager
def pod_logs(live, lines_of):
    """Has the API server fetch every node's logs from here. `lines_of` gives a pod's, each with its time."""

    def answer(request):
        url = urlsplit(request.path)
        query, pod = dict(parse_qsl(url.query)), url.path.split("/")[3]
        since = datetime.now(UTC).timestamp() - int(query["sinceSeconds"])
        lines = [line for line in lines_of(pod) if line[0] >= since][-int(query["tailLines"]) :]
        text = "".join(f"{datetime.fromtimestamp(at, UTC):%Y-%m-%dT%H:%M:%S.%f}000Z {line}\n" for at, line in lines)
        return 200, text.encode()[: int(query["limitBytes"])]

    with serving(answer, live.servers.ca_file) as port:
        for node in live.list("Node"):
            addresses = [{"type": "InternalIP", "address": "127.0.0.1"}]
            status = {"addresses": addresses, "daemonEndpoints": {"kubeletEndpoint": {"Port": port}}}
            live.patch("Node", node["metadata"]["name"], {"status": status}, subresource="status")
        yield
