"""Settings from flags, then AUTOSCALE_* variables, then --config, then the defaults."""

import functools
import os
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

from autoscaler.cli.options import (
    FILE,
    Command,
    Option,
    completing,
    with_options,
)
from autoscaler.cli.output import note
from autoscaler.model.errors import InputError
from autoscaler.model.spelling import nearest
from autoscaler.planning.policies import POLICIES

if TYPE_CHECKING:
    from autoscaler.model.settings import Settings
    from autoscaler.sources.load import Source

_PREFIX = "AUTOSCALE_"
# The kubelet sets these in every pod for each Service of its namespace, and one may well be named autoscale.
_SERVICE_LINK = re.compile(r".*_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT(_[0-9]+_(TCP|UDP|SCTP)(_\w+)?)?)")

_FLAGS = {
    "max_load_desired": "--max-load-desired",
    "cooldown": "--cooldown",
    "policy": "--policy",
    "min_gain": "--min-gain",
    "restart_cost": "--restart-cost",
    "checkpoint_interval": "--checkpoint-interval",
    "probation": "--probation",
    "namespaces": "--namespace",
}
_OPTIONS: dict[str, Option] = {
    "config": click.option("--config", type=FILE, envvar="AUTOSCALE_CONFIG", metavar="FILE", help="A settings file."),
    "config_map": click.option(
        "--config-map",
        metavar="[NAMESPACE/]NAME",
        help="Take the settings from this ConfigMap, such as the controller's, in place of --config.",
    ),
    "namespaces": click.option(
        "-n",
        "--namespace",
        "namespaces",
        multiple=True,
        metavar="NAME",
        help="Manage only the jobs in this namespace; pods everywhere still count. Repeatable.",
    ),
    "max_load_desired": click.option(
        "--max-load-desired",
        multiple=True,
        metavar="[RESOURCE=]SHARE",
        help="The ceiling on load, such as 0.9, 90% or cpu=0.8. Repeatable.  [default: 97% of CPU and memory]",
    ),
    "cooldown": click.option(
        "--cooldown", metavar="DURATION", help="How long a resized job is not grown or rebalanced.  [default: 2m]"
    ),
    "policy": click.option(
        "--policy",
        metavar="|".join(POLICIES),
        shell_complete=completing(POLICIES),
        help="Who gets spare room.  [default: fair]",
    ),
    "min_gain": click.option(
        "--min-gain", metavar="SHARE", help="The least that a job must gain to take another's workers.  [default: 20%]"
    ),
    "restart_cost": click.option(
        "--restart-cost", metavar="DURATION", help="What a resize costs a job.  [default: 30s]"
    ),
    "checkpoint_interval": click.option(
        "--checkpoint-interval",
        metavar="DURATION",
        help="How often a job saves, unless it says; with 0s a resize loses no work.  [default: 30m]",
    ),
    "probation": click.option(
        "--probation",
        metavar="DURATION",
        help="How long a growth has to prove itself; 0s turns it off.  [default: 10m]",
    ),
}


def settings_options(command: Command) -> Command:
    """Adds the settings' flags, and passes the command `settings: Settings` in their place."""
    return _with_settings(command, _OPTIONS.values())


def config_option(command: Command) -> Command:
    """The same with --config alone, for a command that reads a cluster but does not plan."""
    return _with_settings(command, [_OPTIONS["config"]])


def lookup_options(command: Command) -> Command:
    """The same with --config and --namespace, for a command that looks one job up."""
    where = click.option("-n", "--namespace", "namespaces", multiple=True, metavar="NAME", help="The job's namespace.")
    return _with_settings(command, [_OPTIONS["config"], where])


def replay_options(command: Command) -> Command:
    """The same less --namespace and --policy, for a command that brings its own jobs and compares the policies."""
    left_out = ("config_map", "namespaces", "policy")
    return _with_settings(command, [option for key, option in _OPTIONS.items() if key not in left_out])


def _with_settings(command: Command, options: Iterable[Option]) -> Command:
    @functools.wraps(command)
    def with_settings(config: str | None, config_map: str | None = None, **others: Any) -> Any:
        flags = {key: others.pop(key, None) for key in _FLAGS}
        given = None if config_map is None else _from_cluster(config_map, others["source"])
        return command(settings=_load(given or config, flags), **others)

    return with_options(with_settings, options)


def _from_cluster(config_map: str, source: "Source") -> "Settings":
    if click.get_current_context().get_parameter_source("config") is click.core.ParameterSource.COMMANDLINE:
        raise click.UsageError("--config and --config-map both give the settings; give one.")
    if not source.live:
        raise click.UsageError(
            "--config-map reads the live cluster, so not with --snapshot or --demo. "
            "Save it with `kubectl get configmap NAME -o yaml`, and pass that file to --config."
        )
    from autoscaler.sources.kube.by_name import read_config_map

    return read_config_map(source.connect(), config_map)


def _load(config: "Settings | str | None", flags: dict[str, Any]) -> "Settings":
    from autoscaler.model.settings import Settings
    from autoscaler.sources.config.settings import load_settings, with_setting

    _check_variables()
    settings = load_settings(config) if isinstance(config, str) else config or Settings()
    for key, flag in _FLAGS.items():
        variable = _PREFIX + key.upper()
        if os.environ.get(variable, "").strip():
            settings = with_setting(settings, key, os.environ[variable], variable)
        if flags[key] not in (None, ()):
            settings = with_setting(settings, key, flags[key], flag)
    return settings


def _check_variables() -> None:
    """A near miss is an error, for it was meant to take effect. Anything else may be another program's."""
    root = click.get_current_context().find_root().command
    commands = root.commands.values() if isinstance(root, click.Group) else [root]
    known = {key.upper() for key in _FLAGS}
    known |= {p.envvar.removeprefix(_PREFIX) for c in commands for p in c.params if isinstance(p.envvar, str)}
    for variable in sorted(os.environ):
        name = variable.removeprefix(_PREFIX)
        if name == variable or name in known or _SERVICE_LINK.fullmatch(variable):
            continue
        if match := nearest(name, sorted(known), cutoff=0.7):
            raise InputError(f"unknown variable {variable}; did you mean {_PREFIX}{match}?")
        note(f"Warning: {variable} is not a variable that autoscale reads.")
