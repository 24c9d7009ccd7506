"""A user's JSON or YAML file, told apart by its content."""

import logging
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from autoscaler.model.errors import InputError
from autoscaler.sources.files.json_parser import JsonParser, NotJson
from autoscaler.sources.files.parsed import Batch
from autoscaler.sources.files.read_write import (
    MAX_SNAPSHOT_BYTES,
    MAX_TEXT_BYTES,
    MIB,
    Data,
    StrPath,
    name_of,
    read_utf8,
)
from autoscaler.sources.files.yaml_parser import YamlParser

SLOW_YAML_BYTES = 8 * MIB
SAVE_IT = "Save the objects with `kubectl get nodes,pods,jobs -A -o json`"

_log = logging.getLogger(__name__)
_OPENS_AS_JSON = re.compile(rb"\s*[{\[]")
_SURELY_JSON = re.compile(rb'[\s\[]*\{\s*"')
_NOT_OBJECTS = {
    re.compile(rb"\s*```"): "a Markdown code fence",
    re.compile(rb"\s*/[/*]"): "a JavaScript comment",
    re.compile(rb"\s*(?:NAMESPACE|NAME) {2,}[A-Z]"): "kubectl's table output",
    re.compile(rb"\s*Name: {2,}\S+\s+(?:Namespace|Roles): "): "the output of `kubectl describe`",
    re.compile(rb"\s*(?:error: |Error from server|No resources found|Unable to connect|The connection to)"): (
        "a message from kubectl"
    ),
}


def load_document(path: StrPath) -> Any:
    """The one document in a file, or None if it is empty."""
    return parse_document(read_utf8(path, MAX_TEXT_BYTES), name_of(path))


def parse_document(data: Data, name: str) -> Any:
    documents = list(islice(_parser(data, name).documents(), 2))
    if len(documents) > 1:
        raise InputError(f"{name}, line {documents[1][1]}: a second document begins, where only one is expected")
    return documents[0][0] if documents else None


def read_batches(path: StrPath) -> Iterator[Batch]:
    """The Kubernetes objects in a file."""
    return objects_parser(read_utf8(path, MAX_SNAPSHOT_BYTES), name_of(path)).batches()


def objects_parser(data: Data, name: str) -> JsonParser | YamlParser:
    """Refuses what is often saved in place of objects."""
    if not re.search(rb"\S", data):
        raise InputError(f"{name}: is empty. Did the command that wrote it fail?")
    for pattern, what in _NOT_OBJECTS.items():
        if pattern.match(data):
            raise InputError(f"{name}, line 1: this is {what}, not JSON or YAML. {SAVE_IT}")
    parser = _parser(data, name)
    if isinstance(parser, YamlParser) and len(data) > SLOW_YAML_BYTES:
        _log.warning("%s is %d MiB of YAML. JSON (`kubectl get -o json`) is read far faster.", name, len(data) // MIB)
    return parser


def _parser(data: Data, name: str) -> JsonParser | YamlParser:
    if _OPENS_AS_JSON.match(data):
        try:
            return JsonParser(data, name)
        except NotJson:
            # YAML's flow style opens the same way. But damaged JSON must not pass for it.
            named_yaml = name.lower().removesuffix(".gz").endswith((".yaml", ".yml"))
            if _SURELY_JSON.match(data) and not named_yaml and data.find(b"\n---") < 0:
                raise
    return YamlParser(data, name)
