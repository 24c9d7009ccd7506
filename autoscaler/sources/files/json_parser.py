"""JSON: one value or several in a row. The items of a list are cut out unparsed, to be decoded one by one."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw

from autoscaler.model.errors import InputError
from autoscaler.sources.files.parsed import MAX_DEPTH, TOO_DEEP, Batch, number
from autoscaler.sources.files.read_write import LARGE, Data, line_at


class _RawList(msgspec.Struct):
    """A Kubernetes list whose items are not decoded yet."""

    kind: str = "List"
    items: list[Raw] | None = None


class NotJson(InputError):
    """The syntax is wrong, though it may be right for YAML."""


class _RepeatedKey(Exception):
    """A key that one JSON object gives twice."""


_decode_list = msgspec.json.Decoder(_RawList).decode
_decode_values = msgspec.json.Decoder(Raw).decode_lines
_GAP = re.compile(rb"[\s,]+")
_TOKEN = re.compile(rb'("[^"\\]*+(?:\\.[^"\\]*+)*+")(\s*:)?|([{\[])|[}\]]', re.DOTALL)


def parse(value: Raw | bytes) -> Any:
    """One value of sound syntax, with numbers that remember how they were typed. Raises ValueError."""
    try:
        tree = json.loads(str(value, "utf-8"), object_pairs_hook=_fields, parse_float=_float)
    except (_RepeatedKey, RecursionError):
        raise ValueError(_fault(bytes(value))[1]) from None
    except UnicodeDecodeError:
        raise ValueError("is not valid UTF-8: save the file as UTF-8") from None
    level, depth = [tree], 0
    while level := [outer for outer in level if isinstance(outer, dict | list)]:
        level = [inner for outer in level for inner in (outer.values() if isinstance(outer, dict) else outer)]
        if (depth := depth + 1) > MAX_DEPTH:
            raise ValueError(TOO_DEEP)
    return tree


class JsonParser:
    """One JSON file's bytes, read as documents or as batches of objects."""

    def __init__(self, data: Data, name: str) -> None:
        """Raises NotJson. Nothing is handed on before the syntax of the whole file is known to be sound."""
        self._data, self._name = data, name
        whole = Raw(memoryview(data))
        try:
            # A file that is one list, as most large ones are, is scanned only once.
            self._items = _items(whole)
            self._values = [whole] if self._items else _decode_values(whole)
        except RecursionError:
            raise self._located(whole, 0) from None
        except msgspec.DecodeError as error:
            raise NotJson(self._describe(str(error))) from None
        self._offsets = [0] if self._items else self._offsets_of(self._values, 0)

    def documents(self) -> Iterator[tuple[Any, int]]:
        for value, offset in zip(self._values, self._offsets, strict=True):
            yield self._parse(value, offset), line_at(self._data, offset)

    def batches(self) -> Iterator[Batch]:
        for value, offset in zip(self._values, self._offsets, strict=True):
            if len(self._data) <= LARGE:
                self._check_keys(value, offset)
            if self._data[offset : offset + 1] == b"[":
                elements = msgspec.json.decode(value, type=list[Raw])
                for element, start in zip(elements, self._offsets_of(elements, offset + 1), strict=True):
                    yield self._batch(element, start, _items(element))
            else:
                yield self._batch(value, offset, self._items or _items(value))

    def _batch(self, value: Raw, offset: int, items: list[Raw] | None) -> Batch:
        data, offsets, header = self._data, [offset], None
        if items:
            offsets = self._offsets_of(items, data.find(items[0], offset))
            with suppress(ValueError):
                before, after = data[offset : offsets[0]], data[offsets[-1] + len(items[-1]) : offset + len(value)]
                header = parse(b"null".join((before, after)))
            if not isinstance(header, dict) or header.get("items") != [None]:
                # A key is repeated, or the first item's text is also found ahead of it.
                header, offsets = self._parse(value, offset), [offset] * len(items)
        return Batch(items or [value], lambda index: self._place(offset if index is None else offsets[index]), header)

    def _offsets_of(self, values: list[Raw], offset: int) -> list[int]:
        """Where each of a run of values begins."""
        offsets = []
        for value in values:
            gap = _GAP.match(self._data, offset)
            offsets.append(offset := gap.end() if gap else offset)
            offset += len(value)
        return offsets

    def _check_keys(self, value: Raw, offset: int) -> None:
        """msgspec lets the last of two equal keys win, so they take a pass of their own, which is far slower."""
        try:
            json.loads(str(value, "utf-8", "replace"), object_pairs_hook=_check_fields, parse_int=len)
        except (_RepeatedKey, RecursionError):
            raise self._located(value, offset) from None

    def _parse(self, value: Raw, offset: int) -> Any:
        try:
            return parse(value)
        except ValueError as error:
            self._check_keys(value, offset)
            raise InputError(f"{self._place(offset)}: {error}") from None

    def _place(self, offset: int) -> str:
        return f"{self._name}, line {line_at(self._data, offset)}"

    def _located(self, value: Raw, offset: int) -> InputError:
        within, cause = _fault(memoryview(value))
        return InputError(f"{self._place(offset + within)}: {cause}")

    def _describe(self, message: str) -> str:
        data = self._data
        if not (found := re.fullmatch(r"JSON is malformed: (.*) \(byte (\d+)\)", message)):
            return f"{self._place(len(data) - 1)}: the JSON ends early: the file is cut off"
        offset = int(found[2])
        if b"=== START logs" in data[offset : offset + 20]:
            return f"{self._place(offset)}: logs begin here. Run `kubectl cluster-info dump` with --output-directory"
        column = offset - data.rfind(b"\n", 0, offset)
        return f"{self._place(offset)}, column {column}: is not valid JSON: {found[1]}"


def _items(value: Raw) -> list[Raw] | None:
    try:
        outer = _decode_list(value)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    return outer.items if outer.kind.endswith("List") else None


def _float(text: str) -> Any:
    return number(float(text), text)


def _fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise _RepeatedKey
    return fields


def _check_fields(pairs: list[tuple[str, Any]]) -> None:
    if len(dict(pairs)) < len(pairs):
        raise _RepeatedKey


def _fault(text: bytes | memoryview) -> tuple[int, str]:
    """Where a key is repeated or the nesting gets too deep. Slow, so only for text that is known to be at fault."""
    open_keys: list[set[str]] = [set()]
    for token in _TOKEN.finditer(text):
        string, colon, opening = token.groups()
        if opening:
            open_keys.append(set())
            if len(open_keys) > MAX_DEPTH + 1:
                return token.start(), TOO_DEEP
        elif colon:
            key = json.loads(string.decode(errors="replace"), strict=False)
            if key in open_keys[-1]:
                return token.start(), f"the key {key!r} is given twice"
            open_keys[-1].add(key)
        elif not string:
            open_keys.pop()
    return 0, TOO_DEEP
