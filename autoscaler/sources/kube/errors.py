"""Requests that failed, in words that say what to do."""

from collections.abc import Mapping
from http.client import IncompleteRead
from typing import Any

import msgspec
import urllib3
from urllib3.exceptions import ConnectTimeoutError, NewConnectionError, ReadTimeoutError, SSLError

from autoscaler.model.errors import ClusterError

LONGEST_RETRY_AFTER = 30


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


def refusal(what: str, response: urllib3.BaseHTTPResponse, server: str, context: str | None) -> ApiError:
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
    return ApiError(message, response.status, min(int(wait), LONGEST_RETRY_AFTER) if wait.isdecimal() else 0, body)


def no_answer(what: str, error: Exception, server: str, timeout: float) -> str:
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
