"""Requests to the API server, and their failures in words that say what to do."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.client import IncompleteRead
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlencode

import msgspec
import urllib3
from urllib3.exceptions import ConnectTimeoutError, HTTPError, NewConnectionError, ReadTimeoutError, SSLError

from autoscaler.model.errors import AutoscaleError, ClusterError
from autoscaler.model.kube.meta import ApiResource, Fields
from autoscaler.sources.kube.kubeconfig import Credentials, load_credentials
from autoscaler.workloads.fields.metadata import FIELD_MANAGER

T = TypeVar("T")

_CONNECT_TIMEOUT = 10
_PAGE_SIZE = 1000
_LONGEST_RETRY_AFTER = 30
_WHILE_BUSY = urllib3.Retry(
    4, connect=0, read=0, other=0, status_forcelist=[429], backoff_factor=1, backoff_jitter=0.25, raise_on_status=False
).new(retry_after_max=_LONGEST_RETRY_AFTER)


class ApiError(ClusterError):
    """A request that failed, with the server's answer if there was one."""

    def __init__(
        self, message: str, status: int = 0, retry_after: float = 0, body: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        """The HTTP status, or 0 when no answer came. A write may then have landed all the same."""
        self.retry_after = retry_after
        self.body = body or {}
        """The Status object of the answer."""


class Page(NamedTuple):
    """Part of a list, with its items not yet decoded."""

    items: list[msgspec.Raw]
    resource_version: str
    first: bool
    """Whatever came before this page is void: a list starts again when its snapshot expires."""


class _ListMeta(Fields, frozen=True):
    """A list's version, and the token for its next page."""

    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _List(Fields, frozen=True):
    """One page of a list, as the server sends it."""

    metadata: _ListMeta
    items: list[msgspec.Raw] | None


def connect(kubeconfig: str | None, context: str | None) -> "Api":
    """Load credentials. No request is made yet."""
    return Api(kubeconfig, load_credentials(kubeconfig, context))


def describe(verb: str, resource: ApiResource) -> str:
    """Such as `list jobs.batch`, as `kubectl auth can-i` takes it."""
    return f"{verb} {resource.plural}" + (f".{resource.group}" if resource.group else "")


class Api:
    """One API server, and the credentials for it. Safe to share between threads."""

    def __init__(self, kubeconfig: str | None, credentials: Credentials) -> None:
        self.server = credentials.server
        self.context = credentials.context
        self.namespace = credentials.namespace
        """That of the context, or of the pod that we run in."""
        self.timeout: float = 60
        """Seconds of silence after which a request has failed. The server gives up on one after as long."""
        self._kubeconfig = kubeconfig
        self._credentials = credentials
        self._renewing = threading.Lock()

    def get(self, what: str, path: str, into: type[T], query: Mapping[str, str] | None = None) -> T:
        """Read, waiting out a busy server. `what` finishes the sentence "Could not ..."."""
        with self._exchange(what, "GET", path, query, {"Accept-Encoding": "gzip"}, None, self.timeout, True) as answer:
            return self.parse(what, answer.read(), into)

    def pages(self, resource: ApiResource, namespace: str = "") -> Iterator[Page]:
        """One consistent list. It is whole only if the iterator ends without an error."""
        query, restarts = {"limit": str(_PAGE_SIZE)}, 0
        while True:
            try:
                page = self.get(describe("list", resource), resource.path(namespace), _List, query)
            except ApiError as error:
                if error.status != 410 or not query.pop("continue", None):
                    raise
                restarts += 1
                if restarts > 1:
                    del query["limit"]  # One answer cannot expire halfway.
                continue
            yield Page(page.items or [], page.metadata.resource_version, "continue" not in query)
            if not page.metadata.next_page:
                return
            query["continue"] = page.metadata.next_page

    def items(self, resource: ApiResource, namespace: str = "") -> list[msgspec.Raw]:
        """The same list, all at once."""
        found: list[msgspec.Raw] = []
        for page in self.pages(resource, namespace):
            found = page.items if page.first else found + page.items
        return found

    def request(
        self,
        what: str,
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        body: Any = None,
        content_type: str = "application/json",
        timeout: float | None = None,
    ) -> bytes:
        headers = {"Accept-Encoding": "gzip"}
        if body is not None:
            headers["Content-Type"] = content_type
            query = {**(query or {}), "fieldManager": FIELD_MANAGER}
            body = body if isinstance(body, bytes) else msgspec.json.encode(body)
        with self._exchange(what, method, path, query, headers, body, timeout or self.timeout) as response:
            return response.read()

    def start_of(self, what: str, path: str, query: Mapping[str, str], most: int, timeout: float) -> bytes:
        """At most this many bytes of an answer that is not JSON, within about twice the timeout."""
        data, deadline = b"", time.monotonic() + timeout
        with self._exchange(what, "GET", path, query, {"Accept": "*/*"}, None, timeout) as response:
            while len(data) < most and (more := response.read1(most - len(data))):
                data += more
                if time.monotonic() > deadline:
                    raise ApiError(f"could not {what}: the answer took over {timeout:g} s")
        return data

    def lines(self, what: str, path: str, query: Mapping[str, str], silence: float) -> Iterator[list[bytes]]:
        """A stream's lines, in the batches in which they arrive. The first batch is empty: the stream is open."""
        with self._exchange(what, "GET", path, query, {}, None, silence) as response:
            yield []
            rest = b""
            while data := response.read1(1 << 18):
                *whole, rest = (rest + data).split(b"\n")
                if whole:
                    yield whole

    def parse(self, what: str, data: bytes | msgspec.Raw, into: type[T]) -> T:
        try:
            return msgspec.json.decode(data, type=into)
        except msgspec.DecodeError as error:
            raise ApiError(
                f"could not {what}: the answer from {self.server} is not a Kubernetes API server's ({error}). "
                "Check the kubeconfig's server, and any proxy on the way."
            ) from None

    @contextmanager
    def _exchange(
        self,
        what: str,
        method: str,
        path: str,
        query: Mapping[str, str] | None,
        headers: dict[str, str],
        body: bytes | None,
        timeout: float,
        retry: bool = False,
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        def send(credentials: Credentials) -> urllib3.BaseHTTPResponse:
            return credentials.pool.request(
                method,
                self.server + path + (f"?{urlencode(query)}" if query else ""),
                body=body,
                headers=credentials.headers | {"Accept": "application/json", "User-Agent": FIELD_MANAGER, **headers},
                timeout=urllib3.Timeout(connect=min(timeout, _CONNECT_TIMEOUT), read=timeout),
                retries=retry and _WHILE_BUSY,
                redirect=False,
                preload_content=False,
            )

        credentials = self._credentials
        if credentials.expires <= time.time():
            credentials = self._renew(credentials)
        try:
            response = send(credentials)
            if response.status == 401:
                response.drain_conn()
                response = send(self._renew(credentials))
            try:
                if not 200 <= response.status < 300:
                    raise _failure(what, response, self.server, self.context)
                yield response
            finally:
                # A stream that was left halfway must not be handed to the next request.
                response.close()
                response.release_conn()
        except (HTTPError, OSError) as error:
            cause = error.reason or error if isinstance(error, urllib3.exceptions.MaxRetryError) else error
            raise ApiError(_no_answer(what, cause, self.server, timeout)) from None

    def _renew(self, stale: Credentials) -> Credentials:
        with self._renewing:
            if self._credentials is stale:
                try:
                    fresh = load_credentials(self._kubeconfig, self.context)
                except AutoscaleError as error:
                    raise ApiError(str(error), 401) from None
                if fresh.server != self.server:
                    raise ApiError(f"the kubeconfig now names {fresh.server}, not {self.server}. Start again.", 401)
                self._credentials = fresh
            return self._credentials


def _failure(what: str, response: urllib3.BaseHTTPResponse, server: str, context: str | None) -> ApiError:
    try:
        body = msgspec.json.decode(response.read(), type=dict[str, Any])
    except msgspec.DecodeError:
        body = {}
    said = str(body.get("message") or response.reason).rstrip(".")
    if response.status == 401:
        whose = f"context {context!r}" if context else "this pod's ServiceAccount"
        message = f"{server} refused the login of {whose}. Log in again, or renew its token or certificate."
    elif response.status == 403 and " cannot " in said and "admission webhook" not in said:
        message = f"no permission to {what} ({said.partition('forbidden: ')[2] or said}). Ask for a role with it."
    else:
        message = f"could not {what}: {said} (HTTP {response.status})"
    wait = response.headers.get("Retry-After", "")
    return ApiError(message, response.status, min(int(wait), _LONGEST_RETRY_AFTER) if wait.isdecimal() else 0, body)


def _no_answer(what: str, error: Exception, server: str, timeout: float) -> str:
    advice = "Check that the cluster is up, and the kubeconfig's server, VPN and proxy."
    if isinstance(error, urllib3.exceptions.ProxyError):
        return f"cannot reach {server} through its proxy: {error.original_error}. {advice}"
    if isinstance(error, NewConnectionError | ConnectTimeoutError):
        cause = getattr(error.__cause__, "strerror", None) or "timed out"
        if isinstance(error, NewConnectionError) and not error.__cause__:
            cause = str(error).partition("connection: ")[2]  # That of a SOCKS proxy.
        return f"cannot reach {server}: {cause}. {advice}"
    if isinstance(error, ReadTimeoutError):
        return f"could not {what}: {server} was silent for {timeout:g} s. {advice}"
    if isinstance(error, SSLError) and "CERTIFICATE" in str(error):
        return f"no trusted connection to {server}: {error}. Check the kubeconfig's certificates."
    cause = error.args[-1] if error.args else error
    detail = "" if isinstance(cause, IncompleteRead) else f" ({cause})"
    return f"could not {what}: the connection to {server} broke{detail}"
