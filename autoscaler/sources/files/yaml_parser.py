"""YAML, parsed by libyaml and put together from its events.

PyYAML's own loaders need about 35 times a list's size in memory, take a repeated key in silence, and refuse an anchor
that is set twice, which kubectl allows.
"""

import pickle
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import yaml

from autoscaler.model.errors import InputError
from autoscaler.sources.files.parsed import MAX_DEPTH, TOO_DEEP, AsTyped, Batch, number
from autoscaler.sources.files.read_write import MIB, Data, line_at

ALIAS_ALLOWANCE = 16 * MIB
ALIAS_RATIO = 100
"""Aliases may stand for the allowance, plus this many times the text that has been read."""
_NODE_SIZE = 8
"""What a value counts for, besides its text."""

# YAML 1.1 as kubectl reads it. Timestamps and base 60 stay text.
_NULLS = ("", "~", "null", "Null", "NULL")
_BOOLEANS = {
    spelling: value
    for value, words in ((True, ("true", "yes", "on")), (False, ("false", "no", "off")))
    for word in words
    for spelling in (word, word.title(), word.upper())
}
NUMBER = re.compile(
    r"[-+]?(?:(?P<octal>0[0-7]{1,40})|(?P<based>0x[0-9a-fA-F]{1,40}|0o[0-7]{1,40})|(?P<decimal>[0-9](?:_?[0-9]){0,40})"
    r"|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)\Z"
)
_TAGS = "tag:yaml.org,2002:"
Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class _Stream:
    """A file's bytes as a stream, so that libyaml needs no copy of them all."""

    def __init__(self, data: Data) -> None:
        self._data, self._offset = data, 0

    def read(self, size: int = MIB, /) -> bytes:
        self._offset += size
        return bytes(self._data[self._offset - size : self._offset])


