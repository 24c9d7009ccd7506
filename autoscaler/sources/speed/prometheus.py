"""Instant queries to Prometheus, which give one number for each pod."""

import math
import time
from collections import defaultdict
from pathlib import Path

import msgspec
import urllib3
from urllib3.exceptions import HTTPError

from autoscaler.model.errors import ClusterError
from autoscaler.model.kube.pods.pod import PodKey
from autoscaler.model.settings import PrometheusSettings

TIMEOUT = 10
_LARGEST_ANSWER = 64 << 20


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


class Prometheus:
    """A connection to one server."""

    def __init__(self, settings: PrometheusSettings) -> None:
        self._settings = settings
        self._pool = urllib3.PoolManager(ca_certs=settings.ca_file or None, retries=False, timeout=TIMEOUT)

    def by_pod(self, query: str) -> dict[PodKey, list[float]]:
        """Raises ClusterError, whose message never holds the token."""
        token = self._token()
        try:
            answer = self._ask(query, token)
            if answer.status != "success":
                raise ValueError(answer.error)
            values: dict[PodKey, list[float]] = defaultdict(list)
            for series in answer.data.result:
                if series.metric.namespace and series.metric.pod:
                    value = float(series.value[1])
                    values[PodKey(series.metric.namespace, series.metric.pod)].append(value if value >= 0 else math.nan)
            if answer.data.result and not values:
                raise ValueError("no series has the labels namespace and pod; write it like sum by (namespace, pod)")
        except (HTTPError, OSError, ValueError) as error:
            cause = str(error).replace(token, "...") if token else str(error)
            raise ClusterError(f"could not query {self._settings.url}: {cause[:300]}") from None
        return dict(values)

    def _ask(self, query: str, token: str) -> _Answer:
        deadline, body = time.monotonic() + TIMEOUT, bytearray()
        response = self._pool.request(
            "POST",
            f"{self._settings.url}/api/v1/query",
            fields={"query": query, "timeout": f"{TIMEOUT}s"},
            headers={"Accept-Encoding": "gzip"} | ({"Authorization": f"Bearer {token}"} if token else {}),
            encode_multipart=False,
            preload_content=False,
            redirect=False,  # The token is for this server alone.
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
            raise ValueError(cause) from None

    def _token(self) -> str:
        if not (name := self._settings.token_file):
            return ""
        try:
            token = Path(name).read_text(encoding="utf-8-sig", errors="replace").strip()
        except OSError as error:
            raise ClusterError(f"could not read the token_file {name}: {error.strerror}") from None
        if not (token and token.isascii() and token.isprintable()):
            raise ClusterError(f"the token_file {name} does not hold one token on one line")
        return token
