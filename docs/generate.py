"""Writes the reference parts of the manual from the code: `make docs`. Each page keeps what stands above its marker."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from unittest.mock import Mock

import click
import yaml

from autoscaler import dryrun
from autoscaler.cli import main
from autoscaler.control.loop import Loop
from autoscaler.control.metrics import _LoopCollector
from autoscaler.model.settings import Settings
from autoscaler.model.timing import Timing
from autoscaler.sources.load import Source
from autoscaler.workloads.jobs import find_jobs

DOCS = Path(__file__).parent
MARKER = "<!-- `make docs` writes the rest of this page. -->\n"
SHARED_BY = 4
"""A flag that this many commands have is described once, and only named under each."""


def flags(command: click.Command) -> Iterator[tuple[str, str, str]]:
    """The long name, usage and help of each."""
    for param in command.params:
        if isinstance(param, click.Option) and (record := param.get_help_record(click.Context(command))):
            usage, text = record
            text = re.sub(r"\s*\[default: (.*)\]", r" Default: \1.", text).strip()
            yield param.opts[-1], usage, text + f" Variable: `{param.envvar}`." * bool(param.envvar)


def commands() -> str:
    def listed(some: Iterable[tuple[str, str, str]]) -> str:
        return "".join(f"- `{usage}`: {text}\n" for _, usage, text in some)

    counts = Counter(flag for command in main.commands.values() for flag in flags(command))
    shared = [flag for flag, count in counts.items() if count >= SHARED_BY]
    parts = ["## Shared flags\n", listed(shared)]
    for name, command in main.commands.items():
        usage = " ".join([name, *command.collect_usage_pieces(click.Context(command))[1:]])
        names = ", ".join(f"`{flag[0]}`" for flag in flags(command) if flag in shared)
        about = f"`autoscale {usage}`: {command.get_short_help_str(200)}" + f" It takes {names}." * bool(names)
        parts += [f"## {name}\n", f"{about}\n", listed(flag for flag in flags(command) if flag not in shared)]
    return "\n".join(filter(None, parts))


def settings() -> str:
    """The defaults are those of default.yaml, which a test holds to the code."""
    schema = json.loads((DOCS.parent / "schemas/config.schema.json").read_text())
    defaults = yaml.safe_load((DOCS.parent / "configs/default.yaml").read_text())

    def keys(parent: dict[str, Any], depth: int) -> Iterator[str]:
        for key, field in parent["properties"].items():
            default = None if depth else defaults.get(key)
            shown = json.dumps(default).replace('"', "") if default else ""
            choices = ", ".join(f"`{choice}`" for choice in schema["$defs"].get(key, field).get("enum", ()))
            text = field.get("description", "") + f" One of {choices}." * bool(choices)
            text += f" Default: `{shown}`." * bool(shown)
            yield f"{'  ' * depth}- `{key}`" + f": {text}" * bool(text) + "\n"
            # Classes have capitals, and notations do not. Kinds are described by hand.
            if (inner := re.search(r"\$defs/([A-Z]\w+)", json.dumps(field))) and key != "kinds":
                yield from keys(schema["$defs"][inner[1]], depth + 1)

    return "## Keys\n\n" + "".join(keys(schema, 0))


def metrics() -> str:
    """What a leader serves once it has planned the demo. Its connection and its recorder are never used."""
    config = Settings()
    cluster = Source(demo=True).load(config)
    result = dryrun.plan_jobs(cluster, find_jobs(cluster, config)[0], config, cluster.planning_time())
    loop = Loop(Mock(), config, Timing(), apply=True, recorder=Mock())
    loop.state, loop.reconciler.plan = "active", result.plan
    loop.gains.planned(result)
    loop.gains.went_on(())
    lines = []
    for metric in _LoopCollector(loop).collect():
        name = metric.name.removeprefix("autoscale_") + "_total" * (metric.type == "counter")
        labels = ",".join(metric._labelnames).replace("namespace,kind,name,part", "JOB")
        lines.append(f"- `{name}{f'{{{labels}}}' * bool(labels)}`: {metric.documentation}\n")
    return "".join(lines)


def files() -> dict[Path, str]:
    pages = {DOCS / "commands.md": commands(), DOCS / "settings.md": settings(), DOCS / "monitoring.md": metrics()}
    return {path: f"{path.read_text('utf-8').split(MARKER)[0]}{MARKER}\n{text}" for path, text in pages.items()}


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text, "utf-8")
