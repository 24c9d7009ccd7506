"""Laying out rows for a terminal, a pipe or a file. Nothing is ever cut short."""

import io
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TextIO

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.segment import Segment, Segments
from rich.text import Text

from autoscaler.reports.text import plain

_UNWRAPPED = 100_000
"""The width of a pipe or a file, where a row stays on one line so that grep finds all of it."""
_GAP, _INDENT = 2, 4
_LEAST_ROOM = 48
"""A sentence that would get fewer columns than this beside its row goes under it."""
_ASCII = str.maketrans("→▲▼·█▒░│–−×…", ">+-.#+.|--x~")


def styled(text: str, style: str = "") -> Text:
    """Text that is read neither as markup nor as terminal codes."""
    return Text(plain(text), style=style)


def sections(*parts: Iterable[RenderableType]) -> RenderableType:
    """With an empty line between those that have anything in them."""
    filled = [lines for part in parts if (lines := list(part))]
    return Group(*[line for lines in filled for line in (Text(), *lines)][1:])


@dataclass(frozen=True)
class Labelled:
    """A sentence after a label, with its later lines indented."""

    label: str
    text: str
    style: str = ""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        margin = styled(self.label, self.style)
        for line in _wrapped(styled(self.text), console, options.max_width - margin.cell_len):
            line.rstrip()
            yield Text.assemble(margin, line)
            margin = Text(" " * margin.cell_len)


def unwrapped(text: str) -> RenderableType:
    """For a command, which a line break of ours would cut in two when it is pasted."""
    return Segments([Segment(plain(text)), Segment.line()])


def left_out(what: str) -> RenderableType:
    return Labelled("… ", f"{what}. Add --all to list them.")


class Rows:
    """Aligned columns, and after them sentences: beside the row if there is room, or else under it.

    rich's Table can do only the first, which at 80 columns leaves a reason a few words a line.
    """

    def __init__(self, *headings: str, right: Iterable[int] = (), sentences: str = "") -> None:
        """`right` numbers the columns that are aligned to the right; `sentences` is the heading over those."""
        self._right = set(right)
        self._heading = sentences
        self._rows: list[tuple[list[Text], list[Text]]] = []
        self.add([styled(heading, "bold") for heading in headings])

    def add(self, cells: Sequence[str | Text], *sentences: str | Text) -> None:
        self._rows.append(([_text(cell) for cell in cells], [_text(s) for s in sentences if s]))

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        widths = self._widths(options.max_width)
        start = sum(widths) + _GAP * len(widths)
        if start - _GAP > options.max_width:
            yield from self._as_list(console, options.max_width)
            return
        longest = max((s.cell_len for _, sentences in self._rows for s in sentences), default=0)
        beside = options.max_width - start >= min(longest, _LEAST_ROOM)
        indent = start if beside else _INDENT
        for number, (cells, sentences) in enumerate(self._rows):
            if number == 0 and beside and longest:
                sentences = [styled(self._heading, "bold")]
            row = Text()
            for column, (cell, width) in enumerate(zip(cells, widths, strict=True)):
                if column == 0 and cell.cell_len > width:
                    yield cell
                    cell = Text()
                padding = " " * (width - cell.cell_len)
                row.append(padding if column in self._right else "").append(cell)
                row.append(("" if column in self._right else padding) + " " * _GAP)
            lines = [line for s in sentences for line in _wrapped(s, console, options.max_width - indent)]
            if beside and lines:
                row.append(lines.pop(0))
            for line in (row, *(Text(" " * indent).append(line) for line in lines)):
                line.rstrip()
                yield line

    def _as_list(self, console: Console, room: int) -> Iterator[Text]:
        """Each value after its heading, since a row that wrapped would put figures under the wrong ones."""
        (headings, _), *rows = self._rows
        yield headings[0]
        for (name, *cells), sentences in rows:
            lines: list[Text] = []
            for heading, cell in zip(headings[1:], cells, strict=True):
                pair = Text.assemble((f"{heading.plain} ".lstrip(), "dim"), cell)
                if lines and lines[-1].cell_len + _GAP + pair.cell_len <= room - _INDENT:
                    lines[-1].append(" " * _GAP).append(pair)
                else:
                    lines.append(pair)
            yield name
            for text in (*lines, *sentences):
                yield from (Text(" " * _INDENT).append(line) for line in _wrapped(text, console, room - _INDENT))

    def _widths(self, room: int) -> list[int]:
        """A first cell that would push its row past the edge gets a line of its own, and is not measured."""
        columns = [
            [cell_len(cell.plain) for cell in column] for column in zip(*(c for c, _ in self._rows), strict=True)
        ]
        rest = [max(column) for column in columns[1:]]
        left = room - sum(rest) - _GAP * len(rest)
        return [max((width for width in columns[0] if width <= left), default=0), *rest]


def _text(value: str | Text) -> Text:
    return styled(value) if isinstance(value, str) else value


def _wrapped(text: Text, console: Console, width: int) -> Iterable[Text]:
    return [text] if text.cell_len <= width else text.wrap(console, max(width, 1), overflow="fold")


def to_text(renderable: RenderableType, width: int = _UNWRAPPED) -> str:
    """With no colour."""
    return _captured(Console(file=io.StringIO(), width=width, color_system=None), renderable)


def for_stream(renderable: RenderableType, stream: TextIO) -> bytes:
    """In the stream's width, colours and encoding."""
    sized = stream.isatty() or os.environ.get("COLUMNS", "").isdigit()
    console = Console(file=stream, width=None if sized else _UNWRAPPED)
    text = _captured(console, renderable)
    if console.options.ascii_only:
        text = text.translate(_ASCII)
    return text.encode(console.encoding, "backslashreplace")


def _captured(console: Console, renderable: RenderableType) -> str:
    with console.capture() as capture:
        console.print(renderable, crop=False)
    return "\n".join(line.rstrip(" ") for line in capture.get().split("\n"))
