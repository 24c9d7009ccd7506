"""`autoscale watch`."""

import logging
import re
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING

import click

from autoscaler.cli.logs import line_handlers, live_view, logging_to
from autoscaler.cli.options import (
    FILE,
    HOW_TO_OPT_IN,
    bind_timeout_option,
    duration_option,
    parsed_by,
)
from autoscaler.cli.output import writable
from autoscaler.cli.settings import settings_options
from autoscaler.cli.source import cluster_options
from autoscaler.model.errors import InputError
from autoscaler.model.timing import Timing
from autoscaler.sources.load import Source

if TYPE_CHECKING:
    from autoscaler.control.loop import Loop
    from autoscaler.model.settings import Settings

_DEFAULTS = Timing()
_LEASE = re.compile(r"(?:([a-z0-9](?:[-a-z0-9]*[a-z0-9])?)/)?([a-z0-9](?:[-.a-z0-9]*[a-z0-9])?)")

log = logging.getLogger(__name__)


def _address(value: str) -> tuple[str, int] | None:
    if value == "off":
        return None
    host, colon, port = value.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise ValueError(f"{value!r} is not an address (write it like 127.0.0.1:9464, :9464 or off)")
    return host.strip("[]") if colon else "127.0.0.1", int(port)


def _lease(value: str) -> tuple[str, str] | None:
    if not (found := _LEASE.fullmatch(value)):
        raise ValueError(f"{value!r} is not a Lease's name (write it like autoscale, ml/autoscale or off)")
    return None if value == "off" else (found[1], found[2])


@click.command(epilog=HOW_TO_OPT_IN)
@cluster_options
@settings_options
@click.option("--apply", is_flag=True, help="Resize the jobs. Without it nothing is written.")
@click.option(
    "--log-format",
    type=click.Choice(["text", "json"]),
    envvar="AUTOSCALE_LOG_FORMAT",
    help="Print a line for each decision.  [default: a live view in a terminal, otherwise text]",
)
@click.option(
    "--listen",
    metavar="[HOST:]PORT|off",
    envvar="AUTOSCALE_LISTEN",
    help="Serve /metrics, /healthz and /readyz here; :PORT is every address.  [default: 127.0.0.1:9464, if free]",
    default="127.0.0.1:9464",
    callback=parsed_by(_address),
)
@click.option(
    "--lease",
    metavar="[NAMESPACE/]NAME|off",
    default="autoscale",
    show_default=True,
    envvar="AUTOSCALE_LEASE",
    callback=parsed_by(_lease),
    help="With --apply, write only while holding this Lease. The namespace defaults to the context's or the pod's.",
)
@click.option(
    "--record",
    metavar="FILE",
    type=FILE,
    envvar="AUTOSCALE_RECORD",
    callback=parsed_by(writable),
    help="Add sizes, decisions and load to this SQLite file, for `report` and `simulate`. It works in a dry run too.",
)
@duration_option("--record-max-age", "30d", 1, "Drop what is older than this from the recording.")
@duration_option("--lease-duration", _DEFAULTS.lease_duration, 1, "How long a dead leader keeps the Lease.")
@bind_timeout_option
@duration_option("--back-off", _DEFAULTS.back_off, 1, "Leave a job alone for this long after its first failed resize.")
@duration_option("--request-timeout", 60, 2, "Take a connection for dead after this much silence.")
@duration_option("--discovery-interval", _DEFAULTS.discovery_interval, 0.1, "How often to look for new kinds.")
def watch(
    source: Source,
    settings: "Settings",
    apply: bool,
    log_format: str | None,
    listen: tuple[str, int] | None,
    lease: tuple[str, str] | None,
    record: str | None,
    record_max_age: float,
    request_timeout: float,
    **timing: float,
) -> None:
    """Plan again whenever the cluster changes, and with --apply carry the plans out.

    \b
    Examples:
      autoscale watch --record autoscale.db
      autoscale watch --apply -n ml --log-format json
    """
    with ExitStack() as stack:
        # Until there is a loop to stop, nothing has been begun that needs finishing.
        stack.enter_context(_on_signals(lambda: sys.exit(0)))
        from autoscaler.control.loop import Loop
        from autoscaler.recording.recorder import Recorder

        api = source.connect()
        api.timeout = request_timeout
        held = (lease[0] or api.namespace, lease[1]) if apply and lease else None
        recorder = Recorder(record, settings, applied=apply, max_age=record_max_age) if record else None
        loop = Loop(api, settings, Timing(**timing), apply=apply, lease=held, recorder=recorder)
        stack.enter_context(_on_signals(loop.stop))
        if log_format is None and sys.stdout.isatty():
            stack.enter_context(live_view(loop, api.context or api.server))
        else:
            stack.enter_context(logging_to(*line_handlers(log_format or "text")))
        if not apply:
            log.info("This is a dry run: nothing is written without --apply.")
        if recorder:
            stack.enter_context(closing(recorder))
            log.info("Recording to %s.", record)
        if listen:
            _serve(stack, loop, *listen)
        loop.run()
        log.info("Stopped.")


def _serve(stack: ExitStack, loop: "Loop", host: str, port: int) -> None:
    from autoscaler.control.metrics import serving

    try:
        port = stack.enter_context(serving(loop, host, port))
        log.info("Serving /metrics, /healthz and /readyz on %s:%d.", f"[{host}]" if ":" in host else host, port)
    except InputError as error:
        # A second look at the cluster from the same machine should just work.
        if click.get_current_context().get_parameter_source("listen") is not click.core.ParameterSource.DEFAULT:
            raise
        log.warning("Serving no metrics: %s", error)


@contextmanager
def _on_signals(stop: Callable[[], None]) -> Iterator[None]:
    """A second signal ends the process at once."""

    def handle(number: int, _frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        stop()

    before = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
