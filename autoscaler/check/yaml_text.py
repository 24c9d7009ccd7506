"""Changes a YAML text to hold other values, and leaves the rest of it as it was typed."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import Any, NamedTuple

import yaml

from autoscaler.model.errors import InputError
from autoscaler.sources.files.parsed import builtin
from autoscaler.sources.files.yaml_parser import Loader, YamlParser

_ONE_LINE = 10**9


@dataclass
class _Node:
    """Where a value is in the text. The children of a mapping are its keys and values in turn."""

    event: Any
    start: int
    end: int
    in_flow: bool
    children: list["_Node"] = field(default_factory=list)

    @property
    def is_flow(self) -> bool:
        return bool(self.event.flow_style)


class _Splice(NamedTuple):
    """The text that takes the place of a span."""

    start: int
    end: int
    text: str


def rewritten(text: str, name: str, documents: list[Any]) -> str:
    """`documents` has a value for each of the text's own that is a mapping or a list."""
    wanted = builtin(documents)
    # A change under an anchor reaches its aliases too, so they are written out only if they still differ after it.
    for with_aliases in (False, True, True, True):
        found = [builtin(doc) for doc, _ in YamlParser(text.encode(), name).documents() if isinstance(doc, dict | list)]
        if found == wanted:
            return text
        editor, pieces, done = _Editor(text, with_aliases), [], 0
        splices = [s for each in zip(_roots(text), found, wanted, strict=True) for s in editor.change(*each)]
        for start, end, new in sorted(splices, key=lambda splice: splice.start):
            pieces += [text[done:start], new]
            done = max(done, end)
        text = "".join(pieces) + text[done:]
    raise InputError(f"{name}: its YAML cannot be changed in place. Make the changes that `autoscale check` lists")


def _roots(text: str) -> list[_Node]:
    top: list[_Node] = []
    opened: list[_Node] = []
    events: Iterator[Any] = yaml.parse(text, Loader)
    for event in events:
        start, end = event.start_mark.index, event.end_mark.index
        if isinstance(event, yaml.CollectionEndEvent):
            node = opened.pop()
            node.end = end if node.is_flow else node.children[-1].end
        elif isinstance(event, yaml.NodeEvent):
            node = _Node(event, start, start + len(text[start:end].rstrip()), bool(opened) and opened[-1].is_flow)
            (opened[-1].children if opened else top).append(node)
            if isinstance(event, yaml.CollectionStartEvent):
                opened.append(node)
    return [node for node in top if isinstance(node.event, yaml.CollectionStartEvent)]


def _flow(value: Any) -> str:
    style = '"' if isinstance(value, str) and "\n" in value else None
    dumped = yaml.safe_dump([value], default_flow_style=True, default_style=style, sort_keys=False, width=_ONE_LINE)
    return dumped.strip()[1:-1]


def _block(value: Any, column: int) -> str:
    """As further lines, each after a line break."""
    lines = yaml.safe_dump(value, sort_keys=False, width=_ONE_LINE).splitlines()
    return "".join(f"\n{' ' * column}{line}" for line in lines)


