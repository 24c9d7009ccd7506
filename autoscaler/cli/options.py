"""The kinds of flag that several commands have, and the help that they share."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import click

from autoscaler.model.spelling import unknown
from autoscaler.model.times import format_duration, parse_age
from autoscaler.model.timing import Timing

Command = Callable[..., Any]
Option = Callable[[Command], Command]

FILE = click.Path(readable=False)
FILE_OR_STDIN = click.Path(readable=False, allow_dash=True)
"""These give a shell its completion. Whoever opens the file says what is wrong with it."""

HOW_TO_OPT_IN = """\b
Only jobs that opt in are resized. To opt one in, give it a range of workers:
  kubectl annotate job bert autoscale/min-replicas=2 autoscale/max-replicas=16
To see what a manifest needs, and what the jobs that run would gain:
  autoscale check job.yaml
  autoscale plan --assume-opted-in"""


def with_options(command: Command, options: Iterable[Option]) -> Command:
    """As if the options decorated the command, in this order."""
    for option in reversed(list(options)):
        command = option(command)
    return command


def parsed_by(parse: Callable[[Any], Any]) -> Callable[[click.Context, click.Parameter, Any], Any]:
    """A flag's callback. `parse` raises ValueError for a bad value, and is not called for a flag that has none."""

    def callback(_ctx: click.Context, _param: click.Parameter, value: Any) -> Any:
        try:
            return None if value is None else parse(value)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return callback


def completing(choices: Iterable[str]) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    """A flag's `shell_complete`."""
    return lambda _ctx, _param, start: [choice for choice in choices if choice.startswith(start)]


def choices_option(*names: str, noun: str, choices: Sequence[str], metavar: str, help: str) -> Option:
    """A flag that takes several choices, repeated or with commas. It passes them in the order of `choices`."""

    def parse(values: Sequence[str]) -> list[str]:
        given = [name.strip().lower() for value in values for name in value.split(",")]
        if strange := [name for name in given if name not in choices]:
            raise ValueError(unknown(noun, strange[0], choices))
        return [choice for choice in choices if choice in given]

    return click.option(
        *names, multiple=True, metavar=metavar, callback=parsed_by(parse), shell_complete=completing(choices), help=help
    )


def duration_option(flag: str, default: float | str, least: float, help: str) -> Option:
    """A flag that passes seconds, and that a variable of its name can set too."""

    def parse(value: str) -> float:
        if (seconds := parse_age(value)) < least:
            raise ValueError(f"{value!r} is too short; the least is {least:g}s")
        return seconds

    return click.option(
        flag,
        metavar="DURATION",
        default=default if isinstance(default, str) else format_duration(default),
        show_default=True,
        envvar=f"AUTOSCALE_{flag.removeprefix('--').replace('-', '_').upper()}",
        callback=parsed_by(parse),
        help=help,
    )


all_option = click.option("--all", "everything", is_flag=True, help="List every row, however long the table.")
bind_timeout_option = duration_option(
    "--bind-timeout", Timing().bind_timeout, 1, "With --apply, take back growth of which no pod binds for this long."
)
