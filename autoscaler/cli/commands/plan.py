"""`autoscale plan`."""

import time
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import click

from autoscaler.cli.logs import logging_to, progress_handler
from autoscaler.cli.options import (
    FILE,
    HOW_TO_OPT_IN,
    all_option,
    bind_timeout_option,
    choices_option,
    parsed_by,
)
from autoscaler.cli.output import Output, note, output_option, protect_inputs, write
from autoscaler.cli.settings import settings_options
from autoscaler.cli.source import read_source, source_options
from autoscaler.model.errors import ClusterError
from autoscaler.model.times import format_time, parse_age
from autoscaler.model.timing import Timing
from autoscaler.reports.text import plain
from autoscaler.sources.load import Source

if TYPE_CHECKING:
    from rich.console import RenderableType

    from autoscaler.cluster import Cluster
    from autoscaler.explain.opting_in import OptIn
    from autoscaler.model.plan import Plan
    from autoscaler.model.settings import Settings
    from autoscaler.reports.plan.html import Occupants
    from autoscaler.reports.plan.report import Report

FORMATS = ("table", "json", "yaml", "markdown", "html", "junit")
GATES = ("changes", "shrink", "loss", "unplaceable", "over-load", "unsafe", "unresizable", "warnings")


@click.command(epilog=HOW_TO_OPT_IN)
@source_options
@settings_options
@output_option(*FORMATS)
@all_option
@click.option(
    "--baseline",
    type=FILE,
    metavar="FILE",
    help="Report what differs from this earlier `plan -o json`. Gates then trip only on what is new or worse.",
)
@choices_option(
    "--fail-on",
    noun="gate",
    choices=GATES,
    metavar="GATE",
    help=f"Exit 1 on {', '.join(GATES[:-1])} or {GATES[-1]}. Repeatable.",
)
@click.option(
    "--max-age",
    metavar="DURATION",
    callback=parsed_by(parse_age),
    help="Exit 1 if the snapshot is older than this, such as 7d, or does not say when it was taken.",
)
@click.option(
    "--assume-opted-in",
    is_flag=True,
    help="List every GPU job, with what it needs and what it would gain by opting in. Not with --apply.",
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
    max_age: float | None,
    assume_opted_in: bool,
    apply: bool,
    bind_timeout: float,
) -> None:
    """Print which jobs would grow or shrink, and why.

    \b
    Examples:
      autoscale plan --demo
      autoscale plan --assume-opted-in
      autoscale plan -n ml --max-load-desired 90%
      autoscale plan --snapshot cluster.json --with job.yaml -o html=plan.html
    """
    if apply and (not source.live or source.overlays):
        raise click.UsageError("--apply acts on the live cluster as it is, so not with --snapshot, --demo or --with.")
    if apply and assume_opted_in:
        raise click.UsageError("--apply resizes only the jobs that have opted in, so not with --assume-opted-in.")
    protect_inputs((*source.snapshots, *source.overlays), outputs)
    from autoscaler.reports.plan.baseline import load_baseline
    from autoscaler.reports.plan.gates import judge_age
    from autoscaler.reports.plan.report import review

    earlier = None if baseline is None else load_baseline(baseline)
    api = source.connect() if source.live else None
    failures: list[str] = []
    # Applying makes its own plans, so it needs one beforehand only for the gates and the page's nodes.
    page = any(output.format == "html" for output in outputs)
    running = planned = None
    if not apply or fail_on or page:
        cluster = read_source(source, settings, api)
        planned, opt_in = _plan(cluster, source, settings, assume_opted_in)
        report = replace(review(planned, fail_on, earlier), opt_in=opt_in)
        if max_age is not None:
            report.gates.append(judge_age(None if cluster.undated else time.time() - cluster.planning_time(), max_age))
        if page:
            from autoscaler.reports.plan.html import occupants

            running = occupants(cluster, settings)
    if api and apply and not (fail_on and report.tripped):
        from autoscaler.control.apply import carry_out

        with logging_to(progress_handler()):
            done, failures = carry_out(api, settings, Timing(bind_timeout=bind_timeout), planned)
        report = review(done, fail_on, earlier, applied=True)

    where = f"Cluster {api.context or api.server}, at {format_time(time.time())}." if api else ""
    render = partial(_render, report, everything, running, where)
    write(outputs, report.as_data(), **{name: partial(render, name) for name in FORMATS})
    for gate in report.tripped:
        more = f" (and {len(gate.findings) - 1:,} more)" if gate.findings[1:] else ""
        flag = f"--fail-on {gate.name}" if gate.name in GATES else f"--{gate.name}"
        note(f"Failed {flag}: {plain(gate.findings[0])}{more}")
    if failures:
        raise ClusterError(*failures)
    if report.tripped:
        if apply and not report.applied:
            note("Nothing was applied.")
        click.get_current_context().exit(1)


def _plan(cluster: "Cluster", source: Source, settings: "Settings", assume: bool) -> "tuple[Plan, OptIn | None]":
    from autoscaler import dryrun
    from autoscaler.explain.opting_in import plan_opted_in

    if assume:
        return plan_opted_in(cluster, settings, cluster.planning_time(), source.kubectl_flags)
    return dryrun.plan(cluster, settings, cluster.planning_time()), None


def _render(
    report: "Report", everything: bool, running: "dict[str, Occupants] | None", where: str, name: str
) -> "RenderableType":
    """Only the format that is asked for is imported."""
    if name == "table":
        from autoscaler.reports.plan.terminal import plan_table

        return plan_table(report, everything)
    if name == "markdown":
        from autoscaler.reports.plan.markdown import to_markdown

        return to_markdown(report)
    if name == "html":
        from autoscaler.reports.plan.html import to_html

        return to_html(report, running, where)
    from autoscaler.reports.plan.junit import to_junit

    return to_junit(report)
