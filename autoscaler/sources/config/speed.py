"""The values of the config's `speed` that have a notation of their own."""

import re
from typing import Any
from urllib.parse import urlsplit

from autoscaler.sources.config.reader import scalar
from autoscaler.sources.config.suggest import error_context, unknown

_OWN_HEADERS = ("accept-encoding", "content-length", "content-type", "transfer-encoding")
_USES = ({"speed"}, {"batch", "seconds"}, {"batch", "milliseconds"}, {"work"}, {"step", "total"})


def read_url(value: Any) -> str:
    """Such as http://prometheus.monitoring:9090."""
    url = urlsplit(text := scalar(value))
    # The URL is shown in the log, so these errors do not repeat it.
    if "@" in text or url.query or url.fragment:
        raise ValueError("it may have no login, query or fragment; give token_file, or username and password_file")
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
        raise ValueError("it is not a URL (write it like http://prometheus.monitoring:9090)")
    return text.rstrip("/").removesuffix("/api/v1/query")


def read_headers(value: Any) -> dict[str, str]:
    """Such as {X-Scope-OrgID: ml}."""
    # A value may be a secret, so these errors do not repeat it.
    if not isinstance(value, dict):
        raise ValueError("expected `Name: value` pairs, like {X-Scope-OrgID: ml}")
    headers: dict[str, str] = {}
    for name, given in value.items():
        if not re.fullmatch(r"[-\w!#$%&'*+.^`|~]+", name, re.ASCII):
            raise ValueError("a header's name may have only letters, digits and the likes of - and _")
        with error_context(name):
            if name.lower() in map(str.lower, headers):
                raise ValueError("it is given twice")
            if name.lower() in _OWN_HEADERS:
                raise ValueError("it describes the query itself, and cannot be set")
            if not re.fullmatch(r"[ -~]+", text := scalar(given)):
                raise ValueError("its value must be one line of ASCII")
        headers[name] = text
    return headers


def read_log_pattern(value: Any) -> str:
    """A regular expression with named groups."""
    try:
        groups = re.compile(text := scalar(value)).groupindex.keys()
    except re.error as error:
        raise ValueError(f"it is not a regular expression: {error}") from None
    known = set().union(*_USES)
    if strange := sorted(groups - known):
        raise ValueError(unknown("group", strange[0], sorted(known)))
    if not any(use <= groups for use in _USES):
        raise ValueError(
            "it needs the group (?P<speed>...), or work, or batch with seconds or milliseconds, or step with total"
        )
    return text
