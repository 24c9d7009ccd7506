"""Turns failures into one message and an exit status."""

import os
import sys
from typing import Any

import click

from autoscaler.cli.output import note
from autoscaler.model.errors import AutoscaleError, ClusterError
from autoscaler.reports.text import plain

# What a shell reports for SIGINT and SIGPIPE. Click would exit 1 for both, which here means that a gate tripped.
_INTERRUPTED, _PIPE_CLOSED = 130, 141


class CommandGroup(click.Group):
    """The commands, run so that each failure ends in one message and its exit status."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except AutoscaleError as error:
            note("Error: " + "\n".join(plain(str(line)) for line in error.args))
            ctx.exit(3 if isinstance(error, ClusterError) else 2)
        except KeyboardInterrupt:
            note("Interrupted.")
            ctx.exit(_INTERRUPTED)
        except BrokenPipeError:
            # Python flushes stdout once more as it exits, and would complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(_PIPE_CLOSED)
