"""Results go to stdout or to files, and all else to stderr."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

from autoscaler.cli.options import (
    Option,
    completing,
    parsed_by,
)
from autoscaler.model.errors import InputError
from autoscaler.model.spelling import unknown
from autoscaler.reports.text import UNPRINTABLE, plain

if TYPE_CHECKING:
    from rich.console import RenderableType


class Output(NamedTuple):
    """A format, and the file that it goes to."""

    format: str
    path: str | None = None
    """None for stdout."""


def output_option(*formats: str) -> Option:
    """Adds `-o FORMAT[=FILE]`, and passes `outputs`. The first format goes to stdout unless another does."""

    def parse(values: Sequence[str]) -> list[Output]:
        outputs = list(dict.fromkeys(_output(value, formats) for value in values))
        printed = [output.format for output in outputs if output.path is None]
        if len(printed) > 1:
            raise ValueError(f"only one format can go to stdout; give a file, as in -o {printed[1]}=FILE")
        paths = [os.path.realpath(output.path) for output in outputs if output.path]
        if len(set(paths)) < len(paths):
            raise ValueError("two formats name the same file")
        return outputs if printed else [*outputs, Output(formats[0])]

    return click.option(
        "-o",
        "--output",
        "outputs",
        multiple=True,
        metavar="FORMAT[=FILE]",
        callback=parsed_by(parse),
        shell_complete=completing(formats),
        help=f"{', '.join(formats)}. Repeat it with =FILE to write several in one run.  [default: {formats[0]}]",
    )


def _output(value: str, formats: Sequence[str]) -> Output:
    name, equals, path = value.partition("=")
    name = {"md": "markdown", "yml": "yaml"}.get(name.lower(), name.lower())
    if name not in formats:
        advice = f". To write a file, use -o FORMAT={value}" if "." in name else ""
        raise ValueError(unknown("format", name, formats) + advice)
    return Output(name, writable(path) if equals and path != "-" else None)


def writable(path: str) -> str:
    """The path of a file to write. Raises ValueError for the common slips, before a slow read and not after it."""
    # A shell leaves the ~ in `html=~/plan.html` alone.
    path = os.path.expanduser(path)  # noqa: PTH111 - Path.expanduser raises for an unknown user.
    if Path(path).is_dir():
        raise ValueError(f"{path!r} is a folder; name a file" if path else "the file's name is missing")
    if not Path(path).parent.is_dir():
        raise ValueError(f"the folder of {path!r} does not exist")
    return path


def protect_inputs(inputs: Iterable[str], outputs: Iterable[Output]) -> None:
    """Refuses to write a report over a file that is being read."""
    read = {os.path.realpath(path) for path in inputs}
    for output in outputs:
        if output.path and os.path.realpath(output.path) in read:
            raise click.UsageError(f"-o {output.format}={output.path} would overwrite an input.")


def write(outputs: Sequence[Output], data: object, **formats: Callable[[], "RenderableType"]) -> None:
    """`data` is what JSON and YAML show. Each other format gives finished text, or something for rich to lay out."""
    from autoscaler.sources.files.read_write import write_atomically

    formats |= {"json": lambda: to_json(data), "yaml": lambda: to_yaml(data)}
    # Files come first, so that a reader who closes the pipe early does not cost them.
    for output in sorted(outputs, key=lambda output: output.path is None):
        result = formats[output.format]()
        if output.path is None:
            show(result)
            continue
        if not isinstance(result, str):
            from autoscaler.reports.console import to_text

            result = to_text(result)
        write_atomically(output.path, result.encode())


def to_json(value: object) -> str:
    import msgspec

    text = msgspec.json.encode(value).decode()
    # JSON escapes only the first 32 control characters, and a terminal acts on others too.
    if not text.isascii() or "\x7f" in text:
        text = UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
    return msgspec.json.format(text, indent=2) + "\n"


def to_yaml(value: object) -> str:
    import msgspec
    import yaml

    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    # By way of JSON, so that no object is shared and the dumper writes no anchors.
    return yaml.dump(msgspec.json.decode(msgspec.json.encode(value)), Dumper=dumper, sort_keys=False, width=120)


def show(result: "RenderableType") -> None:
    """Print to stdout. Finished text is always UTF-8; a table follows the terminal."""
    from autoscaler.sources.files.read_write import write_stdout

    with printing():
        if isinstance(result, str):
            data = result.encode()
        else:
            from autoscaler.reports.console import for_stream

            data = for_stream(result, sys.stdout)
        write_stdout(data)


@contextmanager
def printing() -> Iterator[None]:
    """Turns a full disk or a closed stdout into a message. A closed pipe is the reader's choice, and needs none."""
    if sys.stdout is None:
        raise InputError("cannot write to stdout: it is closed")
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"cannot write to stdout: {error.strerror}") from None


def note(text: str) -> None:
    """Print to stderr. The text may quote the cluster, so it is made plain."""
    click.echo("\n".join(map(plain, text.split("\n"))), err=True)
