"""A table that is built once, and shown in a terminal, in Markdown or on a page."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.text import Text

from autoscaler.reports.console import left_out, styled, wrapped
from autoscaler.reports.text import counted, markdown

_GAP, _INDENT = 2, 4
_LEAST_ROOM = 48
"""Prose that would get fewer columns than this beside its row goes under it."""
_Styled = list[tuple[list[Text], list[Text]]]


class Cell(NamedTuple):
    """A cell's text, its style (such as green, red or dim), and any number by which a page sorts it."""

    text: str | Text
    style: str = ""
    order: float | None = None


class Table:
    """Headings and rows. The last column may be prose, which wraps; the others never do."""

    def __init__(
        self, *headings: str, right: Iterable[int] = (), prose: str = "", rows: Iterable[Sequence[str | Cell]] = ()
    ) -> None:
        """`right` numbers the columns that are aligned to the right, and `prose` is the heading of one more column."""
        self._aligned, self.right, self.prose = len(headings), set(right), prose
        self.headings = [*headings, *[prose] * bool(prose)]
        self.rows: list[list[Cell]] = []
        for row in rows:
            self.add(*row)

    def add(self, *cells: str | Cell, style: str = "") -> None:
        """`style` is that of each cell which has none."""
        self.rows.append([Cell(cell, style) if isinstance(cell, str) else cell for cell in cells])

    def keep(self, most: int | None) -> int:
        """Drops all but the first rows, and returns how many it dropped."""
        count, self.rows = len(self.rows), self.rows[:most]
        return count - len(self.rows)

    def _styled(self) -> _Styled:
        rows = [[Cell(_upper(heading), "bold") for heading in self.headings[: self._aligned]], *self.rows]
        texts = ([styled(text, style) if isinstance(text, str) else text for text, style, _ in row] for row in rows)
        return [(row[: self._aligned], list(filter(None, row[self._aligned :]))) for row in texts]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """Prose goes beside its row if there is room, or else under it. rich's Table can do only the first."""
        rows = self._styled()
        widths = self._widths(rows, options.max_width)
        start = sum(widths) + _GAP * len(widths)
        if start - _GAP > options.max_width:
            yield from self._as_list(rows, console, options.max_width)
            return
        longest = max((s.cell_len for _, sentences in rows for s in sentences), default=0)
        beside = options.max_width - start >= min(longest, _LEAST_ROOM)
        indent = start if beside else _INDENT
        for number, (cells, sentences) in enumerate(rows):
            if number == 0 and beside and longest:
                sentences = [styled(_upper(self.prose), "bold")]
            row = Text()
            for column, (cell, width) in enumerate(zip(cells, widths, strict=True)):
                if column == 0 and cell.cell_len > width:
                    yield cell
                    cell = Text()
                padding = " " * (width - cell.cell_len)
                row.append(padding if column in self.right else "").append(cell)
                row.append(("" if column in self.right else padding) + " " * _GAP)
            lines = [line for s in sentences for line in wrapped(s, console, options.max_width - indent)]
            if beside and lines:
                row.append(lines.pop(0))
            for line in (row, *(Text(" " * indent).append(line) for line in lines)):
                line.rstrip()
                yield line

    def _as_list(self, all_rows: _Styled, console: Console, room: int) -> Iterator[Text]:
        """Each value after its heading, since a row that wrapped would put figures under the wrong ones."""
        (headings, _), *rows = all_rows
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
                yield from (Text(" " * _INDENT).append(line) for line in wrapped(text, console, room - _INDENT))

    def _widths(self, rows: _Styled, room: int) -> list[int]:
        """A first cell that would push its row past the edge gets a line of its own, and is not measured."""
        columns = [[cell_len(cell.plain) for cell in column] for column in zip(*(c for c, _ in rows), strict=True)]
        rest = [max(column) for column in columns[1:]]
        left = room - sum(rest) - _GAP * len(rest)
        return [max((width for width in columns[0] if width <= left), default=0), *rest]


def _upper(heading: str) -> str:
    """The name of a resource or a policy begins in lower case, and stays as it is typed."""
    return heading.upper() if heading.lstrip()[:1].isupper() and "/" not in heading else heading


def first_rows(table: Table, most: int | None = None, noun: str = "row") -> Iterator[RenderableType]:
    """For a terminal: the table unless it is empty, and a line for the rows that are left out."""
    rest = table.keep(most)
    yield from [table] * bool(table.rows)
    if rest:
        yield left_out(counted(rest, f"more {noun}"))


def markdown_table(table: Table, room: float = math.inf) -> str:
    """With as many rows as fit in `room` bytes."""
    lines = (f"| {' | '.join(markdown(str(cell.text)) for cell in row)} |" for row in table.rows)
    return (
        f"| {' | '.join(table.headings)} |\n|{' --- |' * len(table.headings)}\n{within(lines, len(table.rows), room)}"
    )


def within(lines: Iterable[str], count: int, room: float) -> str:
    """As many of these `count` lines of Markdown as fit in `room` bytes."""
    kept: list[str] = []
    for line in lines:
        room -= len(line.encode()) + 1
        if room < 0:
            kept.append(f"\n… and {count - len(kept):,} more, which `-o html` and `-o json` list.")
            break
        kept.append(line)
    return "\n".join(kept)
