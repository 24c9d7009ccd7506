"""Instant queries to Prometheus, which give one number for each pod."""

import math
import ssl
import time
from base64 import b64encode
from collections import defaultdict
from pathlib import Path

import msgspec
import urllib3
from urllib3.exceptions import HTTPError

from autoscaler.model.errors import ClusterError
from autoscaler.model.kube.pod import PodKey
from autoscaler.model.settings import PrometheusSettings

TIMEOUT = 10
_LARGEST_ANSWER = 64 << 20
_SHORTEST_SECRET = 6
_ADVICE = "PromQL info:"
"""Older servers list their remarks on a query's style among the warnings."""


class _PodLabels(msgspec.Struct):
    """The labels of a series that say whose it is."""

    namespace: str = ""
    pod: str = ""


class _Series(msgspec.Struct):
    """One series, with its time and value."""

    metric: _PodLabels
    value: tuple[float, str] = (0, "NaN")


class _Vector(msgspec.Struct):
    """The result of a query."""

    result: list[_Series] = []


class _Answer(msgspec.Struct):
    """What the query API answers, with success or not."""

    status: str
    data: _Vector = msgspec.field(default_factory=_Vector)
    error: str = ""
    warnings: list[str] = []


class Prometheus:
    """One server, and how to log in to it."""

    def __init__(self, settings: PrometheusSettings) -> None:
        self._settings = settings

    def by_pod(self, query: str) -> dict[PodKey, list[float]]:
        """Raises ClusterError, whose message never holds a token, password or header."""
        headers, secrets = self._headers()
        try:
            with urllib3.PoolManager(ssl_context=self._tls(), retries=False, timeout=TIMEOUT) as pool:
                answer = self._ask(pool, query, headers)
            if answer.status != "success":
                raise ValueError(answer.error)
            # Thanos answers with success when a store is down. A sum that lacks workers passes for a slower job.
            if warnings := [warning for warning in answer.warnings if not warning.startswith(_ADVICE)]:
                raise ValueError(f"its answer may be partial, and is dropped: {warnings[0]}")
            values: dict[PodKey, list[float]] = defaultdict(list)
            for series in answer.data.result:
                if series.metric.namespace and series.metric.pod:
                    value = float(series.value[1])
                    values[PodKey(series.metric.namespace, series.metric.pod)].append(value if value >= 0 else math.nan)
            if answer.data.result and not values:
                raise ValueError("no series has the labels namespace and pod; write it like sum by (namespace, pod)")
        except (HTTPError, OSError, ValueError) as error:
            cause = str(error)
            for secret in secrets:
                cause = cause.replace(secret, "...")
            raise ClusterError(f"could not query {self._settings.url}: {cause[:300]}") from None
        return dict(values)

    def _ask(self, pool: urllib3.PoolManager, query: str, headers: dict[str, str]) -> _Answer:
        deadline, body = time.monotonic() + TIMEOUT, bytearray()
        response = pool.request(
            "POST",
            f"{self._settings.url}/api/v1/query",
            fields={"query": query, "timeout": f"{TIMEOUT}s"},
            headers={"Accept-Encoding": "gzip"} | headers,
            encode_multipart=False,
            preload_content=False,
            redirect=False,  # The login is for this server alone.
        )
        try:
            while data := response.read1(1 << 18, decode_content=True):
                body += data
                if len(body) > _LARGEST_ANSWER or time.monotonic() > deadline:
                    raise ValueError(f"its answer is over {_LARGEST_ANSWER >> 20} MiB, or took over {TIMEOUT} s")
        finally:
            response.close()
            response.release_conn()
        try:
            return msgspec.json.decode(body, type=_Answer)
        except msgspec.DecodeError:
            cause = "its answer is not an instant vector" if response.status == 200 else f"HTTP {response.status}"
            if response.status in (401, 403):
                cause += "; it may need token_file, username, cert_file, or headers such as X-Scope-OrgID"
            raise ValueError(cause) from None

    def _headers(self) -> tuple[dict[str, str], list[str]]:
        """Those to send, and the texts that no message may show."""
        settings = self._settings
        # A short value, such as a tenant's name, is no secret, and hiding it would garble the message.
        secrets = [value.rpartition(" ")[2] for value in settings.headers.values()]
        secrets = [value for value in secrets if len(value) >= _SHORTEST_SECRET]
        if settings.token_file:
            token = _one_line("token_file", settings.token_file).strip()
            if not (token and token.isascii()):
                raise ClusterError(f"the token_file {settings.token_file} does not hold one token on one line")
            return settings.headers | {"Authorization": f"Bearer {token}"}, [token, *secrets]
        if settings.username:
            password = _one_line("password_file", settings.password_file)
            login = b64encode(f"{settings.username}:{password}".encode()).decode()
            return settings.headers | {"Authorization": f"Basic {login}"}, [login, password, *secrets]
        return settings.headers, secrets

    def _tls(self) -> ssl.SSLContext | None:
        """Made for each query, so that a renewed certificate is used."""
        settings = self._settings
        if not settings.url.lower().startswith("https:"):
            return None
        context, files = urllib3.util.create_urllib3_context(), f"the ca_file {settings.ca_file}"
        try:
            context.load_verify_locations(settings.ca_file) if settings.ca_file else context.load_default_certs()
            if settings.cert_file:
                files = f"the cert_file {settings.cert_file} with its key, which may have no passphrase"
                # Without a password, OpenSSL would ask for one on the terminal.
                context.load_cert_chain(settings.cert_file, settings.key_file or None, password="")
        except OSError as error:
            raise ClusterError(f"could not read {files}: {error.strerror}") from None
        return context


def _one_line(setting: str, name: str) -> str:
    try:
        text = Path(name).read_text(encoding="utf-8-sig").strip("\r\n")
    except (OSError, UnicodeDecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        raise ClusterError(f"could not read the {setting} {name}: {cause}") from None
    if not text or not text.strip().isprintable():
        raise ClusterError(f"the {setting} {name} does not hold one line of text")
    return text
