"""Laying out text for a terminal, a pipe or a file. Nothing is ever cut short."""

import io
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TextIO

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.segment import Segment, Segments
from rich.text import Text

from autoscaler.reports.text import plain

_UNWRAPPED = 100_000
"""The width of a pipe or a file, where a row stays on one line so that grep finds all of it."""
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
        for line in wrapped(styled(self.text), console, options.max_width - margin.cell_len):
            line.rstrip()
            yield Text.assemble(margin, line)
            margin = Text(" " * margin.cell_len)


def unwrapped(text: str) -> RenderableType:
    """For a command, which a line break of ours would cut in two when it is pasted."""
    return Segments([Segment(plain(text)), Segment.line()])


def left_out(what: str) -> RenderableType:
    return Labelled("… ", f"{what}. Add --all to list them.")


def notes(label: str, style: str, texts: Sequence[str], most: int | None = None) -> Iterator[RenderableType]:
    """A single one is not left out, since saying so would take its line."""
    shown = texts if most is None or len(texts) <= most + 1 else texts[:most]
    yield from (Labelled(f"{label}: ", text, style) for text in shown)
    if rest := len(texts) - len(shown):
        yield left_out(f"{rest:,} more")


def wrapped(text: Text, console: Console, width: int) -> Iterable[Text]:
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
