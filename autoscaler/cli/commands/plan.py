"""`autoscale plan`."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import click

from autoscaler.cli.commands.watch import bind_timeout_option
from autoscaler.cli.logs import logging_to, progress_handler
from autoscaler.cli.output import Output, all_option, note, output_option, spare, write
from autoscaler.cli.settings import settings_options
from autoscaler.cli.source import Source, read_source, source_options
from autoscaler.control.timing import Timing
from autoscaler.model.errors import ClusterError
from autoscaler.reports.text import plain
from autoscaler.sources.config.suggest import unknown

if TYPE_CHECKING:
    from rich.console import RenderableType

    from autoscaler.model.settings import Settings
    from autoscaler.reports.report import Report

FORMATS = ("table", "json", "yaml", "markdown", "html", "junit")
GATES = ("changes", "shrink", "unplaceable", "over-load", "unsafe", "warnings")


def _gates(_ctx: click.Context, _param: click.Parameter, values: Sequence[str]) -> list[str]:
    names = [name.strip() for value in values for name in value.split(",")]
    for name in names:
        if name not in GATES:
            raise click.BadParameter(unknown("gate", name, GATES))
    return names


@click.command()
@source_options
@settings_options
@output_option(*FORMATS)
@all_option
@click.option(
    "--baseline",
    type=click.Path(readable=False),
    metavar="FILE",
    help="Report what differs from this earlier `plan -o json`. Gates then trip only on what is new or worse.",
)
@click.option(
    "--fail-on",
    multiple=True,
    metavar="GATE",
    callback=_gates,
    shell_complete=lambda _ctx, _param, start: [gate for gate in GATES if gate.startswith(start)],
    help=f"Exit 1 on {', '.join(GATES[:-1])} or {GATES[-1]}. Repeatable.",
)
@click.option("--apply", is_flag=True, help="Carry the plan out, unless a gate trips. Without it nothing is written.")
@bind_timeout_option
def plan(
    source: Source,
    settings: "Settings",
    outputs: list[Output],
    everything: bool,
    baseline: str | None,
    fail_on: list[str],
    apply: bool,
    bind_timeout: float,
) -> None:
    """Print which jobs would grow or shrink, and why.

    \b
    Examples:
      autoscale plan --demo
      autoscale plan -n ml --max-load-desired 90%
      kubectl get nodes,pods,jobs -A -o json | autoscale plan --snapshot -
      autoscale plan --snapshot cluster.json --with job.yaml -o html=plan.html
    """
    if apply and (not source.live or source.overlays):
        raise click.UsageError("--apply acts on the live cluster as it is, so not with --snapshot, --demo or --with.")
    spare((*source.snapshots, *source.overlays), outputs)
    from autoscaler import dryrun
    from autoscaler.reports.report import review
    from autoscaler.sources.files.baseline import load_baseline

    earlier = None if baseline is None else load_baseline(baseline)
    api = source.connect() if apply else None
    failures: list[str] = []
    # Applying makes its own plans, so it needs one beforehand only for the gates.
    if api is None or fail_on:
        cluster = read_source(source, settings, api)
        report = review(dryrun.plan(cluster, settings, cluster.planning_time()), fail_on, earlier)
    if api is not None and not (fail_on and report.tripped):
        from autoscaler.control.apply import carry_out

        with logging_to(progress_handler()):
            done, failures = carry_out(api, settings, Timing(bind_timeout=bind_timeout))
        report = review(done, fail_on, earlier, applied=True)

    write(outputs, {name: partial(_render, report, name, everything) for name in FORMATS})
    for gate in report.tripped:
        more = f" (and {len(gate.findings) - 1:,} more)" if gate.findings[1:] else ""
        note(f"Failed --fail-on {gate.name}: {plain(gate.findings[0])}{more}")
    if failures:
        raise ClusterError(*failures)
    if report.tripped:
        if apply and not report.applied:
            note("Nothing was applied.")
        click.get_current_context().exit(1)


def _render(report: "Report", name: str, everything: bool) -> "RenderableType":
    match name:
        case "table":
            from autoscaler.reports.terminal.plan import plan_table

            return plan_table(report, everything)
        case "markdown":
            from autoscaler.reports.markdown import to_markdown

            return to_markdown(report)
        case "html":
            from autoscaler.reports.html.plan import to_html

            return to_html(report)
        case "junit":
            from autoscaler.reports.junit import to_junit

            return to_junit(report)
    from autoscaler.reports.data import to_json, to_yaml

    return (to_json if name == "json" else to_yaml)(report.as_data())