@dataclass
class _Editor:
    """The splices that turn one value of a text into another."""

    text: str
    with_aliases: bool

    def change(self, node: _Node, old: Any, new: Any) -> Iterator[_Splice]:
        event = node.event
        if old == new or (isinstance(event, yaml.AliasEvent) and not self.with_aliases):
            return
        if isinstance(event, yaml.MappingStartEvent) and isinstance(new, dict):
            yield from self._mapping(node, old, new)
        elif isinstance(event, yaml.SequenceStartEvent) and isinstance(new, list):
            yield from self._sequence(node, old, new)
        elif isinstance(event, yaml.ScalarEvent) and isinstance(new, str) and (typed := self._reworded(node, new)):
            yield _Splice(node.start, node.end, typed)
        else:
            yield self._whole(node, new)

    def _whole(self, node: _Node, new: Any) -> _Splice:
        anchor = node.event.anchor if not isinstance(node.event, yaml.AliasEvent) else None
        # A block list may start in its key's column, where a flow list may not.
        space = "  " * bool(node.children and not node.is_flow) or " " * (node.start == node.end)
        return _Splice(node.start, node.end, f"{space}{f'&{anchor} ' if anchor else ''}{_flow(new)}")

    def _mapping(self, node: _Node, old: dict[str, Any], new: dict[str, Any]) -> Iterator[_Splice]:
        pairs = zip(node.children[::2], node.children[1::2], strict=True)
        own = {getattr(key.event, "value", None): (key, value) for key, value in pairs}
        gone = old.keys() - new.keys()
        if "<<" in own and not self.with_aliases:
            new, gone = {name: new[name] for name in new if name in own}, gone & own.keys()
        if gone and (
            node.is_flow or not new or not all(name in own and self._opens_line(own[name][0].start) for name in gone)
        ):
            yield self._whole(node, new)
            return
        for name, (key, value) in own.items():
            if name in gone:
                yield self._without_lines(key.start, value.end)
            elif name in new:
                yield from self.change(value, old[name], new[name])
        if added := {name: v for name, v in new.items() if name not in own and (name not in old or old[name] != v)}:
            column = node.children[0].event.start_mark.column if node.children else 0
            yield self._after(node, node.children[-1] if node.children else None, added, column)

    def _sequence(self, node: _Node, old: list[Any], new: list[Any]) -> Iterator[_Splice]:
        items = node.children
        steps = SequenceMatcher(None, list(map(repr, old)), list(map(repr, new)), autojunk=False).get_opcodes()
        dash = self.text.rfind("-", 0, items[0].start) if items else 0
        shrinks = any(end - start > last - first for _, start, end, first, last in steps)
        if shrinks and (node.is_flow or not new or not self._opens_line(dash)):
            yield self._whole(node, new)
            return
        column = dash - self.text.rfind("\n", 0, dash) - 1
        for _, start, end, first, last in steps:
            paired = min(end - start, last - first)
            for offset in range(paired):
                yield from self.change(items[start + offset], old[start + offset], new[first + offset])
            for item in items[start + paired : end]:
                yield self._without_lines(self.text.rfind("-", 0, item.start), item.end)
            if not (added := new[first + paired : last]):
                continue
            if end or not items:
                yield self._after(node, items[end - 1] if items else None, added, column)
            elif node.is_flow:
                yield _Splice(items[0].start, items[0].start, f"{_flow(added)[1:-1]}, ")
            else:
                yield _Splice(dash, dash, f"{_block(added, column).lstrip()}\n{' ' * column}")

    def _after(self, node: _Node, child: _Node | None, added: Any, column: int) -> _Splice:
        if child and not node.is_flow:
            end = self.text.index("\n", child.end)
            return _Splice(end, end, _block(added, column))
        end = child.end if child else node.end - 1
        return _Splice(end, end, ", " * bool(child) + _flow(added)[1:-1])

    def _opens_line(self, start: int) -> bool:
        return not self.text[self.text.rfind("\n", 0, start) + 1 : start].strip()

    def _without_lines(self, start: int, end: int) -> _Splice:
        return _Splice(self.text.rfind("\n", 0, start), self.text.index("\n", end), "")

    def _reworded(self, node: _Node, new: str) -> str | None:
        """The scalar with only the words changed that differ, in its own style. None if that would not read back."""
        source, style = self.text[node.start : node.event.end_mark.index], node.event.style

        def typed(text: str) -> str:
            if style == '"':
                return text.replace("\\", "\\\\").replace('"', '\\"')
            return text.replace("'", "''") if style == "'" else text

        before, after = node.event.value.split(), new.split()
        # The first line of a block scalar is its header.
        spans, at = [], source.find("\n") if style in ("|", ">") else 0
        for word in map(typed, before):
            at = source.find(word, at) + len(word)
            spans.append((at - len(word), at))
        for step, start, end, first, last in reversed(SequenceMatcher(None, before, after).get_opcodes()):
            words = typed(" ".join(after[first:last]))
            if step == "replace":
                source = source[: spans[start][0]] + words + source[spans[end - 1][1] :]
            elif step == "insert" and start:
                source = f"{source[: spans[start - 1][1]]} {words}{source[spans[start - 1][1] :]}"
        try:
            document = f"[{source}]" if node.in_flow else f"- {source}"
            found = next(YamlParser(re.sub(r"\n(?=\S)", "\n ", document).encode(), "").documents())[0]
        except InputError:
            return None
        return source.rstrip() if found == [new] else None