class YamlParser:
    """One YAML file's events, read as documents or as batches of objects."""

    def __init__(self, data: Data, name: str) -> None:
        self._data, self._name = data, name
        self._anchors: dict[str, Any] = {}
        self._measured: dict[int, tuple[Any, int, int]] = {}
        """By its id, each mapping or list that an alias has named, with its size and depth."""
        self._aliased = 0
        with self._errors():
            self._next = Loader(_Stream(data)).get_event

    def documents(self) -> Iterator[tuple[Any, int]]:
        """Each document that is not empty, with its line."""
        with self._errors():
            for event in self._roots():
                if (document := self._value(event, 0)) is not None:
                    yield document, _line(event)

    def batches(self) -> Iterator[Batch]:
        """The objects, one at a time even inside a list, so that memory does not grow with the file."""
        with self._errors():
            for event in self._roots():
                if type(event) is yaml.MappingStartEvent and not event.anchor:
                    yield from self._object_or_list(event)
                elif (document := self._value(event, 0)) is not None:
                    yield self._batch(document, _line(event))

    def _roots(self) -> Iterator[Any]:
        while (event := self._next()) is not None:
            if type(event) is yaml.DocumentStartEvent:
                yield self._next()

    def _object_or_list(self, start: Any) -> Iterator[Batch]:
        fields: dict[str, Any] = {}
        kindless: list[tuple[bytes, int]] = []  # Pickled, which takes a tenth of the memory.
        streamed = False
        while type(event := self._next()) is not yaml.MappingEndEvent:
            key, event = self._key(event, fields), self._next()
            is_list = key == "items" and str(fields.get("kind", "List")).endswith("List")
            if not (is_list and type(event) is yaml.SequenceStartEvent and not event.anchor):
                fields[key] = self._value(event, 1)
                continue
            fields[key], streamed = None, True
            yield self._batch(None, _line(start), dict(fields))
            while type(event := self._next()) is not yaml.SequenceEndEvent:
                item = self._value(event, 2)
                if "kind" in fields or not isinstance(item, dict) or "kind" in item:
                    yield self._batch(item, _line(event), fields)
                else:  # kubectl sorts keys, so a PodList says what it is only after its items.
                    kindless.append((pickle.dumps(item), _line(event)))
        if not streamed:
            yield self._batch(self._merged(fields, start), _line(start))
            return
        if "kind" not in fields:
            raise self._error(event, "the list ends without its `kind`: the file is cut off")
        yield self._batch(None, _line(start), dict(fields))
        for held, line in kindless:
            yield self._batch(pickle.loads(held), line, fields)

    def _batch(self, item: Any, line: int, header: dict[str, Any] | None = None) -> Batch:
        return Batch([] if item is None else [item], lambda _: f"{self._name}, line {line}", header)

    def _value(self, event: Any, depth: int) -> Any:
        if type(event) is yaml.AliasEvent:
            return self._alias(event, depth)
        if not event.anchor:
            return self._build(event, depth)
        self._anchors.pop(event.anchor, None)
        value = self._anchors[event.anchor] = self._build(event, depth)
        return value

    def _build(self, start: Any, depth: int) -> Any:
        if type(start) is yaml.ScalarEvent:
            return self._scalar(start)
        if depth >= MAX_DEPTH:
            raise self._error(start, TOO_DEEP)
        if type(start) is yaml.SequenceStartEvent:
            values = []
            while type(event := self._next()) is not yaml.SequenceEndEvent:
                values.append(self._value(event, depth + 1))
            return values
        fields: dict[str, Any] = {}
        while type(event := self._next()) is not yaml.MappingEndEvent:
            key = self._key(event, fields)
            fields[key] = self._value(self._next(), depth + 1)
        return self._merged(fields, start)

    def _scalar(self, event: Any) -> Any:
        text: str = event.value
        if event.tag and event.tag != "!" and not event.tag.startswith(_TAGS):
            raise self._error(event, f"the tag {event.tag} is not supported")
        if event.style or event.tag in ("!", _TAGS + "str"):
            return text
        if text in _NULLS:
            return None
        if text in _BOOLEANS:
            return _BOOLEANS[text] if text in ("true", "false") else AsTyped(_BOOLEANS[text], text)
        if not (form := NUMBER.match(text)):
            return text
        base = {"octal": 8, "based": 0, "decimal": 10}.get(form.lastgroup or "")
        return number(float(text) if base is None else int(text, base), text)

    def _key(self, event: Any, fields: dict[str, Any]) -> str:
        if type(event) is yaml.ScalarEvent and not event.anchor:
            key: str = event.value
        elif type(event) in (yaml.ScalarEvent, yaml.AliasEvent) and isinstance(value := self._value(event, 0), str):
            key = value
        else:
            raise self._error(event, "a key must be text. If this is a template, render it first")
        if key in fields:
            raise self._error(event, f"the key {key!r} is given twice")
        return key

    def _merged(self, fields: dict[str, Any], start: Any) -> dict[str, Any]:
        if "<<" not in fields:
            return fields
        bases = fields.pop("<<")
        for base in bases if isinstance(bases, list) else [bases]:
            if not isinstance(base, dict):
                raise self._error(start, "`<<` takes a mapping or a list of mappings")
            fields = base | fields
        return fields

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise self._error(event, f"the alias *{event.anchor} has no finished anchor before it")
        value = self._anchors[event.anchor]
        size, levels = self._measure(value)
        self._aliased += size
        if self._aliased > ALIAS_ALLOWANCE + ALIAS_RATIO * event.start_mark.index:
            raise self._error(event, f"aliases expand the file more than {ALIAS_RATIO} times, which is the limit")
        if depth + levels > MAX_DEPTH:
            raise self._error(event, TOO_DEEP)
        return value

    def _measure(self, value: Any) -> tuple[int, int]:
        """Its size and depth, were the aliases in it written out."""
        if not isinstance(value, dict | list):
            return _NODE_SIZE + len(str(value)), 0
        if id(value) not in self._measured:
            inner = [*value, *value.values()] if isinstance(value, dict) else value
            sizes, depths = zip((_NODE_SIZE, 0), *map(self._measure, inner), strict=True)
            self._measured[id(value)] = value, sum(sizes), 1 + max(depths)
        return self._measured[id(value)][1:]

    def _error(self, event: Any, cause: str) -> InputError:
        return InputError(f"{self._name}, line {_line(event)}: {cause}")

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except yaml.MarkedYAMLError as error:
            raise InputError(f"{self._name}, {self._describe(error)}") from None
        except yaml.reader.ReaderError as error:
            line = line_at(self._data, error.position)
            raise InputError(f"{self._name}, line {line}: is not UTF-8 text ({error.reason})") from None
        except UnicodeDecodeError:
            raise InputError(f"{self._name}: has an escape that is not valid Unicode") from None

    def _describe(self, error: yaml.MarkedYAMLError) -> str:
        mark = error.problem_mark
        place = f"line {mark.line + 1}, column {mark.column + 1}" if mark else "somewhere"
        if "nesting depth" in str(error.problem):  # libyaml looks ahead, and so may meet its own limit first.
            return f"line {mark.line + 1 if mark else 1}: {TOO_DEEP}"
        cause = f"is not valid YAML: {error.problem}"
        if error.context and error.context_mark:
            cause += f", {error.context} from line {error.context_mark.line + 1}"
        if mark and mark.line + 1 >= line_at(self._data, len(self._data)):
            cause += ". The file may be cut off"
        elif "tab character" in cause or ("cannot start any token" in cause and re.search(rb"\n *\t", self._data)):
            cause += ". Indent with spaces, not tabs"
        return f"{place}: {cause}"


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1
