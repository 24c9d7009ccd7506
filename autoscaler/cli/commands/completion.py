"""`autoscale completion`."""

import click
from click.shell_completion import BashComplete, FishComplete, ShellComplete, ZshComplete

from autoscaler.cli.output import show

_SHELLS: dict[str, type[ShellComplete]] = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@click.command()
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
