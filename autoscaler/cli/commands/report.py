"""`autoscale report`."""

from contextlib import suppress

import click

from autoscaler.cli.options import (
    FILE,
    all_option,
    parsed_by,
)
from autoscaler.cli.output import Output, output_option, protect_inputs, write
from autoscaler.model.times import parse_age, parse_time


def _since(value: str) -> dict[str, float]:
    """As the arguments of `period_of`."""
    with suppress(ValueError):
        if last := parse_age(value):
            return {"last": last}
    with suppress(ValueError):
        return {"since": parse_time(value)}
    raise ValueError(f"{value!r} is neither a length of time nor a time (write it like 7d, 12h or 2026-01-31)")


@click.command()
@click.argument("file", type=FILE)
@click.option(
    "--since",
    metavar="DURATION|TIME",
    callback=parsed_by(_since),
    help="Only the last part of the recording, such as 7d, or from a time, such as 2026-01-31.  [default: all]",
)
@output_option("table", "json", "markdown", "csv", "html")
@all_option
def report(file: str, since: dict[str, float] | None, outputs: list[Output], everything: bool) -> None:
    """Say what was gained and lost, by team and job.

    FILE is a recording of `autoscale watch --record FILE`, which may still be running. No cluster is read.

    \b
    Examples:
      autoscale report autoscale.db --since 7d
      autoscale report autoscale.db -o html=week.html -o csv=week.csv
    """
    from autoscaler.recording.file import reading_recording
    from autoscaler.recording.report import period_of, summarize_recording
    from autoscaler.reports.gains import gains_csv, gains_markdown, gains_page, gains_table, read_charts

    protect_inputs([file], outputs)
    with reading_recording(file) as db:
        period = period_of(db, file, **since or {})
        found, jobs = summarize_recording(db, period)
        charts = read_charts(db, period, jobs) if any(output.format == "html" for output in outputs) else None
    write(
        outputs,
        found,
        table=lambda: gains_table(found, everything),
        markdown=lambda: gains_markdown(found, everything),
        csv=lambda: gains_csv(found),
        html=lambda: gains_page(found, charts, everything) if charts else "",
    )
