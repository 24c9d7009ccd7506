"""The `autoscale` command.

Every module here imports rich, numpy, kubernetes and the planner inside the function that needs them, so that `--help`
and shell completion load none of them.
"""

import os
import sys
from typing import Any

import click
from click.shell_completion import BashComplete, FishComplete, ShellComplete, ZshComplete

from autoscaler.cli.commands.check import check
from autoscaler.cli.commands.cluster import nodes, snapshot
from autoscaler.cli.commands.explain import explain, history
from autoscaler.cli.commands.pause import pause, restore, resume
from autoscaler.cli.commands.plan import plan
from autoscaler.cli.commands.report import report
from autoscaler.cli.commands.simulate import simulate
from autoscaler.cli.commands.watch import watch
from autoscaler.cli.options import HOW_TO_OPT_IN
from autoscaler.cli.output import note, show
from autoscaler.model.errors import AutoscaleError, ClusterError
from autoscaler.reports.text import plain

# What a shell reports for SIGINT and SIGPIPE. Click would exit 1 for both, which here means that a gate tripped.
_INTERRUPTED, _PIPE_CLOSED = 130, 141
_SHELLS: dict[str, type[ShellComplete]] = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


class CommandGroup(click.Group):
    """The commands, run so that each failure ends in one message and its exit status."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Click would cut a summary that is too long for its line."""
        with formatter.section("Commands"):
            formatter.write_dl(
                [(name, self.commands[name].get_short_help_str(200)) for name in self.list_commands(ctx)]
            )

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


@click.group(
    "autoscale",
    cls=CommandGroup,
    commands=[check, plan, watch, nodes, explain, history, pause, resume, restore, snapshot, report, simulate],
    epilog=HOW_TO_OPT_IN,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="autoscale", message="autoscale %(version)s")
def main() -> None:
    """Grow elastic training jobs into idle capacity, and shrink them when something else needs the room.

    Only --apply, pause and resume write to a cluster. To see a plan with no cluster, run: autoscale plan --demo

    \b
    Exit status:
      0  done
      1  a --fail-on gate tripped, check found a job that needs a change, or restore left a job as it was
      2  bad usage or input
      3  the cluster could not be read or written
    """


@main.command()
@click.argument("shell", type=click.Choice(list(_SHELLS)))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script that completes commands and flags.

    \b
    bash, in ~/.bashrc:  eval "$(autoscale completion bash)"
    zsh, in ~/.zshrc:    eval "$(autoscale completion zsh)"
    fish, in its config: autoscale completion fish | source
    """
    show(_SHELLS[shell](ctx.find_root().command, {}, "autoscale", "_AUTOSCALE_COMPLETE").source() + "\n")
